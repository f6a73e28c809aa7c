//! A model's stored tensors, which are only read when they are needed.

use std::collections::BTreeMap;
use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use arrays::{Element, Trace, Value, from_integer};
use graph::{BoxedError, Parameter, Storage};
use half::{bf16, f16};

use crate::error::{Outcome, require};
use crate::proto::Tensor;

/// Bytes are converted in pieces that stay in the cache.
const PIECE_LEN: usize = 1 << 15;

/// One of ONNX's data types that can be read.
#[derive(Clone, Copy)]
pub(crate) struct DataType {
    pub element: Element,
    bytes: usize,
    /// From little-endian bytes.
    convert: fn(&[u8], &mut [f32]),
}

fn each<const N: usize>(bytes: &[u8], values: &mut [f32], convert: impl Fn([u8; N]) -> f32) {
    values.iter_mut().zip(bytes.as_chunks().0).for_each(|(value, &bytes)| *value = convert(bytes));
}

/// The nearest that fits. Exporters write the largest `i64` for "up to the end".
fn narrowed(integer: impl Into<i128>) -> f32 {
    from_integer(integer.into().clamp(i32::MIN.into(), i32::MAX.into()) as i32)
}

impl DataType {
    pub fn of(number: i64) -> Outcome<Self> {
        macro_rules! float {
            ($type:ty, $widen:expr) => {
                Self {
                    element: Element::Float,
                    bytes: size_of::<$type>(),
                    convert: |bytes, values| {
                        each(bytes, values, |it| $widen(<$type>::from_le_bytes(it)))
                    },
                }
            };
        }
        macro_rules! integer {
            ($type:ty) => {
                Self {
                    element: Element::Integer { bits: <$type>::BITS, is_signed: <$type>::MIN != 0 },
                    ..float!($type, narrowed)
                }
            };
        }
        Ok(match number {
            1 => float!(f32, std::convert::identity),
            2 => integer!(u8),
            3 => integer!(i8),
            4 => integer!(u16),
            5 => integer!(i16),
            6 => integer!(i32),
            7 => integer!(i64),
            9 => Self { element: Element::Bool, ..float!(u8, |byte| narrowed(byte != 0)) },
            10 => float!(f16, f16::to_f32),
            11 => float!(f64, |double| double as f32),
            12 => integer!(u32),
            13 => integer!(u64),
            16 => float!(bf16, bf16::to_f32),
            8 => return Err("strings are not supported".into()),
            other => return Err(format!("the data type {other} is not supported").into()),
        })
    }
}

/// The files that a model's tensors lie in.
#[derive(Debug)]
pub(crate) struct Stores {
    own: Arc<Store>,
    /// The addresses at which that is mapped.
    mapped: Range<usize>,
    /// By their locations.
    external: BTreeMap<String, Arc<Store>>,
}

#[derive(Debug)]
pub(crate) struct Store {
    pub path: PathBuf,
    pub file: File,
    pub len: u64,
}

impl Store {
    pub fn open(path: &Path) -> Outcome<Self> {
        // Opening a pipe would wait for its writer.
        let metadata = path.metadata()?;
        require!(metadata.is_file(), "this is no plain file");
        Ok(Self { path: path.into(), file: File::open(path)?, len: metadata.len() })
    }
}

impl Stores {
    pub fn new(own: Store, mapped: &[u8]) -> Self {
        let Range { start, end } = mapped.as_ptr_range();
        Self { own: own.into(), mapped: start.addr()..end.addr(), external: BTreeMap::new() }
    }

    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        [&self.own].into_iter().chain(self.external.values()).map(|store| &*store.path)
    }

    /// Whether a `location` is yet to be added. It fails unless that is spelt as a path within the
    /// model's folder.
    pub fn lacks(&self, location: &str) -> Outcome<bool> {
        let is_plain = |part| matches!(part, Component::Normal(_) | Component::CurDir);
        require!(
            Path::new(location).components().all(is_plain),
            "it lies outside the model's folder"
        );
        Ok(!self.external.contains_key(location))
    }

    /// The hub's cache links both the model and its data to one other folder.
    pub fn add(&mut self, location: &str) -> Outcome<()> {
        let path = self.own.path.with_file_name(location);
        let (real, real_model) = (path.canonicalize()?, self.own.path.canonicalize()?);
        let folder = self.own.path.with_file_name(".").canonicalize()?;
        let is_within = real.starts_with(folder) || real.parent() == real_model.parent();
        require!(is_within, "it links to outside the model's folder");
        self.external.insert(location.into(), Store::open(&path)?.into());
        Ok(())
    }

    pub fn constant(&self, trace: &mut Trace, tensor: &Tensor) -> Outcome<Value> {
        let mut add = || {
            let shape =
                tensor.dims.iter().map(|&len| usize::try_from(len)).collect::<Result<Vec<_>, _>>();
            let shape = shape.map_err(|_| format!("it has the shape {:?}", tensor.dims))?;
            let len = shape.iter().fold(1_usize, |all, &len| all.saturating_mul(len));
            let data_type = DataType::of(tensor.data_type.into())?;
            let values =
                Parameter::new(&tensor.name, [1, len], self.storage(tensor, data_type, len)?);
            Outcome::Ok(trace.constant(&shape, data_type.element, values)?)
        };
        add().map_err(|problem| format!("the tensor {}: {problem}", tensor.name).into())
    }

    fn storage(
        &self,
        tensor: &Tensor,
        data_type: DataType,
        len: usize,
    ) -> Outcome<Arc<dyn Storage>> {
        let needed = len.saturating_mul(data_type.bytes) as u64;
        let (store, offset, found) = if tensor.is_external {
            let store = &self.external[tensor.external("location").ok_or("it has no location")?];
            let number = |key| tensor.external(key).map(str::parse::<u64>).transpose();
            let offset = number("offset")?.unwrap_or(0);
            let is_there = offset.saturating_add(needed) <= store.len;
            require!(is_there, "{} is cut off: it has {} bytes", store.path.display(), store.len);
            (store, offset, number("length")?.unwrap_or(needed))
        } else if self.mapped.contains(&tensor.raw.as_ptr().addr()) && !tensor.raw.is_empty() {
            (
                &self.own,
                (tensor.raw.as_ptr().addr() - self.mapped.start) as u64,
                tensor.raw.len() as u64,
            )
        } else {
            let values = listed_values(tensor, data_type);
            require!(
                values.len() == len,
                "it has {} values for the shape {:?}",
                values.len(),
                tensor.dims
            );
            return Ok(Arc::new(values));
        };
        require!(found == needed, "it has {found} bytes for the shape {:?}", tensor.dims);
        Ok(Arc::new(InFile { store: Arc::clone(store), offset, data_type }))
    }
}

fn listed_values(tensor: &Tensor, DataType { element, bytes, convert }: DataType) -> Vec<f32> {
    let of_narrow = |&word: &i32| {
        let mut value = [0.0];
        convert(&i64::from(word).to_le_bytes()[..bytes], &mut value);
        value[0]
    };
    match (element, bytes) {
        (Element::Float, 4) => tensor.floats.clone(),
        (Element::Float, 8) => tensor.doubles.iter().map(|&double| double as f32).collect(),
        (Element::INDEX, _) => tensor.int64s.iter().copied().map(narrowed).collect(),
        (Element::Integer { is_signed: false, .. }, 4..) => {
            tensor.uint64s.iter().copied().map(narrowed).collect()
        }
        _ => tensor.int32s.iter().map(of_narrow).collect(),
    }
}

/// It is read, not mapped: mapped pages would count against the rank's memory beside their packed copy.
struct InFile {
    store: Arc<Store>,
    offset: u64,
    data_type: DataType,
}

impl Storage for InFile {
    fn read(&self, _: Range<usize>, values: &mut [f32]) -> Result<(), BoxedError> {
        let (Store { path, file, .. }, DataType { bytes, convert, .. }) =
            (&*self.store, self.data_type);
        let mut room = vec![0; PIECE_LEN.min(values.len()) * bytes];
        for (offset, values) in
            (self.offset..).step_by(PIECE_LEN * bytes).zip(values.chunks_mut(PIECE_LEN))
        {
            let piece = &mut room[..values.len() * bytes];
            file.read_exact_at(piece, offset).map_err(|error| crate::Error::file(path, error))?;
            convert(piece, values);
        }
        Ok(())
    }
}

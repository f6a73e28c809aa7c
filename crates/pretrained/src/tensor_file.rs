//! Safetensors files. They are read, not mapped: the weights are repacked anyway, and mapped pages
//! would count against the rank's memory a second time.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytemuck::cast_slice_mut;
use half::slice::HalfFloatSliceExt;
use safetensors::Dtype;
use safetensors::tensor::{Metadata, TensorInfo};

use crate::{Error, recognise_impostor};

/// The format's own limit.
const MOST_HEADER_BYTES: u64 = 100_000_000;

const _: () = assert!(cfg!(target_endian = "little"), "tensors are read as they are stored");

#[derive(Debug)]
struct TensorFile {
    path: PathBuf,
    file: File,
    data_start: u64,
}

/// How a tensor's numbers are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Element {
    /// IEEE single precision.
    F32,
    /// IEEE half precision.
    F16,
    /// The upper half of single precision.
    Bf16,
    /// A float of 8 bits, with 4 in its exponent and no infinities.
    Fp8,
    /// A number from 0 to 255.
    Byte,
}

/// A tensor that lies wholly within its file.
#[derive(Debug)]
pub struct Tensor {
    file: Arc<TensorFile>,
    name: String,
    info: TensorInfo,
}

pub(crate) fn open(path: &Path) -> Result<BTreeMap<String, Tensor>, Error> {
    let file = File::open(path).map_err(|error| Error::file(path, error))?;
    let (data_start, metadata) = read_header(&file).map_err(|error| Error::file(path, error))?;
    let file = Arc::new(TensorFile { path: path.to_owned(), file, data_start });
    let tensors = metadata.tensors().into_iter().map(|(name, info)| {
        (name.clone(), Tensor { file: Arc::clone(&file), name, info: info.clone() })
    });
    Ok(tensors.collect())
}

fn read_header(file: &File) -> io::Result<(u64, Metadata)> {
    let len = file.metadata()?.len();
    let require = |needed: u64| match len >= needed {
        true => Ok(()),
        false => Err(io::Error::other(format!(
            "the file is cut off: it has {len} bytes of at least {needed}"
        ))),
    };
    let mut start = Vec::new();
    file.take(64).read_to_end(&mut start)?;
    if let Some(impostor) = recognise_impostor(&start) {
        return Err(io::Error::other(impostor));
    } else if start.starts_with(b"GGUF") {
        return Err(io::Error::other("this is a GGUF file, not a safetensors file"));
    }
    require(8)?;
    let header_len = start.first_chunk().copied().map_or(0, u64::from_le_bytes);
    if header_len > MOST_HEADER_BYTES {
        return Err(io::Error::other("this is not a safetensors file"));
    }
    let data_start = 8 + header_len;
    require(data_start)?;
    let mut header = vec![0; header_len as usize];
    file.read_exact_at(&mut header, 8)?;
    let metadata: Metadata = serde_json::from_slice(&header)
        .map_err(|error| io::Error::other(format!("the safetensors header is damaged: {error}")))?;
    require(data_start.saturating_add(metadata.data_len() as u64))?;
    Ok((data_start, metadata))
}

/// Its bits, put into an f16, stand for a 256th of it.
fn fp8(byte: u8) -> f32 {
    let (sign, size) = (u16::from(byte & 0x80), u16::from(byte & 0x7f));
    if size == 0x7f {
        f32::NAN
    } else {
        half::f16::from_bits(sign << 8 | size << 7).to_f32() * 256.0
    }
}

impl Tensor {
    pub(crate) fn checked(self, allowed: &[Dtype], names: &str) -> Result<Self, Error> {
        match self.info.dtype {
            kind if allowed.contains(&kind) => Ok(self),
            other => Err(self.error(format!("has the unsupported type {other}: use {names}"))),
        }
    }

    /// How it is stored. It is always read as `f32`.
    pub fn element(&self) -> Element {
        match self.info.dtype {
            Dtype::F16 => Element::F16,
            Dtype::BF16 => Element::Bf16,
            Dtype::F8_E4M3 => Element::Fp8,
            Dtype::U8 => Element::Byte,
            _ => Element::F32,
        }
    }

    /// From the outermost axis in.
    pub fn shape(&self) -> &[usize] {
        &self.info.shape
    }

    /// All values. A NaN or an infinity among them is an error.
    pub fn read_all(&self) -> Result<Vec<f32>, Error> {
        let mut values = vec![0.0; self.shape().iter().product()];
        self.read(0, &mut values, &mut Vec::new()).map(|()| values)
    }

    /// Like [`Tensor::read_all`], for the `values` from the element `first` on. `halves` is
    /// scratch.
    pub fn read(
        &self,
        first: usize,
        values: &mut [f32],
        halves: &mut Vec<u16>,
    ) -> Result<(), Error> {
        if self.element() == Element::F32 {
            self.read_bytes(first * size_of::<f32>(), cast_slice_mut(values))?;
        } else if let element @ (Element::Fp8 | Element::Byte) = self.element() {
            halves.resize(values.len().div_ceil(2), 0);
            let bytes = &mut cast_slice_mut(halves)[..values.len()];
            self.read_bytes(first, bytes)?;
            let number = |byte| if element == Element::Fp8 { fp8(byte) } else { byte.into() };
            let numbers: [f32; 256] = std::array::from_fn(|byte| number(byte as u8));
            values
                .iter_mut()
                .zip(bytes)
                .for_each(|(value, byte)| *value = numbers[usize::from(*byte)]);
        } else {
            halves.resize(values.len(), 0);
            self.read_bytes(first * size_of::<u16>(), cast_slice_mut(halves))?;
            if self.element() == Element::F16 {
                bytemuck::cast_slice::<_, half::f16>(halves).convert_to_f32_slice(values);
            } else {
                let widen = |(value, &half): (&mut f32, &u16)| {
                    *value = f32::from_bits(u32::from(half) << 16);
                };
                values.iter_mut().zip(halves.iter()).for_each(widen);
            }
        }
        // `fold`, unlike `all`, vectorises.
        let finite = values.iter().fold(true, |finite, value| finite & value.is_finite());
        if finite { Ok(()) } else { Err(self.error("holds a NaN or an infinity")) }
    }

    /// How many bytes it takes in its file.
    pub fn byte_len(&self) -> usize {
        self.info.data_offsets.1 - self.info.data_offsets.0
    }

    /// Fills `bytes` with some of those, as they are stored.
    pub fn read_bytes(&self, offset: usize, bytes: &mut [u8]) -> Result<(), Error> {
        let position = self.file.data_start + (self.info.data_offsets.0 + offset) as u64;
        let outcome = self.file.file.read_exact_at(bytes, position);
        outcome.map_err(|error| self.error(format!("cannot be read: {error}")))
    }

    /// An error that names the file and the tensor, and goes on with `problem`.
    #[doc(hidden)]
    pub fn error(&self, problem: impl std::fmt::Display) -> Error {
        Error::file(&self.file.path, format!("the tensor {} {problem}", self.name))
    }
}

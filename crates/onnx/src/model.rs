//! A file, and what it says of its inputs and outputs.
#![expect(unsafe_code)]

use std::collections::{BTreeSet, HashSet};
use std::fmt;
use std::path::{Path, PathBuf};

use arrays::{Element, Trace, Value};
use hub::ModelFiles;
use memmap2::Mmap;
use prost::Message;
use prost::bytes::Bytes;

use crate::error::{Outcome, require};
use crate::lowering::Lowering;
use crate::tensors::{DataType, Store, Stores};
use crate::{Error, operators, proto};

const OLDEST_OPSET: i64 = 9;
/// Protobuf's own limit. Larger models have external data.
const MOST_BYTES: u64 = 2 << 30;
/// Where the hub's models have it.
const USUAL_NAMES: [&str; 2] = ["model.onnx", "onnx/model.onnx"];

/// An ONNX model whose operators can all be run.
pub struct Model {
    pub(crate) path: PathBuf,
    pub(crate) graph: proto::Graph,
    pub(crate) opset: i64,
    pub(crate) stores: Stores,
    inputs: Vec<Declared>,
    outputs: Vec<Declared>,
}

/// An input or an output, as the file describes it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Declared {
    /// No other input has it, or no other output.
    pub name: String,
    /// All widths of floats count as one.
    pub element: Element,
    /// A side that can vary is `None`, and so is a shape of unknown rank.
    pub shape: Option<Vec<Option<usize>>>,
}

/// Such as `pixels: float32 [?, 3, 224, 224]`.
impl fmt::Display for Declared {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}: {}", self.name.escape_debug(), self.element)?;
        let side = |len: &Option<usize>| len.map_or("?".into(), |len| len.to_string());
        self.shape.iter().try_for_each(|shape| {
            write!(f, " [{}]", Vec::from_iter(shape.iter().map(side)).join(", "))
        })
    }
}

impl Declared {
    fn of(proto::ValueInfo { name, kind }: &proto::ValueInfo) -> Outcome<Self> {
        let tensor = kind.as_ref().and_then(|kind| kind.tensor.as_ref());
        let tensor =
            tensor.ok_or_else(|| format!("{name} is no tensor, which is not supported"))?;
        let data_type =
            DataType::of(tensor.data_type.into()).map_err(|it| format!("{name}: {it}"))?;
        // Some exporters write -1 for a side that can vary.
        let side = |dimension: &proto::Dimension| dimension.len?.try_into().ok();
        let shape = tensor.shape.as_ref().map(|shape| shape.dims.iter().map(side).collect());
        Ok(Self { name: name.clone(), element: data_type.element, shape })
    }
}

impl Model {
    /// Reads the file's graph, and checks its operators and its external data.
    pub fn open(path: &Path) -> Result<Self, Error> {
        Self::open_with(path, |_| Ok(()))
    }

    /// The one among a model's `files`, if it has one: `model.onnx`, `onnx/model.onnx`, or a folder's only
    /// `.onnx` file. Its external data is downloaded too.
    pub fn among(files: &ModelFiles) -> Result<Option<Self>, Error> {
        // What is on disk comes first, so that a cached model needs no network.
        let mut names = USUAL_NAMES;
        names.sort_by_key(|name| files.local(name).is_none());
        for name in names {
            if let Some(path) = files.find(name)? {
                let beside = |location: &str| Path::new(name).with_file_name(location);
                let fetch = |location: &str| {
                    Ok(files.require(&beside(location).to_string_lossy()).map(drop)?)
                };
                return Self::open_with(&path, fetch).map(Some);
            }
        }
        let folder = PathBuf::from(files.to_string());
        let paths = folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
        match &Vec::from_iter(paths.filter(|path| Self::is_named_as_one(path)))[..] {
            [] => Ok(None),
            [only] => Self::open(only).map(Some),
            _ => Err(Error::file(&folder, "it has several .onnx files: name one")),
        }
    }

    /// Whether `path` ends in `.onnx`.
    pub fn is_named_as_one(path: &Path) -> bool {
        path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("onnx"))
    }

    fn open_with(path: &Path, fetch: impl Fn(&str) -> Result<(), Error>) -> Result<Self, Error> {
        let in_file = |problem| Error::file(path, problem);
        let (stores, graph, opsets) = decode(path).map_err(in_file)?;
        let names = unknown_operators(&graph);
        if !names.is_empty() {
            return Err(Error::UnknownOperators { path: path.into(), names });
        }
        let mut model = Self::new(path, stores, graph, &opsets).map_err(in_file)?;
        for location in model.graph.all_tensors().filter_map(|tensor| tensor.external("location")) {
            let failure = |problem| {
                Error::file(path, format_args!("the external data {location}: {problem}"))
            };
            if model.stores.lacks(location).map_err(failure)? {
                fetch(location)?;
                model.stores.add(location).map_err(failure)?;
            }
        }
        Ok(model)
    }

    fn new(
        path: &Path,
        stores: Stores,
        graph: proto::Graph,
        opsets: &[proto::Opset],
    ) -> Outcome<Self> {
        let opset = opsets.iter().find(|opset| proto::is_standard(&opset.domain));
        let opset = opset.ok_or("the file is damaged: it names no opset")?.version;
        require!(
            opset >= OLDEST_OPSET,
            "it has opset {opset}, and the oldest that can be run is {OLDEST_OPSET}"
        );

        // Early exporters list the weights among the inputs.
        let stored =
            HashSet::<&str>::from_iter(graph.initializers.iter().map(|tensor| &*tensor.name));
        let inputs = graph.inputs.iter().filter(|input| !stored.contains(&*input.name));
        let inputs = inputs.map(Declared::of).collect::<Outcome<_>>()?;
        let outputs = graph.outputs.iter().map(Declared::of).collect::<Outcome<Vec<_>>>()?;
        require!(!outputs.is_empty(), "it has no outputs");
        Ok(Self { path: path.into(), stores, graph, opset, inputs, outputs })
    }

    /// In the file's order.
    pub fn inputs(&self) -> &[Declared] {
        &self.inputs
    }

    /// Likewise. There is at least one.
    pub fn outputs(&self) -> &[Declared] {
        &self.outputs
    }

    /// The file, and then its external data.
    pub fn files(&self) -> impl Iterator<Item = &Path> {
        self.stores.paths()
    }

    /// Adds to `trace` what the `outputs` with these numbers need, and returns those.
    ///
    /// # Panics
    ///
    /// If there is no such output.
    pub fn trace(
        &self,
        trace: &mut Trace,
        inputs: &[Value],
        outputs: &[usize],
    ) -> Result<Vec<Value>, Error> {
        Lowering::new(self, trace)
            .run(inputs, outputs)
            .map_err(|problem| Error::file(&self.path, problem))
    }
}

fn decode(path: &Path) -> Outcome<(Stores, proto::Graph, Vec<proto::Opset>)> {
    let store = Store::open(path)?;
    require!(store.len <= MOST_BYTES, "this is no ONNX file: those have at most 2 GiB");
    // SAFETY: another process that changes a model's file while it is read breaks any reader of it.
    let bytes = Bytes::from_owner(unsafe { Mmap::map(&store.file) }?);
    require!(
        !bytes.starts_with(b"version https://git-lfs"),
        "this is a pointer of Git LFS: run `git lfs pull`"
    );
    let model = proto::Model::decode(bytes.clone());
    let model =
        model.map_err(|error| format!("this is no ONNX file, or a damaged one: {error:.200}"))?;
    let graph = model.graph.ok_or("this is no ONNX file: it has no graph")?;
    Ok((Stores::new(store, &bytes), graph, model.opsets))
}

fn unknown_operators(graph: &proto::Graph) -> Vec<String> {
    let name = |node: &proto::Node| match proto::is_standard(&node.domain) {
        true => node.operator.escape_debug().to_string(),
        false => format!("{}.{}", node.domain, node.operator).escape_debug().to_string(),
    };
    let names = BTreeSet::from_iter(graph.all_nodes().into_iter().map(name));
    names.into_iter().filter(|name| !operators::is_known(name)).collect()
}

impl fmt::Debug for Model {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_tuple("Model").field(&self.path).finish()
    }
}

//! A model's files, matched with its architecture.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use cpu_kernels::Isa;
use graph::{Graph, Parameter};
use hub::Hub;
use pretrained::Tensors;

use crate::files::{Source, StoredTensor, Unread, Wanted};
use crate::models::{self, Cost, Inputs, Net, Stage, Transformer};
use crate::{Error, Tokenizer};

/// A model whose files have been found and checked, but whose weights have not been read.
#[derive(Debug)]
pub struct Checkpoint {
    pub(crate) source: Source,
    pub(crate) transformer: Box<dyn Transformer>,
    /// By their names in GGUF.
    tensors: BTreeMap<String, Arc<StoredTensor>>,
    /// By the stages' numbers.
    costs: Vec<Cost>,
    pub(crate) vocabulary: usize,
}

impl Checkpoint {
    /// Opens a GGUF file or any of its parts, a folder, a `.safetensors` file in such a folder, or
    /// a model of the hub: `owner/name`, or `owner/name/file.gguf`.
    ///
    /// Fails if the files lack a tensor of the architecture, or have one that it does not read.
    pub fn open(hub: &Hub, model: impl AsRef<Path>) -> Result<Self, Error> {
        let source = Source::find(hub, model.as_ref())?;
        let (transformer, mut unread) = match &source {
            Source::Folder(files, weights) => {
                let named = weights.as_deref().map(Tensors::in_file).transpose()?;
                // Before the weights, so that an unsupported model is not downloaded.
                let transformer = models::of_folder(files)?;
                (
                    transformer,
                    Unread::Safetensors(named.map_or_else(|| Tensors::of_model(files), Ok)?),
                )
            }
            Source::Gguf(file) => (models::of_gguf(file)?, Unread::of_gguf(file)?),
        };

        // A forward pass that never runs shows which tensors the model has, and what it costs.
        let mut tensors = BTreeMap::new();
        let mut take = |_, wanted: Wanted| {
            let tensor = Arc::new(unread.take(&wanted)?);
            tensors.insert(wanted.name.clone(), Arc::clone(&tensor));
            Ok(parameter(&wanted.name, &tensor))
        };
        let mut graph =
            Graph::new(Isa::available().next().expect("there is always the scalar one"));
        let inputs = Inputs::new(&mut graph, [1; 4]);
        let mut net = Net::new(&mut graph, inputs, &mut take);
        let vocabulary = transformer.forward(&mut net)?.columns();
        let Net { costs, spare, .. } = net;
        if let Some(name) = unread.first_needed(&spare) {
            let what = format!("tensor {name:.64}, for which the architecture has no place");
            return Err(Error::Unsupported { model: source.name(), what });
        }
        Ok(Self { source, transformer, tensors, costs, vocabulary })
    }

    /// Reads the model's tokenizer and chat template. Only rank 0 needs them.
    pub fn tokenizer(&self) -> Result<Tokenizer, Error> {
        Tokenizer::read(&self.source)
    }

    /// The files of its configuration and its weights.
    pub fn files(&self) -> Vec<PathBuf> {
        match &self.source {
            Source::Folder(files, weights) => {
                files.found().into_iter().chain(weights.clone()).collect()
            }
            Source::Gguf(file) => file.paths().map(Into::into).collect(),
        }
    }

    /// The most tokens in a sequence that the model can run.
    pub fn max_context(&self) -> usize {
        self.transformer.max_context()
    }

    pub(crate) fn layers(&self) -> usize {
        self.costs.len() - Stage::Layer(0).number()
    }

    pub(crate) fn cost(&self, stage: Stage) -> &Cost {
        &self.costs[stage.number()]
    }

    /// In its stored format.
    pub(crate) fn parameter(&self, name: &str) -> Parameter {
        parameter(name, &self.tensors[name])
    }

    pub(crate) fn is_matrix(&self, name: &str) -> bool {
        self.tensors[name].shape().len() > 1
    }

    /// Tells models apart, wherever they are stored and however they are sharded. It samples each
    /// tensor, as reading all of a large model on every rank would take minutes.
    pub(crate) fn fingerprint(&self) -> Result<u64, Error> {
        let mut hasher = DefaultHasher::new();
        format!("{:?}", self.transformer).hash(&mut hasher);
        self.tensors.values().try_for_each(|tensor| tensor.hash_samples(&mut hasher))?;
        Ok(hasher.finish())
    }
}

fn parameter(name: &str, tensor: &Arc<StoredTensor>) -> Parameter {
    let (&columns, rows) = tensor.shape().split_last().expect("its shape has been checked");
    Parameter::new(name, [rows.iter().product(), columns], Arc::<StoredTensor>::clone(tensor))
}

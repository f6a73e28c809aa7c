//! A model's files, matched with its architecture.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use cpu_kernels::Isa;
use gguf::Outline;
use graph::{Graph, Parameter};
use hub::Hub;
use pretrained::Tensors;

use crate::files::{Source, StoredTensor, Unread};
use crate::models::{self, Cost, Find, Inputs, Kept, Net, Recent, Sizes, Stage, Transformer};
use crate::{Error, Tokenizer, text};

/// A model whose files have been found and checked, but whose weights have not been read.
#[derive(Debug)]
pub struct Checkpoint {
    pub(crate) source: Source,
    pub(crate) transformer: Box<dyn Transformer>,
    /// By their names in the files.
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
        let source = Source::find(hub, model.as_ref(), vet)?;
        let (transformer, unread) = match &source {
            Source::Folder(files, weights) => {
                let named = weights.as_deref().map(Tensors::in_file).transpose()?;
                // Before the weights, so that an unsupported model is not downloaded.
                let transformer = models::of_folder(files)?;
                (
                    transformer,
                    Unread::of_safetensors(named.map_or_else(|| Tensors::of_model(files), Ok)?),
                )
            }
            Source::Gguf(file) => (models::of_gguf(file)?, Unread::of_gguf(file)?),
        };

        // A forward pass that never runs shows which tensors the model has, and what it costs.
        let mut taking = Taking { unread, tensors: BTreeMap::new() };
        let mut graph =
            Graph::new(Isa::available().next().expect("there is always the scalar one"));
        let recent = Some(Recent::States { cells: 1 });
        let inputs =
            Inputs::new(&mut graph, Sizes { rows: 1, sequences: 1, context: 1, pages: 1, recent });
        let mut net = Net::new(&mut graph, inputs, &mut taking);
        let vocabulary = transformer.forward(&mut net)?.columns();
        let Net { costs, spare, .. } = net;
        let Taking { unread, tensors } = taking;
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
        self.transformer.config().max_context
    }

    pub(crate) fn layers(&self) -> usize {
        self.costs.len() - Stage::Layer(0).number()
    }

    pub(crate) fn cost(&self, stage: Stage) -> &Cost {
        &self.costs[stage.number()]
    }

    /// What its layers keep of a sequence, if some do not keep all.
    pub(crate) fn kept_in_part(&self) -> Option<Kept> {
        self.costs
            .iter()
            .flat_map(|cost| &cost.attentions)
            .map(|heads| heads.kept)
            .find(|&kept| kept != Kept::All)
    }

    pub(crate) fn has_tensor(&self, name: &str) -> bool {
        self.tensors.contains_key(name)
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

fn vet(outline: &Outline) -> Result<(), String> {
    outline.text("general.architecture").map_or(Ok(()), models::vet)?;
    outline
        .tensors
        .iter()
        .try_for_each(|&(name, kind)| StoredTensor::format_of(name, kind).map(drop))?;
    text::vet(outline)
}

struct Taking {
    unread: Unread,
    tensors: BTreeMap<String, Arc<StoredTensor>>,
}

impl Find for Taking {
    fn is_gguf(&self) -> bool {
        matches!(self.unread, Unread::Gguf(..))
    }

    fn has(&self, name: &str) -> bool {
        self.unread.contains(name)
    }

    fn take(&mut self, _: Stage, name: &str, shape: &[usize]) -> Result<Parameter, Error> {
        let tensor = Arc::new(self.unread.take(name, shape)?);
        Ok(parameter(name, self.tensors.entry(name.into()).or_insert(tensor)))
    }
}

fn parameter(name: &str, tensor: &Arc<StoredTensor>) -> Parameter {
    let (&columns, rows) = tensor.shape().split_last().expect("its shape has been checked");
    Parameter::new(name, [rows.iter().product(), columns], Arc::<StoredTensor>::clone(tensor))
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use test_support::made_up_model::{MadeUpModel, Recipe};

    #[test]
    fn the_start_of_a_file_shows_what_is_unsupported() {
        let vetted = |change: fn(&mut test_support::gguf_file::Contents)| {
            let mut model = MadeUpModel::new(Recipe::default());
            let mut contents = model.as_gguf();
            change(&mut contents);
            let whole = contents.bytes();
            assert_eq!(super::vet(&gguf::Outline::of(&whole[..30])), Ok(()));
            super::vet(&gguf::Outline::of(&whole[..whole.len() / 4])).err().unwrap_or("none".into())
        };
        assert_eq!(vetted(|_| {}), "none");
        assert!(
            vetted(|it| it.metadata["general.architecture"] = json!("mamba"))
                .starts_with("architecture mamba: only llama")
        );
        assert!(
            vetted(|it| it.metadata["tokenizer.ggml.model"] = json!("t5"))
                .starts_with("tokenizer t5: only ")
        );
        assert!(vetted(|it| it.tensors[3].kind = 26).starts_with("type I32, in the tensor "));
    }
}

//! A checkpoint's tensors, as they will be in memory.

use cpu_kernels::{CacheFormat, PAGE_POSITIONS, WeightFormat};
use graph::Parameter;

use crate::files::Source;
use crate::models::{Find, Kept, Recent, Stage};
use crate::{Checkpoint, Error};

#[derive(Clone, Copy, Debug)]
pub(crate) struct Formats<'a> {
    pub checkpoint: &'a Checkpoint,
    pub quantize: Option<WeightFormat>,
    pub kv_cache: CacheFormat,
}

impl Find for Formats<'_> {
    fn is_gguf(&self) -> bool {
        matches!(self.checkpoint.source, Source::Gguf(_))
    }

    fn has(&self, name: &str) -> bool {
        self.checkpoint.has_tensor(name)
    }

    fn take(&mut self, stage: Stage, name: &str, _: &[usize]) -> Result<Parameter, Error> {
        Ok(self.parameter(stage, name))
    }
}

impl Formats<'_> {
    pub fn parameter(self, stage: Stage, name: &str) -> Parameter {
        let stored = self.checkpoint.parameter(name);
        let size = |format: &WeightFormat| format.matrix_bytes(1, 256);
        let format = match self.quantize {
            None => return stored,
            Some(_) if self.is_sensitive(stage, name) => return stored,
            // Fewer than 8 bits cost these far more accuracy than they save memory.
            Some(format) if !matches!(stage, Stage::Layer(_)) => {
                let least = std::cmp::min_by_key(stored.format(), WeightFormat::Q8_0, size);
                std::cmp::max_by_key(least, format, size)
            }
            Some(format) => format,
        };
        stored.converted_to(format)
    }

    pub fn weight_bytes(self, stage: Stage) -> u64 {
        let bytes = self.checkpoint.cost(stage).tensors.iter().map(|name| {
            let tensor = self.parameter(stage, name);
            match self.checkpoint.is_matrix(name) {
                true => tensor.format().matrix_bytes(tensor.rows(), tensor.columns()),
                false => tensor.columns() * size_of::<f32>(),
            }
        });
        bytes.sum::<usize>() as u64
    }

    pub fn is_tied(self) -> bool {
        self.checkpoint.cost(Stage::Output).tensors.is_empty()
    }

    /// Of the output layer, even if that is the embedding.
    pub fn output_bytes(self) -> u64 {
        if !self.is_tied() {
            return self.weight_bytes(Stage::Output);
        }
        let table =
            self.parameter(Stage::Embedding, &self.checkpoint.cost(Stage::Embedding).tensors[0]);
        table.format().matrix_bytes(table.rows(), table.columns()) as u64
    }

    /// Of a layer's KV cache with so many `pages`, or of what it has in the place of one.
    pub fn cache_bytes(self, layer: usize, pages: usize, recent: Option<Recent>) -> u64 {
        let each = self.checkpoint.cost(Stage::Layer(layer)).attentions.iter().map(|heads| {
            let page = heads.kv * self.kv_cache.bytes(heads.dim, PAGE_POSITIONS);
            let (bytes, count) = match (heads.kept, recent) {
                (Kept::State(floats), Some(Recent::States { cells })) => {
                    (floats * size_of::<f32>(), cells)
                }
                (Kept::Window(_), Some(Recent::Window { pages, .. })) => (page, pages),
                _ => (page, pages),
            };
            (bytes as u64).saturating_mul(count as u64)
        });
        each.fold(0, u64::saturating_add)
    }

    /// The most that one row takes in any tensor, and one page in any cache's keys.
    pub fn largest_bytes(self) -> [u64; 2] {
        let costs =
            || (0..self.checkpoint.layers()).map(|it| self.checkpoint.cost(Stage::Layer(it)));
        let row = costs().map(|cost| cost.activations).fold(self.checkpoint.vocabulary, usize::max);
        let caches = costs()
            .flat_map(|cost| &cost.attentions)
            .filter(|it| !matches!(it.kept, Kept::State(_)));
        let position = caches.map(|it| it.kv * it.dim.next_multiple_of(8)).max().unwrap_or(0);
        [row.next_multiple_of(4) * size_of::<f32>(), position * PAGE_POSITIONS * size_of::<u16>()]
            .map(|it| it as u64)
    }

    /// The time that the output layer takes for one token, counted in ordinary layers.
    pub fn output_cost(self) -> f64 {
        let multiplications = |stage| self.checkpoint.cost(stage).multiplications as f64;
        multiplications(Stage::Output) / multiplications(Stage::Layer(0))
    }

    /// Whether all of a stage's products round their inputs to bytes.
    pub fn rounds_inputs(self, stage: Stage) -> bool {
        let stage = if stage == Stage::Output && self.is_tied() { Stage::Embedding } else { stage };
        let names = self.checkpoint.cost(stage).tensors.iter();
        let mut matrices =
            names.filter(|name| self.checkpoint.is_matrix(name) && !self.is_sensitive(stage, name));
        matrices.all(|name| self.parameter(stage, name).format().rounds_inputs())
    }

    fn is_sensitive(self, stage: Stage, name: &str) -> bool {
        self.checkpoint.cost(stage).sensitive.iter().any(|other| other == name)
    }
}

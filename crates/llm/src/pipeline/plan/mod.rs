//! What the ranks agree on before any of them loads weights.

mod choosing;
mod fitting;

use std::num::NonZeroUsize;
use std::ops::Range;
use std::sync::Arc;

use comm::{Comm, Rank};
use cpu_kernels::{CacheFormat, GROUP_ROWS, Isa, PAGE_POSITIONS};
use graph::{Accelerator, Team};
use sched::Pool;

use super::forecast::Choice;
use super::formats::Formats;
use super::layout::Layout;
use super::split::{self, Offer, Share, part};
use super::{agreement, resources};
use crate::models::{Kept, Recent, Sizes, Stage};
use crate::speculation::{DraftPlan, MOST_OPEN};
use crate::{Checkpoint, Draft, Error, LoadOptions, Model};

/// Longer contexts are there for the asking; this bounds the cache of those who don't ask.
const DEFAULT_CONTEXT: usize = 8192;
/// Below this, a micro-batch spends more time reading weights than multiplying them.
const LEAST_MICRO_BATCH: usize = 2 * GROUP_ROWS;
/// Above this, its activations fall out of the L2 cache.
const CACHED_MICRO_BATCH: usize = 8 * GROUP_ROWS;
/// Many threads take more, up to this. So does a mixture, where each expert only gets some of the rows.
const MOST_MICRO_BATCH: usize = 44 * GROUP_ROWS;
/// The least and the most where all layers are on GPUs: one tile of the tensor cores, and enough to fill a GPU.
const GPU_MICRO_BATCHES: [usize; 2] = [128, 512];
/// Filling the pipeline wastes one micro-batch's time for each further group. With this many
/// micro-batches for each, that stays a small share of a prompt.
const MICRO_BATCHES_PER_GROUP: usize = 12;

/// Which rank runs which layers of a checkpoint.
#[derive(Clone, Debug)]
pub struct Plan<'a> {
    pub(crate) comm: &'a Comm,
    pub(super) formats: Formats<'a>,
    isa: Isa,
    context: usize,
    sequences: usize,
    asked_sequences: usize,
    micro_batch: Option<usize>,
    offers: Vec<Offer>,
    gpus: Vec<Arc<dyn Accelerator>>,
    /// The least and the most tokens in a micro-batch that was not asked for.
    usual_micro_batches: [usize; 2],
    /// The most tokens whose tensors every GPU can hold.
    most_rows: usize,
    /// As the options gave them.
    split: Option<Vec<f64>>,
    is_group_size_given: bool,
    only_scores: bool,
    pub(crate) layout: Layout,
    shares: Vec<Share>,
    choice: Option<Choice>,
    /// Only rank 0 has one.
    pub(crate) draft: Option<DraftPlan<'a>>,
}

impl<'a> Plan<'a> {
    /// Checks the options, and that all ranks have the same model and options. Collective.
    pub fn new(
        comm: &'a Comm,
        checkpoint: &'a Checkpoint,
        options: &LoadOptions,
    ) -> Result<Self, Error> {
        Self::with_draft(comm, checkpoint, options, None)
    }

    /// Like [`Plan::new`], for speculative decoding. Only rank 0's `draft` counts, and a model of that
    /// runs there alone. Collective.
    pub fn with_draft(
        comm: &'a Comm,
        checkpoint: &'a Checkpoint,
        options: &LoadOptions,
        draft: Option<Draft<'a>>,
    ) -> Result<Self, Error> {
        agreement::check(comm, checkpoint, options)?;
        let LoadOptions { quantize, context: asked, split, micro_batch, isa, sequences, .. } =
            options;
        if options.gpus.is_empty() && options.gpu_layers.is_some_and(|layers| layers > 0) {
            return Err(Error::option("gpu_layers", format!("{} has no GPU", comm.rank())));
        }
        let (layers, ranks, limit) = (checkpoint.layers(), comm.size(), checkpoint.max_context());
        let context = asked.map_or(limit.min(DEFAULT_CONTEXT), NonZeroUsize::get);
        if context > limit {
            return Err(Error::option(
                "context",
                format!("{context} is more than the model's {limit} tokens"),
            ));
        }
        let group_size = group_size(options, ranks, layers)?;
        split
            .iter()
            .try_for_each(|it| split::by_shares(layers, [ranks, group_size], it).map(drop))?;
        let draft = draft.filter(|_| comm.rank() == Rank::ROOT);
        let draft = draft.map(|it| DraftPlan::new(it, comm, checkpoint, options)).transpose()?;
        let taken = match &draft {
            Some(DraftPlan::Model(plan)) => plan.bytes_on_devices(),
            _ => vec![0; 1 + options.gpus.len()],
        };
        let sequences = sequences.map_or(1, NonZeroUsize::get);
        let (formats, offers) = (
            Formats { checkpoint, quantize: *quantize, kv_cache: options.kv_cache },
            resources::offers(comm, options, &taken)?,
        );
        if options.kv_cache != CacheFormat::F16 && offers.iter().any(|it| !it.gpus.is_empty()) {
            return Err(Error::option("kv_cache", "GPUs keep theirs only in f16"));
        }
        let fewest_threads = offers.iter().map(|offer| offer.threads).min().unwrap_or(1);
        let largest =
            offers.iter().flat_map(|offer| &offer.gpus).map(|gpu| gpu.largest_tensor).min();
        let mut plan = Self {
            comm,
            formats,
            isa: isa.map_or_else(Isa::from_env, Ok)?,
            context,
            sequences,
            asked_sequences: sequences,
            micro_batch: micro_batch.map(NonZeroUsize::get),
            gpus: options.gpus.clone(),
            usual_micro_batches: match offers.iter().all(Offer::is_on_gpus) {
                true => GPU_MICRO_BATCHES,
                false => {
                    // Each thread should have a group of rows to pack.
                    let rows = CACHED_MICRO_BATCH.max(fewest_threads.saturating_mul(GROUP_ROWS))
                        as f64
                        / checkpoint.cost(Stage::Layer(layers - 1)).density();
                    [
                        LEAST_MICRO_BATCH,
                        (rows as usize).min(MOST_MICRO_BATCH).next_multiple_of(GROUP_ROWS),
                    ]
                }
            },
            most_rows: largest
                .map_or(usize::MAX, |bytes| (bytes / formats.largest_bytes()[0]).max(1) as usize),
            split: split.clone(),
            is_group_size_given: options.tensor_parallel.is_some(),
            only_scores: options.only_scores,
            layout: Layout::new(checkpoint, &offers, &vec![1.0; ranks], (group_size, &[0])),
            offers,
            shares: Vec::new(),
            choice: None,
            draft,
        };
        plan.micro_batch = plan.micro_batch.map(|size| size.min(plan.most_rows));
        plan.shrink_to_fit(asked.is_none()).map(|()| plan)
    }

    /// The layers of `rank`, which it shares with the rest of its group. Rank 0 also has the embedding.
    pub fn layers(&self, rank: Rank) -> Range<usize> {
        let (counts, group) = (self.layer_counts(), self.layout.group_of(rank));
        let start = counts[..group].iter().sum();
        start..start + counts[group]
    }

    /// How many ranks share each layer.
    pub fn tensor_parallel(&self) -> usize {
        self.layout.group_size
    }

    /// Why, if [`Plan::suited_to_speeds`] has chosen that.
    pub fn choice(&self) -> Option<&Choice> {
        self.choice.as_ref()
    }

    /// From 0 to 1: how much `rank` has of the weights of each of its layers.
    pub fn share_of_layers(&self, Rank(rank): Rank) -> f64 {
        self.layout.roles[rank].weights
    }

    /// Likewise, of the output layer.
    pub fn share_of_output(&self, Rank(rank): Rank) -> f64 {
        self.layout.roles[rank].output
    }

    /// This rank's, as the options gave them.
    pub fn gpus(&self) -> &[Arc<dyn Accelerator>] {
        &self.gpus
    }

    /// The layers on each GPU of `rank`. Those before them are on its CPU.
    pub fn gpu_layers(&self, rank: Rank) -> Vec<Range<usize>> {
        let mut end = self.layers(rank).start + self.shares[rank.0].on_cpu;
        let ranges = self.shares[rank.0].on_gpus.iter().map(|count| {
            end += count;
            end - count..end
        });
        ranges.collect()
    }

    /// The GPU of `rank` that has its share of the output layer and any embedding, unless its CPU does.
    pub fn output_gpu(&self, Rank(rank): Rank) -> Option<usize> {
        self.shares[rank].ends
    }

    /// The most tokens in a sequence.
    pub fn context(&self) -> usize {
        self.context
    }

    /// How many sequences that fill the context the KV cache holds.
    pub fn sequences(&self) -> usize {
        self.sequences
    }

    /// The most sequences that run at once. Where the memory is short, this is more than
    /// [`Plan::sequences`], and those that outgrow the cache take turns.
    pub fn concurrency(&self) -> usize {
        // Each needs a window or a state of its own.
        if self.formats.checkpoint.kept_in_part().is_some() {
            return self.sequences;
        }
        // A batch of more rows would need memory that was not planned for.
        self.asked_sequences.min(self.sequences.max(CACHED_MICRO_BATCH)).min(self.pages())
    }

    /// The micro-batch that was asked for, or what it was lowered to for lack of memory.
    pub fn given_micro_batch(&self) -> Option<usize> {
        self.micro_batch
    }

    /// The memory that the weights of `rank` take.
    pub fn weight_bytes(&self, rank: Rank) -> u64 {
        let layers = self.layers(rank).map(|layer| self.formats.weight_bytes(Stage::Layer(layer)));
        let (role, is_on_gpu) = (self.layout.roles[rank.0], self.output_gpu(rank).is_some());
        part(layers.sum(), role.weights) + self.demand().ends(rank.0, role, is_on_gpu)
    }

    /// The most memory that the KV cache of `rank` can take. It is taken as sequences grow.
    pub fn cache_bytes(&self, rank: Rank) -> u64 {
        part(self.cache_bytes_of(self.layers(rank)), self.layout.roles[rank.0].cache)
    }

    /// The number of different tokens, and of logits.
    pub fn vocabulary(&self) -> usize {
        self.formats.checkpoint.vocabulary
    }

    /// The instruction set of this rank.
    pub fn isa(&self) -> Isa {
        self.isa
    }

    /// Fails if the model could not take `tokens`. Ask before loading, to fail early.
    pub fn check_prompt(&self, tokens: &[u32]) -> Result<(), Error> {
        self.check_tokens(tokens, 0)
    }

    /// Likewise, where so many of the first have been `checked`.
    pub(crate) fn check_tokens(&self, tokens: &[u32], checked: usize) -> Result<(), Error> {
        let (context, vocabulary) = (self.context, self.vocabulary());
        match tokens[checked..].iter().max() {
            None => Err(Error::EmptyPrompt),
            Some(_) if tokens.len() > context => {
                Err(Error::PromptTooLong { tokens: tokens.len(), context })
            }
            Some(&token) if token as usize >= vocabulary => {
                Err(Error::UnknownToken { token, vocabulary })
            }
            Some(_) => Ok(()),
        }
    }

    /// Reads this rank's layers, on the pool that will run them. Collective.
    pub fn load(self, pool: &'a mut Pool) -> Result<Model<'a>, Error> {
        Model::load(self, pool)
    }

    /// The size of the micro-batches for `tokens` new tokens. It never shrinks as they grow.
    fn micro_batch(&self, tokens: usize) -> usize {
        let suited = tokens.checked_div(MICRO_BATCHES_PER_GROUP * (self.groups() - 1));
        let [least, most] = self.usual_micro_batches;
        let whole = if least == LEAST_MICRO_BATCH { GROUP_ROWS } else { least };
        let suited = suited.map_or(most, |size| size.next_multiple_of(whole).clamp(least, most));
        self.micro_batch.unwrap_or(suited).min(self.context.saturating_mul(self.sequences))
    }

    /// Likewise, where the tokens belong to so many `sequences`.
    pub(crate) fn step_size(&self, tokens: usize, sequences: usize) -> usize {
        let one_for_each =
            if self.micro_batch.is_some() { 1 } else { sequences.div_ceil(self.groups()) };
        self.micro_batch(tokens).max(one_for_each).min(self.most_rows)
    }

    pub(crate) fn largest_step(&self) -> usize {
        self.step_size(usize::MAX / 2, self.concurrency())
    }

    /// Of a sequence that fills the context.
    pub(crate) fn pages_of_sequence(&self) -> usize {
        self.context.div_ceil(PAGE_POSITIONS)
    }

    /// Of the KV cache.
    pub(crate) fn pages(&self) -> usize {
        self.pages_of_sequence().saturating_mul(self.sequences)
    }

    /// The room for sliding windows or states: enough for every running sequence, and some for snapshots.
    /// Windows that would save nothing stay in the KV cache.
    pub(crate) fn recent(&self) -> Option<Recent> {
        match self.formats.checkpoint.kept_in_part()? {
            Kept::All => None,
            Kept::State(_) => {
                Some(Recent::States { cells: self.sequences.saturating_add(1).saturating_mul(2) })
            }
            Kept::Window(len) => {
                let ring =
                    (len + MOST_OPEN).saturating_add(self.largest_step()).div_ceil(PAGE_POSITIONS)
                        + 2;
                let pages = ring.saturating_mul(self.sequences.saturating_add(1));
                (pages < self.pages()).then_some(Recent::Window { len, ring, pages })
            }
        }
    }

    pub(super) fn sizes(&self) -> Sizes {
        let (rows, sequences) = (self.largest_step(), self.concurrency());
        Sizes { rows, sequences, context: self.context, pages: self.pages(), recent: self.recent() }
    }

    /// The length of the pipeline, and so the steps that can be in flight.
    pub(crate) fn groups(&self) -> usize {
        self.layout.groups.len()
    }

    /// Whether large steps run in two halves, so that one's exchanges overlap the other's computing.
    pub(super) fn overlaps_exchanges(&self) -> bool {
        self.layout.group_size > 1 && self.offers.iter().all(|offer| offer.gpus.is_empty())
    }

    pub(super) fn team_of_layer(&self, layer: usize) -> &Team {
        let owner =
            self.layout.groups.iter().find(|it| self.layers(it.ranks()[0]).contains(&layer));
        owner.expect("every layer is placed")
    }

    /// Among this rank's.
    pub(super) fn gpu_of(&self, stage: Stage) -> Option<usize> {
        let own = self.comm.rank();
        match stage {
            Stage::Embedding | Stage::Output => self.shares[own.0].ends,
            Stage::Layer(layer) => self.gpu_layers(own).iter().position(|it| it.contains(&layer)),
        }
    }

    fn cache_bytes_of(&self, layers: Range<usize>) -> u64 {
        let (pages, recent) = (self.pages(), self.recent());
        layers
            .map(|layer| self.formats.cache_bytes(layer, pages, recent))
            .fold(0, u64::saturating_add)
    }

    /// For each group.
    fn layer_counts(&self) -> Vec<usize> {
        self.shares.iter().step_by(self.layout.group_size).map(Share::layers).collect()
    }
}

/// Unless it is given, the least that leaves every group a layer.
fn group_size(options: &LoadOptions, ranks: usize, layers: usize) -> Result<usize, Error> {
    let usual = if options.split.is_some() { 1 } else { ranks.div_ceil(layers) };
    match options.tensor_parallel.map_or(usual, NonZeroUsize::get) {
        size if size > ranks => Err(Error::option(
            "tensor_parallel",
            format!("{size} is more than the job's {ranks} rank(s)"),
        )),
        size if ranks.div_ceil(size) > layers => Err(Error::TooManyRanks { ranks, layers }),
        size => Ok(size),
    }
}

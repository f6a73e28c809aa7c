//! What the ranks agree on before any of them loads weights.

use std::num::NonZeroUsize;
use std::ops::Range;
use std::sync::Arc;

use comm::{Comm, Rank};
use cpu_kernels::{GROUP_ROWS, Isa, PAGE_POSITIONS, WeightFormat};
use graph::Accelerator;
use sched::Pool;

use super::formats::Formats;
use super::split::{self, Demand, Offer, Share};
use super::{agreement, resources};
use crate::models::Stage;
use crate::{Checkpoint, Error, Model};

/// Longer contexts are there for the asking; this bounds the cache of those who don't ask.
const DEFAULT_CONTEXT: usize = 8192;
/// To fit the memory, a context that was not asked for is halved, down to this.
const SHORTEST_CONTEXT: usize = 512;
/// Below this, a micro-batch spends more time reading weights than multiplying them.
const LEAST_MICRO_BATCH: usize = 2 * GROUP_ROWS;
/// Above this, its activations fall out of the L2 cache.
const MOST_MICRO_BATCH: usize = 8 * GROUP_ROWS;
/// Likewise where all layers are on GPUs: one tile of the tensor cores, and enough to fill a GPU.
const GPU_MICRO_BATCHES: [usize; 2] = [128, 512];
/// Filling the pipeline wastes one micro-batch's time for each further rank. With this many
/// micro-batches for each, that stays a small share of a prompt.
const MICRO_BATCHES_PER_RANK: usize = 12;

/// How to load a model. All ranks must give the same, except for `isa`, `memory`, `gpus` and
/// `gpu_layers`.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct LoadOptions {
    /// Converts the weights to this format. By default they stay as stored. The embedding and the
    /// output layer are not taken below Q8_0.
    pub quantize: Option<WeightFormat>,
    /// The most tokens in a sequence. By default the model's own limit, up to 8,192, or less
    /// if even one sequence of that length does not fit the memory.
    pub context: Option<NonZeroUsize>,
    /// Each rank's share of the layers, in any unit. By default it suits their memory and speed.
    pub split: Option<Vec<f64>>,
    /// The tokens of a prompt that pass through the ranks together. By default it suits the prompt.
    /// It is lowered if the memory is short.
    pub micro_batch: Option<NonZeroUsize>,
    /// The instruction set. By default [`Isa::from_env`].
    pub isa: Option<Isa>,
    /// The most sequences that run at once. The KV cache has room for each to fill the context, or
    /// for fewer if the memory is short. By default one.
    pub sequences: Option<NonZeroUsize>,
    /// The bytes that this rank's weights and cache may take. By default the ranks of a host share
    /// nine tenths of what is free.
    pub memory: Option<u64>,
    /// This rank's GPUs. Its CPU runs the layers that do not fit them. By default it has none.
    pub gpus: Vec<Arc<dyn Accelerator>>,
    /// How many of this rank's layers go on its GPUs. By default as many as their free memory holds.
    pub gpu_layers: Option<usize>,
}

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
    /// Each rank's layers, if the options give them.
    given_counts: Option<Vec<usize>>,
    shares: Vec<Share>,
}

impl<'a> Plan<'a> {
    /// Checks the options, and that all ranks have the same model and options. Collective.
    pub fn new(
        comm: &'a Comm,
        checkpoint: &'a Checkpoint,
        options: &LoadOptions,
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
        } else if ranks > layers {
            return Err(Error::TooManyRanks { ranks, layers });
        }
        let given =
            split.as_ref().map(|shares| split::by_shares(layers, ranks, shares)).transpose()?;
        let sequences = sequences.map_or(1, NonZeroUsize::get);
        let (formats, offers) =
            (Formats { checkpoint, quantize: *quantize }, resources::offers(comm, options)?);
        let largest =
            offers.iter().flat_map(|offer| &offer.gpus).map(|gpu| gpu.largest_tensor).min();
        let is_on_gpus = |it: &Offer| !it.gpus.is_empty() && it.gpu_layers != Some(0);
        let mut plan = Self {
            comm,
            formats,
            isa: isa.map_or_else(Isa::from_env, Ok)?,
            context,
            sequences,
            asked_sequences: sequences,
            micro_batch: micro_batch.map(NonZeroUsize::get),
            gpus: options.gpus.clone(),
            usual_micro_batches: match offers.iter().all(is_on_gpus) {
                true => GPU_MICRO_BATCHES,
                false => [LEAST_MICRO_BATCH, MOST_MICRO_BATCH],
            },
            most_rows: largest
                .map_or(usize::MAX, |bytes| (bytes / formats.largest_bytes()[0]).max(1) as usize),
            offers,
            given_counts: given,
            shares: Vec::new(),
        };
        plan.micro_batch = plan.micro_batch.map(|size| size.min(plan.most_rows));
        // A layer that a cache for more sequences would push off a GPU costs more than they gain.
        while !plan.try_to_place() || (plan.sequences > 1 && plan.overflows_gpus()) {
            let usual = plan.usual_micro_batches[1];
            if plan.micro_batch.is_some() && plan.largest_step() > usual {
                plan.micro_batch = Some((plan.largest_step() / 2).max(usual));
            } else if plan.sequences > 1 {
                plan.sequences -= plan.sequences.div_ceil(8);
            } else if plan.micro_batch.is_none() && usual > MOST_MICRO_BATCH {
                plan.usual_micro_batches = [LEAST_MICRO_BATCH, MOST_MICRO_BATCH];
            } else if asked.is_none() && plan.context / 2 >= SHORTEST_CONTEXT {
                plan.context /= 2;
            } else {
                return Err(plan.explain_misfit());
            }
        }
        Ok(plan)
    }

    /// Times each rank on the `pool` and the GPUs that will run it, and gives faster ranks more
    /// layers. Without this all CPUs count as equal, and a GPU as ten of them. Collective.
    pub fn suited_to_speeds(mut self, pool: &mut Pool) -> Result<Self, Error> {
        if self.given_counts.is_none() {
            resources::time(self.comm, &mut self.offers, &self.gpus, (pool, self.isa))?;
            self.try_to_place();
        }
        Ok(self)
    }

    /// The layers of `rank`. Rank 0 also has the embedding and the output layer.
    pub fn layers(&self, Rank(rank): Rank) -> Range<usize> {
        let start = self.shares[..rank].iter().map(Share::layers).sum();
        start..start + self.shares[rank].layers()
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

    /// The GPU of rank 0 that has the embedding and the output layer, unless its CPU does.
    pub fn output_gpu(&self) -> Option<usize> {
        self.shares[0].ends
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
        // A batch of more rows would need memory that was not planned for.
        self.asked_sequences.min(self.sequences.max(MOST_MICRO_BATCH)).min(self.pages())
    }

    /// The micro-batch that was asked for, or what it was lowered to for lack of memory.
    pub fn given_micro_batch(&self) -> Option<usize> {
        self.micro_batch
    }

    /// The memory that the weights of `rank` take.
    pub fn weight_bytes(&self, rank: Rank) -> u64 {
        let ends = (rank == Rank::ROOT).then_some(Stage::Ends);
        self.layers(rank)
            .map(Stage::Layer)
            .chain(ends)
            .map(|it| self.formats.weight_bytes(it))
            .sum()
    }

    /// The most memory that the KV cache of `rank` can take. It is taken as sequences grow.
    pub fn cache_bytes(&self, rank: Rank) -> u64 {
        self.cache_bytes_of(self.layers(rank))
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
        let suited = tokens.checked_div(MICRO_BATCHES_PER_RANK * (self.comm.size() - 1));
        let [least, most] = self.usual_micro_batches;
        let whole = if most == MOST_MICRO_BATCH { GROUP_ROWS } else { least };
        let suited = suited.map_or(most, |size| size.next_multiple_of(whole).clamp(least, most));
        self.micro_batch.unwrap_or(suited).min(self.context.saturating_mul(self.sequences))
    }

    /// Likewise, where the tokens belong to so many `sequences`.
    pub(crate) fn step_size(&self, tokens: usize, sequences: usize) -> usize {
        let one_for_each =
            if self.micro_batch.is_some() { 1 } else { sequences.div_ceil(self.comm.size()) };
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

    pub(super) fn rank_of(&self, stage: Stage) -> Rank {
        let Stage::Layer(layer) = stage else { return Rank::ROOT };
        let owner = self.comm.ranks().find(|&rank| self.layers(rank).contains(&layer));
        owner.expect("every layer is placed")
    }

    /// Among this rank's.
    pub(super) fn gpu_of(&self, stage: Stage) -> Option<usize> {
        let own = self.comm.rank();
        match stage {
            Stage::Ends => self.shares[own.0].ends,
            Stage::Layer(layer) => self.gpu_layers(own).iter().position(|it| it.contains(&layer)),
        }
    }

    fn cache_bytes_of(&self, layers: Range<usize>) -> u64 {
        let page: u64 = layers.map(|layer| self.formats.page_bytes(layer)).sum();
        page.saturating_mul(self.pages() as u64)
    }

    fn demand(&self) -> Demand {
        let (checkpoint, layers) = (self.formats.checkpoint, self.formats.checkpoint.layers());
        let stages = || (0..layers).map(Stage::Layer);
        let weights: u64 = stages().map(|stage| self.formats.weight_bytes(stage)).sum();
        let widest = stages().map(|stage| checkpoint.cost(stage).activations).max().unwrap_or(0);
        let activations = |rows: usize| {
            let widths = [widest, checkpoint.cost(Stage::Ends).activations];
            widths.map(|width| (rows as u64).saturating_mul((width * size_of::<f32>()) as u64))
        };
        Demand {
            layers,
            layer: weights.saturating_add(self.cache_bytes_of(0..layers)).div_ceil(layers as u64),
            ends: self.formats.weight_bytes(Stage::Ends),
            // Those of the CPU's usual micro-batches fit the memory that no job plans with.
            activations: activations(self.largest_step().saturating_sub(MOST_MICRO_BATCH)),
            gpu_activations: activations(self.largest_step()),
            keys: self.formats.largest_bytes()[1].saturating_mul(self.pages() as u64),
            output_cost: self.formats.output_cost(),
        }
    }

    /// Returns whether the layers fit. If not, they stay where they were.
    fn try_to_place(&mut self) -> bool {
        let shares = self.demand().place(&self.offers, self.given_counts.as_deref());
        shares.map(|shares| self.shares = shares).is_some()
    }

    /// Whether a CPU has work only because its rank's GPUs are full.
    fn overflows_gpus(&self) -> bool {
        self.offers.iter().zip(&self.shares).enumerate().any(|(rank, (offer, share))| {
            let has_ends = rank == 0 && share.ends.is_none();
            !offer.gpus.is_empty() && offer.gpu_layers.is_none() && (share.on_cpu > 0 || has_ends)
        })
    }

    fn explain_misfit(&self) -> Error {
        let demand = self.demand();
        let free = |offer: &Offer| Offer { gpu_layers: None, ..offer.clone() };
        if demand.place(&self.offers, None).is_some() {
            return Error::option("split", "a rank has too little memory for its share");
        } else if let Some(shares) =
            demand.place(&Vec::from_iter(self.offers.iter().map(free)), None)
        {
            let fitting: usize = shares.iter().flat_map(|share| &share.on_gpus).sum();
            let problem =
                format!("the layers do not fit that way; by default, {fitting} of them go on GPUs");
            return Error::option("gpu_layers", problem);
        }
        let hosts = self.offers.iter().enumerate().filter(|&(rank, offer)| offer.host == rank);
        let memories = || hosts.clone().map(|(_, offer)| offer.with_its_gpus());
        let (available, largest) =
            (memories().fold(0, u64::saturating_add), memories().max().unwrap_or(0));
        let ranks = demand.ranks_needed(largest);
        Error::DoesNotFit {
            needed: demand.total(),
            context: self.context,
            available,
            largest,
            ranks,
        }
    }
}

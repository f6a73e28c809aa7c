//! What the ranks agree on before any of them loads weights.

use std::num::NonZeroUsize;
use std::ops::Range;

use comm::{Comm, Rank};
use cpu_kernels::{GROUP_ROWS, Isa, PAGE_POSITIONS, WeightFormat};
use sched::Pool;

use super::formats::Formats;
use super::split::{self, Demand, Offer};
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
/// Filling the pipeline wastes one micro-batch's time for each further rank. With this many
/// micro-batches for each, that stays a small share of a prompt.
const MICRO_BATCHES_PER_RANK: usize = 12;

/// How to load a model. All ranks must give the same, except for `isa` and `memory`.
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
    /// Whether the layers were placed by the options.
    is_split_given: bool,
    layer_counts: Vec<usize>,
}

impl<'a> Plan<'a> {
    /// Checks the options, and that all ranks have the same model and options. Collective.
    pub fn new(
        comm: &'a Comm,
        checkpoint: &'a Checkpoint,
        options: &LoadOptions,
    ) -> Result<Self, Error> {
        agreement::check(comm, checkpoint, options)?;
        let LoadOptions { quantize, context: asked, split, micro_batch, isa, sequences, memory } =
            options;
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
        let mut plan = Self {
            comm,
            formats: Formats { checkpoint, quantize: *quantize },
            isa: isa.map_or_else(Isa::from_env, Ok)?,
            context,
            sequences,
            asked_sequences: sequences,
            micro_batch: micro_batch.map(NonZeroUsize::get),
            offers: resources::offers(comm, *memory)?,
            is_split_given: given.is_some(),
            layer_counts: given.unwrap_or_default(),
        };
        while !plan.try_to_place() {
            if plan.micro_batch.is_some() && plan.largest_step() > MOST_MICRO_BATCH {
                plan.micro_batch = Some((plan.largest_step() / 2).max(MOST_MICRO_BATCH));
            } else if plan.sequences > 1 {
                plan.sequences -= plan.sequences.div_ceil(8);
            } else if asked.is_none() && plan.context / 2 >= SHORTEST_CONTEXT {
                plan.context /= 2;
            } else {
                return Err(plan.explain_misfit());
            }
        }
        Ok(plan)
    }

    /// Times each rank on the `pool` that will run it, and gives faster ranks more layers. Without
    /// this they count as equal. Collective.
    pub fn suited_to_speeds(mut self, pool: &mut Pool) -> Result<Self, Error> {
        if !self.is_split_given {
            let speeds = resources::speeds(self.comm, pool, self.isa)?;
            self.offers.iter_mut().zip(speeds).for_each(|(offer, speed)| offer.speed = speed);
            self.try_to_place();
        }
        Ok(self)
    }

    /// The layers of `rank`. Rank 0 also has the embedding and the output layer.
    pub fn layers(&self, Rank(rank): Rank) -> Range<usize> {
        let start = self.layer_counts[..rank].iter().sum();
        start..start + self.layer_counts[rank]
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
        let suited = suited.map_or(MOST_MICRO_BATCH, |size| {
            size.next_multiple_of(GROUP_ROWS).clamp(LEAST_MICRO_BATCH, MOST_MICRO_BATCH)
        });
        self.micro_batch.unwrap_or(suited).min(self.context.saturating_mul(self.sequences))
    }

    /// Likewise, where the tokens belong to so many `sequences`.
    pub(crate) fn step_size(&self, tokens: usize, sequences: usize) -> usize {
        let one_for_each =
            if self.micro_batch.is_some() { 1 } else { sequences.div_ceil(self.comm.size()) };
        self.micro_batch(tokens).max(one_for_each)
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

    fn cache_bytes_of(&self, layers: Range<usize>) -> u64 {
        let page: u64 = layers.map(|layer| self.formats.page_bytes(layer)).sum();
        page.saturating_mul(self.pages() as u64)
    }

    fn demand(&self) -> Demand {
        let (checkpoint, layers) = (self.formats.checkpoint, self.formats.checkpoint.layers());
        let stages = || (0..layers).map(Stage::Layer);
        let weights: u64 = stages().map(|stage| self.formats.weight_bytes(stage)).sum();
        // Those of the usual micro-batches fit the memory that no job plans with.
        let rows = self.largest_step().saturating_sub(MOST_MICRO_BATCH) as u64;
        let activations = |stage| {
            rows.saturating_mul((checkpoint.cost(stage).activations * size_of::<f32>()) as u64)
        };
        Demand {
            activations: stages().map(activations).max().unwrap_or(0),
            layers,
            layer: weights.saturating_add(self.cache_bytes_of(0..layers)).div_ceil(layers as u64),
            ends: self.formats.weight_bytes(Stage::Ends).saturating_add(activations(Stage::Ends)),
            output_cost: self.formats.output_cost(),
        }
    }

    /// Returns whether the layers fit. If not, they stay where they were.
    fn try_to_place(&mut self) -> bool {
        if self.is_split_given {
            return self.demand().fits(&self.offers, &self.layer_counts);
        }
        self.demand().place(&self.offers).map(|counts| self.layer_counts = counts).is_some()
    }

    fn explain_misfit(&self) -> Error {
        let demand = self.demand();
        if demand.place(&self.offers).is_some() {
            return Error::option("split", "a rank has too little memory for its share");
        }
        let hosts = self.offers.iter().enumerate().filter(|&(rank, offer)| offer.host == rank);
        let memories = || hosts.clone().map(|(_, offer)| offer.memory);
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

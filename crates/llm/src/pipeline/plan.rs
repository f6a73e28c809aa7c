//! What the ranks agree on before any of them loads weights.

use std::num::NonZeroUsize;
use std::ops::Range;

use comm::{Comm, Rank};
use cpu_kernels::{GROUP_ROWS, Isa, WeightFormat};
use sched::Pool;

use super::split;
use crate::{Checkpoint, Error, Model, llama};

/// Longer contexts are there for the asking; this bounds the cache of those who don't ask.
const DEFAULT_CONTEXT: usize = 8192;
/// Below this, a micro-batch spends more time reading weights than multiplying them.
const LEAST_MICRO_BATCH: usize = 2 * GROUP_ROWS;
/// Above this, its activations fall out of the L2 cache.
const MOST_MICRO_BATCH: usize = 8 * GROUP_ROWS;
/// Filling the pipeline wastes one micro-batch's time for each further rank. With this many
/// micro-batches for each, that stays a small share of a prompt.
const MICRO_BATCHES_PER_RANK: usize = 12;

/// How to load a model. All ranks must give the same, except for `isa`.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct LoadOptions {
    /// Converts the weights to this format. By default they stay as stored.
    pub quantize: Option<WeightFormat>,
    /// The most tokens in a sequence. By default the model's own limit, up to 8,192.
    pub context: Option<NonZeroUsize>,
    /// Each rank's share of the layers, in any unit. By default the ranks' costs are evened out.
    pub split: Option<Vec<f64>>,
    /// The tokens of a prompt that pass through the ranks together. By default it suits the prompt.
    pub micro_batch: Option<NonZeroUsize>,
    /// The instruction set. By default [`Isa::from_env`].
    pub isa: Option<Isa>,
}

/// Which rank runs which layers of a checkpoint.
#[derive(Debug)]
pub struct Plan<'a> {
    pub(super) comm: &'a Comm,
    pub(super) checkpoint: &'a Checkpoint,
    pub(super) isa: Isa,
    pub(super) quantize: Option<WeightFormat>,
    context: usize,
    micro_batch: Option<usize>,
    layer_counts: Vec<usize>,
}

impl<'a> Plan<'a> {
    /// Checks the options, and that all ranks have the same model and options. Collective.
    pub fn new(
        comm: &'a Comm,
        checkpoint: &'a Checkpoint,
        options: &LoadOptions,
    ) -> Result<Self, Error> {
        let LoadOptions { quantize, context, split, micro_batch, isa } = options;
        let fingerprint = checkpoint.fingerprint()?.to_string();
        if let Some(rank) = first_to_differ(comm, &fingerprint)? {
            let names = comm.all_gather(checkpoint.files.to_string().as_bytes())?;
            let [theirs, ours] =
                [rank, Rank::ROOT].map(|rank| String::from_utf8_lossy(&names[rank]));
            return Err(Error::RanksDiffer { rank, what: format!("models: {theirs} and {ours}") });
        }
        if let Some(rank) =
            first_to_differ(comm, &format!("{:?}", (quantize, context, split, micro_batch)))?
        {
            let what = "options: the quantization, context and split must be the same".into();
            return Err(Error::RanksDiffer { rank, what });
        }

        let config = &checkpoint.config;
        let (layers, ranks, limit) = (config.layers, comm.size(), config.max_context);
        let context = context.map_or(limit.min(DEFAULT_CONTEXT), NonZeroUsize::get);
        if context > limit {
            return Err(Error::option(
                "context",
                format!("{context} is more than the model's {limit} tokens"),
            ));
        } else if ranks > layers {
            return Err(Error::TooManyRanks { ranks, layers });
        }
        Ok(Self {
            comm,
            checkpoint,
            isa: isa.map_or_else(Isa::from_env, Ok)?,
            quantize: *quantize,
            context,
            micro_batch: micro_batch.map(NonZeroUsize::get),
            layer_counts: match split {
                Some(shares) => split::by_shares(layers, ranks, shares)?,
                None => split::by_cost(layers, ranks, llama::output_cost(config)),
            },
        })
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

    /// The number of different tokens, and of logits.
    pub fn vocabulary(&self) -> usize {
        self.checkpoint.config.vocabulary
    }

    /// The instruction set of this rank.
    pub fn isa(&self) -> Isa {
        self.isa
    }

    /// Fails if the model could not take `tokens`. Ask before loading, to fail early.
    pub fn check_prompt(&self, tokens: &[u32]) -> Result<(), Error> {
        let (context, vocabulary) = (self.context, self.vocabulary());
        match tokens.iter().max() {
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
    pub(super) fn micro_batch(&self, tokens: usize) -> usize {
        let suited = tokens.checked_div(MICRO_BATCHES_PER_RANK * (self.comm.size() - 1));
        let suited = suited.map_or(MOST_MICRO_BATCH, |size| {
            size.next_multiple_of(GROUP_ROWS).clamp(LEAST_MICRO_BATCH, MOST_MICRO_BATCH)
        });
        self.micro_batch.unwrap_or(suited).min(self.context)
    }
}

fn first_to_differ(comm: &Comm, text: &str) -> Result<Option<Rank>, Error> {
    let texts = comm.all_gather(text.as_bytes())?;
    Ok(comm.ranks().find(|&rank| texts[rank] != texts[Rank::ROOT]))
}

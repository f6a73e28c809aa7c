//! Where proposals come from, and the small model that may make them.

use std::num::NonZeroUsize;
use std::time::Instant;

use comm::Comm;
use sched::Pool;

use super::odds::CLASSES;
use super::step_times::StepTimes;
use crate::engine::{Prompt, Scheduler};
use crate::pipeline::Runner;
use crate::{Checkpoint, Error, LoadOptions, Plan};

/// A class is an eighth of the probability that the draft gives its guess.
pub(super) const PRIORS: [f64; CLASSES] = [0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9];
/// A token that is less likely than the guess by e to this power hardly changes its probability.
const NEGLIGIBLE: f32 = 8.0;
/// Models of one family fill their vocabularies up to different round numbers.
const MOST_PADDING: usize = 256;
/// With more at once, the steps have too many rows for proposals to pay.
const MOST_SEQUENCES: NonZeroUsize = NonZeroUsize::new(2).unwrap();

/// What proposes tokens, for [`Plan::with_draft`]. The text is exactly that of a run without one.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Draft<'a> {
    /// What followed the last few tokens earlier in the sequence. It suits editing and quoting.
    Lookup,
    /// A much smaller model with the same vocabulary.
    Model(&'a Checkpoint),
}

#[derive(Clone, Debug)]
pub(crate) enum DraftPlan<'a> {
    Lookup,
    Model(Box<Plan<'a>>),
}

impl<'a> DraftPlan<'a> {
    /// A model takes the `options` of the `target`, as far as they apply to one rank.
    pub fn new(
        draft: Draft<'a>,
        comm: &'a Comm,
        target: &Checkpoint,
        options: &LoadOptions,
    ) -> Result<Self, Error> {
        let Draft::Model(checkpoint) = draft else { return Ok(Self::Lookup) };
        check_vocabulary(checkpoint, target)?;
        let options = LoadOptions {
            context: options.context.filter(|context| context.get() <= checkpoint.max_context()),
            sequences: options.sequences.map(|count| count.min(MOST_SEQUENCES)),
            gpu_layers: options.gpu_layers.filter(|&layers| layers == 0),
            split: None,
            micro_batch: None,
            tensor_parallel: None,
            ..options.clone()
        };
        let plan = Plan::new(comm.alone(), checkpoint, &options);
        plan.map(|plan| Self::Model(plan.into())).map_err(|error| Error::option("draft", error))
    }
}

fn check_vocabulary(draft: &Checkpoint, target: &Checkpoint) -> Result<(), Error> {
    let refuse = |difference: String| {
        let [draft, target] = [draft, target].map(|it| it.source.name());
        Err(Error::option(
            "draft",
            format!("{draft} has another vocabulary than {target}: {difference}"),
        ))
    };
    let sizes = [draft.vocabulary, target.vocabulary];
    if sizes[0].abs_diff(sizes[1]) > MOST_PADDING {
        return refuse(format!("{} tokens, and not {}", sizes[0], sizes[1]));
    }
    let (own, wanted) = (draft.tokenizer()?, target.tokenizer()?);
    for id in 0..sizes[0].min(sizes[1]) as u32 {
        // The two kinds of file differ in a text's first space, and in which tokens have no text.
        let (own, wanted) = (own.decode(&[id])?, wanted.decode(&[id])?);
        if own.trim_start() != wanted.trim_start() && !own.is_empty() && !wanted.is_empty() {
            return refuse(format!("token {id} is {own:.40?}, and not {wanted:.40?}"));
        }
    }
    Ok(())
}

pub(super) struct DraftModel<'a> {
    scheduler: Scheduler<'a>,
    /// What it last guessed from.
    seen: Vec<u32>,
    pub times: StepTimes,
}

impl<'a> DraftModel<'a> {
    pub fn load(plan: Plan<'a>, pool: &mut Pool) -> Result<Self, Error> {
        let seen = Vec::with_capacity(plan.context());
        Ok(Self {
            scheduler: Scheduler::new(Runner::load(plan, pool)?),
            seen,
            times: StepTimes::default(),
        })
    }

    /// At most so many of the `tokens` must be computed.
    pub fn lacks(&self, tokens: &[u32]) -> usize {
        tokens.len() - self.seen.iter().zip(tokens).take_while(|(a, b)| a == b).count()
    }

    /// The token that `sample` makes of the logits after `tokens`, and its class. There is none for
    /// tokens that this model cannot take. All but the first `settled` are guesses too.
    pub fn guess(
        &mut self,
        tokens: &[u32],
        settled: usize,
        sample: impl FnOnce(&[f32]) -> Result<u32, Error>,
        pool: &mut Pool,
    ) -> Result<Option<(u32, usize)>, Error> {
        if self.scheduler.runner.plan.check_prompt(tokens).is_err() {
            return Ok(None);
        }
        let (start, lacking) = (Instant::now(), self.lacks(tokens));
        // More than a few are another sequence's, which may come back.
        let common = tokens.len() - lacking;
        if self.seen.len() - common <= super::MOST_PROPOSALS {
            self.scheduler.take_back(0, common);
        }
        tokens.clone_into(&mut self.seen);
        let logits = self.scheduler.logits(Prompt { tokens, settled }, pool)?;
        let token = sample(logits).map_err(|error| Error::option("draft", error))?;

        let own = logits[token as usize];
        let rivals = logits.iter().filter(|&&logit| logit > own - NEGLIGIBLE);
        let probability = 1.0 / rivals.map(|logit| (logit - own).exp()).sum::<f32>();
        self.times.record(self.scheduler.computed(0), start.elapsed().as_secs_f64());
        Ok(Some((token, ((probability * CLASSES as f32) as usize).min(CLASSES - 1))))
    }
}

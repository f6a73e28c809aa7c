//! Brings the learners' models back together.
//!
//! Beside its model, a learner keeps the *base*: each row as its last merge left it, which is the
//! same on all learners. What it sends is the difference, in bfloat16, for the rows that have one.
//!
//! Frequent words are merged after every round, and the learners wait for that. Rarer words are
//! merged less often (`schedule.rs`), and while training goes on: their changes travel during one
//! round, and the merged changes during the next. Every step falls at a round's end, whenever the
//! messages arrive, so a run can be repeated exactly.

mod curvature;
mod exchange;
mod packet;
mod post;
mod rule;
mod schedule;

use comm::Comm;
use sched::Pool;

use self::curvature::Curvature;
use self::exchange::{Collecting, Context, Returning};
use self::post::Peers;
use self::rule::Rule;
use self::schedule::Schedule;
use crate::learning::Model;
use crate::protocol::{AT_ONCE, MEANWHILE};
use crate::vocabulary::Vocabulary;
use crate::{Error, Merge, Options, Plan};

/// The unit of scheduling and of ownership. Its 64 rows have one bit each in a packet.
const TILE_WORDS: usize = 32;
/// A merge that is waited for goes in slices of so many tiles for each owner, which bounds its
/// buffers and keeps the rows in the cache until their merged changes are back.
const SLICE_TILES: usize = 32;

/// Gives each row its rule.
enum Rules {
    Adasum(Curvature),
    Mean { trainers: u32 },
}

impl Rules {
    fn of(&self, tile: usize, row: usize) -> Rule<'_> {
        match *self {
            Self::Adasum(ref curvature) => Rule::Adasum(curvature.slope(tile, row)),
            Self::Mean { trainers } => Rule::Mean { trainers },
        }
    }
}

pub(crate) struct Merger<'c> {
    peers: Peers<'c>,
    base: Model,
    schedule: Schedule,
    rules: Rules,
    collecting: Option<Collecting<'c>>,
    returning: Option<Returning<'c>>,
}

impl<'c> Merger<'c> {
    pub(crate) fn new(
        comm: &'c Comm,
        pool: &mut Pool,
        options: &Options,
        plan: &Plan,
        vocabulary: &Vocabulary,
    ) -> Result<Self, Error> {
        let kept_counts = Vec::from_iter(vocabulary.kept_counts(options.sample));
        let schedule = Schedule::new(&kept_counts, options.merge, plan);
        Ok(Self {
            peers: Peers::new(comm, plan.assigned.learners()),
            base: Model::new(vocabulary.len(), options, pool)?,
            rules: match options.merge {
                Merge::Adasum => {
                    Rules::Adasum(Curvature::new(&kept_counts, &schedule, options, plan))
                }
                Merge::Mean => Rules::Mean { trainers: 1 },
            },
            schedule,
            collecting: None,
            returning: None,
        })
    }

    /// Before the first round, with the values that the model has been given.
    pub(crate) fn restore(&mut self, values: &[f32]) {
        self.base.restore(values);
    }

    pub(crate) fn bytes_sent(&self) -> u64 {
        self.peers.bytes_sent()
    }

    /// Moves messages along, without waiting or changing the model.
    pub(crate) fn poll(&mut self) -> Result<(), Error> {
        self.collecting.as_mut().map_or(Ok(()), |merge| merge.poll(&self.peers))?;
        self.returning.as_mut().map_or(Ok(()), |merge| merge.poll(&self.peers))
    }

    /// All learners call this after every round, whether they trained in it or not.
    pub(crate) fn end_round(
        &mut self,
        model: &mut Model,
        pool: &mut Pool,
        trainers: u32,
        rate: f32,
    ) -> Result<(), Error> {
        match &mut self.rules {
            Rules::Adasum(curvature) => curvature.update(model, rate),
            Rules::Mean { .. } => self.rules = Rules::Mean { trainers },
        }
        let (at_once, meanwhile) = self.schedule.next_round();
        self.advance(model, pool)?;
        let started = Collecting::start(&mut self.context(model, pool), meanwhile, MEANWHILE)?;
        self.collecting = Some(started);
        self.merge_at_once(model, pool, &at_once)
    }

    /// Leaves all learners with the same model.
    pub(crate) fn settle(&mut self, model: &mut Model, pool: &mut Pool) -> Result<(), Error> {
        while self.collecting.is_some() || self.returning.is_some() {
            self.advance(model, pool)?;
        }
        self.merge_at_once(model, pool, &self.schedule.all())
    }

    /// Takes each merge that is under way one step further.
    fn advance(&mut self, model: &mut Model, pool: &mut Pool) -> Result<(), Error> {
        let (collecting, returning) = (self.collecting.take(), self.returning.take());
        let mut context = self.context(model, pool);
        returning.map(|merge| merge.apply(&mut context)).transpose()?;
        self.returning = collecting.map(|merge| merge.combine(&mut context)).transpose()?;
        Ok(())
    }

    fn merge_at_once(
        &mut self,
        model: &mut Model,
        pool: &mut Pool,
        tiles: &[usize],
    ) -> Result<(), Error> {
        let slice_len = SLICE_TILES * self.peers.len();
        let context = &mut self.context(model, pool);
        tiles.chunks(slice_len).try_for_each(|slice| {
            Collecting::start(context, slice.to_vec(), AT_ONCE)?.combine(context)?.apply(context)
        })
    }

    fn context<'a>(&'a mut self, model: &'a mut Model, pool: &'a mut Pool) -> Context<'a, 'c> {
        Context { peers: &self.peers, pool, model, base: &mut self.base, rules: &self.rules }
    }
}

//! Brings the learners' models back together.
//!
//! Beside its model, a learner keeps the *base*: each row as its last merge left it, which is the
//! same on all learners. What it sends is the difference, in bytes, for the rows where that is not small.
//!
//! Training goes on during every merge. Frequent words' changes leave at a round's end, and are back by the
//! middle of the next: the learner must have time to settle on the result before it sends again, or
//! the two would chase each other. Rarer words are merged less often (`schedule.rs`), over two rounds. They
//! leave in the middle of one, or the frequent words would queue behind them.
//!
//! Every step falls at a quarter of a round, whenever the messages arrive, so a run can be repeated exactly.

mod curvature;
mod exchange;
mod packet;
mod post;
mod rule;
mod schedule;
mod tile;

use comm::Comm;
use sched::Pool;

use self::curvature::Curvature;
use self::exchange::{Collecting, Context, Returning};
use self::post::Peers;
use self::rule::Rule;
use self::schedule::Schedule;
pub(crate) use self::tile::TILE_ROWS;
use crate::learning::{Model, Rows};
use crate::protocol::{LEISURELY, MergeTags, PROMPT};
use crate::vocabulary::Vocabulary;
use crate::{Error, Merge, Options, Plan};

/// Rows are merged with so much of their padding that loops over them have no remainder.
const LANES: usize = 8;
/// A merge that is waited for goes in slices of so many tiles for each owner, which bounds its
/// buffers and keeps the rows in the cache until their merged changes are back.
const SLICE_TILES: usize = 32;
/// Two learners hold a change back while it is under this share of its row.
const LEAST_CHANGE: f64 = 0.05;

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

/// The merges of one kind that are under way.
#[derive(Default)]
struct Lane<'c> {
    collecting: Option<Collecting<'c>>,
    returning: Option<Returning<'c>>,
}

impl<'c> Lane<'c> {
    fn start(
        &mut self,
        context: &mut Context<'_, 'c>,
        tiles: Vec<usize>,
        tags: MergeTags,
    ) -> Result<(), Error> {
        self.collecting = Some(Collecting::start(context, tiles, tags)?);
        Ok(())
    }

    /// Takes each one step further.
    fn advance(&mut self, context: &mut Context<'_, 'c>) -> Result<(), Error> {
        self.returning.take().map(|merge| merge.apply(context)).transpose()?;
        self.returning = self.collecting.take().map(|merge| merge.combine(context)).transpose()?;
        Ok(())
    }

    fn finish(&mut self, context: &mut Context<'_, 'c>) -> Result<(), Error> {
        self.advance(context).and_then(|()| self.advance(context))
    }

    /// Of all `tiles`, and waits for it.
    fn merge(&mut self, context: &mut Context<'_, 'c>, tiles: &[usize]) -> Result<(), Error> {
        for slice in tiles.chunks(SLICE_TILES * context.peers.len()) {
            self.advance(context)?;
            self.start(context, slice.to_vec(), PROMPT)?;
        }
        self.finish(context)
    }

    fn poll(&mut self, peers: &Peers<'c>) -> Result<(), Error> {
        self.collecting.as_mut().map_or(Ok(()), |merge| merge.poll(peers))?;
        self.returning.as_mut().map_or(Ok(()), |merge| merge.poll(peers))
    }
}

pub(crate) struct Merger<'c> {
    peers: Peers<'c>,
    plan: &'c Plan,
    pub base: Model,
    schedule: Schedule,
    rules: Rules,
    /// The prompt one, and the leisurely one.
    lanes: [Lane<'c>; 2],
    /// The tiles that start in that next.
    due: Vec<usize>,
}

impl<'c> Merger<'c> {
    /// `base` is a copy of the model before the first round.
    pub(crate) fn new(
        comm: &'c Comm,
        (options, plan): (&Options, &'c Plan),
        (vocabulary, rows): (&Vocabulary, &Rows),
        base: Model,
    ) -> Self {
        let occurrences = rows.occurrences(vocabulary.kept_counts(options.sample));
        let schedule = Schedule::new(&occurrences, options, plan);
        let rules = match options.merge {
            Merge::Adasum => {
                Rules::Adasum(Curvature::new((rows, &occurrences), &schedule, options, plan))
            }
            Merge::Mean => Rules::Mean { trainers: 1 },
        };
        let peers = Peers::new(comm, plan.assigned.learners());
        Self { peers, plan, base, schedule, rules, lanes: Default::default(), due: Vec::new() }
    }

    pub(crate) fn bytes_sent(&self) -> u64 {
        self.peers.bytes_sent()
    }

    /// Moves messages along, without waiting or changing the model.
    pub(crate) fn poll(&mut self) -> Result<(), Error> {
        self.lanes.iter_mut().try_for_each(|lane| lane.poll(&self.peers))
    }

    /// All learners call this after a round's first `quarter`, and its second, whether they train in it or not.
    pub(crate) fn end_quarter(
        &mut self,
        model: &mut Model,
        pool: &mut Pool,
        quarter: u64,
    ) -> Result<(), Error> {
        let due = (quarter == 2).then(|| std::mem::take(&mut self.due));
        let (context, [prompt, leisurely]) = &mut self.context(model, pool);
        prompt.advance(context)?;
        if let Some(due) = due {
            leisurely.advance(context)?;
            leisurely.start(context, due, LEISURELY)?;
        }
        Ok(())
    }

    /// Likewise, after the whole round.
    pub(crate) fn end_round(
        &mut self,
        (model, rows): (&mut Model, &Rows),
        pool: &mut Pool,
        trainers: u32,
        rate: f32,
    ) -> Result<(), Error> {
        // Copies drift apart with the rate, and merges go with the root of that, as with that of the occurrences.
        let pace = f64::from(rate / self.plan.rate_after(0)).sqrt();
        match &mut self.rules {
            Rules::Adasum(curvature) => curvature.update(model, rows, rate / pace as f32),
            Rules::Mean { .. } => self.rules = Rules::Mean { trainers },
        }
        let tiles;
        (tiles, self.due) = self.schedule.next_round(pace);
        let (context, [prompt, _]) = &mut self.context(model, pool);
        match context.rules {
            Rules::Adasum(_) => prompt.start(context, tiles, PROMPT),
            Rules::Mean { .. } => prompt.merge(context, &tiles),
        }
    }

    /// Leaves all learners with the same model.
    pub(crate) fn settle(&mut self, model: &mut Model, pool: &mut Pool) -> Result<(), Error> {
        self.due.clear();
        let tiles = self.schedule.all();
        let (mut context, lanes) = self.context(model, pool);
        lanes.iter_mut().try_for_each(|lane| lane.finish(&mut context))?;
        lanes[0].merge(&mut Context { least_change: 0.0, ..context }, &tiles)?;
        model.vectors.values_mut().copy_from_slice(self.base.vectors.values_mut());
        Ok(())
    }

    fn context<'a>(
        &'a mut self,
        model: &'a mut Model,
        pool: &'a mut Pool,
    ) -> (Context<'a, 'c>, &'a mut [Lane<'c>; 2]) {
        let Self { peers, plan, base, rules, lanes, .. } = self;
        // Many learners' small changes add up.
        let least_change = (LEAST_CHANGE / ((plan.learners - 1) as f64).sqrt()) as f32;
        (Context { peers, pool, model, base, rules, isa: plan.isa, least_change }, lanes)
    }
}

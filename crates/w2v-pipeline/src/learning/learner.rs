//! Carries out the dispatcher's orders: trains on batches, merges, and measures the loss.

use std::sync::mpsc::Sender;
use std::time::{Duration, Instant};

use comm::{Comm, Rank};
use cpu_kernels::Windows;
use sched::{Pool, Scratch};

use super::windows::{PIECE_WORDS, WindowMaker, pieces};
use super::{Anchor, Model, Rows};
use crate::chain::{Batch, Occurrence, Stream};
use crate::merge::Merger;
use crate::protocol::{LEGS, Leg, ORDER, Order, REPORT, Report, Task, VECTORS};
use crate::seed::{Purpose, Seed};
use crate::start::Start;
use crate::vocabulary::Vocabulary;
use crate::{Error, Options, Plan};

/// Threads wait for each other after so many pieces each.
const PIECES_FOR_A_THREAD: usize = 32;
/// Merges are moved along, and the clock is read, so often in a round, unless a thread would be left under
/// an eighth of those pieces.
const POLLS_IN_A_ROUND: u64 = 32;

/// How many batches keep a pool busy for one job.
pub(crate) fn batches_at_once(options: &Options, pool: &Pool) -> usize {
    (PIECE_WORDS * PIECES_FOR_A_THREAD * pool.threads()).div_ceil(options.batch_size.get() as usize)
}

/// What all of a run's roles go by.
#[derive(Clone, Copy)]
pub(crate) struct Setting<'a> {
    pub comm: &'a Comm,
    pub options: &'a Options,
    pub plan: &'a Plan,
    pub vocabulary: &'a Vocabulary,
    pub rows: &'a Rows,
}

pub(crate) struct Learner<'a, S> {
    comm: &'a Comm,
    waited_before: Duration,
    pool: &'a mut Pool,
    options: &'a Options,
    plan: &'a Plan,
    rows: &'a Rows,
    batches: S,
    /// To its tokenizer, where the learners share the text's sections.
    legs: Option<Sender<Leg>>,
    /// Taken early, so that a report can say whether input is left.
    next_batch: Option<Batch>,
    model: Model,
    /// A lone learner has none.
    merger: Option<Merger<'a>>,
    anchor: Option<Anchor>,
    maker: WindowMaker,
    /// Each thread's windows, and the number that it has trained.
    scratch: Scratch<(Windows, u64)>,
    validation: Vec<Windows>,
    seed: Seed,
    report: Report,
}

impl<'a, S: Stream<Item = Batch>> Learner<'a, S> {
    pub(crate) fn new(
        Setting { comm, options, plan, vocabulary, rows }: Setting<'a>,
        pool: &'a mut Pool,
        start: &mut Start,
        validation: &[Occurrence],
        (mut batches, legs): (S, Option<Sender<Leg>>),
    ) -> Result<Self, Error> {
        let learners = plan.assigned.learners();
        let index = learners.binary_search(&comm.rank()).expect("only a learner learns");
        let counts = start.anchor.as_ref().map_or(vocabulary.counts(), |it| &it.counts);
        // The loss must not depend on the threads.
        let maker = WindowMaker::new(counts, options, 1);
        let share = pieces(0..validation.len()).skip(index).step_by(learners.len()).map(|piece| {
            let seed = Seed::new(options.seed, Purpose::HeldOut).child(piece.start as u64);
            let mut windows = Windows::default();
            maker.make(validation, piece, (seed, [0, 1]), &mut windows);
            windows
        });
        let validation = share.collect();
        let maker = WindowMaker::new(counts, options, pool.threads());
        let (mut model, anchor) = (Model::new(rows, options, pool)?, start.anchor.take());
        let mut seed = Seed::new(options.seed, Purpose::Windows).child(index as u64);
        match start.values.take() {
            Some(values) => {
                model.restore(rows, &values);
                // Other random numbers than those before.
                seed = seed.child(!start.position.words_read());
            }
            None => anchor.iter().for_each(|anchor| anchor.place(&mut model)),
        }
        let base = (learners.len() > 1).then(|| model.copy(rows)).transpose()?;
        Ok(Self {
            comm,
            waited_before: comm.time_waited(),
            validation,
            next_batch: batches.next(pool)?,
            merger: base.map(|base| Merger::new(comm, (options, plan), (vocabulary, rows), base)),
            scratch: pool.scratch(Default::default),
            report: Report::default(),
            pool,
            options,
            plan,
            rows,
            batches,
            legs,
            model,
            anchor,
            maker,
            seed,
        })
    }

    /// Takes orders from rank 0 until told to stop.
    pub(crate) fn serve(&mut self) -> Result<(), Error> {
        let comm = self.comm;
        comm.send(Rank::ROOT, REPORT, &[self.report()])?;
        loop {
            let order = comm.receive_one(Rank::ROOT, ORDER)?.1;
            match order.task {
                Task::STOP => return Ok(()),
                Task::SEND_INPUTS | Task::SEND_ALL => {
                    comm.send(Rank::ROOT, VECTORS, &self.rows(order))?;
                }
                _ => {
                    let has_legs = order.task == Task::TRAIN && self.legs.is_some();
                    self.obey(
                        order,
                        if has_legs { comm.receive(Rank::ROOT, LEGS)?.1 } else { Vec::new() },
                    )?;
                    comm.send(Rank::ROOT, REPORT, &[self.report()])?;
                }
            }
        }
    }

    /// What an order to send vectors asks for.
    pub(crate) fn rows(&mut self, order: Order) -> Vec<f32> {
        match order.task {
            Task::SEND_ALL => self.model.all(self.rows),
            _ => self.model.inputs(self.rows, order.words as usize),
        }
    }

    pub(crate) fn obey(&mut self, order: Order, legs: Vec<Leg>) -> Result<(), Error> {
        if let Some(tokenizer) = &self.legs {
            legs.into_iter()
                .for_each(|leg| tokenizer.send(leg).expect("this learner has the tokenizer"));
        }
        if order.task == Task::SETTLE {
            self.merger
                .as_mut()
                .map_or(Ok(()), |merger| merger.settle(&mut self.model, self.pool))?;
            self.pull(order);
            self.report.has_diverged = (!self.model.is_finite(self.pool)).into();
        } else {
            self.pull(order);
            self.play_round(order)?;
        }
        let (vectors, isa, predictor) =
            (&self.model.vectors, self.plan.isa, self.options.predictor());
        let losses = self.pool.map(&self.validation, |piece| match &self.rows.parts {
            Some(parts) => vectors.loss_of_parts(isa, predictor, piece, parts),
            None => vectors.loss(isa, predictor, piece),
        });
        self.report.loss = losses.iter().sum();
        Ok(())
    }

    pub(crate) fn report(&mut self) -> Report {
        Report {
            windows: self.scratch.iter_mut().map(|(_, trained)| *trained).sum(),
            bytes_sent: self.merger.as_ref().map_or(0, Merger::bytes_sent),
            waited: (self.comm.time_waited() - self.waited_before).as_secs_f64(),
            has_input: self.next_batch.is_some().into(),
            ..self.report
        }
    }

    /// Returns what the run's result is made from: all rows if there are n-grams, and else the inputs.
    pub(crate) fn finish(mut self, wants_result: bool) -> Result<Vec<f32>, Error> {
        self.batches.close()?;
        drop((self.merger, self.anchor));
        Ok(match self.rows.parts {
            _ if !wants_result => Vec::new(),
            Some(_) => self.model.all(self.rows),
            None => self.model.inputs(self.rows, self.rows.words),
        })
    }

    fn pull(&mut self, order: Order) {
        let base = self.merger.as_mut().map(|merger| &mut merger.base);
        if let Some(anchor) = &mut self.anchor {
            anchor.pull(&mut self.model, base, self.plan, order.words, order.task == Task::SETTLE);
        }
    }

    fn play_round(&mut self, order: Order) -> Result<(), Error> {
        let (before, plan) = (self.report.words_trained, self.plan);
        // The round's other trainers are taken to keep pace with this one.
        let rate_at = |own_words: u64| {
            let words = order.words + (own_words - before) * u64::from(order.trainers);
            plan.rate_after(words)
        };
        let (start, mut at_once) =
            (Instant::now(), batches_at_once(self.options, self.pool) as u64);
        if self.merger.is_some() {
            at_once = (plan.round_batches / POLLS_IN_A_ROUND).clamp(at_once.div_ceil(8), at_once);
        }
        if self.next_batch.is_none() {
            self.next_batch = self.batches.next(self.pool)?;
        }
        let mut trained = 0;
        for quarter in 1..=4 {
            // The batches that it may still train in this quarter. A round has at least one.
            let left = |trained: u64| match order.seconds {
                _ if order.task != Task::TRAIN => 0,
                0.0 => (u128::from(plan.round_batches) * u128::from(quarter) / 4) as u64 - trained,
                seconds if 4.0 * start.elapsed().as_secs_f64() < seconds * quarter as f64 => {
                    plan.round_batches.saturating_mul(order.trainers.into()) - trained
                }
                _ => u64::from(quarter == 4 && trained == 0),
            };
            while let count @ 1.. = left(trained).min(at_once)
                && let Some(first) = self.next_batch.take()
            {
                let mut batches = vec![first];
                batches.extend(self.batches.next_few(self.pool, count as usize - 1)?);
                self.train(&batches, rate_at);
                self.next_batch = self.batches.next(self.pool)?;
                self.merger.as_mut().map_or(Ok(()), Merger::poll)?;
                trained += count;
            }
            match (&mut self.merger, quarter) {
                (Some(merger), 1 | 2) => merger.end_quarter(&mut self.model, self.pool, quarter)?,
                (Some(merger), 4) => {
                    merger.end_round(
                        (&mut self.model, self.rows),
                        self.pool,
                        order.trainers,
                        plan.rate_after(order.words),
                    )?;
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn train(&mut self, batches: &[Batch], rate_at: impl Fn(u64) -> f32 + Sync) {
        let mut work = Vec::new();
        for batch in batches {
            for piece in pieces(batch.centres.clone()) {
                let position = self.report.words_trained;
                self.report.words_trained += piece.len() as u64;
                work.push((batch, piece, position));
            }
            self.report.words_read += batch.words_read;
        }
        let (vectors, maker, parts) = (&self.model.vectors, &self.maker, &self.rows.parts);
        let (isa, predictor, seed) = (self.plan.isa, self.options.predictor(), self.seed);
        self.pool.for_each_range_with(
            &mut self.scratch,
            work.len(),
            |(windows, trained), range| {
                for at in range {
                    let (batch, piece, position) = &work[at];
                    let place = (seed.child(*position), [at, work.len()]);
                    maker.make(&batch.text, piece.clone(), place, windows);
                    match parts {
                        Some(parts) => {
                            vectors.train_parts(isa, predictor, windows, rate_at(*position), parts);
                        }
                        None => vectors.train(isa, predictor, windows, rate_at(*position)),
                    }
                    *trained += windows.windows.len() as u64;
                }
            },
        );
    }
}

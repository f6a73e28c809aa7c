//! Carries out the dispatcher's orders: trains on batches, merges, and measures the loss.

use std::time::Duration;

use comm::{Comm, Rank};
use cpu_kernels::Windows;
use sched::{Pool, Scratch};

use super::Model;
use super::windows::{PIECE_WORDS, WindowMaker, pieces};
use crate::chain::{Batch, Occurrence, Stream};
use crate::merge::Merger;
use crate::protocol::{ORDER, Order, REPORT, Report, Task, VECTORS};
use crate::seed::{Purpose, Seed};
use crate::vocabulary::Vocabulary;
use crate::{Error, Options, Plan};

/// Threads wait for each other after so many pieces each, and merges under way are moved along.
const PIECES_FOR_A_THREAD: usize = 32;

/// How many batches keep a pool busy for one job.
pub(crate) fn batches_at_once(options: &Options, pool: &Pool) -> usize {
    (PIECE_WORDS * PIECES_FOR_A_THREAD * pool.threads()).div_ceil(options.batch_size.get() as usize)
}

pub(crate) struct Learner<'a, S> {
    comm: &'a Comm,
    waited_before: Duration,
    pool: &'a mut Pool,
    options: &'a Options,
    plan: &'a Plan,
    batches: S,
    /// Taken early, so that a report can say whether input is left.
    next_batch: Option<Batch>,
    model: Model,
    /// A lone learner has none.
    merger: Option<Merger<'a>>,
    maker: WindowMaker,
    /// Each thread's windows, and the number that it has trained.
    scratch: Scratch<(Windows, u64)>,
    validation: Vec<Windows>,
    seed: Seed,
    report: Report,
}

impl<'a, S: Stream<Item = Batch>> Learner<'a, S> {
    pub(crate) fn new(
        comm: &'a Comm,
        pool: &'a mut Pool,
        options: &'a Options,
        plan: &'a Plan,
        vocabulary: &Vocabulary,
        validation: &[Occurrence],
        mut batches: S,
    ) -> Result<Self, Error> {
        let learners = plan.assigned.learners();
        let index = learners.binary_search(&comm.rank()).expect("only a learner learns");
        let maker = WindowMaker::new(vocabulary.counts(), options);
        let share = pieces(0..validation.len()).skip(index).step_by(learners.len()).map(|piece| {
            let seed = Seed::new(options.seed, Purpose::HeldOut).child(piece.start as u64);
            let mut windows = Windows::default();
            maker.make(validation, piece, seed, &mut windows);
            windows
        });
        Ok(Self {
            comm,
            waited_before: comm.time_waited(),
            validation: share.collect(),
            next_batch: batches.next(pool)?,
            model: Model::new(vocabulary.len(), options, pool)?,
            merger: (learners.len() > 1)
                .then(|| Merger::new(comm, pool, options, plan, vocabulary))
                .transpose()?,
            scratch: pool.scratch(Default::default),
            seed: Seed::new(options.seed, Purpose::Windows).child(index as u64),
            report: Report::default(),
            pool,
            options,
            plan,
            batches,
            maker,
        })
    }

    /// Takes a checkpoint's `values`, and random numbers other than those before `words_read`.
    pub(crate) fn resumed(mut self, values: &[f32], words_read: u64) -> Self {
        self.model.restore(values);
        self.merger.iter_mut().for_each(|merger| merger.restore(values));
        Self { seed: self.seed.child(!words_read), ..self }
    }

    /// Takes orders from rank 0 until told to stop.
    pub(crate) fn serve(&mut self) -> Result<(), Error> {
        let comm = self.comm;
        comm.send(Rank::ROOT, REPORT, &[self.report()])?;
        loop {
            let order = comm.receive_one(Rank::ROOT, ORDER)?.1;
            match order.task {
                Task::STOP => return Ok(()),
                Task::SEND_INPUTS | Task::SEND_BOTH => {
                    comm.send(Rank::ROOT, VECTORS, &self.rows(order))?;
                }
                _ => {
                    self.obey(order)?;
                    comm.send(Rank::ROOT, REPORT, &[self.report()])?;
                }
            }
        }
    }

    /// What an order to send vectors asks for.
    pub(crate) fn rows(&mut self, order: Order) -> Vec<f32> {
        self.model.rows(order.words as usize, if order.task == Task::SEND_BOTH { 2 } else { 1 })
    }

    pub(crate) fn obey(&mut self, order: Order) -> Result<(), Error> {
        if order.task == Task::TRAIN {
            self.train_round(order)?;
        }
        match &mut self.merger {
            Some(merger) if order.task == Task::SETTLE => {
                merger.settle(&mut self.model, self.pool)?;
            }
            Some(merger) => merger.end_round(
                &mut self.model,
                self.pool,
                order.trainers,
                self.plan.rate_after(order.words),
            )?,
            None => {}
        }
        if order.task == Task::SETTLE {
            self.report.has_diverged = (!self.model.is_finite(self.pool)).into();
        }
        let (vectors, isa, predictor) =
            (&self.model.vectors, self.plan.isa, self.options.predictor());
        let losses = self.pool.map(&self.validation, |piece| vectors.loss(isa, predictor, piece));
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

    pub(crate) fn finish(self) -> Result<Model, Error> {
        self.batches.close()?;
        Ok(self.model)
    }

    fn train_round(&mut self, order: Order) -> Result<(), Error> {
        let (before, plan) = (self.report.words_trained, self.plan);
        // The round's other trainers are taken to keep pace with this one.
        let rate_at = |own_words: u64| {
            let words = order.words + (own_words - before) * u64::from(order.trainers);
            plan.rate_after(words)
        };
        let mut left = plan.round_batches;
        while left > 0 && self.next_batch.is_some() {
            let count = left.min(batches_at_once(self.options, self.pool) as u64);
            let mut batches = Vec::from_iter(self.next_batch.take());
            batches.extend(self.batches.next_few(self.pool, count as usize - 1)?);
            self.train(&batches, rate_at);
            self.next_batch = self.batches.next(self.pool)?;
            self.merger.as_mut().map_or(Ok(()), Merger::poll)?;
            left -= count;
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
        let (vectors, maker) = (&self.model.vectors, &self.maker);
        let (isa, predictor, seed) = (self.plan.isa, self.options.predictor(), self.seed);
        self.pool.for_each_range_with(
            &mut self.scratch,
            work.len(),
            |(windows, trained), range| {
                for (batch, piece, position) in &work[range] {
                    maker.make(&batch.text, piece.clone(), seed.child(*position), windows);
                    vectors.train(isa, predictor, windows, rate_at(*position));
                    *trained += windows.windows.len() as u64;
                }
            },
        );
    }
}

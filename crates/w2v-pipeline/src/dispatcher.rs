//! Runs the rounds: picks who trains, watches the loss, and decides when to stop.

use std::time::Instant;

use comm::{Comm, Rank};
use rand::seq::SliceRandom;

use crate::chain::{Batch, Stream};
use crate::learning::Learner;
use crate::protocol::{ORDER, Order, REPORT, Report, Task};
use crate::seed::{Purpose, Seed};
use crate::{Error, Options, Plan, Progress, Summary};

/// The learner that shares rank 0 with the dispatcher, in the fused layout.
pub(crate) trait Colleague {
    fn obey(&mut self, order: Order) -> Result<(), Error>;
    fn report(&mut self) -> Report;
}

impl<S: Stream<Item = Batch>> Colleague for Learner<'_, S> {
    fn obey(&mut self, order: Order) -> Result<(), Error> {
        self.obey(order)
    }

    fn report(&mut self) -> Report {
        self.report()
    }
}

pub(crate) struct Dispatcher<'a> {
    comm: &'a Comm,
    options: &'a Options,
    plan: &'a Plan,
    colleague: Option<&'a mut dyn Colleague>,
    learners: Vec<Rank>,
    /// Each learner's latest.
    reports: Vec<Report>,
    rounds: u64,
}

impl<'a> Dispatcher<'a> {
    pub(crate) fn new(
        comm: &'a Comm,
        options: &'a Options,
        plan: &'a Plan,
        colleague: Option<&'a mut dyn Colleague>,
    ) -> Self {
        let learners = plan.assigned.learners();
        Self { comm, options, plan, colleague, learners, reports: Vec::new(), rounds: 0 }
    }

    /// Every round uses up input, because only learners that have some are picked. So this ends.
    pub(crate) fn run(mut self, mut on_round: impl FnMut(&Progress)) -> Result<Summary, Error> {
        self.collect_reports()?;
        let start = Instant::now();
        let (mut first_loss, mut best_loss) = (None, None::<f64>);
        loop {
            let trainers = self.pick_trainers();
            self.rounds += 1;
            let task = |index| if trainers.contains(&index) { Task::TRAIN } else { Task::SIT_OUT };
            self.command(task, trainers.len())?;
            // Only the settled model is kept, so it is the one that has to meet the target.
            if self.may_stop() {
                self.command(|_| Task::SETTLE, 0)?;
            }
            first_loss = first_loss.or(self.loss());
            best_loss = self.loss().map(|loss| best_loss.map_or(loss, |best| best.min(loss)));
            on_round(&Progress {
                rounds: self.rounds,
                fraction_done: self.plan.fraction_done(self.total(|report| report.words_trained)),
                words: self.total(|report| report.words_read),
                seconds: start.elapsed().as_secs_f64(),
                loss: self.loss(),
            });
            if self.may_stop() {
                self.send_orders(|_| Task::STOP, 0)?;
                return Ok(self.summary(start.elapsed().as_secs_f64(), first_loss, best_loss));
            }
        }
    }

    /// Indexes into `learners`.
    fn pick_trainers(&self) -> Vec<usize> {
        let has_input = |&index: &usize| self.reports[index].has_input == 1;
        let mut picked = Vec::from_iter((0..self.learners.len()).filter(has_input));
        let seed = Seed::new(self.options.seed, Purpose::PickingLearners).child(self.rounds);
        picked.shuffle(&mut seed.generator());
        picked.truncate(self.plan.trainers);
        picked
    }

    fn command(&mut self, task: impl Fn(usize) -> Task, trainers: usize) -> Result<(), Error> {
        let first_order = self.send_orders(task, trainers)?;
        self.colleague.as_mut().map_or(Ok(()), |colleague| colleague.obey(first_order))?;
        self.collect_reports()?;
        let round = self.rounds;
        if self.loss().is_some_and(|loss| !loss.is_finite()) {
            Err(Error::Diverged { round, what: "the loss" })
        } else if self.total(|report| report.has_diverged.into()) > 0 {
            Err(Error::Diverged { round, what: "a weight" })
        } else {
            Ok(())
        }
    }

    /// To the learners on other ranks. Returns the first learner's, which is the colleague's.
    fn send_orders(&self, task: impl Fn(usize) -> Task, trainers: usize) -> Result<Order, Error> {
        let words_trained = self.total(|report| report.words_trained);
        let order = |index| Order { task: task(index), trainers: trainers as u32, words_trained };
        for (index, &learner) in self.learners.iter().enumerate() {
            if learner != Rank::ROOT {
                self.comm.send(learner, ORDER, &[order(index)])?;
            }
        }
        Ok(order(0))
    }

    fn collect_reports(&mut self) -> Result<(), Error> {
        self.reports.clear();
        self.reports.extend(self.colleague.as_mut().map(|colleague| colleague.report()));
        for &learner in &self.learners[self.reports.len()..] {
            self.reports.push(self.comm.receive_one(learner, REPORT)?.1);
        }
        Ok(())
    }

    fn total(&self, count: fn(&Report) -> u64) -> u64 {
        self.reports.iter().map(count).sum()
    }

    fn loss(&self) -> Option<f64> {
        let windows = self.plan.validation_windows;
        let sum: f64 = self.reports.iter().map(|report| report.loss).sum();
        (windows > 0).then(|| sum / windows as f64)
    }

    fn has_reached_target(&self) -> bool {
        self.loss().zip(self.options.target_loss).is_some_and(|(loss, target)| loss <= target)
    }

    fn may_stop(&self) -> bool {
        self.has_reached_target() || self.total(|report| report.has_input.into()) == 0
    }

    fn summary(&self, seconds: f64, first_loss: Option<f64>, best_loss: Option<f64>) -> Summary {
        let words = self.total(|report| report.words_read);
        let gain = first_loss.zip(best_loss).map(|(first, best)| first - best);
        Summary {
            vocabulary: self.plan.vocabulary,
            corpus_words: self.plan.corpus_words,
            learners: self.plan.learners,
            round_batches: self.plan.round_batches,
            rounds: self.rounds,
            words,
            windows: self.total(|report| report.windows),
            seconds,
            words_per_s: words as f64 / seconds,
            validation_loss: self.loss(),
            first_loss,
            best_loss,
            loss_gain_per_round: gain.map(|gain| gain / self.rounds as f64),
            loss_gain_per_s: gain.map(|gain| gain / seconds),
            reached_target: self.has_reached_target(),
            merge_bytes: self.total(|report| report.bytes_sent),
        }
    }
}

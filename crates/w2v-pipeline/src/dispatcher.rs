//! Runs the rounds: picks who trains, watches the loss, and decides when to save and to stop.

use std::time::Instant;

use comm::{Comm, Rank};
use rand::seq::SliceRandom;

use crate::chain::{Batch, Stream};
use crate::checkpoint::{Header, Position, settings};
use crate::learning::Learner;
use crate::ledger::Ledger;
use crate::protocol::{ORDER, Order, REPORT, Report, Task, VECTORS};
use crate::seed::{Purpose, Seed};
use crate::visualizer::{Gallery, Page};
use crate::vocabulary::Vocabulary;
use crate::{Checkpoint, Error, Event, Observer, Options, Plan, Summary};

/// The learner that shares rank 0 with the dispatcher, in the fused layout.
pub(crate) trait Colleague {
    fn obey(&mut self, order: Order) -> Result<(), Error>;
    fn report(&mut self) -> Report;
    fn rows(&mut self, order: Order) -> Vec<f32>;
}

impl<S: Stream<Item = Batch>> Colleague for Learner<'_, S> {
    fn obey(&mut self, order: Order) -> Result<(), Error> {
        self.obey(order)
    }

    fn report(&mut self) -> Report {
        self.report()
    }

    fn rows(&mut self, order: Order) -> Vec<f32> {
        self.rows(order)
    }
}

pub(crate) struct Dispatcher<'a> {
    comm: &'a Comm,
    options: &'a Options,
    plan: &'a Plan,
    vocabulary: &'a Vocabulary,
    colleague: Option<&'a mut dyn Colleague>,
    learners: Vec<Rank>,
    ledger: Ledger<'a>,
}

impl<'a> Dispatcher<'a> {
    pub(crate) fn new(
        comm: &'a Comm,
        (options, plan, vocabulary): (&'a Options, &'a Plan, &'a Vocabulary),
        position: Position,
        colleague: Option<&'a mut dyn Colleague>,
    ) -> Self {
        let (learners, ledger) = (plan.assigned.learners(), Ledger::new(comm, plan, position));
        Self { comm, options, plan, vocabulary, colleague, learners, ledger }
    }

    /// Every round uses up input, because only learners that have some are picked. So this ends.
    pub(crate) fn run(
        mut self,
        observer: &mut dyn Observer,
        mut gallery: Option<Gallery>,
    ) -> Result<(Summary, Page), Error> {
        self.collect_reports()?;
        self.ledger.start_clock();
        loop {
            let trainers = self.pick_trainers();
            self.ledger.begin_round();
            let task = |index| if trainers.contains(&index) { Task::TRAIN } else { Task::SIT_OUT };
            self.command(task, trainers.len())?;
            // Only the settled model is kept, so it is the one that has to meet the target.
            let may_stop = self.may_stop();
            let saves = observer.wants_checkpoint(may_stop);
            if may_stop || saves {
                self.command(|_| Task::SETTLE, 0)?;
            }
            self.ledger.end_round()?;
            observer.on_event(Event::Round(&self.ledger.progress()));
            if saves {
                observer.save(&self.checkpoint()?)?;
            }
            if self.may_stop() {
                break;
            } else if let Some(gallery) = gallery.as_mut().filter(|gallery| gallery.is_due()) {
                gallery.hang(Instant::now(), &self.page(false)?)?;
            }
        }
        let (summary, page) = (self.ledger.summary(self.has_reached_target()), self.page(true)?);
        self.send_orders(|_| Task::STOP, 0)?;
        gallery.map(Gallery::close).transpose()?;
        self.ledger.see_stages_off().map(|()| (summary, page))
    }

    /// Indexes into `learners`.
    fn pick_trainers(&self) -> Vec<usize> {
        let has_input = |&index: &usize| self.ledger.reports[index].has_input == 1;
        let mut picked = Vec::from_iter((0..self.learners.len()).filter(has_input));
        let seed =
            Seed::new(self.options.seed, Purpose::PickingLearners).child(self.ledger.rounds());
        picked.shuffle(&mut seed.generator());
        picked.truncate(self.plan.trainers);
        picked
    }

    fn command(&mut self, task: impl Fn(usize) -> Task, trainers: usize) -> Result<(), Error> {
        let first_order = self.send_orders(task, trainers)?;
        self.colleague.as_mut().map_or(Ok(()), |colleague| colleague.obey(first_order))?;
        self.collect_reports()?;
        let round = self.ledger.rounds();
        if self.ledger.loss().is_some_and(|loss| !loss.is_finite()) {
            Err(Error::Diverged { round, what: "the loss" })
        } else if self.ledger.reports.iter().any(|report| report.has_diverged == 1) {
            Err(Error::Diverged { round, what: "a weight" })
        } else {
            Ok(())
        }
    }

    /// To the learners on other ranks. Returns the first learner's, which is the colleague's.
    fn send_orders(&self, task: impl Fn(usize) -> Task, trainers: usize) -> Result<Order, Error> {
        let words = self.ledger.words_trained();
        let order = |index| Order { task: task(index), trainers: trainers as u32, words };
        for (index, &learner) in self.learners.iter().enumerate() {
            if learner != Rank::ROOT {
                self.comm.send(learner, ORDER, &[order(index)])?;
            }
        }
        Ok(order(0))
    }

    fn collect_reports(&mut self) -> Result<(), Error> {
        let reports = &mut self.ledger.reports;
        reports.clear();
        reports.extend(self.colleague.as_mut().map(|colleague| colleague.report()));
        for &learner in &self.learners[reports.len()..] {
            reports.push(self.comm.receive_one(learner, REPORT)?.1);
        }
        Ok(())
    }

    /// From the first learner, for so many of the first `words`.
    fn fetch(&mut self, task: Task, words: usize) -> Result<Vec<f32>, Error> {
        let order = Order { task, trainers: 0, words: words as u64 };
        if let Some(colleague) = &mut self.colleague {
            return Ok(colleague.rows(order));
        }
        self.comm.send(self.learners[0], ORDER, &[order])?;
        Ok(self.comm.receive(self.learners[0], VECTORS)?.1)
    }

    fn checkpoint(&mut self) -> Result<Checkpoint, Error> {
        let (corpus_words, position) = (self.plan.corpus_words, self.ledger.position());
        Ok(Checkpoint {
            header: Header { settings: settings(self.options), corpus_words, position },
            vocabulary: self.vocabulary.clone(),
            values: self.fetch(Task::SEND_BOTH, self.vocabulary.len())?,
        })
    }

    fn page(&mut self, has_ended: bool) -> Result<Page, Error> {
        let dim = self.options.dim.get().into();
        let values =
            self.fetch(Task::SEND_INPUTS, Page::words_shown(self.vocabulary.len(), dim))?;
        Ok(Page::new(&self.ledger, self.vocabulary, (&values, dim), has_ended))
    }

    fn has_reached_target(&self) -> bool {
        self.ledger
            .loss()
            .zip(self.options.target_loss)
            .is_some_and(|(loss, target)| loss <= target)
    }

    fn may_stop(&self) -> bool {
        self.has_reached_target() || self.ledger.reports.iter().all(|report| report.has_input == 0)
    }
}

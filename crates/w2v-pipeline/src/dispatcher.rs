//! Runs the rounds: picks who trains, watches the loss, and decides when to save and to stop.

use std::time::Instant;

use comm::{Comm, Rank};
use rand::seq::SliceRandom;

use crate::chain::{Batch, Stream};
use crate::checkpoint::{Checksums, Header, settings};
use crate::learning::{Learner, Rows, Setting};
use crate::ledger::Ledger;
use crate::protocol::{LEGS, Leg, ORDER, Order, REPORT, Report, Task, VECTORS};
use crate::round_clock::RoundClock;
use crate::seed::{Purpose, Seed};
use crate::visualizer::{Gallery, Page};
use crate::vocabulary::Vocabulary;
use crate::{Checkpoint, Error, Event, Observer, Options, Plan, RoundEnd, Summary};

/// The learner that shares rank 0 with the dispatcher, in the fused layout.
pub(crate) trait Colleague {
    fn obey(&mut self, order: Order, legs: Vec<Leg>) -> Result<(), Error>;
    fn report(&mut self) -> Report;
    fn rows(&mut self, order: Order) -> Vec<f32>;
}

impl<S: Stream<Item = Batch>> Colleague for Learner<'_, S> {
    fn obey(&mut self, order: Order, legs: Vec<Leg>) -> Result<(), Error> {
        self.obey(order, legs)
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
    rows: &'a Rows,
    earlier_counts: &'a [u64],
    checksums: Checksums,
    clock: RoundClock,
    colleague: Option<&'a mut dyn Colleague>,
    learners: Vec<Rank>,
    ledger: Ledger<'a>,
}

impl<'a> Dispatcher<'a> {
    pub(crate) fn new(
        Setting { comm, options, plan, vocabulary, rows }: Setting<'a>,
        ledger: Ledger<'a>,
        (earlier_counts, checksums): (&'a [u64], Checksums),
        colleague: Option<&'a mut dyn Colleague>,
    ) -> Self {
        let (learners, clock) = (plan.assigned.learners(), RoundClock::default());
        Self {
            comm,
            options,
            plan,
            vocabulary,
            rows,
            earlier_counts,
            checksums,
            clock,
            colleague,
            learners,
            ledger,
        }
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
        let has_input = |&index: &usize| self.ledger.has_input(index);
        let mut picked = Vec::from_iter((0..self.learners.len()).filter(has_input));
        let seed =
            Seed::new(self.options.seed, Purpose::PickingLearners).child(self.ledger.rounds());
        picked.shuffle(&mut seed.generator());
        picked.truncate(self.plan.trainers);
        picked
    }

    fn command(&mut self, task: impl Fn(usize) -> Task, trainers: usize) -> Result<(), Error> {
        let (first_order, legs) = self.send_orders(task, trainers)?;
        self.colleague.as_mut().map_or(Ok(()), |colleague| colleague.obey(first_order, legs))?;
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
    fn send_orders(
        &mut self,
        task: impl Fn(usize) -> Task,
        trainers: usize,
    ) -> Result<(Order, Vec<Leg>), Error> {
        let (words, mut first) = (self.ledger.words_trained(), None);
        let wanted = self.plan.round_batches as f64
            * f64::from(self.options.batch_size.get())
            * trainers as f64;
        let is_timed = self.plan.round_end == RoundEnd::Time && trainers > 0;
        let seconds = is_timed.then(|| self.clock.begin(words, wanted)).flatten().unwrap_or(0.0);
        for (index, &learner) in self.learners.iter().enumerate() {
            let order = Order { task: task(index), trainers: trainers as u32, words, seconds };
            let legs = self
                .ledger
                .itinerary
                .as_mut()
                .filter(|_| order.task == Task::TRAIN)
                .map(|it| it.supply(index));
            if learner != Rank::ROOT {
                self.comm.send(learner, ORDER, &[order])?;
                legs.iter().try_for_each(|legs| self.comm.send(learner, LEGS, legs))?;
            }
            first.get_or_insert((order, legs.unwrap_or_default()));
        }
        Ok(first.expect("there is a learner"))
    }

    fn collect_reports(&mut self) -> Result<(), Error> {
        let reports = &mut self.ledger.reports;
        reports.clear();
        reports.extend(self.colleague.as_mut().map(|colleague| colleague.report()));
        for &learner in &self.learners[reports.len()..] {
            reports.push(self.comm.receive_one(learner, REPORT)?.1);
        }
        if let Some(itinerary) = &mut self.ledger.itinerary {
            reports
                .iter()
                .enumerate()
                .for_each(|(index, report)| itinerary.advance(index, report.words_read));
        }
        Ok(())
    }

    /// From the first learner, for so many of the first `words`.
    fn fetch(&mut self, task: Task, words: usize) -> Result<Vec<f32>, Error> {
        let order = Order { task, trainers: 0, words: words as u64, seconds: 0.0 };
        if let Some(colleague) = &mut self.colleague {
            return Ok(colleague.rows(order));
        }
        self.comm.send(self.learners[0], ORDER, &[order])?;
        Ok(self.comm.receive(self.learners[0], VECTORS)?.1)
    }

    fn checkpoint(&mut self) -> Result<Checkpoint, Error> {
        let (corpus_words, position) = (self.plan.corpus_words, self.ledger.position());
        Ok(Checkpoint {
            header: Header {
                settings: settings(self.options),
                corpus_words,
                position,
                checksums: self.checksums,
            },
            vocabulary: self.vocabulary.clone(),
            values: self.fetch(Task::SEND_ALL, self.vocabulary.len())?,
            earlier_counts: self.earlier_counts.to_vec(),
            buckets: self.rows.buckets.clone(),
        })
    }

    fn page(&mut self, has_ended: bool) -> Result<Page, Error> {
        let dim = self.options.dim.get().into();
        let values =
            self.fetch(Task::SEND_INPUTS, Page::words_shown(self.vocabulary.len(), dim))?;
        Ok(Page::new(&self.ledger, self.options, self.vocabulary, (&values, dim), has_ended))
    }

    fn has_reached_target(&self) -> bool {
        self.ledger
            .loss()
            .zip(self.options.target_loss)
            .is_some_and(|(loss, target)| loss <= target)
    }

    fn may_stop(&self) -> bool {
        self.has_reached_target()
            || !(0..self.learners.len()).any(|index| self.ledger.has_input(index))
    }
}

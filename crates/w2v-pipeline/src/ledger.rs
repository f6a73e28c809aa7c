//! Rank 0's account of a run: the learners' reports, on top of where it was resumed.

use std::time::{Duration, Instant};

use comm::{Comm, Rank};

use crate::checkpoint::Position;
use crate::itinerary::Itinerary;
use crate::protocol::{Activity, Report};
use crate::report::LossHistory;
use crate::{Error, Plan, Progress, Role, Summary, activity};

pub(crate) struct Ledger<'a> {
    comm: &'a Comm,
    pub plan: &'a Plan,
    /// The rounds and the losses in it are kept up to date.
    before: Position,
    /// Where the learners share the text's sections.
    pub itinerary: Option<Itinerary>,
    /// Each learner's latest.
    pub reports: Vec<Report>,
    /// By rank, for the stages.
    stages: Vec<Activity>,
    start: Instant,
    waited_before: Duration,
}

impl<'a> Ledger<'a> {
    pub fn new(
        comm: &'a Comm,
        plan: &'a Plan,
        before: Position,
        itinerary: Option<Itinerary>,
    ) -> Self {
        let (stages, start) = (vec![Activity::default(); comm.size()], Instant::now());
        Self {
            comm,
            plan,
            before,
            itinerary,
            reports: Vec::new(),
            stages,
            start,
            waited_before: Duration::ZERO,
        }
    }

    pub fn start_clock(&mut self) {
        (self.start, self.waited_before) = (Instant::now(), self.comm.time_waited());
    }

    pub fn begin_round(&mut self) {
        self.before.rounds += 1;
    }

    pub fn end_round(&mut self) -> Result<(), Error> {
        if let Some(loss) = self.loss() {
            self.before.losses.push(self.before.rounds, loss);
        }
        activity::collect(self.comm, &mut self.stages)
    }

    /// Takes the last that each stage says, so that no message is left unread.
    pub fn see_stages_off(&mut self) -> Result<(), Error> {
        let is_stage = |rank: &Rank| {
            matches!(
                self.plan.assigned.of(*rank),
                Role::Tokenizer(_) | Role::Filterer(_) | Role::Batcher(_)
            )
        };
        activity::collect_last(self.comm, self.comm.ranks().filter(is_stage), &mut self.stages)
    }

    pub fn has_input(&self, learner: usize) -> bool {
        self.reports[learner].has_input == 1
            || self.itinerary.as_ref().is_some_and(Itinerary::has_legs)
    }

    pub fn rounds(&self) -> u64 {
        self.before.rounds
    }

    pub fn losses(&self) -> &LossHistory {
        &self.before.losses
    }

    pub fn loss(&self) -> Option<f64> {
        let windows = self.plan.validation_windows;
        let sum: f64 = self.reports.iter().map(|report| report.loss).sum();
        (windows > 0).then(|| sum / windows as f64)
    }

    pub fn words_trained(&self) -> u64 {
        self.before.words_trained + self.total(|report| report.words_trained)
    }

    /// Since this run's first round began.
    pub fn own_seconds(&self) -> f64 {
        self.start.elapsed().as_secs_f64()
    }

    /// Each rank's, in that time. The visualizer's own is not known.
    pub fn activities(&self) -> Vec<Activity> {
        let mut all = self.stages.clone();
        for (learner, report) in self.plan.assigned.learners().iter().zip(&self.reports) {
            (all[learner.0].words, all[learner.0].waited) = (report.words_read, report.waited);
        }
        all[0].waited = (self.comm.time_waited() - self.waited_before).as_secs_f64();
        all
    }

    pub fn progress(&self) -> Progress {
        Progress {
            rounds: self.rounds(),
            fraction_done: self.plan.fraction_done(self.words_trained()),
            words: self.before.words_read() + self.total(|report| report.words_read),
            seconds: self.before.seconds + self.own_seconds(),
            loss: self.loss(),
        }
    }

    pub fn position(&self) -> Position {
        let mut position = Position {
            words_trained: self.words_trained(),
            windows: self.before.windows + self.total(|report| report.windows),
            merge_bytes: self.before.merge_bytes + self.total(|report| report.bytes_sent),
            seconds: self.progress().seconds,
            ..self.before.clone()
        };
        if let Some(itinerary) = &self.itinerary {
            return Position { readers: itinerary.passes(), ..position };
        }
        let roles = &self.plan.assigned;
        for (learner, report) in roles.learners().into_iter().zip(&self.reports) {
            let reader = if let Role::Learner(file) = roles.of(learner) { file } else { learner.0 };
            position.readers[reader].advance(report.words_read);
        }
        position
    }

    pub fn summary(&self, reached_target: bool) -> Summary {
        let position = self.position();
        let (words, Position { rounds, seconds, windows, merge_bytes, .. }) =
            (position.words_read(), &position);
        let (first_loss, best_loss) = (position.losses.first(), position.losses.best());
        let gain = first_loss.zip(best_loss).map(|(first, best)| first - best);
        Summary {
            vocabulary: self.plan.vocabulary,
            corpus_words: self.plan.corpus_words,
            learners: self.plan.learners,
            round_batches: self.plan.round_batches,
            rounds: *rounds,
            words,
            windows: *windows,
            seconds: *seconds,
            words_per_s: words as f64 / seconds,
            validation_loss: self.loss(),
            first_loss,
            best_loss,
            loss_gain_per_round: gain.map(|gain| gain / *rounds as f64),
            loss_gain_per_s: gain.map(|gain| gain / seconds),
            reached_target,
            merge_bytes: *merge_bytes,
        }
    }

    fn total(&self, count: fn(&Report) -> u64) -> u64 {
        self.reports.iter().map(count).sum()
    }
}

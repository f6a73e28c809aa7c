//! A whole run on one rank: prepare, and play the rank's role.

use std::path::Path;
use std::sync::mpsc::{self, Sender};

use comm::{Comm, Rank};
use sched::Pool;

use crate::chain::{
    BLOCKS_FOR_A_THREAD, Batch, Batcher, Filterer, Inlet, Pass, Stream, TokenizerStage, serve,
};
use crate::checkpoint::Checksums;
use crate::dispatcher::{Colleague, Dispatcher};
use crate::held_out::Spacing;
use crate::itinerary::Itinerary;
use crate::layout::Roles;
use crate::learning::{Learner, Setting, batches_at_once};
use crate::ledger::Ledger;
use crate::preparation::{Input, Prepared, prepare};
use crate::protocol::{Leg, VECTORS};
use crate::seed::{Purpose, Seed};
use crate::visualizer::{Gallery, Page, Server, serve_for_rank_0};
use crate::{
    Checkpoint, Error, Event, Init, Observer, Options, Role, Summary, Trained, agreement, outcome,
};

/// What a run begins from, beside its text. Only rank 0's counts.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Origin {
    /// What was learned from other text. Its words are kept, and go on learning.
    pub init: Option<Init>,
    /// Where this same run stopped. The number of ranks may differ from that of the checkpoint's run.
    pub checkpoint: Option<Checkpoint>,
}

/// Trains vectors on the text of `files`. Collective: rank 0 gets the events and the result.
///
/// Each is a file, which may be packed, a folder, a pipe, or `-` for standard input.
///
/// In the fused layout, with one thread for each rank and unless rounds end by time, the same text, options, number of ranks and
/// instruction set give the same vectors. After an error, other ranks may be left waiting: the
/// caller must end the job, as `comm`'s ways of running one do.
pub fn train(
    comm: &Comm,
    pool: &mut Pool,
    files: &[impl AsRef<Path>],
    options: &Options,
    on_event: impl FnMut(Event),
) -> Result<Option<Trained>, Error> {
    struct Events<F>(F);
    impl<F: FnMut(Event)> Observer for Events<F> {
        fn on_event(&mut self, event: Event) {
            self.0(event);
        }
    }
    train_from(None, comm, pool, files, options, &mut Events(on_event))
}

/// Like [`train`], for an `observer` that saves checkpoints, and going on from one if it is given.
/// Only rank 0's count. The number of ranks may differ from that of the checkpoint's run.
pub fn train_from(
    checkpoint: Option<Checkpoint>,
    comm: &Comm,
    pool: &mut Pool,
    files: &[impl AsRef<Path>],
    options: &Options,
    observer: &mut dyn Observer,
) -> Result<Option<Trained>, Error> {
    train_with(Origin { init: None, checkpoint }, comm, pool, files, options, observer)
}

/// Like [`train_from`], from any `origin`.
pub fn train_with(
    origin: Origin,
    comm: &Comm,
    pool: &mut Pool,
    files: &[impl AsRef<Path>],
    options: &Options,
    observer: &mut dyn Observer,
) -> Result<Option<Trained>, Error> {
    let Origin { init, checkpoint } =
        if comm.rank() == Rank::ROOT { origin } else { Origin::default() };
    options.check()?;
    agreement::check_options(comm, options, files.len())?;
    init.iter().try_for_each(|init| init.check(options))?;
    let checksums = Checksums { init: init.as_ref().map(Init::checksum), unjoined: None };
    checkpoint
        .iter()
        .try_for_each(|checkpoint| checkpoint.check_settings(options, checksums.init))?;
    let roles = Roles::assign(options, comm.size(), files.len())?;
    let server = open_dashboard(comm, &roles, options, observer)?;
    let paths = Vec::from_iter(files.iter().map(AsRef::as_ref));
    let Prepared { plan, vocabulary, rows, lineage, checksums, input } = prepare(
        comm,
        pool,
        (&paths, options, roles),
        (Origin { init, checkpoint }, checksums),
        observer,
    )?;
    if comm.rank() == Rank::ROOT {
        observer.on_event(Event::Planned(&plan));
    }

    let setting = Setting { comm, options, plan: &plan, vocabulary: &vocabulary, rows: &rows };
    let run = Run { setting, input, earlier_counts: &lineage.counts, checksums, server };
    let result = run.play(plan.assigned.of(comm.rank()), pool, observer)?;
    Ok(result.map(|(account, values)| outcome::assemble(setting, &lineage, account, values)))
}

/// Before the words are counted, so that a port in use fails at once. Collective.
fn open_dashboard(
    comm: &Comm,
    roles: &Roles,
    options: &Options,
    observer: &mut dyn Observer,
) -> Result<Option<Server>, Error> {
    let Some(port) = options.dashboard else { return Ok(None) };
    let rank = roles.playing(Role::Visualizer).next().unwrap_or(Rank::ROOT);
    let server = (comm.rank() == rank).then(|| Server::start(port)).transpose();
    let server = server.map_err(|error| Error::Dashboard { port, error })?;
    let mut ports = Vec::from_iter(server.as_ref().map(Server::port));
    comm.broadcast(rank, &mut ports)?;
    if comm.rank() == Rank::ROOT {
        observer.on_event(Event::Serving { rank, port: ports[0] });
    }
    Ok(server)
}

struct Run<'a> {
    setting: Setting<'a>,
    input: Input,
    earlier_counts: &'a [u64],
    checksums: Checksums,
    server: Option<Server>,
}

type Account = (Summary, Page);

impl<'a> Run<'a> {
    /// On rank 0, returns the account and the vectors' values.
    fn play(
        mut self,
        role: Role,
        pool: &'a mut Pool,
        observer: &mut dyn Observer,
    ) -> Result<Option<(Account, Vec<f32>)>, Error> {
        let Setting { comm, options, plan, .. } = self.setting;
        let roles = &plan.assigned;
        // Twice what a stage takes at once, so that the next lot comes while it works.
        let blocks = 2 * BLOCKS_FOR_A_THREAD * pool.threads();
        match role {
            Role::Fused => {
                let (words, legs) = self.tokenizer();
                let batches = Batcher::new(self.filterer(words), options);
                let mut learner = self.learner(pool, batches, legs)?;
                if comm.rank() == Rank::ROOT {
                    let account = self.dispatch(Some(&mut learner), observer)?;
                    return Ok(Some((account, learner.finish(true)?)));
                }
                learner.serve()?;
            }
            Role::Dispatcher => {
                let account = self.dispatch(None, observer)?;
                return Ok(Some((account, comm.receive(roles.learners()[0], VECTORS)?.1)));
            }
            Role::Tokenizer(_) => serve(comm, pool, self.tokenizer().0, 1)?,
            Role::Filterer(file) => {
                let words = Inlet::open(comm, roles.stage(Role::Tokenizer(file)), blocks)?;
                serve(comm, pool, self.filterer(words), 1)?;
            }
            Role::Batcher(file) => {
                let ids = Inlet::open(comm, roles.stage(Role::Filterer(file)), blocks)?;
                let learners = roles.playing(Role::Learner(file)).count();
                serve(comm, pool, Batcher::new(ids, options), learners)?;
            }
            Role::Learner(file) => {
                // What a learner has asked for, no other can train: a round's worth is enough.
                let room = plan.round_batches.min(batches_at_once(options, pool).min(64) as u64);
                let batches = Inlet::open(comm, roles.stage(Role::Batcher(file)), room as usize)?;
                let mut learner = self.learner(pool, batches, None)?;
                learner.serve()?;
                let is_first = comm.rank() == roles.learners()[0];
                let values = learner.finish(is_first)?;
                if is_first {
                    comm.send(Rank::ROOT, VECTORS, &values)?;
                }
            }
            Role::Visualizer => {
                serve_for_rank_0(comm, &self.server.expect("this rank has opened it"))?;
            }
        }
        Ok(None)
    }

    fn dispatch(
        self,
        colleague: Option<&mut dyn Colleague>,
        observer: &mut dyn Observer,
    ) -> Result<Account, Error> {
        let Self {
            setting,
            input: Input { start, sections, .. },
            earlier_counts,
            checksums,
            server,
        } = self;
        let Setting { comm, options, plan, .. } = setting;
        let round_words = plan.corpus_words as f64 / plan.rounds_an_epoch / plan.trainers as f64;
        let itinerary = sections.map(|_| {
            Itinerary::new(
                &start.sections,
                &start.position.readers,
                options.epochs.get().into(),
                round_words as u64,
            )
        });
        let ledger = Ledger::new(comm, plan, start.position, itinerary);
        let elsewhere =
            plan.assigned.playing(Role::Visualizer).next().map(|rank| Gallery::on_rank(comm, rank));
        let colleague = colleague.map(|colleague| colleague as _);
        Dispatcher::new(setting, ledger, (earlier_counts, checksums), colleague)
            .run(observer, server.map(Gallery::here).or(elsewhere))
    }

    /// It reads its own share in every epoch, or else the sections that it is sent.
    fn tokenizer(&self) -> (TokenizerStage, Option<Sender<Leg>>) {
        let (Setting { comm, options, plan, .. }, Input { parts, sections, cutter, start, .. }) =
            (self.setting, &self.input);
        let mut readers = start.position.readers.clone();
        let Some(sections) = sections.clone() else {
            let own =
                plan.assigned.readers().binary_search(&comm.rank()).expect("only a reader reads");
            let (parts, earlier) = (parts.clone(), readers.swap_remove(own));
            let epochs = earlier.first_unfinished_epoch()..if parts.is_empty() {
                0
            } else {
                options.epochs.get().into()
            };
            let pass = move |epoch| {
                Ok(Pass { parts: parts.clone(), epoch, first_word: 0, earlier: earlier.clone() })
            };
            return (TokenizerStage::new(epochs.map(pass), cutter.clone()), None);
        };
        let (sender, legs) = mpsc::channel();
        let passes = std::iter::from_fn(move || legs.try_recv().ok()).map(
            move |Leg { epoch, section, first_word }| {
                let earlier = readers[section as usize / sections.each].clone();
                Ok(Pass { parts: sections.parts(section as usize)?, epoch, first_word, earlier })
            },
        );
        (TokenizerStage::new(passes, cutter.clone()), Some(sender))
    }

    fn filterer<S>(&mut self, words: S) -> Filterer<S> {
        let Setting { comm, options, plan, .. } = self.setting;
        let filter = self.input.filter.take().expect("a rank that filters has made a filter");
        let seed = Seed::new(options.seed, Purpose::Subsampling).child(comm.rank().0 as u64);
        Filterer::new(words, filter, Spacing::for_text_of(plan.corpus_words), seed)
    }

    fn learner<S: Stream<Item = Batch>>(
        &mut self,
        pool: &'a mut Pool,
        batches: S,
        legs: Option<Sender<Leg>>,
    ) -> Result<Learner<'a, S>, Error> {
        let Input { start, validation, .. } = &mut self.input;
        Learner::new(self.setting, pool, start, &validation.text, (batches, legs))
    }
}

//! A whole run on one rank: count, plan, and play the rank's role.

use std::path::Path;

use comm::{Comm, Rank};
use cpu_kernels::Isa;
use sched::Pool;

use crate::chain::{
    BLOCKS_FOR_A_THREAD, Batch, Batcher, Filter, Filterer, Inlet, Stream, TokenizerStage, serve,
};
use crate::dispatcher::{Colleague, Dispatcher};
use crate::held_out::{Spacing, Validation};
use crate::layout::Roles;
use crate::learning::{Learner, batches_at_once};
use crate::protocol::VECTORS;
use crate::seed::{Purpose, Seed};
use crate::start::Start;
use crate::text::{Corpus, Part, decode};
use crate::visualizer::{Gallery, Page, Server, serve_for_rank_0};
use crate::vocabulary::{Census, Vocabulary};
use crate::{
    Checkpoint, Error, Event, Observer, Options, Plan, Role, Summary, Trained, Vectors, agreement,
    footprint,
};

/// Trains vectors on the text of `files`. Collective: rank 0 gets the events and the result.
///
/// Each is a file, which may be packed, a folder, a pipe, or `-` for standard input.
///
/// In the fused layout, with one thread for each rank, the same text, options, number of ranks and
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
    let checkpoint = checkpoint.filter(|_| comm.rank() == Rank::ROOT);
    options.check()?;
    let isa = Isa::from_env()?;
    agreement::check_options(comm, options, files.len())?;
    checkpoint.as_ref().map(|checkpoint| checkpoint.check_settings(options)).transpose()?;
    let roles = Roles::assign(options, comm.size(), files.len())?;
    let role = roles.of(comm.rank());
    let server = open_dashboard(comm, &roles, options, observer)?;
    let paths = Vec::from_iter(files.iter().map(AsRef::as_ref));
    let Corpus { parts, skipped_lines, caveats } = Corpus::open(comm, &roles, &paths, options)?;
    caveats.iter().for_each(|caveat| observer.on_event(Event::Caveat(caveat)));

    let mut census = Census::take(comm, pool, &parts, options)?;
    footprint::check(
        comm,
        &roles,
        options,
        &census,
        checkpoint.is_some(),
        observer.saves_checkpoints(),
    )?;
    let start = Start::agree(comm, &roles, &census, checkpoint)?;
    let filter = matches!(role, Role::Fused | Role::Tokenizer(_) | Role::Filterer(_))
        .then(|| Filter::new(&census.vocabulary, options.sample));
    let (spacing, seed) =
        (Spacing::for_text_of(census.words), Seed::new(options.seed, Purpose::HeldOut));
    let validation = census.passages.gather(comm, filter.as_ref(), spacing, seed)?;
    let plan = Plan::new(options, roles, &census, &validation, skipped_lines, isa);
    if comm.rank() == Rank::ROOT {
        observer.on_event(Event::Planned(&plan));
    }

    let vocabulary = &census.vocabulary;
    let run =
        Run { comm, options, plan: &plan, vocabulary, validation, parts, filter, start, server };
    Ok(run.play(role, pool, observer)?.map(|((summary, page), values)| {
        let words = vocabulary.words().map(|word| decode(word.bytes()).into_owned()).collect();
        let vectors = Vectors(word_vectors::Vectors::new(words, options.dim.get().into(), values));
        Trained { vectors, summary, page }
    }))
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
    comm: &'a Comm,
    options: &'a Options,
    plan: &'a Plan,
    vocabulary: &'a Vocabulary,
    validation: Validation,
    parts: Vec<Part>,
    filter: Option<Filter>,
    start: Start,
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
        let Self { comm, options, plan, .. } = self;
        let roles = &plan.assigned;
        // Twice what a stage takes at once, so that the next lot comes while it works.
        let blocks = 2 * BLOCKS_FOR_A_THREAD * pool.threads();
        match role {
            Role::Fused => {
                let batches = Batcher::new(self.filterer(self.tokenizer()), options);
                let mut learner = self.learner(pool, batches)?;
                if comm.rank() == Rank::ROOT {
                    let account = self.dispatch(Some(&mut learner), observer)?;
                    return Ok(Some((account, learner.finish()?.into_inputs())));
                }
                learner.serve()?;
            }
            Role::Dispatcher => {
                let account = self.dispatch(None, observer)?;
                return Ok(Some((account, comm.receive(roles.learners()[0], VECTORS)?.1)));
            }
            Role::Tokenizer(_) => serve(comm, pool, self.tokenizer(), 1)?,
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
                let mut learner = self.learner(pool, batches)?;
                learner.serve()?;
                let model = learner.finish()?;
                if comm.rank() == roles.learners()[0] {
                    comm.send(Rank::ROOT, VECTORS, &model.into_inputs())?;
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
        let Self { comm, options, plan, vocabulary, start, server, .. } = self;
        let elsewhere =
            plan.assigned.playing(Role::Visualizer).next().map(|rank| Gallery::on_rank(comm, rank));
        let colleague = colleague.map(|colleague| colleague as _);
        Dispatcher::new(comm, (options, plan, vocabulary), start.position, colleague)
            .run(observer, server.map(Gallery::here).or(elsewhere))
    }

    fn tokenizer(&self) -> TokenizerStage {
        TokenizerStage::new(&self.parts, self.options.tokenizer, self.options.epochs.get())
            .resumed(self.start.passes.clone())
    }

    fn filterer<S>(&mut self, words: S) -> Filterer<S> {
        let filter = self.filter.take().expect("a rank that filters has made a filter");
        let seed = Seed::new(self.options.seed, Purpose::Subsampling);
        let spacing = Spacing::for_text_of(self.plan.corpus_words);
        Filterer::new(words, filter, spacing, seed.child(self.comm.rank().0 as u64))
    }

    fn learner<S: Stream<Item = Batch>>(
        &mut self,
        pool: &'a mut Pool,
        batches: S,
    ) -> Result<Learner<'a, S>, Error> {
        let Self { comm, options, plan, vocabulary, .. } = *self;
        let learner =
            Learner::new(comm, pool, options, plan, vocabulary, &self.validation.text, batches)?;
        Ok(match self.start.values.take() {
            Some(values) => learner.resumed(&values, self.start.position.words_read()),
            None => learner,
        })
    }
}

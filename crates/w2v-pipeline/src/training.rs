//! A whole run on one rank: count, plan, and play the rank's role.

use std::path::Path;

use comm::{Comm, Rank};
use cpu_kernels::Isa;
use sched::Pool;

use crate::chain::{
    BLOCKS_FOR_A_THREAD, Batch, Batcher, Filter, Filterer, Inlet, Stream, TokenizerStage, serve,
};
use crate::dispatcher::Dispatcher;
use crate::held_out::{Spacing, Validation};
use crate::layout::Roles;
use crate::learning::{Learner, batches_at_once};
use crate::protocol::VECTORS;
use crate::seed::{Purpose, Seed};
use crate::text::{Part, TextFile, decode, share};
use crate::vocabulary::{Census, Vocabulary};
use crate::{Error, Event, Options, Plan, Role, Summary, Trained, Vectors, agreement};

/// Trains vectors on the text of `files`. Collective: rank 0 gets the events and the result.
///
/// In the fused layout, with one thread for each rank, the same text, options, number of ranks and
/// instruction set give the same vectors. After an error, other ranks may be left waiting: the
/// caller must end the job, as `comm`'s ways of running one do.
pub fn train(
    comm: &Comm,
    pool: &mut Pool,
    files: &[impl AsRef<Path>],
    options: &Options,
    mut on_event: impl FnMut(Event),
) -> Result<Option<Trained>, Error> {
    options.check()?;
    Isa::from_env()?;
    agreement::check_options(comm, options, files.len())?;
    let roles = Roles::assign(options.layout, comm.size(), files.len())?;
    let role = roles.of(comm.rank());
    let parts = parts_to_read(comm, role, files)?;

    let mut census = Census::take(comm, pool, &parts, options)?;
    let filter = matches!(role, Role::Fused | Role::Tokenizer(_) | Role::Filterer(_))
        .then(|| Filter::new(&census.vocabulary, options.sample));
    let (spacing, seed) =
        (Spacing::for_text_of(census.words), Seed::new(options.seed, Purpose::HeldOut));
    let validation = census.passages.gather(comm, filter.as_ref(), spacing, seed)?;
    let plan = Plan::new(options, roles, &census, &validation);
    if comm.rank() == Rank::ROOT {
        on_event(Event::Planned(&plan));
    }

    let vocabulary = &census.vocabulary;
    let run = Run { comm, options, plan: &plan, vocabulary, validation, parts, filter };
    let result = run.play(role, pool, &mut on_event)?;
    Ok(result.map(|(summary, values)| {
        let words = vocabulary.words().map(|word| decode(word.bytes()).into_owned()).collect();
        Trained { vectors: Vectors::new(words, options.dim.get().into(), values), summary }
    }))
}

fn parts_to_read(comm: &Comm, role: Role, files: &[impl AsRef<Path>]) -> Result<Vec<Part>, Error> {
    match role {
        Role::Fused => {
            let files = files.iter().map(|path| TextFile::inspect(path.as_ref()));
            let files = files.collect::<Result<Vec<_>, _>>()?;
            agreement::check_lengths(comm, &files)?;
            share(&files, comm.rank().0, comm.size())
        }
        Role::Tokenizer(file) => share(&[TextFile::inspect(files[file].as_ref())?], 0, 1),
        _ => Ok(Vec::new()),
    }
}

struct Run<'a> {
    comm: &'a Comm,
    options: &'a Options,
    plan: &'a Plan,
    vocabulary: &'a Vocabulary,
    validation: Validation,
    parts: Vec<Part>,
    filter: Option<Filter>,
}

impl<'a> Run<'a> {
    /// On rank 0, returns the summary and the vectors' values.
    fn play(
        mut self,
        role: Role,
        pool: &'a mut Pool,
        on_event: &mut dyn FnMut(Event),
    ) -> Result<Option<(Summary, Vec<f32>)>, Error> {
        let Self { comm, options, plan, .. } = self;
        let roles = &plan.assigned;
        let on_round = |progress: &_| on_event(Event::Round(progress));
        // Twice what a stage takes at once, so that the next lot comes while it works.
        let blocks = 2 * BLOCKS_FOR_A_THREAD * pool.threads();
        match role {
            Role::Fused => {
                let batches = Batcher::new(self.filterer(self.tokenizer()), options);
                let mut learner = self.learner(pool, batches)?;
                if comm.rank() == Rank::ROOT {
                    let dispatcher = Dispatcher::new(comm, options, plan, Some(&mut learner));
                    let summary = dispatcher.run(on_round)?;
                    return Ok(Some((summary, learner.finish()?.into_inputs())));
                }
                learner.serve(comm)?;
            }
            Role::Dispatcher => {
                let summary = Dispatcher::new(comm, options, plan, None).run(on_round)?;
                return Ok(Some((summary, comm.receive(roles.learners()[0], VECTORS)?.1)));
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
                learner.serve(comm)?;
                let model = learner.finish()?;
                if comm.rank() == roles.learners()[0] {
                    comm.send(Rank::ROOT, VECTORS, &model.into_inputs())?;
                }
            }
        }
        Ok(None)
    }

    fn tokenizer(&self) -> TokenizerStage {
        TokenizerStage::new(&self.parts, self.options.tokenizer, self.options.epochs.get())
    }

    fn filterer<S>(&mut self, words: S) -> Filterer<S> {
        let filter = self.filter.take().expect("a rank that filters has made a filter");
        let seed = Seed::new(self.options.seed, Purpose::Subsampling);
        let spacing = Spacing::for_text_of(self.plan.corpus_words);
        Filterer::new(words, filter, spacing, seed.child(self.comm.rank().0 as u64))
    }

    fn learner<S: Stream<Item = Batch>>(
        &self,
        pool: &'a mut Pool,
        batches: S,
    ) -> Result<Learner<'a, S>, Error> {
        let Self { comm, options, plan, vocabulary, .. } = *self;
        Learner::new(comm, pool, options, plan, vocabulary, &self.validation.text, batches)
    }
}

//! Whole models on the thread transport, with unbuffered sends unless a test says otherwise.

mod bad_input;
mod batches;
mod engine;
mod families;
mod generating;
mod gguf_files;
mod logits;
mod reference;
mod speculation;
mod templates;
mod twin;

use std::path::{Path, PathBuf};
use std::time::Duration;

use comm::threads::Job;
use convoy_llm::{Checkpoint, Draft, Error, LoadOptions, Plan, Session, Tokenizer};
use hub::Hub;
use sched::Pool;

/// How a model is run.
#[derive(Clone, Debug)]
struct Setup {
    ranks: usize,
    /// Rank 0's. The next two have one and two more, and so on in turn.
    threads: usize,
    options: LoadOptions,
    is_buffered: bool,
    latency: Duration,
    /// A model, or else lookup.
    draft: Option<Option<PathBuf>>,
}

impl Setup {
    fn on(ranks: usize) -> Self {
        Self {
            ranks,
            threads: 1,
            options: LoadOptions::default(),
            is_buffered: false,
            latency: Duration::ZERO,
            draft: None,
        }
    }

    /// In groups of as near to this size as the ranks and the made-up model's layers allow.
    fn in_groups(ranks: usize, size: usize) -> Self {
        let size = size.clamp(ranks.div_ceil(test_support::made_up_model::LAYERS), ranks);
        Self::on(ranks).with(|options| options.tensor_parallel = size.try_into().ok())
    }

    fn with(mut self, change: impl FnOnce(&mut LoadOptions)) -> Self {
        change(&mut self.options);
        self
    }

    /// What `drive` returns on rank 0, or the text of the job's failure.
    fn run<T: Send>(
        &self,
        model: impl AsRef<Path> + Sync,
        drive: impl Fn(&mut Session, &Tokenizer) -> Result<T, Error> + Sync,
    ) -> Result<T, String> {
        let job = Job::new(self.ranks.try_into().unwrap());
        let results = if self.is_buffered { job } else { job.unbuffered() }.run(|comm| {
            let checkpoint = Checkpoint::open(&Hub::from_env(), &model)?;
            let small = self
                .draft
                .iter()
                .flatten()
                .next()
                .map(|it| Checkpoint::open(&Hub::from_env(), it))
                .transpose()?;
            let draft =
                self.draft.as_ref().map(|_| small.as_ref().map_or(Draft::Lookup, Draft::Model));
            let mut pool =
                Pool::new((self.threads + comm.rank().0 % 3).try_into().unwrap()).unwrap();
            let model =
                Plan::with_draft(comm, &checkpoint, &self.options, draft)?.load(&mut pool)?;
            comm.add_latency(self.latency);
            model.run(|session| drive(session, &checkpoint.tokenizer()?))
        });
        Ok(results.map_err(|failure| failure.cause)?.swap_remove(0).unwrap())
    }
}

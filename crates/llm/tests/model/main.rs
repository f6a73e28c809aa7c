//! Whole models on the thread transport, with unbuffered sends.

mod bad_input;
mod batches;
mod engine;
mod generating;
mod gguf_files;
mod logits;
mod reference;

use std::path::Path;

use comm::threads::Job;
use convoy_llm::{Checkpoint, Error, LoadOptions, Plan, Session, Tokenizer};
use hub::Hub;
use sched::Pool;

/// How a model is run.
#[derive(Clone, Debug)]
struct Setup {
    ranks: usize,
    /// Rank 0's. Each further rank has one more.
    threads: usize,
    options: LoadOptions,
}

impl Setup {
    fn on(ranks: usize) -> Self {
        Self { ranks, threads: 1, options: LoadOptions::default() }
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
        let results = Job::new(self.ranks.try_into().unwrap()).unbuffered().run(|comm| {
            let checkpoint = Checkpoint::open(&Hub::from_env(), &model)?;
            let mut pool = Pool::new((self.threads + comm.rank().0).try_into().unwrap()).unwrap();
            let model = Plan::new(comm, &checkpoint, &self.options)?.load(&mut pool)?;
            model.run(|session| drive(session, &checkpoint.tokenizer()?))
        });
        Ok(results.map_err(|failure| failure.cause)?.swap_remove(0).unwrap())
    }
}

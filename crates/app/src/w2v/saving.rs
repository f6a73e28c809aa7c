//! When and where checkpoints are written.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Instant;

use anyhow::{Context, Result};
use signal_hook::consts::SIGUSR1;
use w2v_pipeline::{Checkpoint, Error};

use crate::cli::TrainArgs;
use crate::launch::RankContext;
use crate::output::Output;

pub struct Saver<'a> {
    args: &'a TrainArgs,
    rank: &'a RankContext<'a>,
    path: &'a Path,
    is_signalled: Arc<AtomicBool>,
    last_saved: Instant,
}

impl<'a> Saver<'a> {
    /// Only rank 0 gets one.
    pub fn new(args: &'a TrainArgs, rank: &'a RankContext) -> Result<Option<Self>> {
        let Some(path) = args.checkpoint.as_ref().filter(|_| rank.is_root()) else {
            return Ok(None);
        };
        let is_signalled = Arc::default();
        signal_hook::flag::register(SIGUSR1, Arc::clone(&is_signalled))
            .context("cannot listen for SIGUSR1")?;
        Ok(Some(Self { args, rank, path, is_signalled, last_saved: Instant::now() }))
    }

    /// The checkpoint to go on from, if the user asked for that.
    pub fn resume(&self) -> Result<Option<Checkpoint>> {
        let name = self.path.display();
        if !self.args.resume {
            if self.path.is_file() {
                self.rank.warn(format_args!("{name} will be replaced; --resume goes on from it"));
            }
            return Ok(None);
        }
        let checkpoint = Checkpoint::read(self.path).context("cannot resume")?;
        self.rank.note(format_args!("resuming from {name}, after round {}", checkpoint.rounds()));
        Ok(Some(checkpoint))
    }

    pub fn is_due(&self) -> bool {
        self.is_signalled.load(Relaxed)
            || self.last_saved.elapsed().as_secs_f64() >= self.args.checkpoint_every
    }

    /// The earlier file stays until the new one is whole and on disk.
    pub fn save(&mut self, checkpoint: &Checkpoint) -> Result<(), Error> {
        self.is_signalled.store(false, Relaxed);
        let written =
            Output::check(self.path).and_then(|output| output.write(|file| checkpoint.write(file)));
        written.map_err(|error| Error::File {
            path: self.path.into(),
            cause: format!(
                "cannot save the checkpoint: {}; any earlier one is intact",
                error.root_cause()
            ),
        })?;
        self.rank.note(format_args!(
            "saved {} after round {}",
            self.path.display(),
            checkpoint.rounds()
        ));
        self.last_saved = Instant::now();
        Ok(())
    }
}

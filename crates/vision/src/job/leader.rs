//! Rank 0's loop: gives chunks to whichever rank has room, and puts the results in order.

use std::collections::{BTreeMap, VecDeque};
use std::path::{Path, PathBuf};

use comm::{Comm, Dispatcher, Rank};

use super::Outcome;
use super::protocol::{self, CHUNK, RESULTS};
use super::worker::Worker;
use crate::images::Listed;
use crate::{Error, Listing};

/// Results wait in memory for a slow rank, so the others may get only this many times as far ahead
/// of it as all ranks hold at once.
const LEAD: usize = 16;

pub(super) struct Leader<'a, 'scope, 'env> {
    dispatcher: Dispatcher<'a, u8>,
    worker: Worker<'scope, 'env>,
    listing: &'a mut Listing,
    batch: usize,
    /// How many chunks all ranks hold at once.
    capacity: usize,
    /// Those that have been handed out, from the first that is yet to be reported.
    open: VecDeque<Listed>,
    /// By the index of their first image.
    finished: BTreeMap<usize, Vec<Outcome>>,
    reported: usize,
}

impl<'a, 'scope, 'env> Leader<'a, 'scope, 'env> {
    pub fn new(
        comm: &'a Comm,
        worker: Worker<'scope, 'env>,
        listing: &'a mut Listing,
        batch: usize,
        capacities: &[usize],
    ) -> Self {
        Self {
            dispatcher: Dispatcher::new(comm, [CHUNK, RESULTS], |rank| capacities[rank.0]),
            worker,
            listing,
            batch,
            capacity: capacities.iter().sum(),
            open: VecDeque::new(),
            finished: BTreeMap::new(),
            reported: 0,
        }
    }

    /// Returns how many images each rank had. If the `start`, the listing or `report` has
    /// failed, the other ranks still end well.
    pub fn run<E: From<Error>>(
        mut self,
        start: Result<(), E>,
        mut report: impl FnMut(usize, &Path, Outcome) -> Result<(), E>,
    ) -> Result<Vec<usize>, E> {
        let mut outcome = start;
        while outcome.is_ok() {
            match self.listing.ready(self.capacity * self.batch) {
                Ok(0) if self.open.is_empty() && self.listing.skipped().is_some() => break,
                Ok(ready) => {
                    self.hand_out(ready)?;
                    self.collect()?;
                    outcome = self.report_in_order(&mut report);
                }
                Err(error) => outcome = Err(error.into()),
            }
        }
        while !self.dispatcher.is_settled() {
            self.collect()?;
        }
        let images_per_rank = self.dispatcher.finish(drop).map_err(Error::from)?;
        outcome.map(|()| images_per_rank)
    }

    fn hand_out(&mut self, mut ready: usize) -> Result<(), Error> {
        while self.open.len() < LEAD * self.capacity * self.batch {
            let len = match self.listing.skipped() {
                // Chunks shrink at the end, so that the ranks finish together.
                Some(_) => ready.div_ceil(self.capacity - 1).min(self.batch),
                None if ready >= self.batch || self.open.is_empty() => ready.min(self.batch),
                None => 0,
            };
            let taker = (len > 0).then(|| self.dispatcher.taker(|_, _| true));
            let Some(rank) = taker.flatten() else { break };
            let (first, before) = (self.reported + self.open.len(), self.open.len());
            self.open.extend(self.listing.take(len));
            let paths: Vec<PathBuf> =
                self.open.range(before..).map(|it| it.path.to_path_buf()).collect();
            if rank == Rank::ROOT {
                self.worker.give(first, paths);
                self.dispatcher.keep(first..first + len);
            } else {
                self.dispatcher.send(
                    rank,
                    first..first + len,
                    protocol::pack_paths(first, &paths),
                )?;
            }
            ready -= len;
        }
        Ok(())
    }

    /// Waits a little, unless results are there. A rank with several devices answers in any order.
    fn collect(&mut self) -> Result<(), Error> {
        let Self { dispatcher, finished, .. } = self;
        if let Some(results) = self.worker.next()? {
            dispatcher.finish_own();
            finished.extend([results]);
        }
        dispatcher.start_receives(|len| Some(vec![0; len]))?;
        dispatcher
            .reap_results(|_, message| finished.extend([protocol::unpack_outcomes(&message)]))?;
        Ok(dispatcher.reap_sends(drop)?)
    }

    fn report_in_order<E>(
        &mut self,
        report: &mut impl FnMut(usize, &Path, Outcome) -> Result<(), E>,
    ) -> Result<(), E> {
        while let Some(outcomes) = self.finished.remove(&self.reported) {
            for (Listed { path, problem }, outcome) in
                self.open.drain(..outcomes.len()).zip(outcomes)
            {
                // For a folder that cannot be opened, the listing knows the better reason.
                report(self.reported, &path, problem.map_or(outcome, Err))?;
                self.reported += 1;
            }
        }
        Ok(())
    }
}

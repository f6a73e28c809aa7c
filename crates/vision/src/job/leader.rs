//! Rank 0's loop: gives chunks to whichever rank has room, and puts the results in order.

use std::collections::BTreeMap;

use comm::{Comm, Dispatcher, Rank};

use super::Outcome;
use super::protocol::{self, CHUNK, RESULTS};
use super::worker::Worker;
use crate::{Error, Images};

/// Results wait in memory for a slow rank, so the others may get only this many times as far ahead
/// of it as all ranks hold at once.
const LEAD: usize = 16;

pub(super) struct Leader<'a, 'scope, 'env> {
    dispatcher: Dispatcher<'a, u8>,
    worker: Worker<'scope, 'env>,
    images: &'a Images,
    batch: usize,
    /// How many chunks all ranks hold at once.
    capacity: usize,
    /// By the index of their first image.
    finished: BTreeMap<usize, Vec<Outcome>>,
    handed_out: usize,
    reported: usize,
}

impl<'a, 'scope, 'env> Leader<'a, 'scope, 'env> {
    pub fn new(
        comm: &'a Comm,
        worker: Worker<'scope, 'env>,
        images: &'a Images,
        batch: usize,
        capacities: &[usize],
    ) -> Self {
        Self {
            dispatcher: Dispatcher::new(comm, [CHUNK, RESULTS], |rank| capacities[rank.0]),
            worker,
            images,
            batch,
            capacity: capacities.iter().sum(),
            finished: BTreeMap::new(),
            handed_out: 0,
            reported: 0,
        }
    }

    /// Returns how many images each rank had.
    pub fn run<E: From<Error>>(
        mut self,
        mut report: impl FnMut(usize, Outcome) -> Result<(), E>,
    ) -> Result<Vec<usize>, E> {
        let mut reporting = Ok(());
        while reporting.is_ok() && self.reported < self.images.paths().len() {
            self.hand_out()?;
            self.collect()?;
            reporting = self.report_in_order(&mut report);
        }
        while !self.dispatcher.is_settled() {
            self.collect()?;
        }
        let images_per_rank = self.dispatcher.finish(drop).map_err(Error::from)?;
        reporting.map(|()| images_per_rank)
    }

    fn hand_out(&mut self) -> Result<(), Error> {
        let paths = self.images.paths();
        let furthest = paths.len().min(self.reported + LEAD * self.capacity * self.batch);
        while self.handed_out < furthest
            && let Some(rank) = self.dispatcher.taker(|_, _| true)
        {
            // Chunks shrink at the end, so that the ranks finish together.
            let (first, left) = (self.handed_out, paths.len() - self.handed_out);
            self.handed_out += left.div_ceil(self.capacity - 1).min(self.batch);
            let (chunk, paths) = (first..self.handed_out, &paths[first..self.handed_out]);
            if rank == Rank::ROOT {
                self.worker.give(first, paths.to_vec());
                self.dispatcher.keep(chunk);
            } else {
                self.dispatcher.send(rank, chunk, protocol::pack_paths(first, paths))?;
            }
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
        report: &mut impl FnMut(usize, Outcome) -> Result<(), E>,
    ) -> Result<(), E> {
        while let Some(outcomes) = self.finished.remove(&self.reported) {
            for outcome in outcomes {
                // For a folder that cannot be opened, the listing knows the better reason.
                let problem = self.images.problem(self.reported).cloned();
                report(self.reported, problem.map_or(outcome, Err))?;
                self.reported += 1;
            }
        }
        Ok(())
    }
}

//! Rank 0's loop: gives chunks to whichever rank has room, and puts the results in order.

use std::collections::BTreeMap;

use comm::{Comm, Rank, Request, Source};

use super::Outcome;
use super::protocol::{self, CHUNK, RESULTS};
use super::worker::Worker;
use crate::{Error, Images};

/// Results wait in memory for a slow rank, so the others may get only this many times as far ahead
/// of it as all ranks hold at once.
const LEAD: usize = 16;

pub(super) struct Dispatcher<'a, 'scope, 'env> {
    comm: &'a Comm,
    worker: Worker<'scope, 'env>,
    images: &'a Images,
    batch: usize,
    /// How many more chunks each rank can take, and all of them when idle.
    room: Vec<usize>,
    capacity: usize,
    sends: Vec<Request<'a, u8>>,
    /// By the index of their first image.
    finished: BTreeMap<usize, Vec<Outcome>>,
    handed_out: usize,
    reported: usize,
    images_per_rank: Vec<usize>,
}

impl<'a, 'scope, 'env> Dispatcher<'a, 'scope, 'env> {
    pub fn new(
        comm: &'a Comm,
        worker: Worker<'scope, 'env>,
        images: &'a Images,
        batch: usize,
        capacities: &[usize],
    ) -> Self {
        Self {
            comm,
            worker,
            images,
            batch,
            room: capacities.to_vec(),
            capacity: capacities.iter().sum(),
            sends: Vec::new(),
            finished: BTreeMap::new(),
            handed_out: 0,
            reported: 0,
            images_per_rank: vec![0; comm.size()],
        }
    }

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
        self.stop()?;
        reporting.map(|()| self.images_per_rank)
    }

    fn hand_out(&mut self) -> Result<(), Error> {
        let paths = self.images.paths();
        let furthest = paths.len().min(self.reported + LEAD * self.capacity * self.batch);
        while self.handed_out < furthest
            && let Some(rank) =
                self.comm.ranks().min_by_key(|rank| std::cmp::Reverse(self.room[rank.0]))
            && self.room[rank.0] > 0
        {
            // Chunks shrink at the end, so that the ranks finish together.
            let (first, left) = (self.handed_out, paths.len() - self.handed_out);
            let len = left.div_ceil(self.capacity - 1).min(self.batch);
            let chunk = &paths[first..first + len];
            if rank == Rank::ROOT {
                self.worker.give(first, chunk.to_vec());
            } else {
                self.sends.push(self.comm.start_send(
                    rank,
                    CHUNK,
                    protocol::pack_paths(first, chunk),
                )?);
            }
            self.room[rank.0] -= 1;
            self.images_per_rank[rank.0] += len;
            self.handed_out += len;
        }
        Ok(())
    }

    /// Waits a little, unless results are there.
    fn collect(&mut self) -> Result<(), Error> {
        let mut arrived = Vec::from_iter(self.worker.next()?.map(|results| (Rank::ROOT, results)));
        while let Some(envelope) = self.comm.try_probe(Source::Any, RESULTS)? {
            let (rank, message) = self.comm.receive(envelope.source, RESULTS)?;
            arrived.push((rank, protocol::unpack_outcomes(&message)));
        }
        for (rank, (first, outcomes)) in arrived {
            self.room[rank.0] += 1;
            self.finished.insert(first, outcomes);
        }
        for index in (0..self.sends.len()).rev() {
            if self.sends[index].test()? {
                self.sends.swap_remove(index).wait()?;
            }
        }
        Ok(())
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

    fn stop(&mut self) -> Result<(), Error> {
        while self.room.iter().sum::<usize>() < self.capacity {
            self.collect()?;
        }
        self.sends.drain(..).try_for_each(|send| send.wait().map(drop))?;
        let end = protocol::pack_paths(0, &[]);
        Ok(self.comm.ranks().skip(1).try_for_each(|rank| self.comm.send(rank, CHUNK, &end))?)
    }
}

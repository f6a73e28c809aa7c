//! Many items on many ranks. A chunk has one array after another, and each of a rank's networks has a thread.

use std::ops::Range;

use comm::{Comm, Rank};
use dealer::{Access, Dealer, Work};

use crate::{Error, Network, Plan, Port};

/// One rank's part.
#[derive(Debug)]
pub struct Job<'a> {
    dealer: Dealer<'a>,
    plan: &'a Plan,
    networks: Vec<Network>,
    batch: usize,
}

impl<'a> Job<'a> {
    /// `networks` are the `plan` on each of this rank's processors, for a `batch` of items. Collective.
    ///
    /// # Panics
    ///
    /// If there is no network, or the batch is empty.
    pub fn new(
        comm: &'a Comm,
        plan: &'a Plan,
        (networks, batch): (Vec<Network>, usize),
        access: Access,
    ) -> Result<Self, Error> {
        assert!(!networks.is_empty() && batch > 0, "a rank needs a network, and a batch an item");
        let fingerprint = if comm.size() > 1 { plan.fingerprint()? } else { 0 };
        if let Some(rank) = comm.first_to_differ(&[fingerprint, batch as u64])? {
            return Err(Error::RanksDiffer(rank));
        }
        Ok(Self { dealer: Dealer::new(comm, access, networks.len())?, plan, networks, batch })
    }

    /// Runs so many `items`. All ranks call this, and after an error the job is over.
    ///
    /// `read` fills its slice with an input, by its number, of some items, and `write` is given an output.
    /// They are called as [`Work`]'s are. Rank 0's `on_done` is told who has computed how many.
    pub fn run<E: From<Error> + From<dealer::Error> + Send>(
        &mut self,
        items: usize,
        mut read: impl FnMut(usize, Range<usize>, &mut [f32]) -> Result<(), E> + Send,
        mut write: impl FnMut(usize, Range<usize>, &[f32]) -> Result<(), E> + Send,
        mut on_done: impl FnMut(Rank, usize),
    ) -> Result<(), E> {
        let (chunks, plan) = (&Chunks::new(items, self.batch, self.dealer.capacity()), self.plan);
        // Where each of the `ports` lies in a chunk.
        let places = |ports: &'a [Port], chunk| {
            let lens = ports.iter().map(move |port| chunks.items(chunk).len() * port.values());
            lens.scan(0, |end, len| Some(std::mem::replace(end, *end + len)..*end)).enumerate()
        };
        let work = Work {
            lens: |chunk| {
                [plan.inputs(), plan.outputs()]
                    .map(|ports| places(ports, chunk).map(|it| it.1.len()).sum())
            },
            read: |chunk, input: &mut [f32]| {
                places(plan.inputs(), chunk)
                    .try_for_each(|(number, at)| read(number, chunks.items(chunk), &mut input[at]))
            },
            computers: self.networks.iter_mut().map(|network| {
                move |chunk, input: &[f32], output: &mut [f32]| {
                    let inputs =
                        Vec::from_iter(places(plan.inputs(), chunk).map(|(_, at)| &input[at]));
                    network.run(chunks.items(chunk).len(), &inputs)?;
                    places(plan.outputs(), chunk).for_each(|(number, at)| {
                        output[at].copy_from_slice(network.output(number));
                    });
                    Ok(())
                }
            }),
            write: |chunk, output: &[f32]| {
                places(plan.outputs(), chunk)
                    .try_for_each(|(number, at)| write(number, chunks.items(chunk), &output[at]))
            },
        };
        self.dealer
            .run(chunks.count(), work, |rank, chunk| on_done(rank, chunks.items(chunk).len()))
    }
}

/// Full batches, and then ever smaller ones, so that the ranks finish together.
struct Chunks {
    batch: usize,
    full: usize,
    last: Vec<Range<usize>>,
}

impl Chunks {
    /// All ranks together hold up to `capacity`.
    fn new(items: usize, batch: usize, capacity: usize) -> Self {
        let full = (items / batch).saturating_sub(capacity - 2);
        let next = |first: usize| {
            (first < items)
                .then(|| first..first + (items - first).div_ceil(capacity - 1).min(batch))
        };
        Self {
            batch,
            full,
            last: std::iter::successors(next(full * batch), |last| next(last.end)).collect(),
        }
    }

    fn count(&self) -> usize {
        self.full + self.last.len()
    }

    fn items(&self, chunk: usize) -> Range<usize> {
        let full = chunk * self.batch..(chunk + 1) * self.batch;
        chunk.checked_sub(self.full).map_or(full, |later| self.last[later].clone())
    }
}

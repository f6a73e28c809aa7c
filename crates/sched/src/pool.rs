//! The safe calls.
#![expect(unsafe_code)]

use std::num::{NonZeroU16, NonZeroUsize};
use std::ops::Range;
use std::{fmt, io};

use crossbeam::utils::CachePadded;

use crate::disjoint::Disjoint;
use crate::team::Team;

/// Threads end a job within one chunk of each other: about 3% of its length.
const DEFAULT_MULTIPLIER: NonZeroU16 = NonZeroU16::new(32).unwrap();

/// A team of threads that live as long as the pool, with the caller as worker 0.
///
/// Every call returns once all of its work is done. If the work panics on any thread, the job is
/// cut short and the panic continues in the caller; the pool stays usable. Calls take `&mut self`,
/// so a job cannot start another on the same pool.
pub struct Pool {
    team: Team,
}

/// One value for each worker of a [`Pool`], on cache lines of its own.
#[derive(Debug)]
pub struct Scratch<S>(Vec<CachePadded<S>>);

impl<S> Scratch<S> {
    /// The workers' values, from worker 0 up.
    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut S> {
        self.0.iter_mut().map(|value| &mut **value)
    }
}

impl Pool {
    /// Starts `threads - 1` threads. Fails if the system refuses one.
    pub fn new(threads: NonZeroUsize) -> io::Result<Self> {
        Self::with_multiplier(threads, DEFAULT_MULTIPLIER)
    }

    /// Like [`Pool::new`], with up to `multiplier` chunks for each thread. More chunks balance
    /// better, and each costs one atomic addition.
    pub fn with_multiplier(threads: NonZeroUsize, multiplier: NonZeroU16) -> io::Result<Self> {
        Ok(Self { team: Team::spawn(threads.get(), multiplier.get())? })
    }

    /// The number of workers, the caller included.
    pub fn threads(&self) -> usize {
        self.team.threads()
    }

    /// Makes a value for each worker, to be reused over many jobs.
    pub fn scratch<S>(&self, mut make: impl FnMut() -> S) -> Scratch<S> {
        Scratch((0..self.threads()).map(|_| CachePadded::new(make())).collect())
    }

    /// Calls `work` on non-empty ranges that cover `0..units` exactly once.
    pub fn for_each_range(&mut self, units: usize, work: impl Fn(Range<usize>) + Sync) {
        self.team.run(&[units], &|_, _, range| work(range), &mut || ());
    }

    /// Like [`Pool::for_each_range`], and lends `work` the scratch of the worker that runs it.
    ///
    /// # Panics
    ///
    /// If `scratch` was made by a smaller pool.
    pub fn for_each_range_with<S: Send>(
        &mut self,
        scratch: &mut Scratch<S>,
        units: usize,
        work: impl Fn(&mut S, Range<usize>) + Sync,
    ) {
        self.run_nodes(scratch, &[units], |scratch, _, range| work(scratch, range), || ());
    }

    /// Calls `work` with the index and the contents of each of `data.chunks_mut(chunk_len)`.
    ///
    /// # Panics
    ///
    /// If `chunk_len` is zero.
    pub fn for_each_chunk<T: Send>(
        &mut self,
        data: &mut [T],
        chunk_len: usize,
        work: impl Fn(usize, &mut [T]) + Sync,
    ) {
        self.chunks_by_worker(data, chunk_len, |_, index, chunk| work(index, chunk));
    }

    /// Like [`Pool::for_each_chunk`], and lends `work` the scratch of the worker that runs it.
    ///
    /// # Panics
    ///
    /// If `chunk_len` is zero, or `scratch` was made by a smaller pool.
    pub fn for_each_chunk_with<T: Send, S: Send>(
        &mut self,
        scratch: &mut Scratch<S>,
        data: &mut [T],
        chunk_len: usize,
        work: impl Fn(&mut S, usize, &mut [T]) + Sync,
    ) {
        let scratch = self.lend(scratch);
        self.chunks_by_worker(data, chunk_len, |worker, index, chunk| {
            // SAFETY: a worker index belongs to one thread, and the borrow ends with this call.
            work(unsafe { &mut scratch.part(worker..worker + 1)[0] }, index, chunk);
        });
    }

    /// Calls `work` on each item, and returns the results in order. Unlike the other calls, this
    /// one allocates.
    pub fn map<T: Send, R: Send>(
        &mut self,
        items: impl IntoIterator<Item = T>,
        work: impl Fn(T) -> R + Sync,
    ) -> Vec<R> {
        let mut slots = Vec::from_iter(items.into_iter().map(|item| (Some(item), None)));
        self.for_each_chunk(&mut slots, 1, |_, slot| slot[0].1 = slot[0].0.take().map(&work));
        slots.into_iter().filter_map(|(_, result)| result).collect()
    }

    /// Runs a series of nodes as one job, with a barrier after each that has several units.
    ///
    /// `work(scratch, node, range)` covers `0..node_units[node]` exactly once, and sees all that
    /// earlier nodes wrote. The calling thread runs `between` once for each node but the last,
    /// after it and while the others go on: the place for chores that are tied to that thread.
    ///
    /// # Panics
    ///
    /// If `scratch` was made by a smaller pool.
    pub fn run_nodes<S: Send>(
        &mut self,
        scratch: &mut Scratch<S>,
        node_units: &[usize],
        work: impl Fn(&mut S, usize, Range<usize>) + Sync,
        mut between: impl FnMut(),
    ) {
        let scratch = self.lend(scratch);
        let work = |worker: usize, node, range| {
            // SAFETY: a worker index belongs to one thread, and the borrow ends with this call.
            work(unsafe { &mut scratch.part(worker..worker + 1)[0] }, node, range);
        };
        self.team.run(node_units, &work, &mut between);
    }

    fn chunks_by_worker<T: Send>(
        &mut self,
        data: &mut [T],
        chunk_len: usize,
        work: impl Fn(usize, usize, &mut [T]) + Sync,
    ) {
        assert!(chunk_len > 0, "chunks cannot be empty");
        let len = data.len();
        let data = Disjoint::new(data);
        let work = |worker, _, chunks: Range<usize>| {
            for index in chunks {
                let start = index * chunk_len;
                // SAFETY: each index is handed out once, and chunks do not overlap.
                let chunk = unsafe { data.part(start..start + chunk_len.min(len - start)) };
                work(worker, index, chunk);
            }
        };
        self.team.run(&[len.div_ceil(chunk_len)], &work, &mut || ());
    }

    fn lend<'a, S>(&self, scratch: &'a mut Scratch<S>) -> Disjoint<'a, CachePadded<S>> {
        assert!(scratch.0.len() >= self.threads(), "the scratch was made by a smaller pool");
        Disjoint::new(&mut scratch.0)
    }
}

impl fmt::Debug for Pool {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Pool").field("threads", &self.threads()).finish()
    }
}

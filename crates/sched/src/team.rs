//! The worker threads, and how a job borrowed from the caller's stack reaches them.
#![expect(unsafe_code)]

use std::any::Any;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::PoisonError;
use std::sync::atomic::Ordering::Relaxed;
use std::{io, ptr};

use crossbeam::utils::CachePadded;

use crate::allocator::{Allocator, Turn};
use crate::barrier::Barrier;
use crate::sync::{Arc, AtomicBool, AtomicPtr, Mutex, thread};

/// The threads that meet before one of them goes on to the others.
const BARRIER_GROUP: usize = 8;

/// Called with the worker, the node and the units to run.
pub(crate) type Work<'a> = dyn Fn(usize, usize, Range<usize>) + Sync + 'a;

struct Job<'a> {
    node_units: &'a [usize],
    work: &'a Work<'a>,
}

impl Job<'_> {
    /// The first node from this one on that has units for several threads, or else the end.
    fn next_shared(&self, node: usize) -> usize {
        node + self.node_units[node..].iter().take_while(|&&units| units <= 1).count()
    }
}

/// A job passes the barrier once to start, and once after each node of several units. The last thread
/// to arrive runs the nodes of one unit that follow. Panics are caught before they can skip a barrier,
/// so all threads pass it equally often.
struct Shared {
    barrier: Barrier,
    allocator: Allocator,
    /// A `Job`, or null to end the threads. The starting barrier publishes it.
    job: CachePadded<AtomicPtr<()>>,
    cancelled: AtomicBool,
    panic: Mutex<Option<Box<dyn Any + Send>>>,
}

pub(crate) struct Team {
    shared: Arc<Shared>,
    helpers: Vec<thread::JoinHandle<()>>,
    turn: Turn,
}

impl Team {
    pub(crate) fn spawn(threads: usize, multiplier: u16) -> io::Result<Self> {
        let shared = Arc::new(Shared {
            barrier: Barrier::new(threads, BARRIER_GROUP),
            allocator: Allocator::new(threads, multiplier),
            job: CachePadded::new(AtomicPtr::new(ptr::null_mut())),
            cancelled: AtomicBool::new(false),
            panic: Mutex::new(None),
        });
        let mut team = Self { shared, helpers: Vec::new(), turn: Turn::default() };
        for worker in 1..threads {
            let shared = Arc::clone(&team.shared);
            let helper = thread::Builder::new()
                .name(format!("worker {worker}"))
                .spawn(move || shared.serve(worker))
                .inspect_err(|_| (worker..threads).for_each(|it| team.shared.barrier.excuse(it)))?;
            team.helpers.push(helper);
        }
        Ok(team)
    }

    pub(crate) fn threads(&self) -> usize {
        self.helpers.len() + 1
    }

    /// Runs the nodes in order. Each unit is passed to `work` once, and each worker index is used
    /// by one thread only.
    pub(crate) fn run(&mut self, node_units: &[usize], work: &Work, between: &mut dyn FnMut()) {
        let shared = &*self.shared;
        let job = Job { node_units, work };
        let first = job.next_shared(0);
        for node in 0..first {
            shared.run_alone(0, &job, node..node + 1);
            if node + 1 < node_units.len() {
                shared.guarded(&mut *between);
            }
        }
        if first < node_units.len() {
            shared.job.store(ptr::from_ref(&job).cast_mut().cast(), Relaxed);
            shared.barrier.wait(0, || ());
            let end = shared.take_part((0, &mut self.turn), &job, between);
            shared.barrier.wait(0, || shared.run_alone(0, &job, end.clone()));
            shared.guarded(|| end.for_each(|_| between()));
        }

        if shared.cancelled.load(Relaxed) {
            shared.cancelled.store(false, Relaxed);
            let payload = shared.panic.lock().unwrap_or_else(PoisonError::into_inner).take();
            resume_unwind(payload.expect("only a panic cancels a job"));
        }
    }
}

impl Drop for Team {
    fn drop(&mut self) {
        self.shared.job.store(ptr::null_mut(), Relaxed);
        self.shared.barrier.wait(0, || ());
        for helper in self.helpers.drain(..) {
            // Helpers catch their panics, so there is no error to pass on.
            let _ = helper.join();
        }
    }
}

impl Shared {
    fn serve(&self, worker: usize) {
        let mut turn = Turn::default();
        loop {
            self.barrier.wait(worker, || ());
            // SAFETY: `Team::run` keeps the job alive until the closing barrier opens. By then this
            // thread has arrived there, and has stopped using the job if it was the last to.
            let Some(job) = (unsafe { self.job.load(Relaxed).cast::<Job>().as_ref() }) else {
                return;
            };
            let (end, job) =
                (self.take_part((worker, &mut turn), job, &mut || ()), ptr::from_ref(job));
            // SAFETY: as above. No reference to the job outlives the opening.
            self.barrier.wait(worker, || self.run_alone(worker, unsafe { &*job }, end));
        }
    }

    /// Up to the closing barrier. Returns the nodes that are left for it.
    fn take_part(
        &self,
        (worker, turn): (usize, &mut Turn),
        job: &Job,
        between: &mut dyn FnMut(),
    ) -> Range<usize> {
        let mut node = job.next_shared(0);
        loop {
            self.allocator.begin(worker, turn);
            let work = |range| (job.work)(worker, node, range);
            self.guarded(|| self.allocator.drain((worker, *turn), job.node_units[node], work));
            let lone = node + 1..job.next_shared(node + 1);
            if lone.end == job.node_units.len() {
                return lone;
            }
            self.barrier.wait(worker, || self.run_alone(worker, job, lone.clone()));
            self.guarded(|| (node..lone.end).for_each(|_| between()));
            node = lone.end;
        }
    }

    fn run_alone(&self, worker: usize, job: &Job, nodes: Range<usize>) {
        for node in nodes.filter(|&node| job.node_units[node] == 1) {
            self.guarded(|| (job.work)(worker, node, 0..1));
        }
    }

    /// Unless the job has been cancelled, which a panic here does.
    fn guarded(&self, work: impl FnOnce()) {
        if !self.cancelled.load(Relaxed)
            && let Err(payload) = catch_unwind(AssertUnwindSafe(work))
        {
            self.cancel(payload);
        }
    }

    #[cold]
    fn cancel(&self, payload: Box<dyn Any + Send>) {
        let mut first = self.panic.lock().unwrap_or_else(PoisonError::into_inner);
        match *first {
            None => *first = Some(payload),
            // Dropping a payload runs foreign code, which could panic again and skip a barrier.
            Some(_) => std::mem::forget(payload),
        }
        self.cancelled.store(true, Relaxed);
    }
}

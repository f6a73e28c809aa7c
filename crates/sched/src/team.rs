//! The worker threads, and how a job borrowed from the caller's stack reaches them.
#![expect(unsafe_code)]

use std::any::Any;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::PoisonError;
use std::sync::atomic::Ordering::Relaxed;
use std::{io, ptr};

use crossbeam::utils::CachePadded;

use crate::allocator::Allocator;
use crate::barrier::Barrier;
use crate::sync::{Arc, AtomicBool, AtomicPtr, Mutex, thread};

/// Called with the worker, the node and the units to run.
pub(crate) type Work<'a> = dyn Fn(usize, usize, Range<usize>) + Sync + 'a;

struct Job<'a> {
    node_units: &'a [usize],
    work: &'a Work<'a>,
}

/// A job passes the barrier once to start, once between each two nodes, and once to end. Panics
/// are caught before they can skip a barrier, so all threads pass it equally often.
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
}

impl Team {
    pub(crate) fn spawn(threads: usize, multiplier: u16) -> io::Result<Self> {
        let shared = Arc::new(Shared {
            barrier: Barrier::new(threads),
            allocator: Allocator::new(threads, multiplier),
            job: CachePadded::new(AtomicPtr::new(ptr::null_mut())),
            cancelled: AtomicBool::new(false),
            panic: Mutex::new(None),
        });
        let mut team = Self { shared, helpers: Vec::new() };
        for worker in 1..threads {
            let shared = Arc::clone(&team.shared);
            let helper = thread::Builder::new()
                .name(format!("worker {worker}"))
                .spawn(move || shared.serve(worker))
                .inspect_err(|_| team.shared.barrier.excuse(threads - worker))?;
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
        shared.job.store(ptr::from_ref(&job).cast_mut().cast(), Relaxed);
        shared.barrier.wait(|| ());
        shared.take_part(0, &job, between);
        shared.end_node();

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
        self.shared.barrier.wait(|| ());
        for helper in self.helpers.drain(..) {
            // Helpers catch their panics, so there is no error to pass on.
            let _ = helper.join();
        }
    }
}

impl Shared {
    fn serve(&self, worker: usize) {
        loop {
            self.barrier.wait(|| ());
            // SAFETY: `Team::run` keeps the job alive until the closing barrier, which cannot open
            // before this thread has stopped using the job and arrived there.
            match unsafe { self.job.load(Relaxed).cast::<Job>().as_ref() } {
                Some(job) => self.take_part(worker, job, &mut || ()),
                None => return,
            }
            self.end_node();
        }
    }

    fn take_part(&self, worker: usize, job: &Job, between: &mut dyn FnMut()) {
        for (node, &units) in job.node_units.iter().enumerate() {
            if node > 0 {
                self.end_node();
            }
            if self.cancelled.load(Relaxed) {
                continue;
            }
            let outcome = catch_unwind(AssertUnwindSafe(|| {
                if node > 0 {
                    between();
                }
                self.allocator.drain(worker, units, |range| (job.work)(worker, node, range));
            }));
            if let Err(payload) = outcome {
                self.cancel(payload);
            }
        }
    }

    fn end_node(&self) {
        self.barrier.wait(|| self.allocator.reset());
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

//! Hands out each unit of a node exactly once.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use crossbeam::utils::CachePadded;

use crate::sync::AtomicU64;

const FRONT: u64 = 1;
const BACK: u64 = 1 << 32;
/// Beyond so many, a thief looks only at distances that double. Each look moves a cache line.
const NEIGHBOURS: usize = 8;

/// One queue of chunks for each worker.
///
/// A queue is a single word that counts the claims made at its front (low half) and at its back
/// (high half). A claim is one `fetch_add`, and wins a chunk if the claims before it number fewer
/// than the chunks. Losing claims count too, which is harmless: the queue is empty by then.
///
/// Nodes take two sets of queues in turn, so that each worker refills its own while the other set is
/// in use. `Relaxed` is enough, as only the order of changes to one word matters. The barrier
/// publishes both the work's results and the refilling.
pub(crate) struct Allocator {
    queues: Box<[CachePadded<[AtomicU64; 2]>]>,
    multiplier: usize,
}

/// Which set of queues a node uses. All workers count alike.
#[derive(Clone, Copy, Default)]
pub(crate) struct Turn(bool);

impl Allocator {
    pub(crate) fn new(workers: usize, multiplier: u16) -> Self {
        let queues = (0..workers).map(|_| CachePadded::new([0; 2].map(AtomicU64::new))).collect();
        Self { queues, multiplier: multiplier.into() }
    }

    /// Every worker does this once between two barriers, before it drains.
    pub(crate) fn begin(&self, worker: usize, turn: &mut Turn) {
        self.queues[worker][usize::from(turn.0)].store(0, Relaxed);
        turn.0 = !turn.0;
    }

    /// Gives `worker` chunks of `0..units` until it finds none. All workers pass the same `units`.
    pub(crate) fn drain(
        &self,
        (worker, turn): (usize, Turn),
        units: usize,
        mut run: impl FnMut(Range<usize>),
    ) {
        let workers = self.queues.len();
        let shares = EvenSplit::new(0..units, workers);
        let far = (NEIGHBOURS.ilog2()..usize::BITS).map(|power| 1 << power);
        for distance in (0..NEIGHBOURS).chain(far).take_while(|&distance| distance < workers) {
            let owner = (worker + distance) % workers;
            let share = shares.part(owner);
            let count = share.len().min(self.multiplier);
            let queue = &self.queues[owner][usize::from(turn.0)];
            let stealing = owner != worker;
            // A thief looks first, so that an empty queue's cache line stays where it is.
            if count == 0 || stealing && claims(queue.load(Relaxed), count).is_none() {
                continue;
            }
            let chunks = EvenSplit::new(share, count);
            let end = if stealing { BACK } else { FRONT };
            while let Some((front, back)) = claims(queue.fetch_add(end, Relaxed), count) {
                run(chunks.part(if stealing { count - 1 - back } else { front }));
            }
        }
    }
}

/// The claims at the front and at the back, unless they have used up `count` chunks.
fn claims(queue: u64, count: usize) -> Option<(usize, usize)> {
    let (front, back) = ((queue % BACK) as usize, (queue / BACK) as usize);
    (front + back < count).then_some((front, back))
}

/// A range cut into parts whose lengths differ by at most one, the longer ones first.
struct EvenSplit {
    start: usize,
    short_len: usize,
    long_parts: usize,
}

impl EvenSplit {
    fn new(range: Range<usize>, parts: usize) -> Self {
        Self { start: range.start, short_len: range.len() / parts, long_parts: range.len() % parts }
    }

    fn part(&self, index: usize) -> Range<usize> {
        let boundary = |i: usize| self.start + i * self.short_len + i.min(self.long_parts);
        boundary(index)..boundary(index + 1)
    }
}

//! A persistent thread pool over a chunked work-stealing allocator, for jobs as short as a
//! microsecond.
//!
//! A job's units are cut into `threads × multiplier` contiguous chunks. Each thread takes its own
//! chunks from the front, and then steals from the back of some others', so memory is walked in
//! order and a slow thread holds nobody up. Handing out work takes no lock and allocates nothing.
//! The caller works too, as worker 0.
//!
//! ```
//! use convoy_sched::Pool;
//!
//! let mut pool = Pool::new(2.try_into()?)?;
//! let mut squares = vec![0; 1000];
//! pool.for_each_chunk(&mut squares, 10, |index, chunk| {
//!     for (offset, square) in chunk.iter_mut().enumerate() {
//!         *square = (index * 10 + offset).pow(2);
//!     }
//! });
//! assert_eq!(squares[31], 961);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod allocator;
mod barrier;
mod disjoint;
mod pool;
mod stages;
mod sync;
mod team;

pub use disjoint::Disjoint;
pub use pool::{Pool, Scratch};
pub use stages::{Stage, Stages};

//! A job of numbered chunks over many ranks: each is read, computed and written.
//!
//! Rank 0 deals the chunks out as ranks come free. A rank that sees the job's files, as
//! [`share_input`] and [`share_output`] prove, reads and writes its own chunks, and only their
//! numbers cross the network. For any other, rank 0 does that and passes the values on.
//!
//! ```
//! use convoy_dealer::{Access, Dealer, Error, Work, comm};
//!
//! let sums = comm::threads::Job::new(2.try_into()?).run(|comm| {
//!     let mut sum = 0.0;
//!     let work = Work {
//!         lens: |_| [1, 1],
//!         read: |chunk, input: &mut [f32]| Ok(input[0] = chunk as f32),
//!         computers: [|_, input: &[f32], output: &mut [f32]| Ok(output[0] = 2.0 * input[0])],
//!         write: |_, output: &[f32]| Ok::<_, Error>(sum += output[0]),
//!     };
//!     Dealer::new(comm, Access::default(), 1)?.run(4, work, |_rank, _chunk| ())?;
//!     Ok::<_, Error>(sum)
//! })?;
//! assert_eq!(sums, [12.0, 0.0]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod buffers;
mod dealer;
mod error;
mod follower;
mod hand;
mod leader;
mod pace;
mod protocol;
mod shared;

pub use dealer::{Access, Dealer, Work};
pub use error::Error;
pub use shared::{share_input, share_output};

// Its types are part of this crate's interface.
pub use comm;

//! The messages of a run.
//!
//! Rank 0 sends a rank the number of a [`CHUNK`] for each credit that it has, and then the [`INPUT`] if
//! the rank cannot read that itself. Once it has computed a chunk, the rank says [`DONE`], which gives
//! the credit back, and then sends the [`OUTPUT`] if it cannot write that itself. An empty `CHUNK`
//! ends the run.

use comm::Tag;

pub(crate) const INPUT: Tag<f32> = Tag::new(300);
pub(crate) const OUTPUT: Tag<f32> = Tag::new(301);
pub(crate) const CHUNK: Tag<usize> = Tag::new(302);
pub(crate) const DONE: Tag<usize> = Tag::new(303);

/// A rank's credits for each of its computers: one chunk to compute, and one on its way.
pub(crate) const IN_HAND: usize = 2;

//! The steps that convolutions are made of, each on a block that fits a cache.
//!
//! Images come and go as planes, one for each channel. In between, the lanes of a vector span
//! either of two things:
//!
//! - neighbouring pixels of one plane: [`gather_planes`], then [`weigh_planes`];
//! - 16 channels of one pixel: [`gather_pixels`], then [`weigh_pixels`] or a [`TileTransform`] with
//!   [`multiply_points`], then [`scatter_pixels`].
//!
//! Both end in [`finish`]. Images that have their channels last need no turning: [`weigh_windows`] and
//! [`slide_filters`] use them where they lie, and the second way runs from [`copy_pixels`] to [`finish_pixels`].
//!
//! Every step panics if a slice is too short for the sizes given.

mod depthwise;
mod finish;
mod fourier;
mod gather;
mod pixel_run;
mod planes;
mod points;
mod sliding;
mod tile;
mod transform;
mod upcoming;
mod windows;
mod winograd;

pub use depthwise::weigh_pixels;
pub use finish::{Run, finish};
pub use gather::{Pixels, Planes, Span, copy_pixels, gather_pixels, gather_planes, scatter_pixels};
pub use pixel_run::{PixelRun, finish_pixels};
pub use planes::{Offsets, weigh_planes};
pub use points::{PointProducts, multiply_points};
pub use sliding::{Slide, slide_filters};
pub use tile::{TILE_ROWS, strip_vectors, tile_rows};
pub use transform::{TileGrid, TileTransform};
pub use upcoming::Upcoming;
pub use windows::{Windows, pack_filters, piece_len, weigh_windows};

/// The floats in one vector.
pub const LANES: usize = crate::simd::LANES;

/// Sixteen channels of one pixel, or sixteen pixels of one channel.
pub type Lanes = [f32; LANES];

/// Longer sums are taken in pieces of this many terms, so that rounding errors grow slowly.
const PIECE: usize = 256;

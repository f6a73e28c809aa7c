//! The steps that convolutions are made of, each on a block that fits a cache.
//!
//! Images come and go as planes, one for each channel. In between, the lanes of a vector span
//! either of two things:
//!
//! - neighbouring pixels of one plane: [`gather_planes`], then [`weigh_planes`];
//! - 16 channels of one pixel: [`gather_pixels`], then [`weigh_pixels`] or a [`TileTransform`] with
//!   [`multiply_points`], then [`scatter_pixels`].
//!
//! Both end in [`finish`]. Every step panics if a slice is too short for the sizes given.

mod depthwise;
mod finish;
mod fourier;
mod gather;
mod planes;
mod points;
mod tile;
mod transform;
mod upcoming;
mod winograd;

pub use depthwise::weigh_pixels;
pub use finish::{Run, finish};
pub use gather::{Planes, Span, gather_pixels, gather_planes, scatter_pixels};
pub use planes::{Offsets, weigh_planes};
pub use points::{PointProducts, multiply_points};
pub use tile::{TILE_ROWS, strip_vectors, tile_rows};
pub use transform::{TileGrid, TileTransform};
pub use upcoming::Upcoming;

/// The floats in one vector.
pub const LANES: usize = crate::simd::LANES;

/// Sixteen channels of one pixel, or sixteen pixels of one channel.
pub type Lanes = [f32; LANES];

/// Longer sums are taken in pieces of this many terms, so that rounding errors grow slowly.
const PIECE: usize = 256;

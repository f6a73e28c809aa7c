//! Turns a tile's convolution into independent products, one for each *point*.

use super::Lanes;
use super::fourier::Fourier;
use super::winograd::Winograd;
use crate::Isa;

/// A transform of tiles and filters, on 16 channels at once.
///
/// Multiplying a tile's points by a filter's, one by one, and transforming back gives the outputs
/// whose windows lie within the tile. Sums over channels can be taken on the products.
#[derive(Clone, Debug)]
pub struct TileTransform {
    tile: [usize; 2],
    taps: [usize; 2],
    method: Method,
}

#[derive(Clone, Debug)]
enum Method {
    Winograd(Winograd),
    Fourier(Fourier),
}

/// Where a tile's pixels lie: the one in row `y` and column `x` at `rows[y] + columns[x]`.
///
/// Any index past the end stands for the last pixel of the slice. That one holds the zero that pads
/// an input, or takes the outputs that are not wanted.
#[derive(Clone, Copy, Debug)]
pub struct TileGrid<'a> {
    /// An offset for each row.
    pub rows: &'a [usize],
    /// An offset for each column.
    pub columns: &'a [usize],
}

impl TileGrid<'_> {
    /// An offset that is past the end, also when two are added.
    pub const OUTSIDE: usize = usize::MAX / 2;
}

/// The index of a pixel among `len`.
#[inline(always)]
pub(super) fn pixel_index(row: usize, column: usize, len: usize) -> usize {
    (row + column).min(len - 1)
}

impl TileTransform {
    /// Winograd's minimal filtering, for filters of `taps` rows and columns: one point for each
    /// pixel of the `tile`.
    ///
    /// `None` unless each side of the tile is 4, 6 or 8 with fewer taps than that, or 1 with one.
    pub fn winograd(tile: [usize; 2], taps: [usize; 2]) -> Option<Self> {
        Some(Self { tile, taps, method: Method::Winograd(Winograd::new(tile, taps)?) })
    }

    /// A fast Fourier transform, likewise: three points for every two pixels.
    ///
    /// `None` unless each side of the tile is a power of two that holds the taps, and the width is
    /// at least 2.
    pub fn fourier(tile: [usize; 2], taps: [usize; 2]) -> Option<Self> {
        Some(Self { tile, taps, method: Method::Fourier(Fourier::new(tile, taps)?) })
    }

    /// How many points a tile has.
    pub fn points(&self) -> usize {
        let pixels = self.tile[0] * self.tile[1];
        match self.method {
            Method::Winograd(_) => pixels,
            Method::Fourier(_) => pixels / 2 * 3,
        }
    }

    /// How many vectors of `work` the transforms need.
    pub fn work_len(&self) -> usize {
        self.tile[0] * (self.tile[1] + 1)
    }

    /// Transforms 16 filters, whose `taps` are given row by row.
    pub fn filter(&self, isa: Isa, taps: &[Lanes], work: &mut [Lanes], points: &mut [Lanes]) {
        assert_eq!((taps.len(), points.len()), (self.taps[0] * self.taps[1], self.points()));
        match &self.method {
            Method::Winograd(winograd) => winograd.filter(taps, points),
            Method::Fourier(fourier) => fourier.filter(isa, taps, work, points),
        }
    }

    /// Transforms a tile of `pixels`. Its points are written `pitch` vectors apart.
    pub fn forward(
        &self,
        isa: Isa,
        (pixels, grid): (&[Lanes], TileGrid),
        work: &mut [Lanes],
        (points, pitch): (&mut [Lanes], usize),
    ) {
        assert_eq!([grid.rows.len(), grid.columns.len()], self.tile);
        let (from, to) = ((pixels, grid), (points, pitch));
        match &self.method {
            Method::Winograd(winograd) => winograd.forward(isa, from, work, to),
            Method::Fourier(fourier) => fourier.forward(isa, from, work, to),
        }
    }

    /// Turns products that lie `pitch` vectors apart into the tile's outputs: `tile - taps + 1` on
    /// each axis.
    pub fn inverse(
        &self,
        isa: Isa,
        (points, pitch): (&[Lanes], usize),
        work: &mut [Lanes],
        (pixels, grid): (&mut [Lanes], TileGrid),
    ) {
        let outputs = [0, 1].map(|axis| self.tile[axis] - self.taps[axis] + 1);
        assert_eq!([grid.rows.len(), grid.columns.len()], outputs);
        let (from, to) = ((points, pitch), (pixels, grid));
        match &self.method {
            Method::Winograd(winograd) => winograd.inverse(isa, from, work, to),
            Method::Fourier(fourier) => fourier.inverse(isa, from, work, to),
        }
    }
}

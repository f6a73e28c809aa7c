//! What a learner does to its own rows in a merge.

use super::LANES;
use super::packet::{Change, TileChanges, TileWriter, size};
use crate::learning::Model;

/// The unit of scheduling and of ownership: 32 words. Its rows have one bit each in a packet.
pub(crate) const TILE_ROWS: usize = 64;

/// The values of a row that are merged.
pub(super) fn width(model: &Model) -> usize {
    model.dim.next_multiple_of(LANES)
}

/// The same rows of the model and of the base.
pub(super) struct Tile<'a> {
    model: &'a mut [f32],
    base: &'a mut [f32],
    stride: usize,
    dim: usize,
}

impl<'a> Tile<'a> {
    pub fn all(
        model: &'a mut Model,
        base: &'a mut Model,
        tiles: &[usize],
    ) -> impl Iterator<Item = Self> {
        let (stride, dim) = (model.vectors.stride(), width(model));
        let [model, base] =
            [model, base].map(|model| model.vectors.values_mut().chunks_mut(TILE_ROWS * stride));
        let (mut pairs, mut next) = (model.zip(base), 0);
        tiles.iter().map(move |&tile| {
            let (model, base) = pairs.nth(tile - next).expect("the tile lies in the model");
            next = tile + 1;
            Self { model, base, stride, dim }
        })
    }

    /// Whatever is held back or lost in rounding stays in the model, and is part of the row's next change.
    #[inline(always)]
    pub fn take_changes(&self, least_change: f32, writer: &mut TileWriter) {
        let mut change = vec![0.0; self.dim];
        for (row, (model, base)) in
            self.model.chunks(self.stride).zip(self.base.chunks(self.stride)).enumerate()
        {
            let (mut of_change, mut of_base) = (0, 0);
            for ((change, value), &base) in change.iter_mut().zip(model).zip(base) {
                *change = value - base;
                (of_change, of_base) = (size(*change).max(of_change), size(base).max(of_base));
            }
            if of_change > size(least_change * f32::from_bits(of_base)) {
                writer.push_within(row, &change, f32::from_bits(of_change));
            }
        }
    }

    /// Puts the merged changes in the place of those `sent`, and keeps what was learned since.
    #[inline(always)]
    pub fn apply(self, merged: TileChanges, sent: TileChanges) {
        for (row, (model, base)) in
            self.model.chunks_mut(self.stride).zip(self.base.chunks_mut(self.stride)).enumerate()
        {
            let Some((merged_scale, merged)) = merged.row(row).map(Change::parts) else { continue };
            let (sent_scale, sent) = sent.row(row).map_or((0.0, merged), Change::parts);
            for ((value, base), (&merged, &sent)) in
                model.iter_mut().zip(base).zip(merged.iter().zip(sent))
            {
                let merged = merged_scale * f32::from(merged);
                *value += merged - sent_scale * f32::from(sent);
                *base += merged;
            }
        }
    }
}

//! Changes to some rows of some tiles, as they travel.

use bytemuck::{cast, cast_slice, cast_slice_mut};
use half::bf16;
use sched::Pool;

use super::TILE_WORDS;

pub(super) const TILE_ROWS: usize = 2 * TILE_WORDS;
const MASK_LEN: usize = 4;

/// For each tile: 64 bits that say which of its rows follow, and those rows.
#[derive(Clone, Default)]
pub(super) struct Packet(pub Vec<u16>);

#[derive(Clone, Copy)]
pub(super) struct TileChanges<'a> {
    mask: u64,
    rows: &'a [bf16],
    dim: usize,
}

/// Room for all of a tile's rows, which are to be offered in order.
pub(super) struct TileWriter<'a> {
    mask: u64,
    room: &'a mut [bf16],
    len: usize,
    dim: usize,
}

impl Packet {
    /// Writes a tile for each of `jobs`, on all threads.
    pub(super) fn write<J: Send>(
        pool: &mut Pool,
        dim: usize,
        jobs: Vec<J>,
        fill: impl Fn(J, &mut TileWriter) + Sync,
    ) -> Self {
        let slot_len = MASK_LEN + TILE_ROWS * dim;
        let mut units = vec![0; jobs.len() * slot_len];
        let lens = pool.map(units.chunks_mut(slot_len).zip(jobs), |(slot, job)| {
            let (mask, room) = slot.split_at_mut(MASK_LEN);
            let mut writer = TileWriter { mask: 0, room: cast_slice_mut(room), len: 0, dim };
            fill(job, &mut writer);
            mask.copy_from_slice(&cast::<u64, [u16; MASK_LEN]>(writer.mask));
            MASK_LEN + writer.len
        });
        let mut end = 0;
        for (start, len) in (0..).step_by(slot_len).zip(lens) {
            if start > end {
                units.copy_within(start..start + len, end);
            }
            end += len;
        }
        units.truncate(end);
        Self(units)
    }

    pub(super) fn tiles(&self, dim: usize) -> impl Iterator<Item = TileChanges<'_>> {
        let mut rest = self.0.as_slice();
        std::iter::from_fn(move || {
            let (&mask, after) = rest.split_first_chunk::<MASK_LEN>()?;
            let mask: u64 = cast(mask);
            let (rows, after) = after.split_at(mask.count_ones() as usize * dim);
            rest = after;
            Some(TileChanges { mask, rows: cast_slice(rows), dim })
        })
    }
}

impl<'a> TileChanges<'a> {
    pub(super) fn row(self, row: usize) -> Option<&'a [bf16]> {
        let before = (self.mask & !(u64::MAX << row)).count_ones() as usize;
        (self.mask >> row & 1 == 1).then(|| &self.rows[before * self.dim..][..self.dim])
    }
}

impl TileWriter<'_> {
    /// Lets `fill` write the row.
    pub(super) fn push(&mut self, row: usize, fill: impl FnOnce(&mut [bf16])) {
        fill(&mut self.room[self.len..][..self.dim]);
        self.mask |= 1 << row;
        self.len += self.dim;
    }
}

// `half`'s own conversions branch on NaN, which keeps loops over them from being vectorised.

#[inline]
pub(super) fn widen(value: bf16) -> f32 {
    f32::from_bits(u32::from(value.to_bits()) << 16)
}

/// To the nearest. The NaNs that arithmetic makes stay NaN.
#[inline]
pub(super) fn narrow(value: f32) -> bf16 {
    bf16::from_bits((value.to_bits().wrapping_add(0x8000) >> 16) as u16)
}

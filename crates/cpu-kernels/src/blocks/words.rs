//! Turns a file's rows into a block's columns, eight words at a time.

use super::PANEL_ROWS;
use crate::simd::{SIDE, Simd};

/// Each row's words from the byte `first` on, as the processor reads them.
#[inline(always)]
pub(super) fn words_from<S: Simd>(
    simd: S,
    rows: &[&[u8]; PANEL_ROWS],
    first: usize,
) -> [[u32; PANEL_ROWS]; SIDE] {
    let mut columns = [[0; PANEL_ROWS]; SIDE];
    for (at, rows) in rows.as_chunks::<SIDE>().0.iter().enumerate() {
        let mut square = [[0.0; SIDE]; SIDE];
        for (words, row) in square.iter_mut().zip(rows) {
            *words = bytemuck::pod_read_unaligned(&row[first..first + 4 * SIDE]);
        }
        for (column, part) in columns.iter_mut().zip(simd.transpose(square.each_ref())) {
            column.as_chunks_mut::<SIDE>().0[at] = bytemuck::cast(part);
        }
    }
    columns
}

/// Whether all `rows` have so many bytes, in the processor's order.
#[inline(always)]
pub(super) fn are_whole(rows: &[&[u8]; PANEL_ROWS], len: usize) -> bool {
    cfg!(target_endian = "little") && rows.iter().fold(true, |all, row| all & (row.len() == len))
}

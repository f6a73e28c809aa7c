//! How weights lie on a GPU. `kernels/transformer/weights.h` reads them.
//!
//! Each format keeps its codes and its scales as a file has them, and only their order changes. A
//! *slab* is 32 weights of one row, and the slabs of a *panel* of 4 rows lie side by side. Each of
//! these is a plane of its own:
//!
//! | plane | for each slab |
//! | --- | --- |
//! | lines | floats, bytes, or the codes' low four bits, in lines of 16 bytes |
//! | highs | a word for each bit above four, in a plane each |
//! | steps | its scale and any least value in f16, or their two multiples in the K formats |
//! | units | in the K formats, a word of f16 for eight slabs |

use std::ops::Range;

use bytemuck::cast_slice_mut;
use cpu_kernels::WeightFormat::{self, Bf16, F16, F32, Q4_1, Q4K, Q5_0, Q5_1, Q5K, Q6K, Q8_0};
use cpu_kernels::{SlabCodes, Weights};
use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};
use sched::Pool;

const SLAB_COLUMNS: usize = 32;
const PANEL_ROWS: usize = 4;
const LINE_WORDS: usize = 4;

/// The memory that a matrix of so many rows and columns takes on a GPU.
pub fn matrix_bytes(format: WeightFormat, [rows, columns]: [usize; 2]) -> usize {
    Layout::new(format, columns).words(rows) * size_of::<u32>()
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Layout {
    pub format: WeightFormat,
    /// In a row: whole blocks, and an even number for the tensor cores.
    pub slabs: usize,
}

/// One panel's share of each plane.
type Planes<'a> = [&'a mut [u32]; 5];

impl Layout {
    pub fn new(format: WeightFormat, columns: usize) -> Self {
        let together = if matches!(format, Q4K | Q5K | Q6K) { 8 } else { 2 };
        Self { format, slabs: columns.div_ceil(SLAB_COLUMNS).next_multiple_of(together) }
    }

    pub fn words(self, rows: usize) -> usize {
        rows.div_ceil(PANEL_ROWS).saturating_mul(self.panel_words().iter().sum())
    }

    /// The most rows in so many words, and at least a panel.
    pub fn rows_within(self, words: usize) -> usize {
        (words / self.words(PANEL_ROWS)).max(1) * PANEL_ROWS
    }

    /// These `rows` of the GPU's matrix. `source_row` finds each among the `weights`.
    pub fn pack(
        self,
        weights: &Weights,
        rows: Range<usize>,
        source_row: impl Fn(usize) -> usize + Sync,
        pool: &mut Pool,
    ) -> Vec<u32> {
        let (mut words, count) = (vec![0; self.words(rows.len())], rows.len().div_ceil(PANEL_ROWS));
        let mut rest = &mut words[..];
        let mut planes = self.panel_words().map(|len| {
            rest.split_off_mut(..len * count).expect("it has them all").chunks_mut(len.max(1))
        });
        let next_panel = |_| planes.each_mut().map(|plane| plane.next().unwrap_or_default());
        let mut panels = Vec::from_iter((0..count).map(next_panel));
        let mut floats = pool.scratch(|| vec![0.0; self.slabs * SLAB_COLUMNS]);
        pool.for_each_chunk_with(&mut floats, &mut panels, 1, |floats, panel, planes| {
            for (lane, row) in rows.clone().skip(panel * PANEL_ROWS).take(PANEL_ROWS).enumerate() {
                self.set_row(&mut planes[0], lane, (weights, source_row(row)), floats);
            }
        });
        words
    }

    fn lines(self) -> usize {
        match self.format {
            F32 => 8,
            F16 | Bf16 => 4,
            Q8_0 => 2,
            _ => 1,
        }
    }

    fn panel_words(self) -> [usize; 5] {
        let slabs = PANEL_ROWS * self.slabs;
        let (highs, steps, units) = match self.format {
            F32 | F16 | Bf16 => ([0, 0], 0, 0),
            Q4_1 => ([0, 0], slabs, 0),
            Q5_0 => ([slabs, 0], slabs / 2, 0),
            Q5_1 => ([slabs, 0], slabs, 0),
            Q4K => ([0, 0], slabs / 2, slabs / 8),
            Q5K => ([slabs, 0], slabs / 2, slabs / 8),
            Q6K => ([slabs, slabs], slabs / 2, slabs / 8),
            _ => ([0, 0], slabs / 2, 0),
        };
        [slabs * self.lines() * LINE_WORDS, highs[0], highs[1], steps, units]
    }

    /// `floats` has room for a row, and zeros after that.
    fn set_row(
        self,
        planes: &mut Planes,
        lane: usize,
        (weights, row): (&Weights, usize),
        floats: &mut [f32],
    ) {
        let is_float = matches!(self.format, F32 | F16 | Bf16);
        if is_float {
            weights.copy_row(row, &mut floats[..weights.columns()]);
        }
        for (slab, floats) in floats.chunks(SLAB_COLUMNS).enumerate() {
            let mut words = [0; SLAB_COLUMNS];
            let halves = &mut words[..SLAB_COLUMNS / 2];
            match self.format {
                F32 => cast_slice_mut(&mut words).copy_from_slice(floats),
                F16 => cast_slice_mut::<_, f16>(halves).convert_from_f32_slice(floats),
                Bf16 => cast_slice_mut::<_, bf16>(halves).convert_from_f32_slice(floats),
                _ => {
                    let codes = weights.codes(row, slab).unwrap_or_default();
                    self.set_codes(planes, [slab, lane], codes, &mut words);
                }
            }
            let lines = planes[0].as_chunks_mut::<LINE_WORDS>().0;
            for (line, words) in (slab * self.lines()..).zip(&words.as_chunks().0[..self.lines()]) {
                lines[line * PANEL_ROWS + lane] = *words;
            }
        }
    }

    /// Fills all planes but the first, and leaves the slab's lines in `words`.
    fn set_codes(
        self,
        [_, fifths, sixths, steps, all_units]: &mut Planes,
        [slab, lane]: [usize; 2],
        SlabCodes { quads, units, multiples, .. }: SlabCodes,
        words: &mut [u32],
    ) {
        let (at, units) =
            (slab * PANEL_ROWS + lane, u32::from(units[0]) | u32::from(units[1]) << 16);
        for (quad, codes) in quads.into_iter().enumerate() {
            let highs = codes >> 4 & 0x0303_0303;
            match self.format {
                Q8_0 => words[quad] = codes,
                _ => words[quad / 2] |= (codes & 0x0f0f_0f0f) << (quad % 2 * 4),
            }
            match self.format {
                Q5_0 | Q5_1 | Q5K => fifths[at] |= highs << quad,
                Q6K if quad < 4 => fifths[at] |= highs << (2 * quad),
                Q6K => sixths[at] |= highs << (2 * (quad - 4)),
                _ => {}
            }
        }
        match self.format {
            Q4_1 | Q5_1 => steps[at] = units,
            Q4K | Q5K | Q6K => {
                let multiples = u16::from_le_bytes(multiples.map(i8::cast_unsigned));
                steps[at / 2] |= u32::from(multiples) << (at % 2 * 16);
                all_units[slab / 8 * PANEL_ROWS + lane] = units;
            }
            _ => steps[at / 2] |= units << (at % 2 * 16),
        }
    }
}

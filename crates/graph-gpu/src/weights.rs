//! How weights lie on a GPU. `kernels/transformer/weights.h` reads them.
//!
//! Each format keeps its codes and its scales as a file has them, and only their order changes. A
//! *slab* is 32 weights of one row, and the slabs of a *panel* of 4 rows lie side by side. Each of
//! these is a plane of its own:
//!
//! | plane | for each slab |
//! | --- | --- |
//! | lines | floats, bytes, or the codes' low four bits, in lines of 16 bytes |
//! | highs | a word for each further bit, in a plane each; codes of two or three bits have only these |
//! | steps | its scale and any least value in 16 bits each, or two multiples for blocks of 256 |
//! | units | for blocks of 256, a word of f16 for eight slabs |

use std::ops::Range;

use bytemuck::cast_slice_mut;
use cpu_kernels::WeightFormat::{
    self, Bf16, F16, F32, Mxfp4, Q2K, Q4_1, Q4K, Q5_0, Q5_1, Q5K, Q6K, Q8_0,
};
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

/// The kinds of formats whose codes stand for levels, as `weights.h` orders them.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Levels {
    ThreeBits,
    FourBits,
    SmallBlocks,
}

impl Levels {
    pub fn of(format: WeightFormat) -> Option<Self> {
        use WeightFormat::{Iq1M, Iq1S, Iq2S, Iq2Xs, Iq2Xxs, Iq3S, Iq3Xxs, Iq4Nl, Iq4Xs, Q3K};
        match format {
            Q3K | Iq1S | Iq1M | Iq2Xxs | Iq2Xs | Iq2S => Some(Self::ThreeBits),
            Iq3Xxs | Iq3S | Iq4Xs => Some(Self::FourBits),
            Iq4Nl | Mxfp4 => Some(Self::SmallBlocks),
            _ => None,
        }
    }
}

/// What `weights.h` must be told of these weights' levels.
pub(crate) fn level_numbers(weights: &Weights) -> [usize; 5] {
    let SlabCodes { levels, factor, .. } = weights.codes(0, 0).unwrap_or_default();
    let [a, b, c, d]: [u32; 4] = bytemuck::cast(levels);
    let is_small = Levels::of(weights.format()) == Some(Levels::SmallBlocks);
    [a, b, c, d, if is_small { (weights.format() == Mxfp4).into() } else { factor.to_bits() }]
        .map(|it| it as usize)
}

fn has_units(format: WeightFormat) -> bool {
    matches!(format, Q2K | Q4K | Q5K | Q6K)
        || Levels::of(format).is_some_and(|it| it != Levels::SmallBlocks)
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Layout {
    pub format: WeightFormat,
    /// In a row: whole blocks, and an even number, so that each plane has whole words.
    pub slabs: usize,
}

/// One panel's share of each plane.
type Planes<'a> = [&'a mut [u32]; 6];

impl Layout {
    pub fn new(format: WeightFormat, columns: usize) -> Self {
        let together = if has_units(format) { 8 } else { 2 };
        Self { format, slabs: columns.div_ceil(SLAB_COLUMNS).next_multiple_of(together) }
    }

    pub fn words(self, rows: usize) -> usize {
        rows.div_ceil(PANEL_ROWS).saturating_mul(self.panel_words().iter().sum())
    }

    /// The most rows in so many words, and at least a panel.
    pub fn rows_within(self, words: usize) -> usize {
        (words / self.words(PANEL_ROWS)).max(1) * PANEL_ROWS
    }

    /// These `rows` of the GPU's matrix. `source` finds each among some weights, unless it is all zeros.
    pub fn pack<'w>(
        self,
        rows: Range<usize>,
        source: impl Fn(usize) -> Option<(&'w Weights, usize)> + Sync,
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
                source(row)
                    .into_iter()
                    .for_each(|found| self.set_row(&mut planes[0], lane, found, floats));
            }
        });
        words
    }

    fn lines(self) -> usize {
        match self.format {
            F32 => 8,
            F16 | Bf16 => 4,
            Q8_0 => 2,
            _ => usize::from(self.format != Q2K && self.high_bits() < 3),
        }
    }

    fn high_bits(self) -> usize {
        match self.format {
            Q5_0 | Q5_1 | Q5K => 1,
            Q2K | Q6K => 2,
            format if Levels::of(format) == Some(Levels::ThreeBits) => 3,
            _ => 0,
        }
    }

    fn panel_words(self) -> [usize; 6] {
        let slabs = PANEL_ROWS * self.slabs;
        let [first, second, third] =
            [0, 1, 2].map(|bit| if bit < self.high_bits() { slabs } else { 0 });
        let steps = match self.format {
            F32 | F16 | Bf16 => 0,
            Q4_1 | Q5_1 => slabs,
            _ => slabs / 2,
        };
        let units = if has_units(self.format) { slabs / 8 } else { 0 };
        [slabs * self.lines() * LINE_WORDS, first, second, third, steps, units]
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
        [_, first, second, third, steps, all_units]: &mut Planes,
        [slab, lane]: [usize; 2],
        SlabCodes { quads, units, multiples, factor, .. }: SlabCodes,
        words: &mut [u32],
    ) {
        let (at, units) =
            (slab * PANEL_ROWS + lane, u32::from(units[0]) | u32::from(units[1]) << 16);
        for (quad, codes) in quads.into_iter().enumerate() {
            let highs = if self.lines() == 0 { codes } else { codes >> 4 };
            match self.format {
                Q8_0 => words[quad] = codes,
                _ => words[quad / 2] |= (codes & 0x0f0f_0f0f) << (quad % 2 * 4),
            }
            match self.high_bits() {
                0 => {}
                1 => first[at] |= (highs & 0x0101_0101) << quad,
                _ if quad < 4 => first[at] |= (highs & 0x0303_0303) << (2 * quad),
                _ => second[at] |= (highs & 0x0303_0303) << (2 * (quad - 4)),
            }
            if self.high_bits() == 3 {
                third[at] |= (highs >> 2 & 0x0101_0101) << quad;
            }
        }
        let units = match self.format {
            Mxfp4 => bf16::from_f32(factor).to_bits().into(),
            WeightFormat::Iq4Nl => f16::from_f32(factor).to_bits().into(),
            _ => units,
        };
        match self.format {
            Q4_1 | Q5_1 => steps[at] = units,
            format if has_units(format) => {
                let multiples = u16::from_le_bytes(multiples.map(i8::cast_unsigned));
                steps[at / 2] |= u32::from(multiples) << (at % 2 * 16);
                all_units[slab / 8 * PANEL_ROWS + lane] = units;
            }
            _ => steps[at / 2] |= units << (at % 2 * 16),
        }
    }
}

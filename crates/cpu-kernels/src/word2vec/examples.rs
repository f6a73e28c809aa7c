//! Checks windows against the vectors, and turns their words into addresses.

use super::tile::{Row, Tiles};
use super::{Window, Windows, WordVectors};
use crate::simd::{LANES, Registers, TOTALS};

/// How many windows ahead rows are fetched: enough to cover a miss to memory.
const AHEAD: usize = 2;

/// Every row here suits [`Tiles`], for as long as the vectors are borrowed.
pub(super) struct Examples<'a> {
    vectors: &'a WordVectors,
    windows: &'a [Window],
    /// The input vector of each word of the text.
    inputs: Vec<Row>,
    /// Each window's, in order, and then some that are only there to be fetched.
    outputs: Vec<Outputs>,
    outputs_each: usize,
}

/// Up to [`TOTALS`] of a window's outputs: its centre, and then its negatives. A lane that is
/// passed over holds the centre again.
#[derive(Clone, Copy)]
pub(super) struct Outputs {
    pub rows: [Row; TOTALS],
    /// The input that slides into reach with this window.
    newest_input: Row,
    /// A bit for each lane that holds a negative, and [`Outputs::FIRST`].
    lanes: u8,
}

/// One group of a window's outputs, with the window's inputs.
pub(super) struct Example<'a> {
    /// The window's words, of which the centre is no input.
    words: &'a [Row],
    centre: usize,
    pub outputs: &'a Outputs,
    /// The rows of a later example that may be far from the cache.
    pub soon: [Row; TOTALS + 1],
}

impl<'a> Examples<'a> {
    /// The text's `inputs` are the words' own rows, unless others are given.
    #[inline(always)]
    pub(super) fn new(
        vectors: &'a WordVectors,
        source: &'a Windows,
        inputs: Option<&[Row]>,
    ) -> Self {
        let Windows { text, windows, negatives } = source;
        let largest = |words: &[u32]| words.iter().fold(0, |most, &word| word.max(most)) as usize;
        assert!(largest(text).max(largest(negatives)) < vectors.words, "there is no such word");
        assert!(negatives.len().is_multiple_of(windows.len()), "the negatives are uneven");
        let mut reach = 0;
        for &Window { start, centre, end } in windows {
            assert!(start <= centre && centre < end && end - start > 1, "a window is malformed");
            reach = reach.max((end - centre - 1) as usize);
        }

        let (input, stride) = (|word: u32| vectors.row(2 * word as usize), vectors.stride);
        let inputs =
            inputs.map_or_else(|| text.iter().copied().map(input).collect(), <[_]>::to_vec);
        let negatives_each = negatives.len() / windows.len().max(1);
        let outputs_each = (negatives_each + 1).div_ceil(TOTALS);
        let mut outputs = Vec::with_capacity(windows.len() * outputs_each + AHEAD);
        for (index, window) in windows.iter().enumerate() {
            let centre = text[window.centre as usize];
            let newest_input = inputs[(window.centre as usize + reach).min(inputs.len() - 1)];
            let mut rest = &negatives[index * negatives_each..][..negatives_each];
            for group in 0..outputs_each {
                let first = usize::from(group == 0);
                outputs.push(Outputs {
                    rows: [input(centre).wrapping_add(stride); TOTALS],
                    newest_input,
                    lanes: if group == 0 { Outputs::FIRST } else { 0 },
                });
                let next = outputs.last_mut().expect("one has just been pushed");
                let words = rest.split_off(..rest.len().min(TOTALS - first)).unwrap_or_default();
                for (lane, &word) in (first..TOTALS).zip(words) {
                    next.rows[lane] = input(word).wrapping_add(stride);
                    next.lanes |= u8::from(word != centre) << lane;
                }
            }
        }
        outputs.extend(outputs.last().copied().iter().flat_map(|&last| [last; AHEAD]));
        Self { vectors, windows, inputs, outputs, outputs_each }
    }

    #[inline(always)]
    pub(super) fn tiles<R: Registers>(&self, registers: R) -> Tiles<R> {
        Tiles::of(self.vectors, registers)
    }

    pub(super) fn spare_row(&self) -> SpareRows {
        SpareRows::new(self.vectors, 1)
    }

    #[inline(always)]
    pub(super) fn for_each(&self, mut work: impl FnMut(Example)) {
        for (index, window) in self.windows.iter().enumerate() {
            let words = &self.inputs[window.start as usize..window.end as usize];
            let centre = (window.centre - window.start) as usize;
            for group in index * self.outputs_each..(index + 1) * self.outputs_each {
                let Outputs { rows: [a, b, c, d, e, f], newest_input, .. } =
                    self.outputs[group + AHEAD];
                let soon = [a, b, c, d, e, f, newest_input];
                work(Example { words, centre, outputs: &self.outputs[group], soon });
            }
        }
    }
}

impl Outputs {
    /// Lane 0 holds the centre as the word to predict.
    const FIRST: u8 = 1 << TOTALS;

    /// 1 for the centre, -1 for a negative, and 0 for a lane that is passed over; twice over, to
    /// suit the scores of two inputs.
    #[inline(always)]
    pub(super) fn signs(&self) -> &'static [f32; LANES] {
        static SIGNS: [[f32; LANES]; 2 << TOTALS] = {
            let (mut table, mut at) = ([[0.0; LANES]; 2 << TOTALS], 0);
            while at < table.len() * LANES {
                let (lanes, lane) = (at / LANES, at % (LANES / 2));
                if lane < TOTALS && lanes >> lane & 1 == 1 {
                    table[lanes][at % LANES] = -1.0;
                } else if lane == 0 && lanes >= Outputs::FIRST as usize {
                    table[lanes][at % LANES] = 1.0;
                }
                at += 1;
            }
            table
        };
        &SIGNS[usize::from(self.lanes) % SIGNS.len()]
    }
}

impl Example<'_> {
    #[inline(always)]
    pub(super) fn input_count(&self) -> usize {
        self.words.len() - 1
    }

    #[inline(always)]
    pub(super) fn input(&self, index: usize) -> Row {
        self.words[index + usize::from(index >= self.centre)]
    }

    #[inline(always)]
    pub(super) fn inputs<const N: usize>(&self, first: usize) -> [Row; N] {
        let mut rows = [std::ptr::null_mut(); N];
        for (index, row) in (first..).zip(&mut rows) {
            *row = self.input(index);
        }
        rows
    }
}

/// Rows outside the vectors, aligned as those are.
pub(super) struct SpareRows {
    lines: Vec<Line>,
    stride: usize,
}

#[derive(Clone, Copy)]
#[repr(C, align(64))]
struct Line([f32; LANES]);

impl SpareRows {
    pub(super) fn new(vectors: &WordVectors, count: usize) -> Self {
        Self {
            lines: vec![Line([0.0; LANES]); count * vectors.stride / LANES],
            stride: vectors.stride,
        }
    }

    #[inline(always)]
    pub(super) fn row(&mut self, number: usize) -> Row {
        self.lines.as_mut_ptr().cast::<f32>().wrapping_add(number * self.stride)
    }
}

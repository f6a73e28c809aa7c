//! Safetensors that hold small floats, with their scales in a second tensor.

use std::ops::Range;

use cpu_kernels::WeightFormat;
use pretrained::{Element, Tensor};

use crate::Error;

const MXFP4_BLOCK: usize = 32;
const MXFP4_NUMBERS: [f32; 16] =
    [0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0, 0.0, -0.5, -1.0, -1.5, -2.0, -3.0, -4.0, -6.0];

#[derive(Debug)]
pub(crate) struct Scaled {
    pub codes: Tensor,
    scales: Tensor,
    pub shape: Vec<usize>,
    /// Of the scales of one matrix. Each serves a block whose sides are powers of two.
    grid: [usize; 2],
}

impl Scaled {
    /// `scales` has one number for each matrix, for each row, or for each block.
    pub fn fp8(codes: Tensor, scales: Tensor) -> Result<Self, Error> {
        let shape = codes.shape().to_vec();
        let (Element::Fp8, [stack @ .., rows, columns]) = (codes.element(), &shape[..]) else {
            return Err(codes.error("is no matrix of FP8").into());
        };
        let within = scales.shape().strip_prefix(stack);
        let grid = match within {
            Some([]) => [1, 1],
            Some(&[bands]) => [bands, 1],
            Some(&[bands, across]) => [bands, across],
            _ => [0, 0],
        };
        let fits =
            |len: usize, count: usize| count > 0 && len.div_ceil(block_len(len, count)) == count;
        if !(fits(*rows, grid[0]) && fits(*columns, grid[1])) {
            return Err(scales
                .error(format!("does not fit a tensor of the shape {shape:?}"))
                .into());
        }
        Ok(Self { codes, scales, shape, grid })
    }

    /// `codes` has 16 bytes for each block, and `scales` an exponent.
    pub fn mxfp4(codes: Tensor, scales: Tensor) -> Result<Self, Error> {
        let are_bytes = [&codes, &scales].iter().all(|it| it.element() == Element::Byte);
        match (codes.shape().strip_suffix(&[MXFP4_BLOCK / 2]), scales.shape()) {
            (Some(blocks), all @ [stack @ .., rows, across]) if are_bytes && blocks == all => {
                let (shape, grid) =
                    ([stack, &[*rows, across * MXFP4_BLOCK]].concat(), [*rows, *across]);
                Ok(Self { codes, scales, shape, grid })
            }
            _ => Err(codes.error("and its scales are no blocks of MXFP4").into()),
        }
    }

    /// Q8_0 is about as large as FP8, and its rounding several times finer.
    pub fn format(&self) -> WeightFormat {
        if self.codes.element() == Element::Fp8 { WeightFormat::Q8_0 } else { WeightFormat::Mxfp4 }
    }

    pub fn read_rows(&self, rows: Range<usize>, values: &mut [f32]) -> Result<(), Error> {
        let [height, columns] = *self.shape.last_chunk().expect("it is a matrix");
        let ([bands, across], width) = (self.grid, block_len(columns, self.grid[1]));
        let band_of = |row: usize| row / height * bands + row % height / block_len(height, bands);
        let first_band = band_of(rows.start);
        let mut scales = vec![0.0; (band_of(rows.end.saturating_sub(1)) + 1 - first_band) * across];
        self.scales.read(first_band * across, &mut scales, &mut Vec::new())?;

        if self.codes.element() == Element::Fp8 {
            self.codes.read(rows.start * columns, values, &mut Vec::new())?;
        } else {
            let mut bytes = vec![0; values.len() / 2];
            self.codes.read_bytes(rows.start * columns / 2, &mut bytes)?;
            for (pair, byte) in values.as_chunks_mut().0.iter_mut().zip(bytes) {
                *pair = [byte & 15, byte >> 4].map(|code| MXFP4_NUMBERS[usize::from(code)]);
            }
            scales
                .iter_mut()
                .for_each(|exponent| *exponent = f32::from_bits((*exponent as u32) << 23));
        }
        for (row, values) in rows.zip(values.chunks_mut(columns)) {
            let scales = &scales[(band_of(row) - first_band) * across..];
            for (block, scale) in values.chunks_mut(width).zip(scales) {
                block.iter_mut().for_each(|value| *value *= scale);
            }
        }
        Ok(())
    }
}

fn block_len(len: usize, blocks: usize) -> usize {
    len.div_ceil(blocks.max(1)).next_power_of_two()
}

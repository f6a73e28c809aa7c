//! A matrix of weights, packed for products.

use std::io;
use std::ops::Range;

use bytemuck::{cast_slice, cast_slice_mut};

use crate::arena::Region;
use crate::blocks::{BLOCK_COLUMNS, F32Column, FloatBlock, PANEL_ROWS, SlabCodes, WeightBlock};
use crate::format::with_block_type;
use crate::product::PanelProduct;
use crate::simd::{Kernel, Simd};
use crate::{Arena, Isa, WeightFormat};

/// The weights of a linear layer: a row for each output, and a column for each input.
///
/// It is filled and multiplied in panels of [`PANEL_ROWS`] rows, which threads can share out.
#[derive(Debug)]
pub struct Weights {
    format: WeightFormat,
    rows: usize,
    columns: usize,
    panel_bytes: usize,
    memory: Region,
}

impl Weights {
    /// Reserves a matrix of zeros. Fails if the system refuses the memory.
    ///
    /// # Panics
    ///
    /// If `columns` is zero.
    pub fn zeroed(
        arena: &mut Arena,
        format: WeightFormat,
        rows: usize,
        columns: usize,
    ) -> io::Result<Self> {
        assert!(columns > 0, "a matrix needs a column");
        let panel_bytes = format.panel_bytes(columns);
        let memory = arena.allocate(format.matrix_bytes(rows, columns))?;
        Ok(Self { format, rows, columns, panel_bytes, memory })
    }

    /// How the weights are stored.
    pub fn format(&self) -> WeightFormat {
        self.format
    }

    /// The number of outputs.
    pub fn rows(&self) -> usize {
        self.rows
    }

    /// The number of inputs.
    pub fn columns(&self) -> usize {
        self.columns
    }

    /// The panels, in order, for filling.
    pub fn panels_mut(&mut self) -> impl ExactSizeIterator<Item = PanelMut<'_>> {
        let Self { format, rows, columns, panel_bytes, .. } = *self;
        self.memory.bytes_mut().chunks_exact_mut(panel_bytes).enumerate().map(move |(at, bytes)| {
            let rows = at * PANEL_ROWS..rows.min((at + 1) * PANEL_ROWS);
            PanelMut { format, rows, columns, bytes }
        })
    }

    /// Unpacks one row, as the products see it.
    ///
    /// # Panics
    ///
    /// If there is no such row, or `values` is not as long as one.
    pub fn copy_row(&self, row: usize, values: &mut [f32]) {
        assert!(row < self.rows, "there is no row {row} among {}", self.rows);
        assert_eq!(values.len(), self.columns);
        with_block_type!(self.format, B => {
            let blocks: &[B] = cast_slice(self.panel(row / PANEL_ROWS));
            let slabs = blocks.iter().flat_map(|block| (0..B::SLABS).map(move |slab| (block, slab)));
            for ((block, slab), values) in slabs.zip(values.chunks_mut(BLOCK_COLUMNS)) {
                values.copy_from_slice(&block.row(row % PANEL_ROWS, slab)[..values.len()]);
            }
        });
    }

    /// The columns from `32 * slab` on of one row. Floats have no codes, and neither has a slab past
    /// the row's last block.
    ///
    /// # Panics
    ///
    /// If there is no such row.
    pub fn codes(&self, row: usize, slab: usize) -> Option<SlabCodes> {
        assert!(row < self.rows, "there is no row {row} among {}", self.rows);
        with_block_type!(self.format, B => {
            let blocks: &[B] = cast_slice(self.panel(row / PANEL_ROWS));
            let block = slab / B::SLABS;
            blocks.get(block)?.codes(row % PANEL_ROWS, slab - block * B::SLABS)
        })
    }

    /// Sets `sums[i][j]` to the product of input row `i` with row `j` of a panel. The inputs come
    /// from [`WeightFormat::pack_inputs`].
    ///
    /// # Panics
    ///
    /// If there is no such panel, or `packed_inputs` does not hold `sums.len()` rows.
    pub fn multiply_panel(
        &self,
        isa: Isa,
        panel: usize,
        packed_inputs: &[u32],
        sums: &mut [[f32; PANEL_ROWS]],
    ) {
        with_block_type!(self.format, B => {
            let (panel, inputs) = (cast_slice(self.panel(panel)), cast_slice(packed_inputs));
            isa.run(PanelProduct::<<B as WeightBlock>::Multiplied> { panel, inputs, sums });
        });
    }

    fn panel(&self, panel: usize) -> &[u8] {
        &self.memory.bytes()[panel * self.panel_bytes..][..self.panel_bytes]
    }
}

/// Like [`Weights::multiply_panel`] in F32, for a `panel` that changes from run to run. It has the
/// weights of one input after another, and zeros up to the length of a packed row.
///
/// # Panics
///
/// If the lengths do not fit each other.
pub fn multiply_columns(
    isa: Isa,
    panel: &[[f32; PANEL_ROWS]],
    packed_inputs: &[u32],
    sums: &mut [[f32; PANEL_ROWS]],
) {
    let (panel, inputs) = (cast_slice(panel), cast_slice(packed_inputs));
    isa.run(PanelProduct::<FloatBlock<F32Column>> { panel, inputs, sums });
}

/// Up to [`PANEL_ROWS`] rows of a matrix that is being filled.
#[derive(Debug)]
pub struct PanelMut<'a> {
    format: WeightFormat,
    rows: Range<usize>,
    columns: usize,
    bytes: &'a mut [u8],
}

impl PanelMut<'_> {
    /// Which of the matrix's rows these are.
    pub fn rows(&self) -> Range<usize> {
        self.rows.clone()
    }

    /// Rounds `values`, given row by row, to the matrix's format and stores them.
    ///
    /// # Panics
    ///
    /// If `values` is not as long as the panel's rows together.
    pub fn fill(&mut self, isa: Isa, values: &[f32]) {
        assert_eq!(values.len(), self.rows.len() * self.columns);
        with_block_type!(self.format, B => {
            let blocks = cast_slice_mut(self.bytes);
            isa.run(Fill::<B> { blocks, values, columns: self.columns });
        });
    }

    /// Stores the matrix's `row` from the bytes that a GGUF file has for it, without rounding.
    ///
    /// # Panics
    ///
    /// If the row is not among the panel's, or `stored` is not as long as one.
    pub fn copy_stored(&mut self, isa: Isa, row: usize, stored: &[u8]) {
        assert!(self.rows.contains(&row), "row {row} is not in the panel");
        self.format.assert_holds(stored, self.columns);
        with_block_type!(self.format, B => {
            let blocks = cast_slice_mut(self.bytes);
            isa.run(CopyStored::<B> { blocks, row: row - self.rows.start, stored });
        });
    }
}

struct CopyStored<'a, B> {
    blocks: &'a mut [B],
    row: usize,
    stored: &'a [u8],
}

impl<B: WeightBlock> Kernel for CopyStored<'_, B> {
    #[inline(always)]
    fn run<S: Simd>(self, _: S) {
        for (block, bytes) in self.blocks.iter_mut().zip(self.stored.chunks(B::STORED_BYTES)) {
            block.set_stored(self.row, bytes);
        }
    }
}

struct Fill<'a, B> {
    blocks: &'a mut [B],
    values: &'a [f32],
    columns: usize,
}

impl<B: WeightBlock> Kernel for Fill<'_, B> {
    #[inline(always)]
    fn run<S: Simd>(self, _: S) {
        for (row, values) in self.values.chunks(self.columns).enumerate() {
            for (block, values) in
                self.blocks.iter_mut().zip(values.chunks(B::SLABS * BLOCK_COLUMNS))
            {
                let padded = &mut [[0.0; BLOCK_COLUMNS]; 8][..B::SLABS];
                let whole = match values.as_chunks().0 {
                    whole if whole.len() == B::SLABS => whole,
                    _ => {
                        padded.as_flattened_mut()[..values.len()].copy_from_slice(values);
                        padded
                    }
                };
                block.set_row(row, whole);
            }
        }
    }
}

//! A matrix of weights, packed for products.

use std::io;
use std::marker::PhantomData;
use std::ops::Range;

use bytemuck::{Pod, cast_slice};

use crate::arena::Region;
use crate::blocks::{BLOCK_COLUMNS, F32Column, FloatBlock, PANEL_ROWS, SlabCodes, WeightBlock};
use crate::format::with_block_type;
use crate::planes::{Blocks, BlocksMut, room_for};
use crate::prefetch::LINE;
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
    panel_blocks: usize,
    block_bytes: usize,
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
        let (panel_blocks, block_bytes) = format.panel_blocks(columns);
        let blocks = room_for(rows.div_ceil(PANEL_ROWS).saturating_mul(panel_blocks));
        let memory = arena.allocate(blocks.saturating_mul(block_bytes))?;
        Ok(Self { format, rows, columns, panel_blocks, block_bytes, memory })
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
        let Self { format, rows, columns, panel_blocks, block_bytes, .. } = *self;
        let mut rest = BlocksMut::all(self.memory.bytes_mut());
        (0..rows.div_ceil(PANEL_ROWS)).map(move |at| {
            let rows = at * PANEL_ROWS..rows.min((at + 1) * PANEL_ROWS);
            PanelMut { format, rows, columns, blocks: rest.take(panel_blocks, block_bytes) }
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
            let blocks = self.panel::<B>(row / PANEL_ROWS);
            for (slab, values) in values.chunks_mut(BLOCK_COLUMNS).enumerate() {
                let (block, slab) = (slab / B::SLABS, slab - slab / B::SLABS * B::SLABS);
                values.copy_from_slice(&blocks.get(block).row(row % PANEL_ROWS, slab)[..values.len()]);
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
            let (blocks, block) = (self.panel::<B>(row / PANEL_ROWS), slab / B::SLABS);
            (block < blocks.len).then(|| blocks.get(block))?.codes(row % PANEL_ROWS, slab - block * B::SLABS)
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
        assert!(panel * PANEL_ROWS < self.rows, "there is no panel {panel}");
        with_block_type!(self.format, B => {
            let (panel, inputs) = (self.panel(panel), cast_slice(packed_inputs));
            isa.run(PanelProduct::<<B as WeightBlock>::Multiplied, _> { panel, inputs, sums });
        });
    }

    fn panel<B: Pod>(&self, panel: usize) -> Blocks<'_, B> {
        let len = self.panel_blocks;
        Blocks { planes: cast_slice(self.memory.bytes()), first: panel * len, len }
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
    blocks: BlocksMut<'a>,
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
            isa.run(Fill::<B> { blocks: &mut self.blocks, kind: PhantomData, values, columns: self.columns });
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
        let (row, blocks) = (row - self.rows.start, &mut self.blocks);
        with_block_type!(self.format, B => isa.vectorised(
            #[inline(always)]
            || {
                for (at, bytes) in stored.chunks(B::STORED_BYTES).enumerate() {
                    blocks.get_mut::<B>(at).set_stored(row, bytes);
                }
            },
        ));
    }

    /// Likewise for each of the panel's rows, and much faster. Those that are empty stay as they are.
    ///
    /// # Panics
    ///
    /// If `stored` has another number of rows, or one of another length.
    pub fn copy_stored_rows(&mut self, isa: Isa, stored: &[&[u8]]) {
        assert_eq!(stored.len(), self.rows.len());
        for row in stored.iter().filter(|row| !row.is_empty()) {
            self.format.assert_holds(row, self.columns);
        }
        with_block_type!(self.format, B => {
            isa.run(CopyStored::<B> { blocks: &mut self.blocks, kind: PhantomData, stored });
        });
    }
}

struct CopyStored<'a, 'm, B> {
    blocks: &'a mut BlocksMut<'m>,
    kind: PhantomData<B>,
    stored: &'a [&'a [u8]],
}

impl<B: WeightBlock> Kernel for CopyStored<'_, '_, B> {
    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        /// The processor does not foresee so many runs.
        const AHEAD: usize = 4 * LINE;
        let mut rest = [&[][..]; PANEL_ROWS];
        rest[..self.stored.len()].copy_from_slice(self.stored);
        for at in 0..self.blocks.len::<B>() {
            let mut rows = rest;
            for (row, rest) in rows.iter_mut().zip(&mut rest) {
                (*row, *rest) = rest.split_at(rest.len().min(B::STORED_BYTES));
                for line in 0..B::STORED_BYTES.div_ceil(LINE) {
                    simd.prefetch_to_l2(row.as_ptr().wrapping_add(AHEAD + line * LINE));
                }
            }
            self.blocks.get_mut::<B>(at).set_all_stored(simd, &rows);
        }
    }
}

struct Fill<'a, 'm, B> {
    blocks: &'a mut BlocksMut<'m>,
    kind: PhantomData<B>,
    values: &'a [f32],
    columns: usize,
}

impl<B: WeightBlock> Kernel for Fill<'_, '_, B> {
    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let (len, mut rows) = (B::SLABS * BLOCK_COLUMNS, [&[][..]; PANEL_ROWS]);
        let rows = &mut rows[..self.values.len() / self.columns];
        for at in 0..self.blocks.len::<B>() {
            for (row, values) in rows.iter_mut().zip(self.values.chunks(self.columns)) {
                *row = &values[at * len..self.columns.min((at + 1) * len)];
            }
            self.blocks.get_mut::<B>(at).set_rows(simd, rows);
        }
    }
}

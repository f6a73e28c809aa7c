//! The tensors' memory, and the views through which threads share it.
#![expect(unsafe_code)]

use std::marker::PhantomData;
use std::ops::Range;
use std::slice;

use bytemuck::{Pod, Zeroable, cast_slice, cast_slice_mut, zeroed_vec};
use cpu_kernels::Floats;
use sched::{Pool, Scratch};

use crate::host::{Kernel, Tiling};
use crate::{Element, Error, Node, NodeId, Rows, Tensor};

/// Buffers start on a cache line.
const LINE_WORDS: usize = 16;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
struct Line([u32; LINE_WORDS]);

/// A tensor's shape, and its place.
#[derive(Clone, Copy)]
pub(super) struct Slot {
    pub rows: Rows,
    pub capacity: usize,
    /// It has so many rows for each of those.
    pub repeats: usize,
    pub columns: usize,
    pub buffer: usize,
}

impl Slot {
    pub fn of(node: &Node) -> Self {
        Self {
            rows: node.rows,
            capacity: node.shape.batch,
            repeats: 1,
            columns: node.columns(),
            buffer: node.buffer,
        }
    }
}

/// A kernel, with the tensors that it reads and the one that it fills.
pub(super) struct TileTask {
    pub kernel: Kernel,
    pub reads: Vec<NodeId>,
    pub output: NodeId,
    /// Without them, all tiles but the last have their most rows.
    pub runs: Option<Runs>,
    pub only: Option<Condition>,
}

/// Whether a task runs.
#[derive(Clone, Copy)]
pub(super) struct Condition {
    /// Of the graph, so that it is known before a job starts.
    pub input: NodeId,
    pub holds: fn(&[u32]) -> bool,
}

impl TileTask {
    pub fn new(kernel: Kernel, reads: Vec<NodeId>, output: NodeId) -> Self {
        Self { kernel, reads, output, runs: None, only: None }
    }
}

/// Cuts a task's rows where an earlier task has said.
#[derive(Clone, Copy)]
pub(super) struct Runs {
    /// Its first column has the end of each run. Those that are not needed are empty, and come last.
    pub table: NodeId,
    /// At most so many runs have fewer rows than a tile can.
    pub groups: usize,
}

/// The tensors of the CPU's nodes.
pub(super) struct Memory {
    layout: Layout,
    /// Its pages are only taken as runs reach them, however large the capacities.
    tensors: Floats,
    scratch: Scratch<Vec<Line>>,
    /// The tasks of the job under way, and their numbers of tiles. Only their room is kept.
    job: (Vec<usize>, Vec<usize>),
}

struct Layout {
    /// For each node that is here, and then for the tensors between a node's tasks.
    slots: Vec<Option<Slot>>,
    /// For each buffer. It has room for the capacity of all its slots.
    offsets: Vec<usize>,
    counts: Vec<usize>,
}

impl Layout {
    fn slot(&self, tensor: NodeId) -> Slot {
        self.slots[tensor].expect("the tensor is on this device")
    }

    fn rows(&self, slot: Slot) -> usize {
        self.counts[slot.rows.0].min(slot.capacity) * slot.repeats
    }

    /// Of tiles.
    fn bands(&self, task: &TileTask) -> usize {
        let (rows, most) = (self.rows(self.slot(task.output)), task.kernel.tiling.rows);
        task.runs.map_or(rows.div_ceil(most), |runs| rows.min(runs.groups + rows / most))
    }

    fn range(&self, tensor: NodeId) -> Range<usize> {
        let slot = self.slot(tensor);
        self.offsets[slot.buffer]..self.offsets[slot.buffer] + self.rows(slot) * slot.columns
    }
}

impl Memory {
    pub fn new(slots: Vec<Option<Slot>>, tasks: &[TileTask], pool: &Pool) -> Result<Self, Error> {
        let buffers = slots.iter().flatten().map(|slot| slot.buffer + 1).max().unwrap_or(0);
        let mut lines = vec![0; buffers];
        for &Slot { capacity, repeats, columns, buffer, .. } in slots.iter().flatten() {
            lines[buffer] =
                capacity.saturating_mul(repeats * columns).div_ceil(LINE_WORDS).max(lines[buffer]);
        }
        let (mut offsets, mut words) = (Vec::new(), 0usize);
        for lines in lines {
            offsets.push(words);
            words = words.saturating_add(lines.saturating_mul(LINE_WORDS));
        }
        let scratch_len =
            tasks.iter().map(|task| task.kernel.tiling.scratch_len).max().unwrap_or(0);
        Ok(Self {
            layout: Layout { slots, offsets, counts: Vec::new() },
            tensors: Floats::zeroed(words)
                .map_err(|_| Error::OutOfMemory(words.saturating_mul(4)))?,
            scratch: pool.scratch(|| zeroed_vec(scratch_len.div_ceil(LINE_WORDS))),
            job: (Vec::with_capacity(tasks.len()), Vec::with_capacity(tasks.len())),
        })
    }

    /// With the same layout and counts, and tensors of its own.
    pub fn twin(&self, tasks: &[TileTask], pool: &Pool) -> Result<Self, Error> {
        let mut twin = Self::new(self.layout.slots.clone(), tasks, pool)?;
        twin.set_counts(&self.layout.counts);
        Ok(twin)
    }

    pub fn set_counts(&mut self, counts: &[usize]) {
        counts.clone_into(&mut self.layout.counts);
    }

    pub fn words(&self, tensor: NodeId) -> &[u32] {
        &cast_slice(&self.tensors)[self.layout.range(tensor)]
    }

    pub fn words_mut(&mut self, tensor: NodeId) -> &mut [u32] {
        &mut cast_slice_mut(&mut self.tensors)[self.layout.range(tensor)]
    }

    /// Runs those of `tasks` that `indices` names, as one job.
    pub fn fill_tiles(
        &mut self,
        tasks: &[TileTask],
        indices: impl Iterator<Item = usize>,
        pool: &mut Pool,
        between: impl FnMut(),
    ) {
        let (layout, (active, tiles)) = (&self.layout, &mut self.job);
        active.clear();
        tiles.clear();
        for index in indices {
            let (slot, tiling) = (layout.slot(tasks[index].output), tasks[index].kernel.tiling);
            let holds =
                |it: Condition| (it.holds)(&cast_slice(&self.tensors)[layout.range(it.input)]);
            if layout.rows(slot) > 0 && tasks[index].only.is_none_or(holds) {
                active.push(index);
                tiles.push(layout.bands(&tasks[index]) * slot.columns.div_ceil(tiling.columns));
            }
        }
        if active.is_empty() {
            return;
        }
        let shared = Shared { layout, words: self.tensors.as_mut_ptr().cast() };
        let work = |scratch: &mut Vec<Line>, position: usize, tiles| {
            // SAFETY: the pool runs one task at a time, and hands out each of its tiles once.
            unsafe { shared.run_tiles(&tasks[active[position]], tiles, cast_slice_mut(scratch)) }
        };
        pool.run_nodes(&mut self.scratch, tiles, work, between);
    }

    /// Lends `fill` all of `output`, and the tensors that it `reads`.
    pub fn fill_whole<R>(
        &mut self,
        output: NodeId,
        reads: &[NodeId],
        fill: impl FnOnce(&Inputs, &mut [f32]) -> R,
    ) -> R {
        let shared = Shared { layout: &self.layout, words: self.tensors.as_mut_ptr().cast() };
        let (inputs, range) = (shared.inputs(reads, output), self.layout.range(output));
        // SAFETY: the range lies in the memory, and `inputs` reaches only other buffers.
        let output =
            unsafe { slice::from_raw_parts_mut(shared.words.add(range.start).cast(), range.len()) };
        fill(&inputs, output)
    }
}

/// The memory while a job has it.
struct Shared<'a> {
    layout: &'a Layout,
    words: *mut u32,
}

// SAFETY: threads write only through disjoint tiles, and read only tensors that no tile is part of.
unsafe impl Sync for Shared<'_> {}

impl Shared<'_> {
    fn inputs<'a>(&'a self, reads: &'a [NodeId], output: NodeId) -> Inputs<'a> {
        Inputs { shared: self, reads, written: self.layout.slot(output).buffer }
    }

    /// # Safety
    ///
    /// No other task is running, and no other thread has any of these tiles.
    unsafe fn run_tiles(&self, task: &TileTask, tiles: Range<usize>, scratch: &mut [f32]) {
        let (slot, Tiling { rows, columns, .. }) =
            (self.layout.slot(task.output), task.kernel.tiling);
        let across = slot.columns.div_ceil(columns);
        let span =
            |at: usize, step: usize, end: usize| at * step..at * step + step.min(end - at * step);
        let inputs = self.inputs(&task.reads, task.output);
        let (all_rows, table) =
            (self.layout.rows(slot), task.runs.map(|it| inputs.of::<u32>(it.table)));
        let end_of = |table: View<u32>, run: usize| all_rows.min(table.row(run)[0] as usize);
        // Only this keeps the tiles of different threads apart.
        let are_in_order =
            |table| (0..self.layout.bands(task)).map(|run| end_of(table, run)).is_sorted();
        assert!(table.is_none_or(are_in_order), "the runs overlap");
        for tile in tiles {
            let band = tile / across;
            let own_rows = match table {
                Some(table) => {
                    band.checked_sub(1).map_or(0, |it| end_of(table, it))..end_of(table, band)
                }
                None => span(band, rows, all_rows),
            };
            if own_rows.is_empty() {
                break;
            }
            let tile = Tile {
                tensor: self.words.wrapping_add(self.layout.offsets[slot.buffer]),
                stride: slot.columns,
                rows: own_rows,
                columns: span(tile % across, columns, slot.columns),
                borrow: PhantomData,
            };
            (task.kernel.fill)(&inputs, tile, scratch);
        }
    }
}

/// The tensors that a kernel may read.
pub struct Inputs<'a> {
    shared: &'a Shared<'a>,
    reads: &'a [NodeId],
    /// The buffer of the kernel's output.
    written: usize,
}

impl Inputs<'_> {
    /// # Panics
    ///
    /// If the operation was not declared as [`reading`](crate::Operation::reading) `tensor`.
    pub fn get<T: Element>(&self, tensor: Tensor<T>) -> View<'_, T> {
        self.of(tensor.node)
    }

    pub(super) fn of<T: Element>(&self, tensor: NodeId) -> View<'_, T> {
        assert!(self.reads.contains(&tensor), "the operation does not declare this input");
        let (slot, range) = (self.shared.layout.slot(tensor), self.shared.layout.range(tensor));
        assert!(slot.buffer != self.written, "an input shares its buffer with the output");
        // SAFETY: the range lies in its buffer, and only another buffer is being written.
        let words =
            unsafe { slice::from_raw_parts(self.shared.words.add(range.start), range.len()) };
        View { values: cast_slice(words), columns: slot.columns }
    }

    /// What `rows` stands for in this run.
    pub fn count(&self, rows: Rows) -> usize {
        self.shared.layout.counts[rows.0]
    }
}

/// A whole tensor, for reading.
#[derive(Clone, Copy, Debug)]
pub struct View<'a, T> {
    values: &'a [T],
    columns: usize,
}

impl<'a, T> View<'a, T> {
    /// One row.
    pub fn row(self, row: usize) -> &'a [T] {
        self.rows(row..row + 1)
    }

    pub(super) fn all(self) -> &'a [T] {
        self.values
    }

    /// Some rows, end to end.
    pub fn rows(self, rows: Range<usize>) -> &'a [T] {
        &self.values[rows.start * self.columns..rows.end * self.columns]
    }
}

/// A rectangle of a node's output, which one thread has to itself.
#[derive(Debug)]
pub struct Tile<'a, T> {
    tensor: *mut T,
    stride: usize,
    rows: Range<usize>,
    columns: Range<usize>,
    borrow: PhantomData<&'a mut [T]>,
}

impl<'a, T: Element> Tile<'a, T> {
    /// Which of the output's rows it covers.
    pub fn rows(&self) -> Range<usize> {
        self.rows.clone()
    }

    /// Which of the output's columns it covers.
    pub fn columns(&self) -> Range<usize> {
        self.columns.clone()
    }

    /// Each row's index in the output, and the tile's part of that row.
    pub fn rows_mut(&mut self) -> impl Iterator<Item = (usize, &mut [T])> {
        self.rows().map(|row| {
            let start = self.tensor.wrapping_add(row * self.stride + self.columns.start);
            // SAFETY: the tile lies in the tensor and is borrowed mutably, and rows do not overlap.
            (row, unsafe { slice::from_raw_parts_mut(start, self.columns.len()) })
        })
    }

    pub(crate) fn into_whole_rows(self) -> &'a mut [T] {
        assert_eq!(self.columns.len(), self.stride);
        let start = self.tensor.wrapping_add(self.rows.start * self.stride);
        // SAFETY: a tile of whole rows is one run of memory.
        unsafe { slice::from_raw_parts_mut(start, self.rows.len() * self.stride) }
    }

    /// Every element type is one word, and any bits are a value of it.
    pub(crate) fn cast<U: Element>(self) -> Tile<'a, U> {
        let Self { tensor, stride, rows, columns, .. } = self;
        Tile { tensor: tensor.cast(), stride, rows, columns, borrow: PhantomData }
    }
}

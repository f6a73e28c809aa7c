//! The tensors' memory, and the views through which threads share it.
#![expect(unsafe_code)]

use std::marker::PhantomData;
use std::ops::Range;
use std::slice;

use bytemuck::{Pod, Zeroable, cast_slice, cast_slice_mut, zeroed_vec};
use cpu_kernels::Floats;
use sched::{Pool, Scratch};

use crate::graph::{Action, Node};
use crate::plan::{self, LINE_WORDS};
use crate::{Element, Error, Rows, Tensor};

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
struct Line([u32; LINE_WORDS]);

/// A graph's nodes with their tensors.
pub(crate) struct Memory {
    nodes: Vec<Node>,
    capacities: Vec<usize>,
    counts: Vec<usize>,
    offsets: Vec<usize>,
    /// Its pages are only taken as runs reach them, however large the capacities.
    tensors: Floats,
    scratch: Scratch<Vec<Line>>,
    /// The nodes of the job under way, and their numbers of tiles. Only their room is kept.
    job: (Vec<usize>, Vec<usize>),
}

impl Memory {
    pub(crate) fn new(graph: crate::Graph, order: &[usize], pool: &Pool) -> Result<Self, Error> {
        let buffers = plan::buffers(&graph.nodes, order, &graph.capacities);
        let words = buffers.iter().map(|buffer| buffer.end).max().unwrap_or(0);
        Ok(Self {
            counts: graph.capacities.clone(),
            offsets: buffers.iter().map(|buffer| buffer.start).collect(),
            tensors: Floats::zeroed(words)
                .map_err(|_| Error::OutOfMemory(words.saturating_mul(4)))?,
            scratch: pool.scratch(|| zeroed_vec(graph.scratch_len.div_ceil(LINE_WORDS))),
            job: (Vec::with_capacity(order.len()), Vec::with_capacity(order.len())),
            nodes: graph.nodes,
            capacities: graph.capacities,
        })
    }

    pub(crate) fn node(&self, node: usize) -> &Node {
        &self.nodes[node]
    }

    pub(crate) fn count(&self, rows: Rows) -> usize {
        self.counts[rows.0]
    }

    /// Fails with the capacity, if `count` exceeds it.
    pub(crate) fn set_count(&mut self, rows: Rows, count: usize) -> Result<(), usize> {
        if count > self.capacities[rows.0] {
            return Err(self.capacities[rows.0]);
        }
        self.counts[rows.0] = count;
        Ok(())
    }

    pub(crate) fn words(&self, node: usize) -> &[u32] {
        &cast_slice(&self.tensors)[self.range(node)]
    }

    pub(crate) fn words_mut(&mut self, node: usize) -> &mut [u32] {
        let range = self.range(node);
        &mut cast_slice_mut(&mut self.tensors)[range]
    }

    fn range(&self, index: usize) -> Range<usize> {
        let node = &self.nodes[index];
        self.offsets[index]..self.offsets[index] + self.count(node.rows) * node.columns
    }

    /// Runs the compute nodes among `indices`, as one job.
    pub(crate) fn compute(&mut self, indices: &[usize], pool: &mut Pool, between: impl FnMut()) {
        let (active, tiles) = &mut self.job;
        active.clear();
        tiles.clear();
        for &index in indices {
            let node = &self.nodes[index];
            if let Action::Compute { tile_rows, tile_columns, .. } = node.action
                && self.counts[node.rows.0] > 0
            {
                active.push(index);
                let down = self.counts[node.rows.0].div_ceil(tile_rows);
                tiles.push(down * node.columns.div_ceil(tile_columns));
            }
        }
        if active.is_empty() {
            return;
        }
        let words = self.tensors.as_mut_ptr().cast();
        let shared =
            Shared { nodes: &self.nodes, counts: &self.counts, offsets: &self.offsets, words };
        let work = |scratch: &mut Vec<Line>, position: usize, tiles| {
            // SAFETY: the pool runs one node at a time, and hands out each of its tiles once.
            unsafe { shared.run_tiles(active[position], tiles, cast_slice_mut(scratch)) }
        };
        pool.run_nodes(&mut self.scratch, tiles, work, between);
    }
}

/// The memory while a job has it.
struct Shared<'a> {
    nodes: &'a [Node],
    counts: &'a [usize],
    offsets: &'a [usize],
    words: *mut u32,
}

// SAFETY: threads write only through disjoint tiles, and read only tensors that no tile is part of.
unsafe impl Sync for Shared<'_> {}

impl Shared<'_> {
    /// # Safety
    ///
    /// No other node is running, and no other thread has any of these tiles.
    unsafe fn run_tiles(&self, index: usize, tiles: Range<usize>, scratch: &mut [f32]) {
        let node = &self.nodes[index];
        let Action::Compute { tile_rows, tile_columns, ref kernel } = node.action else { return };
        let across = node.columns.div_ceil(tile_columns);
        let span =
            |at: usize, step: usize, end: usize| at * step..at * step + step.min(end - at * step);
        let inputs = Inputs { shared: self, reads: &node.reads };
        for tile in tiles {
            let tile = Tile {
                tensor: self.words.wrapping_add(self.offsets[index]),
                stride: node.columns,
                rows: span(tile / across, tile_rows, self.counts[node.rows.0]),
                columns: span(tile % across, tile_columns, node.columns),
                borrow: PhantomData,
            };
            kernel(&inputs, tile, scratch);
        }
    }
}

/// The tensors that a kernel may read.
pub struct Inputs<'a> {
    shared: &'a Shared<'a>,
    reads: &'a [usize],
}

impl Inputs<'_> {
    /// # Panics
    ///
    /// If the operation was not declared as [`reading`](crate::Operation::reading) `tensor`.
    pub fn get<T: Element>(&self, tensor: Tensor<T>) -> View<'_, T> {
        assert!(self.reads.contains(&tensor.node), "the operation does not declare this input");
        let Node { rows, columns, .. } = self.shared.nodes[tensor.node];
        let start = self.shared.words.wrapping_add(self.shared.offsets[tensor.node]);
        // SAFETY: the plan gives the tensor room for its capacity, apart from the running node's
        // output, which is all that is being written.
        let words = unsafe { slice::from_raw_parts(start, self.count(rows) * columns) };
        View { values: cast_slice(words), columns }
    }

    /// What `rows` stands for in this run.
    pub fn count(&self, rows: Rows) -> usize {
        self.shared.counts[rows.0]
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

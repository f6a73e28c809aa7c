//! Handles on a graph's tensors. Each is good only for the graph that made it.

use std::marker::PhantomData;

use bytemuck::Pod;

pub(crate) use self::sealed::Word;

/// A type that tensors hold: `f32` or `u32`.
pub trait Element: Pod + Send + Sync + Word {}

impl Element for f32 {}
impl Element for u32 {}

mod sealed {
    /// Four bytes wide, so that buffers and messages can be handled as words.
    pub trait Word {
        const NAME: [u8; 3];
    }

    impl Word for f32 {
        const NAME: [u8; 3] = *b"f32";
    }

    impl Word for u32 {
        const NAME: [u8; 3] = *b"u32";
    }
}

/// A number of rows that tensors share, and that may change between runs: a batch size.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rows(pub(crate) usize);

impl Rows {
    /// For devices: its index among the graph's.
    pub fn index(self) -> usize {
        self.0
    }
}

/// A matrix of `T`, stored row by row: the output of one node.
#[derive(Clone, Copy, Debug)]
pub struct Tensor<T> {
    pub(crate) node: usize,
    rows: Rows,
    columns: usize,
    element: PhantomData<T>,
}

impl<T: Element> Tensor<T> {
    pub(crate) fn new(node: usize, rows: Rows, columns: usize) -> Self {
        Self { node, rows, columns, element: PhantomData }
    }

    /// Which number of rows it has.
    pub fn rows(self) -> Rows {
        self.rows
    }

    /// The length of a row.
    pub fn columns(self) -> usize {
        self.columns
    }
}

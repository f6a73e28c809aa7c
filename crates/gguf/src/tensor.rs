//! Tensors, and the types of their numbers.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::{fmt, io};

use crate::Problem;
use crate::cursor::Cursor;
use crate::part::Part;

const MOST_AXES: usize = 4;

/// The id, the name, and the values and the bytes in a block.
#[rustfmt::skip]
const TYPES: [(u32, &str, u64, u64); 35] = [
    (0, "F32", 1, 4), (1, "F16", 1, 2), (2, "Q4_0", 32, 18), (3, "Q4_1", 32, 20),
    (6, "Q5_0", 32, 22), (7, "Q5_1", 32, 24), (8, "Q8_0", 32, 34), (9, "Q8_1", 32, 36),
    (10, "Q2_K", 256, 84), (11, "Q3_K", 256, 110), (12, "Q4_K", 256, 144), (13, "Q5_K", 256, 176),
    (14, "Q6_K", 256, 210), (15, "Q8_K", 256, 292), (16, "IQ2_XXS", 256, 66),
    (17, "IQ2_XS", 256, 74), (18, "IQ3_XXS", 256, 98), (19, "IQ1_S", 256, 50),
    (20, "IQ4_NL", 32, 18), (21, "IQ3_S", 256, 110), (22, "IQ2_S", 256, 82),
    (23, "IQ4_XS", 256, 136), (24, "I8", 1, 1), (25, "I16", 1, 2), (26, "I32", 1, 4),
    (27, "I64", 1, 8), (28, "F64", 1, 8), (29, "IQ1_M", 256, 56), (30, "BF16", 1, 2),
    (34, "TQ1_0", 256, 54), (35, "TQ2_0", 256, 66), (39, "MXFP4", 32, 17),
    (40, "NVFP4", 64, 36), (41, "Q1_0", 128, 18), (42, "Q2_0", 64, 18),
];

/// How a tensor's numbers are stored, by the format's own id. It displays as its name, such as
/// `Q4_K`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct TensorType(pub u32);

impl TensorType {
    fn look_up(self) -> Option<(u32, &'static str, u64, u64)> {
        TYPES.into_iter().find(|known| known.0 == self.0)
    }
}

impl fmt::Display for TensorType {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.look_up() {
            Some((_, name, ..)) => f.pad(name),
            None => write!(f, "number {}", self.0),
        }
    }
}

/// A tensor's entry in the header.
pub(crate) struct Entry<'a> {
    pub name: &'a str,
    /// From the innermost out.
    axes: &'a [[u8; 8]],
    pub kind: TensorType,
    /// Counted from the start of the data. It is empty if the type is unknown.
    pub bytes: Range<u64>,
}

impl<'a> Entry<'a> {
    pub const LEAST_BYTES: u64 = 24;

    pub fn read(cursor: &mut Cursor<'a>) -> Result<Self, Problem> {
        let (name, axes) = (cursor.name()?, cursor.u32()?);
        let damaged = |problem| Problem::Damaged(format!("the tensor {name:.64} {problem}"));
        if axes as usize > MOST_AXES {
            return Err(damaged("has more than four axes"));
        }
        let axes = cursor.take(8 * u64::from(axes))?.as_chunks().0;
        let (kind, start) = (TensorType(cursor.u32()?), cursor.u64()?);
        let (_, _, block_values, block_bytes) = kind.look_up().unwrap_or((0, "", 1, 0));
        let mut lens = axes.iter().copied().map(u64::from_le_bytes);
        let columns = lens.next().unwrap_or(1);
        if !columns.is_multiple_of(block_values) {
            return Err(damaged("has rows that are no whole number of blocks"));
        }
        let len = lens.chain([columns / block_values]).try_fold(block_bytes, u64::checked_mul);
        let end =
            len.and_then(|len| start.checked_add(len)).ok_or_else(|| damaged("is too large"))?;
        Ok(Self { name, axes, kind, bytes: start..end })
    }
}

/// A tensor that lies wholly within its file, and keeps that mapped.
#[derive(Clone, Debug)]
pub struct Tensor {
    part: Arc<Part>,
    name: String,
    shape: Vec<usize>,
    kind: TensorType,
    bytes: Range<usize>,
}

impl Tensor {
    pub(crate) fn new(part: &Arc<Part>, Entry { name, axes, kind, bytes }: Entry) -> Self {
        let shape = axes.iter().rev().map(|&len| u64::from_le_bytes(len) as usize).collect();
        let in_file = |offset| part.data_start + offset as usize;
        let bytes = in_file(bytes.start)..in_file(bytes.end);
        Self { part: Arc::clone(part), name: name.to_owned(), shape, kind, bytes }
    }

    /// Such as `blk.0.attn_q.weight`.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The file that holds it.
    pub fn path(&self) -> &Path {
        &self.part.path
    }

    /// From the outermost axis in, as NumPy has it. The file lists them the other way round.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// How its numbers are stored.
    pub fn kind(&self) -> TensorType {
        self.kind
    }

    /// Its blocks, row after row. For a type that is unknown here, there are none.
    pub fn bytes(&self) -> &[u8] {
        &self.part.bytes()[self.bytes.clone()]
    }

    /// Copies a few of those bytes. Touching the map would read the megabytes around them too.
    pub fn read_at(&self, offset: usize, bytes: &mut [u8]) -> io::Result<()> {
        if offset.saturating_add(bytes.len()) > self.bytes.len() {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        self.part.read_at(self.bytes.start + offset, bytes)
    }

    /// Lets go of the pages that have been touched, so that they no longer count as this process's
    /// memory. They come back if they are used again.
    pub fn release(&self) {
        self.part.release(&self.bytes);
    }
}

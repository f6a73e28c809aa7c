//! Slices of uneven length, one for each rank.

use std::ops::Index;

use bytemuck::{Pod, cast_slice, cast_slice_mut, zeroed_vec};

use crate::{Error, Rank};

/// One slice for each rank, stored end to end. Collect it from slices, and index it by [`Rank`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Parts<T> {
    values: Vec<T>,
    ends: Vec<usize>,
}

impl<T> Default for Parts<T> {
    fn default() -> Self {
        Self { values: Vec::new(), ends: Vec::new() }
    }
}

impl<T: Pod> Parts<T> {
    /// Appends the next rank's part.
    pub fn push(&mut self, part: &[T]) {
        self.values.extend_from_slice(part);
        self.ends.push(self.values.len());
    }

    /// The parts, in the order of the ranks.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &[T]> {
        (0..self.ends.len()).map(|rank| &self[Rank(rank)])
    }

    /// All parts, end to end.
    pub fn into_values(self) -> Vec<T> {
        self.values
    }

    pub(crate) fn zeroed(byte_lens: &[usize]) -> Result<Self, Error> {
        let mut ends = Vec::with_capacity(byte_lens.len());
        let mut end = 0;
        for (rank, &bytes) in byte_lens.iter().enumerate() {
            end += whole_values::<T>(Rank(rank), bytes)?;
            ends.push(end);
        }
        Ok(Self { values: zeroed_vec(end), ends })
    }

    pub(crate) fn byte_lens(&self) -> Vec<usize> {
        self.iter().map(size_of_val).collect()
    }

    pub(crate) fn bytes(&self) -> &[u8] {
        cast_slice(&self.values)
    }

    pub(crate) fn bytes_mut(&mut self) -> &mut [u8] {
        cast_slice_mut(&mut self.values)
    }

    pub(crate) fn outgoing(&self) -> impl Iterator<Item = (Rank, &[u8])> {
        self.iter().enumerate().map(|(rank, part)| (Rank(rank), cast_slice(part)))
    }

    pub(crate) fn incoming(&mut self) -> impl Iterator<Item = (Rank, &mut [u8])> {
        let lens = self.byte_lens();
        let mut rest = self.bytes_mut();
        lens.into_iter().enumerate().map(move |(rank, len)| {
            (Rank(rank), rest.split_off_mut(..len).expect("the lengths add up to the buffer's"))
        })
    }
}

/// The number of values in the `bytes` that `from` is about to send.
pub(crate) fn whole_values<T>(from: Rank, bytes: usize) -> Result<usize, Error> {
    const { assert!(size_of::<T>() > 0, "a payload needs a size") };
    match bytes % size_of::<T>() {
        0 => Ok(bytes / size_of::<T>()),
        excess => Err(Error::WrongLength { from, expected: bytes - excess, actual: bytes }),
    }
}

impl<T> Index<Rank> for Parts<T> {
    type Output = [T];

    fn index(&self, Rank(rank): Rank) -> &[T] {
        let start = rank.checked_sub(1).map_or(0, |before| self.ends[before]);
        &self.values[start..self.ends[rank]]
    }
}

impl<T: Pod, P: AsRef<[T]>> FromIterator<P> for Parts<T> {
    fn from_iter<I: IntoIterator<Item = P>>(slices: I) -> Self {
        let mut parts = Self::default();
        slices.into_iter().for_each(|part| parts.push(part.as_ref()));
        parts
    }
}

//! A mutable slice that several threads borrow different parts of.
#![expect(unsafe_code)]

use std::marker::PhantomData;
use std::ops::Range;

/// Lets the units of a job write parts of one slice that do not lie in a row, such as the tiles of
/// an image. For parts that do, [`Pool::for_each_chunk`](crate::Pool::for_each_chunk) is safe.
#[derive(Debug)]
pub struct Disjoint<'a, T> {
    start: *mut T,
    len: usize,
    borrow: PhantomData<&'a mut [T]>,
}

// SAFETY: each element reaches one thread at a time, as if it had been sent there.
unsafe impl<T: Send> Sync for Disjoint<'_, T> {}

impl<'a, T> Disjoint<'a, T> {
    /// Borrows `slice` for as long as any part of it is in use.
    pub fn new(slice: &'a mut [T]) -> Self {
        Self { start: slice.as_mut_ptr(), len: slice.len(), borrow: PhantomData }
    }

    /// Panics unless `range` lies within the slice.
    ///
    /// # Safety
    ///
    /// No other part that overlaps `range` may be in use while the result is.
    pub unsafe fn part(&self, range: Range<usize>) -> &'a mut [T] {
        assert!(range.start <= range.end && range.end <= self.len);
        // SAFETY: the range was just checked, and the caller vouches that it is not shared.
        unsafe { std::slice::from_raw_parts_mut(self.start.add(range.start), range.len()) }
    }

    /// The start of `range`, for a part that has gaps. Panics likewise.
    pub fn address_of(&self, range: Range<usize>) -> *mut T {
        assert!(range.start <= range.end && range.end <= self.len);
        self.start.wrapping_add(range.start)
    }
}

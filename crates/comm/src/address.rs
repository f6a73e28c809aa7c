//! Who a message is from, and what it holds.

use std::fmt;
use std::marker::PhantomData;

use bytemuck::Pod;

/// A member of a job, counted from 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Rank(pub usize);

impl Rank {
    /// Rank 0, which every job has.
    pub const ROOT: Self = Self(0);
}

impl fmt::Display for Rank {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "rank {}", self.0)
    }
}

/// Whom to receive from. A [`Rank`] converts into it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    /// Whichever rank's message came first.
    Any,
    /// This rank alone.
    Rank(Rank),
}

impl From<Rank> for Source {
    fn from(rank: Rank) -> Self {
        Self::Rank(rank)
    }
}

/// Names a kind of message, and fixes its payload as a slice of `T`.
///
/// Declare each id once, as a constant. Payloads travel as raw bytes, so all hosts must have the
/// same byte order.
#[derive(Clone, Copy, Debug)]
pub struct Tag<T> {
    id: u16,
    payload: PhantomData<fn(T) -> T>,
}

impl<T: Pod> Tag<T> {
    /// # Panics
    ///
    /// If `id` is 16,000 or more (MPI promises only so many tags), or `T` has no size.
    pub const fn new(id: u16) -> Self {
        assert!(id < TagId::FIRST_RESERVED, "a tag's id must be below 16,000");
        assert!(size_of::<T>() > 0, "a payload needs a size; an empty message is an empty slice");
        Self { id, payload: PhantomData }
    }

    /// The id that this tag was made with.
    pub const fn id(self) -> u16 {
        self.id
    }
}

/// A tag without its type, which may also be one of this crate's own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct TagId(pub u16);

impl TagId {
    const FIRST_RESERVED: u16 = 16_000;
    /// The parts of a collective that the transport does not do itself.
    pub(crate) const COLLECTIVE: Self = Self(Self::FIRST_RESERVED);
    /// Each rank to rank 0 when its work is done, and back once all have said so.
    pub(crate) const FINISHED: Self = Self(Self::FIRST_RESERVED + 1);
    /// To rank 0, as text: the number of a rank that has failed, a space, and the cause.
    #[cfg(feature = "mpi")]
    pub(crate) const FAILED: Self = Self(Self::FIRST_RESERVED + 2);
    /// Rank 0 asks another for the time of its trace, and that answers.
    pub(crate) const CLOCK: Self = Self(Self::FIRST_RESERVED + 3);
    /// What two neighbours time their link with.
    pub(crate) const LINK: Self = Self(Self::FIRST_RESERVED + 4);
}

impl<T> From<Tag<T>> for TagId {
    fn from(tag: Tag<T>) -> Self {
        Self(tag.id)
    }
}

/// What a probe tells of a waiting message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Envelope {
    /// The sender.
    pub source: Rank,
    /// The number of whole values in it.
    pub len: usize,
}

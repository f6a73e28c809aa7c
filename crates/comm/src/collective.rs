//! Operations that all ranks take part in.
//!
//! Each first shares its lengths, so that the ranks agree on every buffer and on the way to go.
//! The transport's own collective does the work if it has one and the bytes fit its counts;
//! otherwise plain messages do.
#![expect(unsafe_code)]

use bytemuck::{Pod, bytes_of, bytes_of_mut, cast_slice, cast_slice_mut, zeroed_vec};

use crate::address::TagId;
use crate::parts::whole_values;
use crate::reduction::NumberType;
use crate::transport::{COLLECTIVE_LIMIT, Collective, Layout};
use crate::{Comm, Error, Parts, Rank, Reducible, Reduction};

/// An all-reduce goes in pieces, because it needs a second buffer as large as the piece.
const REDUCTION_PIECE_BYTES: usize = 64 << 20;

impl Comm {
    /// Returns once every rank has called it.
    pub fn barrier(&self) -> Result<(), Error> {
        if self.natively(0, Some(Collective::Barrier))? {
            return Ok(());
        }
        self.meet(TagId::COLLECTIVE)
    }

    /// Replaces every rank's `values` with those of `root`, whatever their lengths.
    pub fn broadcast<T: Pod>(&self, root: Rank, values: &mut Vec<T>) -> Result<(), Error> {
        self.check_rank(root)?;
        let mut bytes = size_of_val(values.as_slice());
        self.broadcast_bytes(root, bytes_of_mut(&mut bytes))?;
        values.resize(whole_values::<T>(root, bytes)?, T::zeroed());
        self.broadcast_bytes(root, cast_slice_mut(values))
    }

    /// Gives each rank its own of `root`'s parts. The other ranks' `parts` are ignored.
    pub fn scatter<T: Pod>(&self, root: Rank, parts: &Parts<T>) -> Result<Vec<T>, Error> {
        let mut lens = parts.byte_lens();
        self.broadcast(root, &mut lens)?;
        self.check_part_count(root, lens.len())?;
        let mut values = zeroed_vec(whole_values::<T>(root, lens[self.rank.0])?);
        let (all, mine) = (parts.bytes(), cast_slice_mut(&mut values));

        let layout = Layout::new(&lens);
        let native = layout.as_ref().map(|layout| Collective::Scatter { root, all, layout, mine });
        if !self.natively(lens.iter().sum(), native)? {
            let outgoing = parts.outgoing().filter(|_| self.rank == root);
            self.exchange(TagId::COLLECTIVE, outgoing, [(root, cast_slice_mut(&mut values))])?;
        }
        Ok(values)
    }

    /// Collects every rank's `values` on `root`. The other ranks get no parts.
    pub fn gather<T: Pod>(&self, root: Rank, values: &[T]) -> Result<Parts<T>, Error> {
        self.check_rank(root)?;
        let mine = cast_slice(values);
        let lens = self.share_len(mine.len())?;
        let mut parts = Parts::zeroed(if self.rank == root { &lens } else { &[] })?;

        let (layout, all) = (Layout::new(&lens), parts.bytes_mut());
        let native = layout.as_ref().map(|layout| Collective::Gather { root, mine, all, layout });
        if !self.natively(lens.iter().sum(), native)? {
            self.exchange(TagId::COLLECTIVE, [(root, mine)], parts.incoming())?;
        }
        Ok(parts)
    }

    /// Collects every rank's `values` on every rank.
    pub fn all_gather<T: Pod>(&self, values: &[T]) -> Result<Parts<T>, Error> {
        let lens = self.share_len(size_of_val(values))?;
        self.all_gather_bytes(cast_slice(values), &lens)
    }

    /// The first rank whose `values` are not those of rank 0. All ranks get the same answer.
    pub fn first_to_differ<T: Pod>(&self, values: &[T]) -> Result<Option<Rank>, Error> {
        let all = self.all_gather(cast_slice::<T, u8>(values))?;
        Ok(self.ranks().find(|&rank| all[rank] != all[Rank::ROOT]))
    }

    /// Sends `parts[rank]` to each rank, and returns what each rank sent to this one.
    pub fn all_to_all<T: Pod>(&self, parts: &Parts<T>) -> Result<Parts<T>, Error> {
        let lens = self.all_gather(&parts.byte_lens())?;
        self.ranks().try_for_each(|rank| self.check_part_count(rank, lens[rank].len()))?;
        let lens_to = |to: Rank| Vec::from_iter(lens.iter().map(|row| row[to.0]));
        let mut result = Parts::zeroed(&lens_to(self.rank))?;

        let traffic = |rank| lens[rank].iter().sum::<usize>().max(lens_to(rank).iter().sum());
        let most = self.ranks().map(traffic).max().unwrap_or(0);
        let layouts = Layout::new(&lens[self.rank]).zip(Layout::new(&lens_to(self.rank)));
        let (sent, received) = (parts.bytes(), result.bytes_mut());
        let native =
            layouts.as_ref().map(|(to, from)| Collective::AllToAll { sent, to, received, from });
        if !self.natively(most, native)? {
            self.exchange(TagId::COLLECTIVE, parts.outgoing(), result.incoming())?;
        }
        Ok(result)
    }

    /// Combines the ranks' `values` element by element, in place. All must be equally long.
    pub fn all_reduce<T: Reducible>(
        &self,
        reduction: Reduction,
        values: &mut [T],
    ) -> Result<(), Error> {
        let expected = size_of_val(values);
        let lens = self.share_len(expected)?;
        if let Some(from) = self.ranks().find(|rank| lens[rank.0] != expected) {
            return Err(Error::WrongLength { from, expected, actual: lens[from.0] });
        }
        // MPICH 4.0 compares unsigned numbers as if they had a sign.
        let is_safe_in_mpi =
            reduction == Reduction::Sum || !matches!(T::TYPE, NumberType::U32 | NumberType::U64);
        for piece in values.chunks_mut(REDUCTION_PIECE_BYTES / size_of::<T>()) {
            let mut copy = piece.to_vec();
            let (mine, result) = (cast_slice(&copy), cast_slice_mut(piece));
            let count = copy.len();
            let native = Collective::AllReduce { reduction, number: T::TYPE, count, mine, result };
            if !self.natively(mine.len(), Some(native).filter(|_| is_safe_in_mpi))? {
                self.reduce_on_root(reduction, piece, &mut copy)?;
                self.broadcast_bytes(Rank::ROOT, cast_slice_mut(piece))?;
            }
        }
        Ok(())
    }

    /// The barrier at the end of a job, which no barrier of the job itself can be mistaken for.
    pub(crate) fn finish(&self) -> Result<(), Error> {
        self.meet(TagId::FINISHED)
    }

    fn meet(&self, tag: TagId) -> Result<(), Error> {
        if self.rank == Rank::ROOT {
            self.exchange(tag, [], self.others().map(|rank| (rank, &mut [][..])))?;
            self.exchange(tag, self.others().map(|rank| (rank, &[][..])), [])
        } else {
            self.exchange(tag, [(Rank::ROOT, &[][..])], [(Rank::ROOT, &mut [][..])])
        }
    }

    fn broadcast_bytes(&self, root: Rank, bytes: &mut [u8]) -> Result<(), Error> {
        for piece in bytes.chunks_mut(COLLECTIVE_LIMIT) {
            if self.natively(piece.len(), Some(Collective::Broadcast { root, bytes: piece }))? {
                continue;
            } else if self.rank == root {
                self.exchange(TagId::COLLECTIVE, self.others().map(|rank| (rank, &*piece)), [])?;
            } else {
                self.exchange(TagId::COLLECTIVE, [], [(root, piece)])?;
            }
        }
        Ok(())
    }

    fn share_len(&self, len: usize) -> Result<Vec<usize>, Error> {
        let lens = vec![size_of::<usize>(); self.size];
        self.all_gather_bytes(bytes_of(&len), &lens).map(Parts::into_values)
    }

    fn all_gather_bytes<T: Pod>(&self, mine: &[u8], lens: &[usize]) -> Result<Parts<T>, Error> {
        let mut parts = Parts::zeroed(lens)?;
        let (layout, all) = (Layout::new(lens), parts.bytes_mut());
        let native = layout.as_ref().map(|layout| Collective::AllGather { mine, all, layout });
        if !self.natively(lens.iter().sum(), native)? {
            let outgoing = self.ranks().map(|rank| (rank, mine));
            self.exchange(TagId::COLLECTIVE, outgoing, parts.incoming())?;
        }
        Ok(parts)
    }

    /// In the order of the ranks, so that a sum of floats is the same on every run.
    fn reduce_on_root<T: Reducible>(
        &self,
        how: Reduction,
        values: &mut [T],
        theirs: &mut [T],
    ) -> Result<(), Error> {
        if self.rank != Rank::ROOT {
            return self.exchange(TagId::COLLECTIVE, [(Rank::ROOT, cast_slice(values))], []);
        }
        for rank in self.others() {
            self.exchange(TagId::COLLECTIVE, [], [(rank, cast_slice_mut(theirs))])?;
            for (value, &other) in values.iter_mut().zip(&*theirs) {
                *value = value.combine(other, how);
            }
        }
        Ok(())
    }

    /// Tries the transport's own collective. `bytes`, the most that any rank's buffer spans, is
    /// the same on all ranks, and so is the answer.
    fn natively(&self, bytes: usize, collective: Option<Collective>) -> Result<bool, Error> {
        match collective.filter(|_| bytes <= COLLECTIVE_LIMIT) {
            // SAFETY: this module sizes buffers and layouts from lengths that all ranks share.
            Some(native) => unsafe { self.mailbox.borrow_mut().run_collective(native, bytes) },
            None => Ok(false),
        }
    }

    fn others(&self) -> impl Iterator<Item = Rank> {
        self.ranks().filter(|&rank| rank != self.rank)
    }

    fn check_part_count(&self, from: Rank, parts: usize) -> Result<(), Error> {
        let size = self.size;
        if parts == size { Ok(()) } else { Err(Error::WrongPartCount { from, parts, size }) }
    }
}

//! Random numbers that depend on a place in the run, and not on which thread gets there first.

use rand::SeedableRng;
use rand::rngs::Xoshiro256PlusPlus;

/// A node in a tree of seeds, whose root is the user's.
#[derive(Clone, Copy)]
pub(crate) struct Seed(u64);

/// The branches at the root.
#[derive(Clone, Copy)]
pub(crate) enum Purpose {
    FirstVectors,
    Subsampling,
    Windows,
    HeldOut,
    PickingLearners,
}

impl Seed {
    pub(crate) fn new(seed: u64, purpose: Purpose) -> Self {
        Self(seed).child(purpose as u64)
    }

    /// Output `index` of the SplitMix64 generator that starts from this seed.
    pub(crate) fn child(self, index: u64) -> Self {
        let bits = self.0.wrapping_add(index.wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15));
        let bits = (bits ^ bits >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let bits = (bits ^ bits >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        Self(bits ^ bits >> 31)
    }

    pub(crate) fn bits(self) -> u32 {
        self.0 as u32
    }

    pub(crate) fn generator(self) -> Xoshiro256PlusPlus {
        Xoshiro256PlusPlus::seed_from_u64(self.0)
    }
}

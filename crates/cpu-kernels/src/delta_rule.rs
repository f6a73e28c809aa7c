//! The gated delta rule: a recurrent memory that maps keys to values, in place of attention.

use crate::Isa;
use crate::blocks::for_each_block;
use crate::simd::{Kernel, LANES, Simd};

/// So many values have their part of the state side by side, which stays in the L1 cache for both passes.
const STRIP: usize = 2 * LANES;

/// What one token gives one head.
#[derive(Clone, Copy, Debug)]
pub struct DeltaStep<'a> {
    /// As long as the key.
    pub query: &'a [f32],
    /// Where the value is written.
    pub key: &'a [f32],
    /// What the state should have there.
    pub value: &'a [f32],
    /// The share of the state that is kept.
    pub decay: f32,
    /// The share of the state's error at the key that is corrected.
    pub strength: f32,
}

impl DeltaStep<'_> {
    /// The floats in a head's state. They begin as zeros.
    pub fn state_len(key_dim: usize, value_dim: usize) -> usize {
        key_dim * value_dim.next_multiple_of(STRIP)
    }

    /// Updates `state`, and sets `output` to what it then has for the query.
    ///
    /// # Panics
    ///
    /// If the lengths do not fit each other.
    pub fn apply(self, isa: Isa, state: &mut [f32], output: &mut [f32]) {
        assert!(self.query.len() == self.key.len() && self.value.len() == output.len());
        assert_eq!(state.len(), Self::state_len(self.key.len(), self.value.len()));
        isa.run(Apply { step: self, state: state.as_chunks_mut().0, output });
    }
}

struct Apply<'a> {
    step: DeltaStep<'a>,
    state: &'a mut [[f32; LANES]],
    output: &'a mut [f32],
}

impl Kernel for Apply<'_> {
    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let Self { step: DeltaStep { query, key, value, decay, strength }, state, output } = self;
        let (state, decay) = (state.as_chunks_mut::<2>().0, simd.splat(decay));
        for_each_block(
            value,
            #[inline(always)]
            |strip, value| {
                let rows = &mut state[strip * key.len()..][..key.len()];
                let remembered = weighted_sum(simd, rows, key);
                let mut changes = remembered;
                for (change, value) in changes.iter_mut().zip(value.as_chunks().0) {
                    let error = simd.sub(simd.load(value), simd.mul(*change, decay));
                    *change = simd.mul(error, simd.splat(strength));
                }
                let mut found = [simd.splat(0.0); 2];
                for (row, (&key, &query)) in rows.iter_mut().zip(key.iter().zip(query)) {
                    for at in 0..2 {
                        let kept = simd.mul(simd.load(&row[at]), decay);
                        let new = simd.mul_add(changes[at], simd.splat(key), kept);
                        found[at] = simd.mul_add(new, simd.splat(query), found[at]);
                        row[at] = simd.to_array(new);
                    }
                }
                for (output, found) in output[strip * STRIP..].chunks_mut(LANES).zip(found) {
                    output.copy_from_slice(&simd.to_array(found)[..output.len()]);
                }
            },
        );
    }
}

/// Even and odd rows are summed apart, as one chain of sums would wait for itself.
#[inline(always)]
fn weighted_sum<S: Simd>(simd: S, rows: &[[[f32; LANES]; 2]], weights: &[f32]) -> [S::F32; 2] {
    let (mut this, mut other) = ([simd.splat(0.0); 2], [simd.splat(0.0); 2]);
    for (row, &weight) in rows.iter().zip(weights) {
        for at in 0..2 {
            this[at] = simd.mul_add(simd.load(&row[at]), simd.splat(weight), this[at]);
        }
        std::mem::swap(&mut this, &mut other);
    }
    [simd.add(this[0], other[0]), simd.add(this[1], other[1])]
}

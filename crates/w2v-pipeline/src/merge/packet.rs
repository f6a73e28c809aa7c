//! Changes to some rows of some tiles, as they travel.

use sched::Pool;

use super::TILE_ROWS;

const MASK_LEN: usize = TILE_ROWS / 8;
const SCALE_LEN: usize = size_of::<f32>();
/// Adding this to a small float leaves the nearest integer in the sum's lowest bits.
const ROUNDING: f32 = (3 << 22) as f32;

/// For each tile: 64 bits that say which of its rows follow, and those rows' [`Change`]s.
#[derive(Clone, Default)]
pub(super) struct Packet(pub Vec<u8>);

/// A float, and for each value a signed byte that it multiplies.
#[derive(Clone, Copy)]
pub(super) struct Change<'a>(&'a [u8]);

#[derive(Clone, Copy)]
pub(super) struct TileChanges<'a> {
    mask: u64,
    rows: &'a [u8],
    row_len: usize,
}

/// A tile's rows are to be offered in order.
pub(super) struct TileWriter<'a> {
    mask: u64,
    bytes: &'a mut Vec<u8>,
}

impl Packet {
    /// Writes a tile for each of `jobs`, on all threads.
    pub(super) fn write<J: Sync>(
        pool: &mut Pool,
        dim: usize,
        jobs: &[J],
        fill: impl Fn(&J, &mut TileWriter) + Sync,
    ) -> Self {
        let runs = jobs.chunks(jobs.len().div_ceil(pool.threads() * 4 - 3).max(1));
        let runs = pool.map(runs, |jobs| {
            let mut bytes =
                Vec::with_capacity(jobs.len() * (MASK_LEN + TILE_ROWS * (SCALE_LEN + dim)));
            for job in jobs {
                let start = bytes.len();
                bytes.extend([0; MASK_LEN]);
                let mut writer = TileWriter { mask: 0, bytes: &mut bytes };
                fill(job, &mut writer);
                let mask = writer.mask.to_ne_bytes();
                bytes[start..][..MASK_LEN].copy_from_slice(&mask);
            }
            bytes
        });
        Self(<[_; 1]>::try_from(runs).map_or_else(|runs| runs.concat(), |[only]| only))
    }

    pub(super) fn tiles(&self, dim: usize) -> impl Iterator<Item = TileChanges<'_>> {
        let (mut rest, row_len) = (self.0.as_slice(), SCALE_LEN + dim);
        std::iter::from_fn(move || {
            let (&mask, after) = rest.split_first_chunk()?;
            let mask = u64::from_ne_bytes(mask);
            let (rows, after) = after.split_at(mask.count_ones() as usize * row_len);
            rest = after;
            Some(TileChanges { mask, rows, row_len })
        })
    }
}

impl<'a> TileChanges<'a> {
    #[inline(always)]
    pub(super) fn row(self, row: usize) -> Option<Change<'a>> {
        let before = (self.mask & !(u64::MAX << row)).count_ones() as usize;
        (self.mask >> row & 1 == 1)
            .then(|| Change(&self.rows[before * self.row_len..][..self.row_len]))
    }
}

impl<'a> Change<'a> {
    /// Its float, and its bytes.
    #[inline(always)]
    pub(super) fn parts(self) -> (f32, &'a [i8]) {
        let (&scale, codes) = self.0.split_first_chunk().expect("it has a scale");
        (f32::from_ne_bytes(scale), bytemuck::cast_slice(codes))
    }

    #[inline(always)]
    pub(super) fn widen(self, values: &mut [f32]) {
        let (scale, codes) = self.parts();
        for (value, &code) in values.iter_mut().zip(codes) {
            *value = scale * f32::from(code);
        }
    }
}

/// As integers, sizes compare as they do as floats, a NaN is the largest, and a search for that vectorises.
#[inline(always)]
pub(super) fn size(value: f32) -> u32 {
    value.abs().to_bits()
}

impl TileWriter<'_> {
    /// To the nearest 127th of the largest. If any value is not finite, none will be.
    #[inline(always)]
    pub(super) fn push(&mut self, row: usize, values: &[f32]) {
        let mut largest = 0;
        for &value in values {
            largest = size(value).max(largest);
        }
        self.push_within(row, values, f32::from_bits(largest));
    }

    /// Likewise, where the `largest` is known.
    #[inline(always)]
    pub(super) fn push_within(&mut self, row: usize, values: &[f32], largest: f32) {
        let scale = (largest * (1.0 / 127.0)).clamp(f32::MIN_POSITIVE, f32::INFINITY);
        let factor = scale.recip();
        self.bytes.extend(scale.to_ne_bytes());
        self.bytes.extend(values.iter().map(|value| (value * factor + ROUNDING).to_bits() as u8));
        self.mask |= 1 << row;
    }

    #[inline(always)]
    pub(super) fn pass_on(&mut self, row: usize, change: Change) {
        self.bytes.extend_from_slice(change.0);
        self.mask |= 1 << row;
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn sent(values: &[f32]) -> Vec<f32> {
        let mut pool = Pool::new(1.try_into().unwrap()).unwrap();
        let packet = Packet::write(&mut pool, values.len(), &[(); 2], |(), it| it.push(9, values));
        let tile = packet.tiles(values.len()).nth(1).unwrap();
        assert!(tile.row(8).is_none() && tile.row(10).is_none());
        let mut arrived = vec![0.0; values.len()];
        tile.row(9).unwrap().widen(&mut arrived);
        arrived
    }

    proptest! {
        #![proptest_config(test_support::seeded(100))]

        #[test]
        fn a_change_arrives_to_half_a_step(values in prop::collection::vec(-3.0..3.0_f32, 1..70)) {
            let largest = values.iter().fold(0.0, |largest: f32, value| largest.max(value.abs()));
            prop_assert!(sent(&values).iter().zip(&values).all(|(a, b)| (a - b).abs() <= largest / 253.0));
        }
    }

    #[test]
    fn zeros_stay_and_divergence_shows() {
        assert_eq!(sent(&[0.0; 3]), [0.0; 3]);
        assert!([f32::NAN, f32::INFINITY].iter().all(|&bad| !sent(&[1.0, bad])[1].is_finite()));
    }
}

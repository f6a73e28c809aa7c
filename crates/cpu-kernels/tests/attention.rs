//! Attention, on every instruction set of this processor, against plain f64 arithmetic.

mod numbers;

use convoy_cpu_kernels::{CacheFormat, HeadCache, Isa, Scoring};
use half::f16;
use proptest::prelude::*;

use self::numbers::{bits, dot, random};

/// With the largest error on numbers of up to 2.
const FORMATS: [(CacheFormat, f64); 2] = [(CacheFormat::F16, 1e-5), (CacheFormat::Q8_0, 0.06)];

fn plain_attention(
    query: &[f32],
    [keys, values]: [&[f32]; 2],
    visible: usize,
    scoring: Scoring,
) -> Vec<f64> {
    let (dim, first) = (query.len(), visible.saturating_sub(scoring.window));
    let [keys, values] = [keys, values].map(|all| {
        Vec::from_iter(all[first * dim..visible * dim].iter().map(|&it| f16::from_f32(it).to_f32()))
    });
    let weights = Vec::from_iter(
        keys.chunks(dim).map(|key| (dot(query, key) * f64::from(scoring.scale)).exp()),
    );
    let sink = scoring.sinks.first().map_or(0.0, |&sink| f64::from(sink).exp());
    let total = weights.iter().sum::<f64>() + sink;
    let mix =
        |d| weights.iter().zip(values.chunks(dim)).map(|(w, v)| w * f64::from(v[d])).sum::<f64>();
    (0..dim).map(|d| mix(d) / total).collect()
}

proptest! {
    #![proptest_config(test_support::seeded(40))]

    #[test]
    fn attention_is_right_and_blind_to_its_batch_and_to_later_positions(
        dim in 1..100usize, visible in prop::collection::vec(1..100u32, 1..30), seed: u64,
        (format, tolerance) in prop::sample::select(&FORMATS),
    ) {
        let (keys, values) = (random(seed, 100 * dim), random(seed ^ 1, 100 * dim));
        let queries = random(!seed, visible.len() * dim);
        let cache_of = |stored: usize| {
            let mut cache = HeadCache::in_format(format, dim, 100).unwrap();
            let junk = [f32::INFINITY, f32::NAN, -1e9].repeat(dim);
            (0..100).for_each(|position| cache.store(position, &junk[..dim], &junk[1..=dim]));
            for position in 0..stored {
                let own = position * dim..(position + 1) * dim;
                cache.store(position, &keys[own.clone()], &values[own]);
            }
            cache
        };
        let full = cache_of(100);
        let mut scratch = vec![f32::NAN; full.scratch_len()];
        let first_only = cache_of(visible[0] as usize);
        for isa in Isa::available() {
            let mut together = queries.clone();
            full.attend(isa, &mut together, &visible, &mut scratch);
            let pairs = queries.chunks(dim).zip(together.chunks(dim));
            for (row, (query, actual)) in pairs.enumerate() {
                let mut alone = query.to_vec();
                let cache = if row == 0 { &first_only } else { &full };
                cache.attend(isa, &mut alone, &visible[row..=row], &mut scratch);
                prop_assert_eq!(bits(actual), bits(&alone));
                let expected = plain_attention(query, [&keys, &values], visible[row] as usize, Scoring::usual(dim));
                for (&actual, expected) in actual.iter().zip(expected) {
                    prop_assert!((f64::from(actual) - expected).abs() < tolerance, "on {isa}");
                }
            }
        }
    }

    #[test]
    fn attention_is_blind_to_where_its_pages_lie(
        dim in 1..100usize,
        visible in prop::collection::vec(1..=128u32, 1..30),
        pages in Just(Vec::from_iter(0..7u32)).prop_shuffle(),
        (format, _) in prop::sample::select(&FORMATS),
        seed: u64,
    ) {
        let [mut whole, mut paged] = [128, 224].map(|len| HeadCache::in_format(format, dim, len).unwrap());
        for (position, both) in random(seed, 256 * dim).chunks(2 * dim).enumerate() {
            whole.store(position, &both[..dim], &both[dim..]);
            paged.store(pages[position / 32] as usize * 32 + position % 32, &both[..dim], &both[dim..]);
        }
        paged.copy_page(pages[1] as usize, pages[6] as usize);
        let table = [pages[0], pages[6], pages[2], pages[3]];
        let mut scratch = vec![f32::NAN; paged.paged_scratch_len(4)];
        for isa in Isa::available() {
            let [mut expected, mut actual] = [(); 2].map(|()| random(!seed, visible.len() * dim));
            whole.attend(isa, &mut expected, &visible, &mut scratch);
            paged.attend_paged(isa, (&table, Scoring::usual(dim)), &mut actual, &visible, &mut scratch);
            prop_assert_eq!(bits(&actual), bits(&expected));
        }
    }
}

proptest! {
    #![proptest_config(test_support::seeded(16))]

    /// The longest contexts give a strand more than one span, and the widest heads cut a page into parts.
    #[test]
    fn long_contexts_are_right_and_the_same_bits_strand_by_strand(
        (dim, visible) in prop_oneof![
            (1..40usize, prop::collection::vec(1..=9000u32, 1..14)),
            (Just(3), prop::collection::vec(500..=1100u32, 97..110)),
            (Just(420), prop::collection::vec(1..=600u32, 1..6)),
        ],
        window in prop_oneof![Just(usize::MAX), 1..3000usize],
        sinks in prop::collection::vec(0.0..9.0f32, 0..2),
        (format, tolerance) in prop::sample::select(&FORMATS),
        seed: u64,
    ) {
        let len = *visible.iter().max().unwrap() as usize;
        let [keys, values, queries] = [(1, len), (2, len), (3, visible.len())].map(|(own, len)| random(seed ^ own, len * dim));
        let pages = Vec::from_iter(0..len.div_ceil(32) as u32);
        let scoring = Scoring { window, sinks: &sinks, ..Scoring::usual(dim) };
        for isa in Isa::available() {
            let mut cache = HeadCache::in_format(format, dim, len).unwrap();
            for (position, (key, value)) in keys.chunks(dim).zip(values.chunks(dim)).enumerate() {
                cache.store_on(isa, position, key, value);
            }
            let (mut together, mut scratch) = (queries.clone(), vec![f32::NAN; cache.scratch_len()]);
            cache.attend_paged(isa, (&pages, scoring), &mut together, &visible, &mut scratch);
            for ((query, actual), end) in queries.chunks(dim).zip(together.chunks(dim)).zip(visible.chunks(1)) {
                let mut parts = vec![f32::NAN; HeadCache::strands(end[0] as usize) * cache.part_len()];
                for (strand, part) in parts.chunks_mut(cache.part_len()).enumerate() {
                    cache.attend_strand(isa, (&pages, scoring, strand), (query, end), part, &mut scratch);
                }
                let mut joined = vec![f32::NAN; dim];
                cache.join_strands(isa, scoring, &mut parts, &mut joined);
                prop_assert_eq!(bits(actual), bits(&joined));
                let expected = plain_attention(query, [&keys, &values], end[0] as usize, scoring);
                for (&actual, expected) in actual.iter().zip(expected) {
                    prop_assert!((f64::from(actual) - expected).abs() < tolerance, "{actual}, {expected} on {isa}");
                }
            }
        }
    }
}

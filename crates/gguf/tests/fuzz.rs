//! Damaged headers cause no panic, and no allocation larger than the file.
//!
//! `CONVOY_FUZZ_CASES` sets how many are tried.

use convoy_gguf::{Gguf, Value};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use serde_json::json;
use test_support::allocations::CountingAllocator;
use test_support::gguf_file::{Contents, Tensor};

#[global_allocator]
static ALLOCATOR: CountingAllocator = CountingAllocator::new();

fn visit(value: Value) {
    value.as_array().into_iter().flatten().for_each(visit);
}

#[test]
fn damage_is_refused_or_harmless() {
    let tensor = |kind| Tensor { name: "t".into(), shape: vec![2, 32], kind, bytes: vec![1; 256] };
    let metadata = json!({
        "general.alignment": 32, "split.count": 1, "text": "words", "numbers": [1.5, 2.5],
        "nested": [["a", "b"], ["c"]], "flag": true,
    });
    let whole = Contents { metadata, tensors: [0, 2, 8].map(tensor).into() }.bytes();
    let cases = std::env::var("CONVOY_FUZZ_CASES").map_or(5000, |cases| cases.parse().unwrap());
    let (file, mut rng) =
        (tempfile::NamedTempFile::new().unwrap(), Xoshiro256PlusPlus::seed_from_u64(1));
    let mut opened = 0;
    for case in 0..cases {
        let mut bytes = whole.clone();
        for _ in 0..rng.random_range(1..4) {
            // Numbers of every size, since most fields are counts and lengths.
            let (at, len) =
                (rng.random_range(4..whole.len() - 3 * 256), 1 << rng.random_range(0..4));
            let number = rng.random::<u64>() >> rng.random_range(0..64);
            bytes[at..at + len].copy_from_slice(&number.to_le_bytes()[..len]);
        }
        std::os::unix::fs::FileExt::write_all_at(file.as_file(), &bytes, 0).unwrap();
        let largest = ALLOCATOR.largest_during(|| {
            if let Ok(model) = Gguf::open(&file) {
                model.keys().filter_map(|key| model.get(key)).for_each(visit);
                model.tensors().for_each(|tensor| _ = std::hint::black_box(tensor.bytes().last()));
                opened += 1;
            }
        });
        assert!((1..=bytes.len()).contains(&largest), "case {case} allocates {largest} bytes");
    }
    assert!((1..cases).contains(&opened));
}

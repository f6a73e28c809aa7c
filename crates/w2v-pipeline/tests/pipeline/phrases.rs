//! Joined pairs, against a plain count.

use std::collections::BTreeMap;

use convoy_w2v_pipeline::Layout;
use test_support::made_up_text::lines;

use crate::{files, options, run};

/// Each word's count, once the pairs that score over `threshold` are joined.
fn plainly(text: &str, min_count: u64, threshold: f64) -> BTreeMap<String, u64> {
    let lines = Vec::from_iter(text.lines().map(|line| Vec::from_iter(line.split(' '))));
    let (mut counts, mut joined) = (BTreeMap::<&[&str], f64>::new(), BTreeMap::new());
    lines
        .iter()
        .flat_map(|line| line.windows(1).chain(line.windows(2)))
        .for_each(|it| *counts.entry(it).or_default() += 1.0);
    let score = |pair: &[&str]| {
        (counts[pair] - min_count as f64) / counts[&pair[..1]] / counts[&pair[1..]]
            * counts.len() as f64
    };
    for mut rest in lines.iter().map(Vec::as_slice) {
        while !rest.is_empty() {
            let len = if rest.len() > 1 && score(&rest[..2]) > threshold { 2 } else { 1 };
            *joined.entry(rest.split_off(..len).unwrap().join("_")).or_default() += 1;
        }
    }
    joined.retain(|_, count| *count >= min_count);
    joined
}

#[test]
fn the_same_pairs_are_joined_in_every_layout() {
    let text = lines(1, 4000, 30).replace("a3 ", "new york city ").replace("b5 ", "york ");
    let (files, expected) = (files(&[&text]), plainly(&text, 3, 1.5));
    assert!(expected["new_york"] > expected.get("york_city").copied().unwrap_or(0));
    assert!(expected.keys().filter(|word| word.contains('_')).count() > 20);
    for (layout, ranks) in [(Layout::Fused, 1), (Layout::Fused, 3), (Layout::Staged, 5)] {
        let mut options = options(layout);
        (options.phrases, options.min_count) = (Some(1.5), 3);
        let trained = run(ranks, &files, &options).trained;
        assert_eq!(
            BTreeMap::from_iter(trained.vectors.words().iter().cloned().zip(trained.counts)),
            expected
        );
        assert_eq!(trained.summary.words, 2 * trained.summary.corpus_words);
    }
}

//! Joins neighbouring symbols, the best pair first, until none can be joined.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;

/// Some bytes of a text, and their token if there is one.
#[derive(Clone)]
pub(super) struct Symbol {
    pub bytes: Range<usize>,
    pub id: Option<u32>,
}

/// `join` gives a pair's rank and its token. The lowest rank goes first, and of equals the
/// leftmost.
pub(super) fn merge(
    mut symbols: Vec<Symbol>,
    join: impl Fn(&Symbol, &Symbol) -> Option<(u32, u32)>,
) -> impl Iterator<Item = Symbol> {
    // For each symbol, its neighbours. One that has been joined to its left has no bytes.
    let mut links = Vec::from_iter((0..symbols.len()).map(|at| [at.wrapping_sub(1), at + 1]));
    let candidate = |symbols: &[Symbol], left: usize, right: usize| {
        let (rank, id) = join(symbols.get(left)?, symbols.get(right)?)?;
        Some(Reverse((rank, left, symbols[right].bytes.end, id)))
    };
    let mut queue =
        BinaryHeap::from_iter((1..symbols.len()).filter_map(|at| candidate(&symbols, at - 1, at)));
    while let Some(Reverse((_, left, end, id))) = queue.pop() {
        let [before, right] = links[left];
        // A pair is out of date if either side has grown or gone since.
        if symbols[left].bytes.is_empty()
            || symbols.get(right).is_none_or(|right| right.bytes.end != end)
        {
            continue;
        }
        let after = links[right][1];
        symbols[left] = Symbol { bytes: symbols[left].bytes.start..end, id: Some(id) };
        symbols[right].bytes = 0..0;
        links[left][1] = after;
        if let Some(after) = links.get_mut(after) {
            after[0] = left;
        }
        queue.extend(
            candidate(&symbols, before, left).into_iter().chain(candidate(&symbols, left, after)),
        );
    }
    symbols.into_iter().filter(|symbol| !symbol.bytes.is_empty())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::{Symbol, merge};

    proptest! {
        #![proptest_config(test_support::seeded(300))]

        #[test]
        fn it_is_as_if_the_best_pair_were_sought_each_time(
            text in "[ab]{0,30}", tokens in prop::collection::vec("[ab]{2,5}", 0..25),
        ) {
            let rank = |piece: &str| tokens.iter().position(|token| token == piece).map(|at| at as u32 / 2);
            let mut plain = Vec::from_iter(text.chars().map(String::from));
            while let Some((_, at)) =
                (1..plain.len()).filter_map(|at| Some((rank(&plain[at - 1..=at].concat())?, at))).min()
            {
                let right = plain.remove(at);
                plain[at - 1] += &right;
            }
            let symbols = (0..text.len()).map(|at| Symbol { bytes: at..at + 1, id: None }).collect();
            let merged = merge(symbols, |a, b| Some((rank(&text[a.bytes.start..b.bytes.end])?, 0)));
            prop_assert_eq!(Vec::from_iter(merged.map(|symbol| &text[symbol.bytes])), plain);
        }
    }
}

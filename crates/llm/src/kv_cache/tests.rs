//! The books, against a made-up cache whose every position holds the whole prefix that led to it.

use proptest::prelude::*;

use super::{Full, KvPages, PAGE, PageTable};

struct Cache {
    books: KvPages,
    contents: Vec<[Vec<u32>; PAGE]>,
}

impl Cache {
    fn new(pages: usize) -> Self {
        Self { books: KvPages::new(pages), contents: vec![Default::default(); pages] }
    }

    /// Returns how many tokens it computed.
    fn run(&mut self, table: &mut PageTable, tokens: &[u32]) -> Result<usize, Full> {
        self.books.reuse(table, &tokens[..tokens.len() - 1]);
        let reused = table.len();
        while table.len() < tokens.len() {
            let first = table.len();
            let source = self.books.extend(table, tokens)?;
            let page = table.pages()[first / PAGE] as usize;
            if let Some(source) = source {
                self.contents[page] = self.contents[source as usize].clone();
            }
            (first..table.len())
                .for_each(|at| self.contents[page][at % PAGE] = tokens[..=at].to_vec());
        }
        Ok(tokens.len() - reused)
    }

    fn run_once(&mut self, tokens: &[u32]) -> usize {
        let mut table = PageTable::with_capacity(0);
        let computed = self.run(&mut table, tokens).unwrap();
        self.books.release(&mut table);
        computed
    }

    fn holds(&self, table: &PageTable, tokens: &[u32]) -> bool {
        let stored = |at: usize| &self.contents[table.pages()[at / PAGE] as usize][at % PAGE];
        (0..table.len()).all(|at| stored(at)[..] == tokens[..=at])
    }
}

fn text(first: u32, len: usize) -> Vec<u32> {
    (first..).take(len).collect()
}

proptest! {
    #![proptest_config(test_support::seeded(300))]

    /// Most tokens are zero, so sequences meet and part all the time.
    #[test]
    fn every_sequence_sees_its_own_prefixes(
        pages in 1..12usize,
        idle_limit in 0..12usize,
        actions in prop::collection::vec(
            (0..4usize, prop::option::weighted(0.8, prop::collection::vec(prop_oneof![30 => Just(0), 1 => 1..3u32], 1..50)), 0..80usize),
            1..60,
        ),
    ) {
        let mut cache = Cache::new(pages);
        cache.books.idle_limit = idle_limit;
        let mut sequences = [(); 4].map(|()| (PageTable::with_capacity(0), Vec::new()));
        for (index, more, wrong) in actions {
            let (table, tokens) = &mut sequences[index];
            if let Some(more) = more {
                tokens.extend(more);
                if cache.run(table, tokens).is_err() {
                    prop_assert_eq!(cache.books.available(), 0);
                } else if wrong < 40.min(tokens.len()) {
                    tokens.truncate(tokens.len() - wrong);
                    cache.books.take_back(table, tokens.len());
                }
            } else {
                cache.books.release(table);
                tokens.clear();
            }
            prop_assert!(sequences.iter().all(|(table, tokens)| cache.holds(table, tokens)));
        }
        sequences.iter_mut().for_each(|(table, _)| cache.books.release(table));
        prop_assert_eq!(cache.books.available(), pages);
        cache.run_once(&vec![0; pages * PAGE]);
    }
}

#[test]
fn a_prefix_is_reused_to_the_token() {
    let mut cache = Cache::new(9);
    assert_eq!(cache.run_once(&text(0, 70)), 70);
    assert_eq!(cache.run_once(&text(0, 75)), 5);
    assert_eq!(cache.run_once(&[text(0, 45), text(500, 4)].concat()), 4);
    assert_eq!(cache.run_once(&text(0, 75)), 1);
    assert_eq!(cache.books.pages.len(), 4);
}

#[test]
fn the_least_recently_used_go_first_and_from_their_ends() {
    let mut cache = Cache::new(5);
    let (first, second) = (text(0, 64), text(100, 64));
    for tokens in [&first, &second, &first, &text(200, 64)] {
        cache.run_once(tokens);
    }
    assert_eq!([cache.run_once(&first), cache.run_once(&second)], [1, 32]);
}

#[test]
fn idle_pages_beyond_the_limit_are_reused_before_new_ones() {
    let mut cache = Cache::new(100);
    cache.books.idle_limit = 3;
    (0..20).for_each(|first| _ = cache.run_once(&text(first, 64)));
    assert_eq!(cache.books.pages.len(), 5);
}

#[test]
fn wrong_guesses_leave_no_pages_behind() {
    let (mut cache, mut table) = (Cache::new(100), PageTable::with_capacity(0));
    for len in 1..90 {
        assert_eq!(cache.run(&mut table, &[text(0, len), text(500, 5)].concat()), Ok(6));
        cache.books.take_back(&mut table, len);
    }
    assert_eq!(cache.books.pages.len(), 3);
}

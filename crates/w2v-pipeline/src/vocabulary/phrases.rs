//! Finds pairs of words that belong together, and joins them, as gensim's `Phrases` does.

use std::sync::Arc;

use comm::{Comm, Reduction};
use foldhash::{HashMap, HashSet};
use sched::Pool;

use super::counter::{Counter, Tally};
use super::{Found, Index, Vocabulary};
use crate::chain::{Cutter, TokenizerStage};
use crate::text::{LONGEST_WORD, Part, Token, Word, WordList};
use crate::{Error, Options};

const JOINT: u8 = b'_';
/// Stands between a pair's words while they are counted. No word has one.
const GAP: u8 = b' ';

pub(crate) struct Phrases {
    /// A number for each word that is in any.
    members: Index<u32>,
    pairs: HashSet<[u32; 2]>,
}

impl Phrases {
    /// Those of the text, and those that are words of an `earlier` vocabulary. Also returns the checksum of the
    /// text's own vocabulary. Collective.
    ///
    /// A pair scores its count less `min_count`, over the product of its words' counts, times the number of
    /// different words and pairs.
    pub fn find(
        comm: &Comm,
        pool: &mut Pool,
        parts: &[Part],
        (options, threshold): (&Options, f64),
        earlier: Option<&Vocabulary>,
    ) -> Result<(Self, u32), Error> {
        let cutter = Cutter { tokenizer: options.tokenizer, phrases: Some(Arc::new(Self::of([]))) };
        let mut stage = TokenizerStage::once(parts.to_vec(), 0, cutter);
        let [mut words, mut pairs] = [(); 2].map(|()| Counter::new(pool));
        while let Some(lists) = stage.next_lists(pool, |_| ())? {
            words.add(pool, &lists)?;
            let lists = pool.map(&lists, pairs_in);
            pairs.add(pool, &lists)?;
        }
        let (mut frequent, mut different) = (Tally::default(), 0);
        words.sum(comm, |word, count| {
            different += 1;
            if count >= options.min_count {
                frequent.push(word, count);
            }
        })?;
        let vocabulary = Vocabulary::new(frequent.of_all(comm)?.iter());
        let counts = HashMap::from_iter(vocabulary.entries());
        let ratio = |pair: &[u8], count: u64| {
            let product = pair
                .split(|&byte| byte == GAP)
                .map(|word| Some(*counts.get(word)? as f64))
                .product::<Option<f64>>();
            product.map_or(0.0, |product| count.saturating_sub(options.min_count) as f64 / product)
        };
        let total = |own: u64| {
            let mut sum = [own];
            comm.all_reduce(Reduction::Sum, &mut sum).map(|()| sum[0] as f64)
        };

        // Their number shows only at the end. A bound on it keeps all but a few from being kept so long.
        let (at_most, mut likely) = (total(different + pairs.entries())?, Tally::default());
        pairs.sum(comm, |pair, count| {
            different += 1;
            if count > options.min_count && ratio(pair, count) * at_most > threshold {
                likely.push(pair, count);
            }
        })?;
        let (different, likely) = (total(different)?, likely.of_all(comm)?);
        let found = likely
            .iter()
            .filter(|(pair, count)| ratio(pair.bytes(), *count) * different > threshold);
        let found = found.flat_map(|(pair, _)| halves(pair.bytes(), GAP));
        let known = earlier
            .into_iter()
            .flat_map(Vocabulary::words)
            .flat_map(|word| halves(word.bytes(), JOINT));
        Ok((Self::of(found.chain(known)), vocabulary.checksum()))
    }

    fn of<'a>(all: impl IntoIterator<Item = [&'a [u8]; 2]>) -> Self {
        let (mut numbers, mut list) = (HashMap::default(), WordList::default());
        let mut number = |word: &'a [u8]| {
            *numbers.entry(word).or_insert_with(|| {
                list.push(word);
                list.words as u32 - 1
            })
        };
        let pairs = all.into_iter().map(|pair| pair.map(&mut number)).collect();
        Self { members: Index::new(list.words as usize, list.iter().zip(0..)), pairs }
    }

    pub fn len(&self) -> usize {
        self.pairs.len()
    }

    /// From left to right, so of three words the first two are joined.
    pub fn join(&self, list: &WordList) -> WordList {
        let mut numbers = Vec::new();
        self.members.look_up(list, |found| {
            numbers.push(if let Found::Word(number) = found { Some(number) } else { None });
        });
        let (mut tokens, mut joined) = (list.tokens().zip(numbers).peekable(), WordList::default());
        joined.bytes.reserve(list.bytes.len() + 16);
        while let Some((token, first)) = tokens.next() {
            let is_its_second = |(_, second): &(Token, _)| {
                first.zip(*second).is_some_and(|pair| self.pairs.contains(&<[u32; 2]>::from(pair)))
            };
            match (token, tokens.next_if(is_its_second)) {
                (Token::Word(first), Some((Token::Word(second), _))) => {
                    push_pair(&mut joined, first, JOINT, second);
                }
                (Token::Word(word), _) => joined.push_word(word),
                (Token::LineEnd, _) => joined.end_line(),
            }
        }
        joined
    }
}

/// Each way to cut it in two at a `joint`.
fn halves(phrase: &[u8], joint: u8) -> impl Iterator<Item = [&[u8]; 2]> {
    let cuts = (1..phrase.len() - 1).filter(move |&at| phrase[at] == joint);
    cuts.map(|at| [&phrase[..at], &phrase[at + 1..]])
}

/// The neighbours on each line.
fn pairs_in(list: &WordList) -> WordList {
    let mut pairs = WordList::default();
    for (first, second) in list.tokens().zip(list.tokens().skip(1)) {
        if let (Token::Word(first), Token::Word(second)) = (first, second) {
            push_pair(&mut pairs, first, GAP, second);
        }
    }
    pairs
}

/// Unless it is too long for a word.
fn push_pair(list: &mut WordList, first: Word, joint: u8, second: Word) {
    let len = first.bytes().len() + 1 + second.bytes().len();
    if len <= LONGEST_WORD {
        [&[len as u8], first.bytes(), &[joint], second.bytes()]
            .iter()
            .for_each(|piece| list.bytes.extend_from_slice(piece));
        list.words += 1;
    }
}

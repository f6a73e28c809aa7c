//! Streams files into blocks of words, once for each epoch.

use std::vec;

use bytemuck::{Pod, Zeroable};
use comm::Tag;
use sched::Pool;

use super::link::Message;
use super::{BLOCKS_FOR_A_THREAD, Stream};
use crate::text::{Part, Reader, WordList, split};
use crate::{Error, Tokenizer, protocol};

pub(crate) struct WordBlock {
    pub epoch: u64,
    /// How many words came before these in this epoch.
    pub first_word: u64,
    pub list: WordList,
}

pub(crate) struct TokenizerStage {
    parts: Vec<Part>,
    tokenizer: Tokenizer,
    epochs: u64,
    reader: Reader,
    epoch: u64,
    next_word: u64,
    /// The words of this epoch that a resumed run has trained already.
    skipped: u64,
    ready: vec::IntoIter<WordList>,
    not_utf8: u64,
}

impl TokenizerStage {
    pub(crate) fn new(parts: &[Part], tokenizer: Tokenizer, epochs: u32) -> Self {
        Self {
            parts: parts.to_vec(),
            tokenizer,
            epochs: if parts.is_empty() { 0 } else { epochs.into() },
            reader: Reader::new(parts.to_vec()),
            epoch: 0,
            next_word: 0,
            skipped: 0,
            ready: vec::IntoIter::default(),
            not_utf8: 0,
        }
    }

    /// Begins after the words that are `done`, where an epoch has `epoch_words`.
    pub(crate) fn skipping(self, done: u64, epoch_words: u64) -> Self {
        Self { epoch: done / epoch_words.max(1), skipped: done % epoch_words.max(1), ..self }
    }

    /// How many words so far were read as Windows-1252.
    pub(crate) fn not_utf8(&self) -> u64 {
        self.not_utf8
    }

    /// Empty at the end of an epoch.
    fn read_and_split(&mut self, pool: &mut Pool) -> Result<Vec<WordList>, Error> {
        let blocks = std::iter::from_fn(|| self.reader.next_block().transpose());
        let blocks =
            blocks.take(BLOCKS_FOR_A_THREAD * pool.threads()).collect::<Result<Vec<_>, _>>()?;
        let (lists, not_utf8): (_, Vec<_>) =
            pool.map(blocks, |block| split(block, self.tokenizer)).into_iter().unzip();
        self.not_utf8 += not_utf8.iter().sum::<u64>();
        Ok(lists)
    }
}

impl Stream for TokenizerStage {
    type Item = WordBlock;

    fn next(&mut self, pool: &mut Pool) -> Result<Option<WordBlock>, Error> {
        while self.epoch < self.epochs {
            for mut list in self.ready.by_ref() {
                let start = self.next_word;
                self.next_word += list.words;
                if self.next_word >= self.skipped {
                    let first_word = start.max(self.skipped);
                    if first_word > start {
                        list.skip(first_word - start);
                    }
                    return Ok(Some(WordBlock { epoch: self.epoch, first_word, list }));
                }
            }
            self.ready = self.read_and_split(pool)?.into_iter();
            if self.ready.len() == 0 {
                (self.epoch, self.next_word, self.skipped) = (self.epoch + 1, 0, 0);
                self.reader = Reader::new(self.parts.clone());
            }
        }
        Ok(None)
    }

    fn close(self) -> Result<(), Error> {
        Ok(())
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Header {
    epoch: u64,
    first_word: u64,
    words: u64,
}

impl Message for WordBlock {
    type Header = Header;
    type Unit = u8;
    const TAG: Tag<u8> = protocol::WORDS;

    fn words_read(&self) -> u64 {
        self.list.words
    }

    fn take_apart(self) -> (Header, Vec<u8>) {
        let Self { epoch, first_word, list: WordList { bytes, words } } = self;
        (Header { epoch, first_word, words }, bytes)
    }

    fn put_together(Header { epoch, first_word, words }: Header, bytes: Vec<u8>) -> Self {
        Self { epoch, first_word, list: WordList { bytes, words } }
    }
}

//! Streams files into blocks of words, once for each epoch.

use std::collections::VecDeque;

use bytemuck::{Pod, Zeroable};
use comm::Tag;
use sched::Pool;

use super::link::Message;
use super::{BLOCKS_FOR_A_THREAD, Stream};
use crate::checkpoint::Passes;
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
    /// What has been trained already, if the run was resumed.
    earlier: Option<Passes>,
    ready: VecDeque<WordBlock>,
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
            earlier: None,
            ready: VecDeque::new(),
            not_utf8: 0,
        }
    }

    /// Leaves out what the `earlier` passes have trained.
    pub(crate) fn resumed(self, earlier: Passes) -> Self {
        let epoch = earlier.first_unfinished_epoch();
        Self { epoch, earlier: (earlier.words_read() > 0).then_some(earlier), ..self }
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

    fn queue(&mut self, list: WordList) {
        let (epoch, start) = (self.epoch, self.next_word);
        self.next_word += list.words;
        let due = self.earlier.as_ref().map(|earlier| earlier.due(epoch, start..self.next_word));
        match due
            .filter(|due| due.iter().map(|part| part.end - part.start).sum::<u64>() < list.words)
        {
            None => self.ready.push_back(WordBlock { epoch, first_word: start, list }),
            Some(parts) => self.ready.extend(parts.into_iter().map(|part| WordBlock {
                epoch,
                first_word: part.start,
                list: list.part(part.start - start..part.end - start),
            })),
        }
    }
}

impl Stream for TokenizerStage {
    type Item = WordBlock;

    fn next(&mut self, pool: &mut Pool) -> Result<Option<WordBlock>, Error> {
        while self.ready.is_empty() && self.epoch < self.epochs {
            let lists = self.read_and_split(pool)?;
            if lists.is_empty() {
                (self.epoch, self.next_word) = (self.epoch + 1, 0);
                self.reader = Reader::new(self.parts.clone());
            }
            lists.into_iter().for_each(|list| self.queue(list));
        }
        Ok(self.ready.pop_front())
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

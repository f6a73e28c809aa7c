//! Streams files into blocks of words, once for each epoch.

use std::collections::VecDeque;
use std::sync::Arc;

use bytemuck::{Pod, Zeroable};
use comm::Tag;
use sched::Pool;

use super::link::Message;
use super::{BLOCKS_FOR_A_THREAD, Stream};
use crate::checkpoint::Passes;
use crate::text::{Part, Reader, WordList, split};
use crate::vocabulary::Phrases;
use crate::{Error, Tokenizer, protocol};

pub(crate) struct WordBlock {
    pub epoch: u64,
    /// How many words came before these in this epoch.
    pub first_word: u64,
    pub list: WordList,
}

/// How text becomes words.
#[derive(Clone)]
pub(crate) struct Cutter {
    pub tokenizer: Tokenizer,
    pub phrases: Option<Arc<Phrases>>,
}

/// One reading of a share, or of a section of one.
pub(crate) struct Pass {
    pub parts: Vec<Part>,
    pub epoch: u64,
    /// The words of the share that come before it.
    pub first_word: u64,
    /// What had been trained of the share before this run.
    pub earlier: Passes,
}

pub(crate) struct TokenizerStage {
    passes: Box<dyn Iterator<Item = Result<Pass, Error>>>,
    cutter: Cutter,
    reader: Reader,
    epoch: u64,
    next_word: u64,
    /// What is left out, if the run was resumed.
    earlier: Option<Passes>,
    ready: VecDeque<WordBlock>,
    not_utf8: u64,
}

impl TokenizerStage {
    pub(crate) fn new(
        passes: impl Iterator<Item = Result<Pass, Error>> + 'static,
        cutter: Cutter,
    ) -> Self {
        let (epoch, next_word, earlier, ready, not_utf8) = Default::default();
        Self {
            passes: Box::new(passes),
            cutter,
            reader: Reader::new(Vec::new(), false),
            epoch,
            next_word,
            earlier,
            ready,
            not_utf8,
        }
    }

    pub(crate) fn once(parts: Vec<Part>, first_word: u64, cutter: Cutter) -> Self {
        Self::new(
            [Ok(Pass { parts, epoch: 0, first_word, earlier: Passes::default() })].into_iter(),
            cutter,
        )
    }

    /// As many as the pool takes at once, for counting. `inspect` sees each in its place.
    pub(crate) fn next_lists(
        &mut self,
        pool: &mut Pool,
        inspect: impl FnMut(&WordBlock),
    ) -> Result<Option<Vec<WordList>>, Error> {
        let blocks = self.next_few(pool, BLOCKS_FOR_A_THREAD * pool.threads())?;
        blocks.iter().for_each(inspect);
        Ok((!blocks.is_empty()).then(|| blocks.into_iter().map(|block| block.list).collect()))
    }

    /// How many words so far were read as Windows-1252.
    pub(crate) fn not_utf8(&self) -> u64 {
        self.not_utf8
    }

    /// Empty at the end of a pass.
    fn read_and_split(&mut self, pool: &mut Pool) -> Result<Vec<WordList>, Error> {
        let blocks = std::iter::from_fn(|| self.reader.next_block().transpose());
        let blocks =
            blocks.take(BLOCKS_FOR_A_THREAD * pool.threads()).collect::<Result<Vec<_>, _>>()?;
        let Cutter { tokenizer, phrases } = &self.cutter;
        let cut = |block| match (split(block, *tokenizer), phrases) {
            ((list, not_utf8), Some(phrases)) if phrases.len() > 0 => {
                (phrases.join(&list), not_utf8)
            }
            (as_it_is, _) => as_it_is,
        };
        let (lists, not_utf8): (_, Vec<_>) = pool.map(blocks, cut).into_iter().unzip();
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
        while self.ready.is_empty() {
            let lists = self.read_and_split(pool)?;
            if lists.is_empty() {
                let Some(Pass { parts, epoch, first_word, earlier }) =
                    self.passes.next().transpose()?
                else {
                    break;
                };
                (self.epoch, self.next_word) = (epoch, first_word);
                self.earlier = (earlier.words_read() > 0).then_some(earlier);
                self.reader = Reader::new(parts, self.cutter.phrases.is_some());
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

//! Packs ids into batches of one size, whatever the lengths of blocks and lines.

use std::ops::Range;

use bytemuck::cast_vec;
use comm::Tag;
use sched::Pool;

use super::filterer::IdBlock;
use super::link::Message;
use super::{Occurrence, Stream};
use crate::{Error, Options, protocol};

/// Words to train, with enough of their neighbours on both sides for windows to slide across the
/// batch's ends.
pub(crate) struct Batch {
    pub text: Vec<Occurrence>,
    /// The words to train. Each word of an epoch is a centre in one batch.
    pub centres: Range<usize>,
    /// This batch's share of the words that were read, before any was dropped.
    pub words_read: u64,
}

pub(crate) struct Batcher<S> {
    ids: S,
    batch_size: usize,
    reach: usize,
    text: Vec<Occurrence>,
    next_centre: usize,
    words_read: u64,
    at_line_start: bool,
}

impl<S> Batcher<S> {
    pub(crate) fn new(ids: S, options: &Options) -> Self {
        Self {
            ids,
            batch_size: options.batch_size.get() as usize,
            reach: options.window.get().into(),
            text: Vec::new(),
            next_centre: 0,
            words_read: 0,
            at_line_start: true,
        }
    }

    fn waiting(&self) -> usize {
        self.text.len() - self.next_centre
    }

    fn append(&mut self, mut block: IdBlock) {
        let spent = self.next_centre.saturating_sub(self.reach);
        self.text.drain(..spent);
        self.next_centre -= spent;

        if let Some(first) = block.kept.first_mut() {
            *first = Occurrence::new(first.id(), first.starts_line() || self.at_line_start);
            self.at_line_start = false;
        }
        self.at_line_start |= block.ends_line;
        self.words_read += u64::from(block.words_read);
        self.text.extend(block.kept);
    }
}

impl<S: Stream<Item = IdBlock>> Stream for Batcher<S> {
    type Item = Batch;

    fn next(&mut self, pool: &mut Pool) -> Result<Option<Batch>, Error> {
        while self.waiting() < self.batch_size + self.reach {
            let Some(block) = self.ids.next(pool)? else { break };
            self.append(block);
        }
        if self.words_read == 0 && self.waiting() == 0 {
            return Ok(None);
        }
        let len = self.waiting().min(self.batch_size);
        let words_read = match self.waiting() {
            0 => self.words_read,
            waiting => (u128::from(self.words_read) * len as u128 / waiting as u128) as u64,
        };
        let before = self.next_centre.min(self.reach);
        let end = (self.next_centre + len + self.reach).min(self.text.len());
        let text = self.text[self.next_centre - before..end].to_vec();
        self.next_centre += len;
        self.words_read -= words_read;
        Ok(Some(Batch { text, centres: before..before + len, words_read }))
    }

    fn close(self) -> Result<(), Error> {
        self.ids.close()
    }
}

impl Message for Batch {
    type Header = [u64; 3];
    type Unit = u32;
    const TAG: Tag<u32> = protocol::BATCH;

    fn words_read(&self) -> u64 {
        self.words_read
    }

    fn take_apart(self) -> ([u64; 3], Vec<u32>) {
        ([self.centres.start as u64, self.centres.end as u64, self.words_read], cast_vec(self.text))
    }

    fn put_together([start, end, words_read]: [u64; 3], text: Vec<u32>) -> Self {
        Self { text: cast_vec(text), centres: start as usize..end as usize, words_read }
    }
}

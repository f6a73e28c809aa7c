//! Keeps counts on disk once there are too many different words, and gives them back in portions.
//!
//! Each run is sorted by its words' hashes. A portion is a range of hashes, so one pass over all
//! runs yields portion after portion, each with the whole counts of its words.

use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Seek, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;

use super::counts::{Counts, hash};
use crate::text::Word;

#[derive(Default)]
pub(super) struct Spill {
    file: Option<File>,
    runs: Vec<Range<u64>>,
    /// The sum of the runs' [`Counts::bytes`].
    pub bytes: u64,
}

impl Spill {
    pub fn add(&mut self, counts: Counts) -> io::Result<()> {
        let file = match &mut self.file {
            Some(file) => file,
            none => none.insert(tempfile::tempfile()?),
        };
        let mut entries =
            Vec::from_iter(counts.iter().map(|(word, count)| (hash(word) as u32, word, count)));
        entries.sort_unstable_by_key(|entry| entry.0);
        let (start, mut writer) = (file.stream_position()?, BufWriter::new(file));
        for (_, word, count) in entries {
            [&count.to_le_bytes(), &[word.len() as u8][..], word]
                .iter()
                .try_for_each(|bytes| writer.write_all(bytes))?;
        }
        self.runs.push(start..writer.stream_position()?);
        self.bytes += counts.bytes() as u64;
        Ok(())
    }

    /// All counts, in so many portions. A word is in the same one on every rank.
    pub fn portions(&self, portions: u64) -> impl Iterator<Item = io::Result<Counts>> {
        let sections = self
            .file
            .iter()
            .flat_map(|file| self.runs.iter().map(|run| Section { file, rest: run.clone() }));
        let mut runs = Vec::from_iter(sections.map(|section| Run {
            input: BufReader::new(section),
            word: Vec::new(),
            count: 0,
        }));
        (0..portions).map(move |portion| {
            let mut counts = Counts::default();
            for run in &mut runs {
                while run.has_entry()?
                    && (u64::from(hash(&run.word[1..]) as u32) * portions) >> 32 == portion
                {
                    counts.add(Word::with_length(&run.word), std::mem::take(&mut run.count));
                }
            }
            Ok(counts)
        })
    }
}

struct Run<'a> {
    input: BufReader<Section<'a>>,
    /// With its length before it.
    word: Vec<u8>,
    /// Zero once the word has been taken.
    count: u64,
}

impl Run<'_> {
    fn has_entry(&mut self) -> io::Result<bool> {
        let has_more = !self.input.buffer().is_empty() || !self.input.get_ref().rest.is_empty();
        if self.count == 0 && has_more {
            let mut head = [0; 9];
            self.input.read_exact(&mut head)?;
            let [count @ .., len] = head;
            self.word.clear();
            self.word.resize(1 + usize::from(len), len);
            self.input.read_exact(&mut self.word[1..])?;
            self.count = u64::from_le_bytes(count);
        }
        Ok(self.count > 0)
    }
}

/// Some of a file, which others read at the same time.
struct Section<'a> {
    file: &'a File,
    rest: Range<u64>,
}

impl Read for Section<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let len = (self.rest.end - self.rest.start).min(buffer.len() as u64) as usize;
        let read = self.file.read_at(&mut buffer[..len], self.rest.start)?;
        self.rest.start += read as u64;
        Ok(read)
    }
}

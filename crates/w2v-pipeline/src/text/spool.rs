//! Reads streams once, and deals their text out to the ranks that train on it.
//!
//! Each of those keeps its share in a temporary file with no name. So the epochs need not unpack
//! again, and a single packed file or pipe is divided like any other.

use std::fs::File;
use std::io::{self, Write};
use std::path::PathBuf;

use comm::{Comm, Parts, Rank, Reduction};

use super::caveat::Caveats;
use super::stream::TextStream;
use super::{TextFile, is_line_end};
use crate::{Error, Options};

/// Fewer would not pay for an exchange.
const FEWEST_PIECES: usize = 16;

/// What a rank reads, and for whom.
#[derive(Default)]
pub(super) struct Dealing {
    pub streams: Vec<PathBuf>,
    pub receivers: Vec<Rank>,
}

impl Dealing {
    /// Returns what this rank was dealt, and how many lines all ranks skipped. Collective.
    pub fn deal(
        self,
        comm: &Comm,
        options: &Options,
        caveats: &mut Caveats,
    ) -> Result<(Option<TextFile>, u64), Error> {
        let mut source =
            Source { paths: self.streams.iter(), options, caveats, open: None, skipped: 0 };
        // Each rank begins with itself, so that many small files do not all go to one.
        let mut turns = self.receivers.iter().cycle().skip(comm.rank().0);
        let (mut spool, mut len) = (None, 0);
        loop {
            let mut leaving = vec![Vec::new(); comm.size()];
            for receiver in turns.by_ref().take(FEWEST_PIECES.max(self.receivers.len())) {
                let Some(piece) = source.next_piece()? else { break };
                // The receiver's next piece does not follow this one in the text.
                let is_torn =
                    self.receivers.len() > 1 && !piece.last().copied().is_some_and(is_line_end);
                leaving[receiver.0].extend(piece.into_iter().chain(is_torn.then_some(b'\n')));
            }
            let mut totals = [leaving.iter().map(|text| text.len() as u64).sum(), source.skipped];
            comm.all_reduce(Reduction::Sum, &mut totals)?;
            if let [0, skipped] = totals {
                return Ok((spool.map(|file| TextFile::of_spool(file, len)), skipped));
            }
            let arrived = comm.all_to_all(&Parts::from_iter(&leaving))?.into_values();
            append(&mut spool, &arrived).map_err(Error::temporary)?;
            len += arrived.len() as u64;
        }
    }
}

fn append(spool: &mut Option<File>, text: &[u8]) -> io::Result<()> {
    match spool {
        _ if text.is_empty() => Ok(()),
        Some(file) => file.write_all(text),
        None => spool.insert(tempfile::tempfile()?).write_all(text),
    }
}

/// Streams, one after another.
struct Source<'a> {
    paths: std::slice::Iter<'a, PathBuf>,
    options: &'a Options,
    caveats: &'a mut Caveats,
    open: Option<TextStream<'a>>,
    skipped: u64,
}

impl Source<'_> {
    fn next_piece(&mut self) -> Result<Option<Vec<u8>>, Error> {
        loop {
            if let Some(piece) = self.open.as_mut().map_or(Ok(None), TextStream::next_piece)? {
                return Ok(Some(piece));
            }
            self.skipped += self.open.take().map_or(0, |stream| stream.skipped());
            let Some(path) = self.paths.next() else { return Ok(None) };
            let stream =
                self.open.insert(TextStream::open(path, self.options.text_field.as_deref())?);
            let opening = stream.opening()?;
            self.caveats.look_at(&stream.name, &opening, self.options);
        }
    }
}

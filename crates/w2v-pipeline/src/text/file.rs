//! A file of the corpus, once it is known to hold text.

use std::fmt::Display;
use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use text::{Encoding, is_packed, peek, unpacked};

use crate::Error;

pub(super) const SNIFFED_BYTES: u64 = 8192;

/// A file that can be read many times, and from any place.
#[derive(Clone, Debug)]
pub(crate) struct TextFile {
    pub(super) path: PathBuf,
    /// A temporary file has no path to open it by. Its clones share one position, so only one may
    /// be read at a time.
    handle: Option<Arc<File>>,
    len: u64,
    pub(super) is_packed: bool,
    pub(super) encoding: Encoding,
    /// Where the byte-order mark ends.
    pub(super) start: u64,
}

impl TextFile {
    /// `path` is a regular file's. Also returns its opening, unpacked and without UTF-16. What holds
    /// no text that can be read is [`io::ErrorKind::Unsupported`].
    pub(super) fn inspect(path: &Path) -> io::Result<(Self, Vec<u8>)> {
        let mut file = Self::plain(path.into(), fs::metadata(path)?.len());
        let (mut head, input) = peek(File::open(path)?, SNIFFED_BYTES)?;
        file.is_packed = is_packed(&head);
        if file.is_packed {
            head = peek(unpacked(input)?, SNIFFED_BYTES)?.0;
        }
        let (encoding, mark) = recognise(&head)?;
        if !file.is_packed {
            (file.encoding, file.start) = (encoding, mark as u64);
        }
        let mut opening = Vec::new();
        text::without_utf16(&head[..]).read_to_end(&mut opening)?;
        Ok((file, opening))
    }

    pub(super) fn of_spool(file: File, len: u64) -> Self {
        Self { handle: Some(file.into()), ..Self::plain(std::env::temp_dir(), len) }
    }

    fn plain(path: PathBuf, len: u64) -> Self {
        Self { path, handle: None, len, is_packed: false, encoding: Encoding::BYTES, start: 0 }
    }

    pub(crate) fn len(&self) -> u64 {
        self.len
    }

    pub(crate) fn error(&self, cause: impl Display) -> Error {
        Error::file(&self.path, cause)
    }

    pub(super) fn open_at(&self, offset: u64) -> Result<File, Error> {
        let file =
            self.handle.as_ref().map_or_else(|| File::open(&self.path), |file| file.try_clone());
        let mut file = file.map_err(|error| self.error(error))?;
        file.seek(SeekFrom::Start(offset)).map_err(|error| self.error(error))?;
        Ok(file)
    }

    pub(super) fn read_at(&self, offset: u64, most: u64) -> Result<Vec<u8>, Error> {
        let mut bytes = Vec::new();
        let mut file = self.open_at(offset)?.take(most);
        file.read_to_end(&mut bytes).map_err(|error| self.error(error))?;
        Ok(bytes)
    }
}

/// The encoding, and the length of its mark.
pub(super) fn recognise(head: &[u8]) -> io::Result<(Encoding, usize)> {
    let (encoding, mark) = Encoding::of(head);
    if encoding.units(head).any(|unit| unit == 0) {
        let problem =
            "this is a binary file, or UTF-16 with no byte-order mark: it has NUL characters";
        return Err(io::Error::new(io::ErrorKind::Unsupported, problem));
    }
    Ok((encoding, mark))
}

//! Recognises a text file's encoding, and refuses what is no text.

use std::borrow::Cow;
use std::fmt::Display;
use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use encoding_rs::{Encoding, UTF_8, WINDOWS_1252};

use super::unpack::{is_packed, peek, unpacked};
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
    /// UTF-16 if a byte-order mark says so. Otherwise UTF-8, which [`decode`] takes loosely.
    pub(super) encoding: &'static Encoding,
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
        Ok((
            file,
            if encoding == UTF_8 { head } else { encoding.decode(&head).0.into_owned().into() },
        ))
    }

    pub(super) fn of_spool(file: File, len: u64) -> Self {
        Self { handle: Some(file.into()), ..Self::plain(std::env::temp_dir(), len) }
    }

    fn plain(path: PathBuf, len: u64) -> Self {
        Self { path, handle: None, len, is_packed: false, encoding: UTF_8, start: 0 }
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
pub(super) fn recognise(head: &[u8]) -> io::Result<(&'static Encoding, usize)> {
    let (encoding, mark) = Encoding::for_bom(head).unwrap_or((UTF_8, 0));
    let unit = if encoding == UTF_8 { 1 } else { 2 };
    if head.chunks_exact(unit).any(|unit| unit.iter().all(|&byte| byte == 0)) {
        let problem =
            "this is a binary file, or UTF-16 with no byte-order mark: it has NUL characters";
        return Err(io::Error::new(io::ErrorKind::Unsupported, problem));
    }
    Ok((encoding, mark))
}

/// Borrows UTF-8, and reads anything else as Windows-1252.
pub(crate) fn decode(bytes: &[u8]) -> Cow<'_, str> {
    match str::from_utf8(bytes) {
        Ok(text) => text.into(),
        Err(_) => WINDOWS_1252.decode_without_bom_handling(bytes).0,
    }
}

/// A small file, or a pipe, with `\n` at the end of each line.
pub(crate) fn read_whole(path: &Path) -> Result<String, Error> {
    let failed = |error| Error::file(path, error);
    let input = File::open(path).and_then(unpacked).map_err(failed)?;
    let ((head, mut file), mut bytes) = (peek(input, SNIFFED_BYTES).map_err(failed)?, Vec::new());
    let (encoding, mark) = recognise(&head).map_err(failed)?;
    file.read_to_end(&mut bytes).map_err(failed)?;
    let text = match encoding == UTF_8 {
        true => decode(&bytes[mark..]),
        false => encoding.decode_without_bom_handling(&bytes[mark..]).0,
    };
    Ok(text.replace("\r\n", "\n").replace('\r', "\n"))
}

//! Recognises a text file's encoding, and refuses what is no text.

use std::borrow::Cow;
use std::fmt::Display;
use std::fs::{self, File};
use std::io::{Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use encoding_rs::{Encoding, UTF_8, WINDOWS_1252};

use crate::Error;

const SNIFFED_BYTES: u64 = 8192;

const SIGNATURES: &[(&[u8], &str)] = &[
    (b"\x1f\x8b", "gzip"),
    (b"\x28\xb5\x2f\xfd", "zstd"),
    (b"\xfd7zXZ\0", "xz"),
    (b"PK\x03\x04", "zip"),
];

/// A file that can be read many times, and from any place.
#[derive(Clone, Debug)]
pub(crate) struct TextFile {
    path: PathBuf,
    len: u64,
    /// UTF-16 if a byte-order mark says so. Otherwise UTF-8, which [`decode`] takes loosely.
    pub(super) encoding: &'static Encoding,
    /// Where the byte-order mark ends.
    pub(super) start: u64,
}

impl TextFile {
    pub(crate) fn inspect(path: &Path) -> Result<Self, Error> {
        // Asked before opening, because opening a pipe waits for its writer.
        let metadata = fs::metadata(path).map_err(|error| Error::file(path, error))?;
        let mut file = Self { path: path.into(), len: metadata.len(), encoding: UTF_8, start: 0 };
        if metadata.is_dir() {
            return Err(file.error("this is a folder: name the files in it"));
        } else if !metadata.is_file() {
            return Err(file.error("this is no regular file, so it cannot be read in each epoch"));
        }
        let head = file.read_at(0, SNIFFED_BYTES)?;
        let (encoding, mark) = recognise(&head).map_err(|cause| file.error(cause))?;
        (file.encoding, file.start) = (encoding, mark as u64);
        Ok(file)
    }

    pub(crate) fn len(&self) -> u64 {
        self.len
    }

    pub(crate) fn error(&self, cause: impl Display) -> Error {
        Error::file(&self.path, cause)
    }

    pub(super) fn open_at(&self, offset: u64) -> Result<File, Error> {
        let mut file = File::open(&self.path).map_err(|error| self.error(error))?;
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

pub(crate) fn refuse_packed(head: &[u8]) -> Result<(), String> {
    let is_bzip2 = head.starts_with(b"BZh") && head.get(4..10) == Some(b"1AY&SY");
    let packer = SIGNATURES.iter().find(|(signature, _)| head.starts_with(signature));
    match packer.map(|(_, name)| *name).or(is_bzip2.then_some("bzip2")) {
        Some(packer) => Err(format!("this is a {packer} file: unpack it first")),
        None => Ok(()),
    }
}

/// The encoding, and the length of its mark.
fn recognise(head: &[u8]) -> Result<(&'static Encoding, usize), String> {
    refuse_packed(head)?;
    let (encoding, mark) = Encoding::for_bom(head).unwrap_or((UTF_8, 0));
    let unit = if encoding == UTF_8 { 1 } else { 2 };
    if head.chunks_exact(unit).any(|unit| unit.iter().all(|&byte| byte == 0)) {
        return Err("it holds zero bytes, so it is no text in UTF-8, in Windows-1252, or in \
                    UTF-16 with a byte-order mark"
            .into());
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
    let (mut file, mut bytes) = (File::open(path).map_err(failed)?, Vec::new());
    file.by_ref().take(SNIFFED_BYTES).read_to_end(&mut bytes).map_err(failed)?;
    let (encoding, mark) = recognise(&bytes).map_err(|cause| Error::file(path, cause))?;
    file.read_to_end(&mut bytes).map_err(failed)?;
    let text = match encoding == UTF_8 {
        true => decode(&bytes[mark..]),
        false => encoding.decode_without_bom_handling(&bytes[mark..]).0,
    };
    Ok(text.replace("\r\n", "\n").replace('\r', "\n"))
}

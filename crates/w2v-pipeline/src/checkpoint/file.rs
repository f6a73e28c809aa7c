//! The checkpoint's file. `docs/word-vectors.md` gives its layout.

use std::fs::File;
use std::io::{self, BufReader, Read, Write};
use std::path::Path;

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use crc32fast::Hasher;

use super::{Checkpoint, Header};
use crate::Error;
use crate::vocabulary::Vocabulary;

const MAGIC: &[u8; 12] = b"CONVOY-W2V\r\n";
const VERSION: u32 = 1;

const _: () = assert!(cfg!(target_endian = "little"), "numbers are written as they lie in memory");

impl Checkpoint {
    /// Writes the current version of the format.
    pub fn write(&self, mut output: impl Write) -> io::Result<()> {
        let header = serde_json::to_vec(&self.header)?;
        let (words, counts) = self.vocabulary.as_stored();
        let mut checksum = Hasher::new();
        let mut put = |bytes: &[u8]| {
            checksum.update(bytes);
            output.write_all(bytes)
        };
        put(MAGIC)?;
        put(&VERSION.to_le_bytes())?;
        for section in [&header, words, cast_slice(counts), cast_slice(&self.values)] {
            put(&(section.len() as u64).to_le_bytes())?;
            put(section)?;
        }
        output.write_all(&checksum.finalize().to_le_bytes())
    }

    /// Fails unless the file is whole, and its checksum right.
    pub fn read(path: &Path) -> Result<Self, Error> {
        read(path).map_err(|error| Error::file(path, error))
    }
}

fn read(path: &Path) -> io::Result<Checkpoint> {
    // A pipe has no length, and opening it could wait for ever.
    let left =
        path.metadata().map(|metadata| if metadata.is_file() { metadata.len() } else { 0 })?;
    let no_checkpoint = || io::Error::other("this is no checkpoint of word vectors");
    if left < MAGIC.len() as u64 {
        return Err(no_checkpoint());
    }
    let mut input =
        Input { file: BufReader::new(File::open(path)?), left, checksum: Hasher::new() };
    if input.take::<u8>(MAGIC.len() as u64)? != MAGIC {
        return Err(no_checkpoint());
    }
    let version = input.number::<u32>()?;
    if version != VERSION {
        return Err(io::Error::other(format!(
            "this checkpoint has format version {version}, and this Convoy reads up to {VERSION}"
        )));
    }
    let (header, words, counts, values) =
        (input.section()?, input.section()?, input.section()?, input.section()?);
    if input.checksum.clone().finalize() != input.number::<u32>()? {
        return Err(damaged("its checksum is wrong"));
    }
    let header: Header = serde_json::from_slice(&header).map_err(damaged)?;
    let dim = header.settings.get("dim").and_then(serde_json::Value::as_u64).unwrap_or(0);
    match Vocabulary::from_stored(words, counts) {
        Some(vocabulary)
            if dim.saturating_mul(2 * vocabulary.len() as u64) == values.len() as u64 =>
        {
            Ok(Checkpoint { header, vocabulary, values })
        }
        _ => Err(damaged("its parts do not fit together")),
    }
}

fn damaged(cause: impl std::fmt::Display) -> io::Error {
    io::Error::other(format!("the checkpoint is damaged: {cause}"))
}

struct Input {
    file: BufReader<File>,
    left: u64,
    checksum: Hasher,
}

impl Input {
    fn take<T: Pod>(&mut self, bytes: u64) -> io::Result<Vec<T>> {
        self.left = self.left.checked_sub(bytes).ok_or_else(|| damaged("it is cut off"))?;
        let mut values = bytemuck::zeroed_vec(bytes as usize / size_of::<T>());
        self.file.read_exact(cast_slice_mut(&mut values))?;
        self.checksum.update(cast_slice(&values));
        Ok(values)
    }

    fn number<T: Pod>(&mut self) -> io::Result<T> {
        Ok(self.take(size_of::<T>() as u64)?[0])
    }

    fn section<T: Pod>(&mut self) -> io::Result<Vec<T>> {
        let bytes = self.number()?;
        self.take(bytes)
    }
}

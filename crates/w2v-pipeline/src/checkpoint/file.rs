//! The checkpoint's file. `docs/word-vectors.md` gives its layout.

use std::fs::File;
use std::io::{self, BufReader, Read, Write};
use std::path::Path;

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use crc32fast::Hasher;

use super::{Checkpoint, Checksums, Header};
use crate::Error;
use crate::vocabulary::Vocabulary;

const MAGIC: &[u8; 12] = b"CONVOY-W2V\r\n";
const VERSION: u32 = 2;

const _: () = assert!(cfg!(target_endian = "little"), "numbers are written as they lie in memory");

impl Checkpoint {
    /// Writes the earliest version of the format that holds it.
    pub fn write(&self, mut output: impl Write) -> io::Result<()> {
        let header = serde_json::to_vec(&self.header)?;
        let (words, counts) = self.vocabulary.as_stored();
        let mut checksum = Hasher::new();
        let mut put = |bytes: &[u8]| {
            checksum.update(bytes);
            output.write_all(bytes)
        };
        put(MAGIC)?;
        let is_plain =
            self.header.checksums == Checksums::default() && self.header.choices().2.is_none();
        let (version, count) = if is_plain { (1, 4) } else { (VERSION, 6) };
        put(&version.to_le_bytes())?;
        let sections = [
            &header,
            words,
            cast_slice(counts),
            cast_slice(&self.values),
            cast_slice(&self.earlier_counts),
            cast_slice(&self.buckets),
        ];
        for section in &sections[..count] {
            put(&(section.len() as u64).to_le_bytes())?;
            put(section)?;
        }
        output.write_all(&checksum.finalize().to_le_bytes())
    }

    /// By its first bytes.
    pub(crate) fn is_one(path: &Path) -> bool {
        let mut start = [0; MAGIC.len()];
        File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok() && start == *MAGIC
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
    if !(1..=VERSION).contains(&version) {
        return Err(io::Error::other(format!(
            "this checkpoint has format version {version}, and this Convoy reads up to {VERSION}"
        )));
    }
    let (header, words, counts, values) =
        (input.section()?, input.section()?, input.section()?, input.section()?);
    let (earlier_counts, buckets) =
        if version > 1 { (input.section()?, input.section()?) } else { Default::default() };
    if input.checksum.clone().finalize() != input.number::<u32>()? {
        return Err(damaged("its checksum is wrong"));
    }
    let header: Header = serde_json::from_slice(&header).map_err(damaged)?;
    let dim = header.settings.get("dim").and_then(serde_json::Value::as_u64).unwrap_or(0);
    match Vocabulary::from_stored(words, counts) {
        Some(vocabulary)
            if dim.saturating_mul((2 * vocabulary.len() + buckets.len()) as u64)
                == values.len() as u64 =>
        {
            Ok(Checkpoint { header, vocabulary, values, earlier_counts, buckets })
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

//! One mapped file: a header of metadata and tensor entries, and then the tensors' data.
#![expect(unsafe_code)]

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use memmap2::{Mmap, UncheckedAdvice};

use crate::cursor::Cursor;
use crate::tensor::Entry;
use crate::{Error, Problem, Value};

/// An empty key, a type and one byte.
const LEAST_PAIR_BYTES: u64 = 13;

#[derive(Debug)]
pub(crate) struct Part {
    pub path: PathBuf,
    file: File,
    map: Mmap,
    /// Where each pair of the metadata begins. That takes less room than the pair does in the file.
    pairs: Vec<usize>,
    first_entry: usize,
    pub tensors: usize,
    pub data_start: usize,
}

impl Part {
    pub fn open(path: &Path) -> Result<Self, Error> {
        Self::try_open(path).map_err(|problem| Error { path: path.to_owned(), problem })
    }

    fn try_open(path: &Path) -> Result<Self, Problem> {
        // Opening a pipe could wait for ever.
        if !path.metadata()?.is_file() {
            return Err(Problem::NotGguf);
        }
        let file = File::open(path)?;
        // SAFETY: as `Gguf::open` says, the file must not change while it is open.
        let map = unsafe { Mmap::map(&file) }?;
        let mut cursor = Cursor::new(&map, 0);
        if cursor.bytes().ok() != Some(*b"GGUF") {
            return Err(Problem::NotGguf);
        } else if let version @ (..=1 | 4..) = cursor.u32()? {
            return Err(Problem::Version(version));
        }
        let (tensors, count) = (cursor.count(Entry::LEAST_BYTES)?, cursor.count(LEAST_PAIR_BYTES)?);
        let mut pairs = Vec::with_capacity(count);
        for _ in 0..count {
            pairs.push(cursor.position);
            cursor.name()?;
            read_value(&mut cursor)?;
        }
        let (first_entry, mut data_len) = (cursor.position, 0);
        for _ in 0..tensors {
            data_len = data_len.max(Entry::read(&mut cursor)?.bytes.end);
        }
        let header_len = cursor.position;

        let part =
            Self { path: path.to_owned(), file, map, pairs, first_entry, tensors, data_start: 0 };
        let alignment = part.get("general.alignment").map_or(Some(32), |value| value.as_integer());
        let Some(alignment) = alignment.filter(|bytes: &u32| bytes.is_power_of_two()) else {
            return Err(Problem::Damaged("general.alignment is no power of two".into()));
        };
        let data_start = header_len.next_multiple_of(alignment as usize);
        if tensors > 0 {
            Cursor::new(&part.map, data_start).take(data_len)?;
        }
        Ok(Self { data_start, ..part })
    }

    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.pairs.iter().filter_map(|&start| Cursor::new(&self.map, start).name().ok())
    }

    pub fn get(&self, key: &str) -> Option<Value<'_>> {
        self.pairs.iter().find_map(|&start| {
            let mut cursor = Cursor::new(&self.map, start);
            cursor.text().ok().filter(|&name| name == key.as_bytes())?;
            read_value(&mut cursor).ok()
        })
    }

    pub fn entries(&self) -> impl Iterator<Item = Entry<'_>> {
        let mut cursor = Cursor::new(&self.map, self.first_entry);
        (0..self.tensors).map_while(move |_| Entry::read(&mut cursor).ok())
    }

    pub fn bytes(&self) -> &[u8] {
        &self.map
    }

    pub fn read_at(&self, offset: usize, bytes: &mut [u8]) -> io::Result<()> {
        self.file.read_exact_at(bytes, offset as u64)
    }

    pub fn release(&self, bytes: &Range<usize>) {
        // SAFETY: the map is shared and read-only, so its pages come back as they were.
        let _ = unsafe {
            self.map.unchecked_advise_range(UncheckedAdvice::DontNeed, bytes.start, bytes.len())
        };
    }
}

pub(crate) fn read_value<'a>(cursor: &mut Cursor<'a>) -> Result<Value<'a>, Problem> {
    let kind = cursor.u32()?;
    Value::read(cursor, kind, 0)
}

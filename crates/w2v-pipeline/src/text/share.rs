//! Divides files' bytes among ranks, so that each line goes to one of them.

use std::ops::Range;

use super::TextFile;
use super::split::{is_line_end, is_space};
use crate::Error;

/// A line that goes on for longer than this is divided between two words.
const SEARCHED_BYTES: u64 = 64 << 10;
/// Of a share. At the end of a run, a rank may wait while another reads one.
const MOST_SECTIONS: u64 = 64;

#[derive(Clone, Debug)]
pub(crate) struct Part {
    pub(super) file: TextFile,
    pub(super) bytes: Range<u64>,
}

/// Files that all ranks can read, with each rank's share cut into equally many sections.
#[derive(Clone)]
pub(crate) struct Sections {
    files: Vec<TextFile>,
    ranks: usize,
    pub each: usize,
}

impl Sections {
    /// None is much under `least_bytes`.
    pub fn new(files: Vec<TextFile>, ranks: usize, least_bytes: u64) -> Self {
        let share = files.iter().map(TextFile::len).sum::<u64>() / ranks as u64;
        Self { files, ranks, each: (share / least_bytes).clamp(1, MOST_SECTIONS) as usize }
    }

    /// They are numbered through all shares.
    pub fn parts(&self, section: usize) -> Result<Vec<Part>, Error> {
        share(&self.files, section, self.ranks * self.each)
    }
}

/// Share `index` of `shares` about equal ones, with the files taken end to end.
pub(crate) fn share(files: &[TextFile], index: usize, shares: usize) -> Result<Vec<Part>, Error> {
    let total: u64 = files.iter().map(TextFile::len).sum();
    let offset = |index| (u128::from(total) * index as u128 / shares as u128) as u64;
    let (mut before, mut parts) = (0, Vec::new());
    for file in files {
        let cut = |index| next_cut(file, u64::saturating_sub(offset(index), before));
        let bytes = cut(index)?..cut(index + 1)?;
        parts.extend((!bytes.is_empty()).then(|| Part { file: file.clone(), bytes }));
        before += file.len();
    }
    Ok(parts)
}

/// The ranks on both sides find the same cut, and a later `offset` never gives an earlier one.
fn next_cut(file: &TextFile, offset: u64) -> Result<u64, Error> {
    if offset <= file.start || offset >= file.len() {
        return Ok(offset.clamp(file.start, file.len()));
    }
    let width = file.encoding.unit_len() as u64;
    let offset = offset.next_multiple_of(width);
    let bytes = file.read_at(offset, SEARCHED_BYTES)?;
    let units = file.encoding.units(&bytes);
    let after = |test: fn(u8) -> bool| {
        units.clone().position(|unit| u8::try_from(unit).is_ok_and(test)).map(|at| at + 1)
    };
    let continuation = if width == 1 { 0x80..0xc0 } else { 0xdc00..0xe000 };
    let units_on = match after(is_line_end) {
        Some(units) => units,
        None if offset + SEARCHED_BYTES >= file.len() => return Ok(file.len()),
        None => after(is_space).unwrap_or_else(|| {
            units.clone().take_while(|unit| continuation.contains(unit)).count()
        }),
    };
    Ok(offset + units_on as u64 * width)
}

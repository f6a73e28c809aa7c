//! Reads a header's numbers and texts, and never past the file's end.

use crate::Problem;

#[derive(Clone, Copy)]
pub(crate) struct Cursor<'a> {
    file: &'a [u8],
    pub position: usize,
}

impl<'a> Cursor<'a> {
    pub fn new(file: &'a [u8], position: usize) -> Self {
        Self { file, position }
    }

    pub fn take(&mut self, len: u64) -> Result<&'a [u8], Problem> {
        let needed = (self.position as u64).saturating_add(len);
        if needed > self.file.len() as u64 {
            return Err(Problem::CutOff { len: self.file.len() as u64, needed });
        }
        let start = std::mem::replace(&mut self.position, needed as usize);
        Ok(&self.file[start..self.position])
    }

    pub fn bytes<const N: usize>(&mut self) -> Result<[u8; N], Problem> {
        Ok(self.take(N as u64)?.try_into().expect("the length is right"))
    }

    pub fn u32(&mut self) -> Result<u32, Problem> {
        self.bytes().map(u32::from_le_bytes)
    }

    pub fn u64(&mut self) -> Result<u64, Problem> {
        self.bytes().map(u64::from_le_bytes)
    }

    pub fn text(&mut self) -> Result<&'a [u8], Problem> {
        let len = self.u64()?;
        self.take(len)
    }

    pub fn name(&mut self) -> Result<&'a str, Problem> {
        str::from_utf8(self.text()?).map_err(|_| Problem::Damaged("a name is not UTF-8".into()))
    }

    /// A number of items of `least_bytes` or more, for which the file has room.
    pub fn count(&mut self, least_bytes: u64) -> Result<usize, Problem> {
        let count = self.u64()?;
        { *self }.take(count.saturating_mul(least_bytes)).map(|_| count as usize)
    }
}

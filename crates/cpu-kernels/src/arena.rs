//! Memory for weights and tensors, on huge pages where the system has them.
#![expect(unsafe_code)]

use std::io;
use std::ops::{Deref, DerefMut, Range};
use std::sync::Arc;

use memmap2::{MmapMut, MmapRaw};

const MAPPING_BYTES: usize = 256 << 20;
const HUGE_PAGE: usize = 2 << 20;
const ALIGNMENT: usize = 64;

/// Lays matrices end to end, so that small ones share huge pages. Generating a token reads every
/// weight once, and on small pages much of that time goes to translating addresses.
///
/// Untouched memory costs nothing. A mapping is freed with the last matrix in it.
#[derive(Debug, Default)]
pub struct Arena {
    /// What is left of the latest mapping.
    rest: Option<Region>,
}

/// Zeroed, aligned bytes that no other region overlaps.
#[derive(Debug)]
pub(crate) struct Region {
    mapping: Arc<MmapRaw>,
    range: Range<usize>,
}

/// Floats that start on a cache line, and lie on huge pages if they are many.
#[derive(Debug)]
pub struct Floats(Region);

impl Floats {
    /// Fails if the system has no room for `len` floats.
    pub fn zeroed(len: usize) -> io::Result<Self> {
        Self::rounded_from(HUGE_PAGE / 8, len)
    }

    /// Likewise, but they never take a huge page that they do not fill.
    pub fn zeroed_compactly(len: usize) -> io::Result<Self> {
        Self::rounded_from(usize::MAX, len)
    }

    fn rounded_from(least_bytes: usize, len: usize) -> io::Result<Self> {
        let bytes = len.checked_mul(size_of::<f32>()).ok_or(io::ErrorKind::OutOfMemory)?;
        // Linux aligns a mapping to huge pages only if it is a whole number of them.
        let whole = bytes.checked_next_multiple_of(HUGE_PAGE).filter(|_| bytes >= least_bytes);
        let mapping = Region::map(whole.unwrap_or(bytes), Pages::Huge)?.mapping;
        Ok(Self(Region { mapping, range: 0..bytes }))
    }
}

impl Deref for Floats {
    type Target = [f32];

    fn deref(&self) -> &[f32] {
        bytemuck::cast_slice(self.0.bytes())
    }
}

impl DerefMut for Floats {
    fn deref_mut(&mut self) -> &mut [f32] {
        bytemuck::cast_slice_mut(self.0.bytes_mut())
    }
}

pub(crate) enum Pages {
    Huge,
    /// For memory that fills slowly, in many places at once.
    Small,
}

impl Arena {
    /// An arena that has mapped nothing yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// `len` is a whole number of cache lines.
    pub(crate) fn allocate(&mut self, len: usize) -> io::Result<Region> {
        let rest = match &mut self.rest {
            Some(rest) if rest.range.len() >= len => rest,
            other => other.insert(Region::map(len.max(MAPPING_BYTES), Pages::Huge)?),
        };
        Ok(rest.take(len))
    }
}

impl Region {
    /// A mapping of its own, whose pages are only taken as they are written.
    pub(crate) fn map(len: usize, pages: Pages) -> io::Result<Self> {
        let mapping = MmapMut::map_anon(len)?;
        // Only a hint: either size works.
        #[cfg(target_os = "linux")]
        let _ = mapping.advise(match pages {
            Pages::Huge => memmap2::Advice::HugePage,
            Pages::Small => memmap2::Advice::NoHugePage,
        });
        #[cfg(not(target_os = "linux"))]
        let _ = pages;
        Ok(Self { mapping: Arc::new(mapping.into()), range: 0..len })
    }

    /// Splits its first bytes off: whole cache lines, so that the rest stays aligned.
    pub(crate) fn take(&mut self, len: usize) -> Self {
        assert!(len <= self.range.len() && len.is_multiple_of(ALIGNMENT));
        let start = self.range.start;
        self.range.start += len;
        Self { mapping: Arc::clone(&self.mapping), range: start..start + len }
    }

    pub(crate) fn bytes(&self) -> &[u8] {
        // SAFETY: the range lies in the mapping, which this region keeps alive, and is its alone.
        unsafe { std::slice::from_raw_parts(self.start(), self.range.len()) }
    }

    pub(crate) fn bytes_mut(&mut self) -> &mut [u8] {
        // SAFETY: as for `bytes`.
        unsafe { std::slice::from_raw_parts_mut(self.start(), self.range.len()) }
    }

    pub(crate) fn start(&self) -> *mut u8 {
        self.mapping.as_mut_ptr().wrapping_add(self.range.start)
    }
}

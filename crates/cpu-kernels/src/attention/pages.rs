//! A sequence's pages as a panel, wherever they lie.

use crate::prefetch::{PLANES, Runs};
use crate::product::{Accumulate, Panel};
use crate::simd::Simd;

/// The same blocks of some pages.
#[derive(Clone, Copy)]
pub(super) struct Pages<'a, B> {
    /// Those of all places in the cache.
    pub blocks: &'a [B],
    pub blocks_per_page: usize,
    /// Of all pages of the span.
    pub places: &'a [usize],
    /// The first of the panel's among those, and their number.
    pub pages: [usize; 2],
    /// Likewise, for its blocks within a page. With several pages, it has one.
    pub within: [usize; 2],
    /// The panel of values that is read after the span's pages here, and the length of its blocks.
    pub then: (*const u8, usize),
}

impl<B: Copy> Panel<B> for Pages<'_, B> {
    /// The pages that follow in memory may be another sequence's.
    type Ahead = ();

    #[inline(always)]
    fn block_count(self) -> usize {
        self.pages[1] * self.within[1]
    }

    #[inline(always)]
    fn part(self, first: usize, len: usize) -> Self {
        match self.within {
            [_, 1] => Self { pages: [self.pages[0] + first, len], ..self },
            [start, _] => Self { within: [start + first, len], ..self },
        }
    }

    #[inline(always)]
    fn ahead(self, _: usize, _: usize) {}

    /// While it reads four pages, it fetches the next four side by side.
    #[inline(always)]
    fn add_to<S: Simd>(self, _: S, tile: &mut impl Accumulate<B>, (): &mut ()) {
        let here = (self.blocks.as_ptr().cast::<u8>(), self.blocks_per_page * size_of::<B>());
        for page in self.pages[0]..self.pages[0] + self.pages[1] {
            let next = page - page % PLANES + PLANES;
            let ((start, page_bytes), first) =
                if next < self.places.len() { (here, next) } else { (self.then, 0) };
            let mut runs = Runs([start.wrapping_add(page % PLANES * page_bytes / PLANES); PLANES]);
            for (run, page) in runs.0.iter_mut().zip(first..) {
                *run = run.wrapping_add(self.places[page.min(self.places.len() - 1)] * page_bytes);
            }
            let own = &self.blocks[self.places[page] * self.blocks_per_page + self.within[0]..];
            for block in &own[..self.within[1]] {
                tile.add(block, &mut runs);
            }
        }
    }
}

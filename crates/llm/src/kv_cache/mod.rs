//! Rank 0's books on the paged KV cache: which tokens each page holds, and who uses it.
//!
//! Keys and values depend only on the tokens up to them, bit for bit. So the pages form a tree of
//! prefixes, and sequences share a page for as long as they agree with it. One that goes on past a
//! page's end fills it further, and one that departs from it takes a copy. No page's tokens are
//! ever the start of a sibling's, so nothing is stored twice but the start of such a copy, or what is
//! left of one that was [taken back](KvPages::take_back).
//!
//! A page that no sequence holds is *idle*, and stays until its room is needed. The least recently
//! used goes first. That is always a leaf, as a sequence lets go of its last page first.
//!
//! Pages are entered as their steps are scheduled. Every rank runs the steps, and the rows of each,
//! in that order, so whoever finds a page finds it written.

mod lists;
mod recent;
#[cfg(test)]
mod tests;

use cpu_kernels::PAGE_POSITIONS as PAGE;

use self::lists::Lists;
pub(crate) use self::recent::RecentCells;

/// A sequence's pages in order, and how many positions it has in them.
#[derive(Debug)]
pub(crate) struct PageTable {
    pages: Vec<u32>,
    len: usize,
}

impl PageTable {
    pub fn with_capacity(pages: usize) -> Self {
        Self { pages: Vec::with_capacity(pages), len: 0 }
    }

    pub fn pages(&self) -> &[u32] {
        &self.pages
    }

    pub fn len(&self) -> usize {
        self.len
    }

    /// The page of the next position, if that has been begun.
    fn open_page(&self) -> Option<u32> {
        self.pages.get(self.len / PAGE).copied()
    }

    /// The page before that one.
    fn parent(&self) -> Option<u32> {
        (self.len / PAGE).checked_sub(1).map(|index| self.pages[index])
    }

    /// What that page should hold of a sequence's `tokens`.
    fn next_page_of<'t>(&self, tokens: &'t [u32]) -> &'t [u32] {
        let rest = &tokens[self.len / PAGE * PAGE..];
        &rest[..rest.len().min(PAGE)]
    }
}

/// Every page is held.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Full;

struct Page {
    tokens: [u32; PAGE],
    len: usize,
    holders: usize,
}

impl Page {
    fn common_start(&self, tokens: &[u32]) -> usize {
        self.tokens[..self.len].iter().zip(tokens).take_while(|(a, b)| a == b).count()
    }
}

/// The indices into [`KvPages::lists`]: two heads, and then three for each page.
const ROOTS: usize = 0;
const IDLE: usize = 1;

#[derive(Clone, Copy)]
enum Link {
    AmongSiblings = 2,
    Children,
    AmongIdle,
}

fn link(page: u32, link: Link) -> usize {
    3 * page as usize + link as usize
}

fn page_of(link: usize) -> u32 {
    ((link - 2) / 3) as u32
}

fn children(parent: Option<u32>) -> usize {
    parent.map_or(ROOTS, |page| link(page, Link::Children))
}

pub(crate) struct KvPages {
    capacity: usize,
    /// Those that have been used. The others take no memory on any rank.
    pages: Vec<Page>,
    lists: Lists,
    idle: usize,
    /// Beyond so many idle pages, one of them is reused rather than more memory taken.
    pub idle_limit: usize,
}

impl KvPages {
    pub fn new(capacity: usize) -> Self {
        let (pages, lists) = (Vec::with_capacity(capacity), Lists::with_capacity(2 + 3 * capacity));
        let mut new = Self { capacity, pages, lists, idle: 0, idle_limit: usize::MAX };
        new.clear();
        new
    }

    /// Forgets all pages. No table may hold one.
    pub fn clear(&mut self) {
        self.pages.clear();
        self.lists.clear();
        self.idle = 0;
        (ROOTS..=IDLE).for_each(|_| self.lists.grow());
    }

    /// How many more pages sequences can hold.
    pub fn available(&self) -> usize {
        self.capacity - self.pages.len() + self.idle
    }

    /// Lengthens `table` by as much of its sequence's `tokens` as is in the cache.
    pub fn reuse(&mut self, table: &mut PageTable, tokens: &[u32]) {
        while table.len < tokens.len()
            && let Some((page, common)) = self.best_match(table, table.next_page_of(tokens))
            && common > table.len % PAGE
        {
            self.move_on(table, page, common);
        }
    }

    /// How long [`KvPages::reuse`] would make `table`.
    pub fn reach(&self, table: &PageTable, tokens: &[u32]) -> usize {
        let (mut len, mut found) = (table.len, self.best_match(table, table.next_page_of(tokens)));
        while let Some((page, common)) = found {
            len = len.max(len / PAGE * PAGE + common);
            found = if common == PAGE { self.best_child(Some(page), &tokens[len..]) } else { None };
        }
        len
    }

    /// Lengthens `table` towards the end of its sequence's `tokens`, by at most one page, for a step
    /// that will compute them. Returns a page that must first be copied over that one.
    pub fn extend(&mut self, table: &mut PageTable, tokens: &[u32]) -> Result<Option<u32>, Full> {
        let wanted = table.next_page_of(tokens);
        let agrees = |&(page, common): &(u32, usize)| {
            common == wanted.len().min(self.pages[page as usize].len)
        };
        let (page, source) = match self.best_match(table, wanted).filter(agrees) {
            Some((page, _)) => (page, None),
            None => {
                let source = table.open_page();
                let is_only_holder = |page: u32| self.pages[page as usize].holders == 1;
                if self.available() == 0 && !source.is_some_and(is_only_holder) {
                    return Err(Full);
                }
                // Let go first: at worst the new page is the old one, with its contents in place.
                self.drop_pages_from(table, table.len / PAGE);
                let page = self.allocate(table.parent());
                (page, source.filter(|&source| source != page))
            }
        };
        let entry = &mut self.pages[page as usize];
        entry.tokens[..wanted.len()].copy_from_slice(wanted);
        entry.len = entry.len.max(wanted.len());
        self.move_on(table, page, wanted.len());
        Ok(source)
    }

    /// Empties `table`. Its pages stay in the cache.
    pub fn release(&mut self, table: &mut PageTable) {
        self.drop_pages_from(table, 0);
        table.len = 0;
    }

    /// Shortens `table` to `len` positions, whose sequel was a wrong guess. What nobody else has a use for
    /// is forgotten, so that the sequence can go on in the same page.
    pub fn take_back(&mut self, table: &mut PageTable, len: usize) {
        for index in (len / PAGE..table.pages.len()).rev() {
            let (page, kept) = (table.pages[index], len.saturating_sub(index * PAGE));
            let is_leaf = self.lists.iter(children(Some(page))).next().is_none();
            let is_own = is_leaf && self.pages[page as usize].holders == 1;
            if is_own {
                self.pages[page as usize].len = kept;
            }
            if kept == 0 {
                self.drop_pages_from(table, index);
            }
            if kept == 0 && is_own {
                self.lists.remove(link(page, Link::AmongSiblings));
                self.lists.remove(link(page, Link::AmongIdle));
                self.lists.push_front(IDLE, link(page, Link::AmongIdle));
            }
        }
        table.len = len;
    }

    /// The candidate for a table's next page that has most of `wanted`, and how much.
    fn best_match(&self, table: &PageTable, wanted: &[u32]) -> Option<(u32, usize)> {
        let with_common = |page: u32| (page, self.pages[page as usize].common_start(wanted));
        // No sibling can do better than a page that is matched to the end of either.
        let open = table.open_page().map(with_common);
        open.filter(|&(page, common)| common == wanted.len().min(self.pages[page as usize].len))
            .or_else(|| self.best_child(table.parent(), wanted))
    }

    fn best_child(&self, parent: Option<u32>, wanted: &[u32]) -> Option<(u32, usize)> {
        let all = self.lists.iter(children(parent)).map(page_of);
        all.map(|page| (page, self.pages[page as usize].common_start(wanted)))
            .max_by_key(|&(_, common)| common)
    }

    /// Makes `page` the table's last, with `len` positions.
    fn move_on(&mut self, table: &mut PageTable, page: u32, len: usize) {
        let index = table.len / PAGE;
        if table.open_page() != Some(page) {
            self.drop_pages_from(table, index);
            table.pages.push(page);
            let holders = &mut self.pages[page as usize].holders;
            *holders += 1;
            if *holders == 1 {
                self.lists.remove(link(page, Link::AmongIdle));
                self.idle -= 1;
            }
        }
        table.len = index * PAGE + len;
    }

    fn drop_pages_from(&mut self, table: &mut PageTable, index: usize) {
        for page in table.pages.drain(index..).rev() {
            self.pages[page as usize].holders -= 1;
            if self.pages[page as usize].holders == 0 {
                self.make_idle(page);
            }
        }
    }

    fn make_idle(&mut self, page: u32) {
        self.lists.push_back(IDLE, link(page, Link::AmongIdle));
        self.idle += 1;
    }

    /// An empty, idle page under `parent`. One must be available.
    fn allocate(&mut self, parent: Option<u32>) -> u32 {
        let may_grow = self.pages.len() < self.capacity && self.idle <= self.idle_limit;
        let is_worth_keeping = |page: u32| may_grow && self.pages[page as usize].len > 0;
        let oldest = self.lists.iter(IDLE).next().map(page_of).filter(|&it| !is_worth_keeping(it));
        let page = oldest.unwrap_or_else(|| {
            self.pages.push(Page { tokens: [0; PAGE], len: 0, holders: 0 });
            (0..3).for_each(|_| self.lists.grow());
            let page = self.pages.len() as u32 - 1;
            self.make_idle(page);
            page
        });
        self.pages[page as usize].len = 0;
        self.lists.remove(link(page, Link::AmongSiblings));
        self.lists.push_back(children(parent), link(page, Link::AmongSiblings));
        page
    }
}

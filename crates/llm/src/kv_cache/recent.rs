//! Rank 0's books on the layers that do not keep all of a sequence: sliding windows, and recurrent states.
//!
//! What they remember lies in *cells*: a window's pages, or one state. A sequence cannot go back to just any
//! position, as it can in the KV cache. So it leaves *snapshots* where it or another is likely to go on: near
//! its prompt's end, at its own end, where it parts from an earlier sequence, and before a draft's proposals.
//! Those share their cells until someone writes, and the least recently used one gives way.
//!
//! Like pages, cells are entered as their steps are scheduled, and every rank runs rows in that order.

use std::collections::VecDeque;

use cpu_kernels::PAGE_POSITIONS as PAGE;
use graph::{Paging, States};

use crate::models::Recent;

/// The next turn of a chat often lacks a prompt's last few tokens, such as those that open its thinking.
const PROMPT_ENDING: usize = 8;

/// What is remembered of some tokens.
struct Memory {
    tokens: Vec<u32>,
    /// In a window, the number of the page that the first cell has.
    first_page: usize,
    cells: VecDeque<u32>,
}

struct Running {
    memory: Memory,
    /// From before the tokens that may be taken back. Only states need it.
    settled: Memory,
    /// Where it will leave snapshots.
    marks: [usize; 2],
}

#[derive(Clone, Copy, Default)]
struct Cell {
    holders: usize,
    /// How many of a page's positions have been written.
    filled: usize,
}

struct Cells {
    /// None for states.
    window: Option<usize>,
    all: Vec<Cell>,
    free: Vec<u32>,
}

impl Cells {
    /// The first page that the query at `position` reads.
    fn first_page(&self, position: usize) -> usize {
        self.window.map_or(0, |window| (position + 1).saturating_sub(window) / PAGE)
    }

    /// After how many of the `tokens` a sequence can go on from `memory`.
    fn reach(&self, memory: &Memory, tokens: &[u32]) -> usize {
        let common = memory.tokens.iter().zip(tokens).take_while(|(a, b)| a == b).count();
        let is_usable = match self.window {
            Some(_) => memory.first_page <= self.first_page(common),
            None => common == memory.tokens.len(),
        };
        if is_usable { common } else { 0 }
    }

    fn release(&mut self, cell: u32) {
        self.all[cell as usize].holders -= 1;
        if self.all[cell as usize].holders == 0 {
            self.free.push(cell);
        }
    }

    /// Keeps what is needed to go on after `len` tokens, or after `least` of them at the earliest.
    fn trim(&mut self, memory: &mut Memory, [least, len]: [usize; 2]) {
        memory.tokens.truncate(len);
        let end = if self.window.is_some() { len.div_ceil(PAGE) } else { len.min(1) };
        memory
            .cells
            .drain(end.saturating_sub(memory.first_page).min(memory.cells.len())..)
            .for_each(|cell| self.release(cell));
        let first = if len == 0 { 0 } else { self.first_page(least).max(memory.first_page) };
        memory
            .cells
            .drain(..first.saturating_sub(memory.first_page))
            .for_each(|cell| self.release(cell));
        memory.first_page = first;
    }

    fn share(&mut self, from: &Memory, to: &mut Memory) {
        from.cells.iter().for_each(|&cell| self.all[cell as usize].holders += 1);
        self.trim(to, [0, 0]);
        to.tokens.extend(&from.tokens);
        to.cells.extend(&from.cells);
        to.first_page = from.first_page;
    }
}

pub(crate) struct RecentCells {
    cells: Cells,
    running: Vec<Running>,
    /// From the least recently used on. Some may be empty.
    snapshots: VecDeque<Memory>,
}

impl RecentCells {
    /// For so many `slots`, with sequences of up to `context` tokens.
    pub fn new(recent: Recent, slots: usize, context: usize) -> Self {
        let (window, ring, count) = match recent {
            Recent::Window { len, ring, pages } => (Some(len), ring, pages),
            Recent::States { cells } => (None, 1, cells),
        };
        let memory = || Memory {
            tokens: Vec::with_capacity(context),
            first_page: 0,
            cells: VecDeque::with_capacity(ring),
        };
        Self {
            cells: Cells {
                window,
                all: vec![Cell::default(); count],
                free: (0..count as u32).rev().collect(),
            },
            running: (0..slots)
                .map(|_| Running { memory: memory(), settled: memory(), marks: [0; 2] })
                .collect(),
            snapshots: (0..slots + 2).map(|_| memory()).collect(),
        }
    }

    /// For a new sequence in a free slot.
    pub fn admit(&mut self, slot: usize, prompt_len: usize) {
        self.running[slot].marks = [0, prompt_len.saturating_sub(PROMPT_ENDING)];
    }

    /// Takes a slot as far into its `tokens` as a snapshot allows, and returns how far. The KV cache has them
    /// all, and the first `settled` will stay.
    pub fn resume(&mut self, slot: usize, tokens: &[u32], settled: usize) -> usize {
        let Running { memory, marks, .. } = &mut self.running[slot];
        let reaches =
            self.snapshots.iter().map(|snapshot| self.cells.reach(snapshot, tokens)).enumerate();
        if let Some((at, len)) =
            reaches.max_by_key(|&(_, len)| len).filter(|&(_, len)| len > memory.tokens.len())
        {
            let mut snapshot = self.snapshots.remove(at).expect("it is among them");
            self.cells.share(&snapshot, memory);
            self.cells.trim(memory, [len.min(settled), len]);
            // One among guesses has now served, and must not push out the one before them.
            if len > settled {
                self.cells.trim(&mut snapshot, [0, 0]);
                self.snapshots.push_front(snapshot);
            } else {
                self.snapshots.push_back(snapshot);
            }
        }
        if tokens.len() > memory.tokens.len() + PROMPT_ENDING {
            marks[0] = tokens.len();
        }
        memory.tokens.len()
    }

    /// Takes a slot to the end of its `tokens`, for a step that will compute them, and tells the ranks where. For
    /// a window, that is the page to copy first, the number of the first page, and the pages. For states, it is
    /// each row's move.
    pub fn extend(&mut self, slot: usize, tokens: &[u32], settled: usize, words: &mut Vec<u32>) {
        // Not later than now, as this step's first rows still read the pages that its last ones leave behind.
        let (memory, mut source) = (&mut self.running[slot].memory, Paging::NO_PAGE);
        let start = memory.tokens.len();
        self.cells.trim(memory, [start.min(settled), start]);
        for (position, &token) in tokens.iter().enumerate().skip(start) {
            let Running { memory, settled: before_guesses, marks } = &mut self.running[slot];
            if position == settled && self.cells.window.is_none() {
                self.cells.share(memory, before_guesses);
            }
            if position > 0 && marks.contains(&position) && position <= settled {
                marks.iter_mut().filter(|mark| **mark == position).for_each(|mark| *mark = 0);
                self.leave_snapshot(slot);
            }
            let [from, to] = self.cell_for(slot, position);
            match self.cells.window {
                Some(_) if from != to && from != States::FRESH => source = from,
                Some(_) => {}
                None => words.extend([from, to]),
            }
            self.running[slot].memory.tokens.push(token);
        }
        if self.cells.window.is_some() {
            let Memory { first_page, cells, .. } = &self.running[slot].memory;
            words.extend([source, *first_page as u32].iter().chain(cells));
        }
    }

    /// Takes a slot back to at most `len` tokens, and returns to how many.
    pub fn take_back(&mut self, slot: usize, len: usize) -> usize {
        let Running { memory, settled, .. } = &mut self.running[slot];
        let tokens = &memory.tokens[..len.min(memory.tokens.len())];
        let own = self.cells.reach(memory, tokens);
        let others =
            self.snapshots.iter().chain([&*settled]).map(|it| (it, self.cells.reach(it, tokens)));
        let best = others.max_by_key(|&(_, len)| len).filter(|&(_, len)| len > own);
        best.inspect(|(other, _)| self.cells.share(other, memory));
        let len = best.map_or(own, |(_, len)| len);
        self.cells.trim(memory, [0, len]);
        len
    }

    /// Frees a slot, and keeps a snapshot of its end.
    pub fn release(&mut self, slot: usize) {
        if !self.running[slot].memory.tokens.is_empty() {
            self.leave_snapshot(slot);
        }
        let Running { memory, settled, .. } = &mut self.running[slot];
        [memory, settled].into_iter().for_each(|memory| self.cells.trim(memory, [0, 0]));
    }

    fn leave_snapshot(&mut self, slot: usize) {
        let mut snapshot = self.snapshots.pop_front().expect("there are always some");
        self.cells.share(&self.running[slot].memory, &mut snapshot);
        // A page more lets a window serve those who part from it a little earlier.
        let len = snapshot.tokens.len();
        self.cells.trim(&mut snapshot, [len.saturating_sub(2 * PAGE), len]);
        self.snapshots.push_back(snapshot);
    }

    /// The cell that the row at `position` goes on from, if there is one, and that which it writes.
    fn cell_for(&mut self, slot: usize, position: usize) -> [u32; 2] {
        let (is_window, within) = (self.cells.window.is_some(), position % PAGE);
        let last =
            self.running[slot].memory.cells.back().copied().filter(|_| !is_window || within > 0);
        // In a page, writing after all that others have is harmless.
        let may_write = |Cell { holders, filled }| holders == 1 || is_window && filled == within;
        let to =
            last.filter(|&cell| may_write(self.cells.all[cell as usize])).unwrap_or_else(|| {
                let new = self.allocate();
                let cells = &mut self.running[slot].memory.cells;
                last.and_then(|_| cells.pop_back())
                    .into_iter()
                    .for_each(|old| self.cells.release(old));
                cells.push_back(new);
                new
            });
        self.cells.all[to as usize].filled = within + 1;
        [last.unwrap_or(States::FRESH), to]
    }

    fn allocate(&mut self) -> u32 {
        for snapshot in &mut self.snapshots {
            if !self.cells.free.is_empty() {
                break;
            }
            self.cells.trim(snapshot, [0, 0]);
        }
        let cell =
            self.cells.free.pop().expect("the plan has enough cells for all running sequences");
        self.cells.all[cell as usize].holders = 1;
        cell
    }
}

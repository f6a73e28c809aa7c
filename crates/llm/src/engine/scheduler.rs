//! Continuous batching: decides which tokens make each step, and keeps a step in flight for each
//! group of ranks. It knows token budgets and pages, and nothing of models or sampling.
//!
//! When the KV cache is full, an older sequence takes the pages of the youngest, which waits and is
//! later computed again as far as they were reused. The cache holds a whole context, so the oldest
//! can always go on.

use std::collections::VecDeque;
use std::ops::Range;

use cpu_kernels::PAGE_POSITIONS;
use graph::Paging;
use sched::Pool;

use super::sequence::{Prompt, Sequence};
use crate::Error;
use crate::kv_cache::{Full, KvPages, PageTable, RecentCells};
use crate::pipeline::{Piece, Runner, Step};

/// Prompts whose lengths differ by less keep their order.
const OVERTAKING: usize = 256;

/// The sequences themselves stay with the caller, each at the index of its slot.
pub(crate) struct Scheduler<'a> {
    pub runner: Runner<'a>,
    pub pages: KvPages,
    /// A slot is always as far there as in its pages.
    recent: Option<RecentCells>,
    slots: Vec<Slot>,
    admitted: u64,
    /// How many tokens all steps have had.
    clock: usize,
    /// The step that is being put together, and its tokens.
    step: Step,
    tokens: Vec<u32>,
    /// The slots that have work, as they take their turn. Only its room is kept.
    ready: Vec<usize>,
    /// The pieces of the steps in flight, and how many each step has.
    flying: VecDeque<Flying>,
    flying_steps: VecDeque<usize>,
}

struct Slot {
    table: PageTable,
    progress: Option<Progress>,
}

#[derive(Default)]
struct Progress {
    /// In the order of admission.
    number: u64,
    /// The tokens that had to be computed when it came.
    prefill: Range<usize>,
    /// When by the clock those would be done, if they had every step to themselves. Prefills go by this,
    /// so a short one overtakes a long one, but not for ever.
    due: usize,
    /// How many tokens have been found valid.
    checked: usize,
    /// How many have been in a step, or needed none. Its table is shorter if it lost its pages.
    scheduled: usize,
    /// How many needed none.
    cached: usize,
    /// Whether it has been in a step since it came, or lost its pages.
    is_running: bool,
    is_in_next_step: bool,
    /// How many rows of logits are on their way.
    awaited: usize,
    /// Its rows among the logits at hand.
    arrived: Range<usize>,
}

struct Flying {
    slot: usize,
    /// Another, if the sequence has been cancelled since, and none if the piece has been taken back.
    number: Option<u64>,
    piece: Piece,
}

impl<'a> Scheduler<'a> {
    pub fn new(runner: Runner<'a>) -> Self {
        let (plan, groups) = (&runner.plan, runner.plan.groups());
        let slot =
            |_| Slot { table: PageTable::with_capacity(plan.pages_of_sequence()), progress: None };
        Self {
            pages: KvPages::new(plan.pages()),
            recent: plan
                .recent()
                .map(|it| RecentCells::new(it, plan.concurrency(), plan.context())),
            slots: (0..plan.concurrency()).map(slot).collect(),
            admitted: 0,
            clock: 0,
            step: Step::new(plan),
            tokens: Vec::with_capacity(plan.largest_step()),
            ready: Vec::with_capacity(plan.concurrency()),
            flying: VecDeque::with_capacity(groups * plan.concurrency()),
            flying_steps: VecDeque::with_capacity(groups),
            runner,
        }
    }

    /// Puts `sequence` into a free slot. It holds on to what the cache has of it already.
    pub fn admit(&mut self, slot: usize, sequence: &impl Sequence) {
        let tokens = sequence.tokens();
        self.recent.iter_mut().for_each(|recent| recent.admit(slot, tokens.len()));
        self.reuse(slot, &tokens[..sequence.first_scored().min(tokens.len())], sequence.settled());
        let Slot { table, progress } = &mut self.slots[slot];
        let (number, prefill) = (self.admitted, table.len()..tokens.len());
        let due = self.clock + prefill.len() / OVERTAKING * OVERTAKING;
        *progress =
            Some(Progress { number, prefill, due, checked: table.len(), ..Progress::default() });
        self.admitted += 1;
    }

    /// Whether a slot's sequence has had all its logits, and has no new tokens.
    pub fn has_finished(&self, slot: usize, sequence: &impl Sequence) -> bool {
        let is_done = |it: &Progress| it.awaited == 0 && it.scheduled >= sequence.tokens().len();
        self.slots[slot].progress.as_ref().is_none_or(is_done)
    }

    /// Frees a slot, at any time. Returns how many of its tokens came from the cache.
    pub fn release(&mut self, slot: usize) -> usize {
        self.release_cache(slot);
        self.slots[slot].progress.take().map_or(0, |progress| progress.cached)
    }

    /// Frees all slots for a new caller. The cache is kept, and may fill all its memory.
    pub fn restart(&mut self) {
        (0..self.slots.len()).for_each(|slot| _ = self.release(slot));
        self.pages.idle_limit = usize::MAX;
    }

    /// How many of a slot's `tokens` have not been in a step.
    pub fn unscheduled(&self, slot: usize, tokens: &[u32]) -> usize {
        let Slot { table, progress: Some(progress) } = &self.slots[slot] else { return 0 };
        // One that has gone back to a snapshot catches up in the same step.
        tokens.len().saturating_sub(table.len().max(if progress.is_running {
            progress.scheduled
        } else {
            0
        }))
    }

    /// How many of its tokens were not in the cache when a slot's sequence came.
    pub fn computed(&self, slot: usize) -> usize {
        self.slots[slot].progress.as_ref().map_or(0, |progress| progress.prefill.len())
    }

    /// Forgets a slot's tokens after the first `len`, and the logits that are on their way.
    pub fn take_back(&mut self, slot: usize, len: usize) {
        let Slot { table, progress: Some(progress) } = &mut self.slots[slot] else { return };
        if table.len() > len {
            let kept = self.recent.as_mut().map_or(len, |recent| recent.take_back(slot, len));
            self.pages.take_back(table, kept);
        }
        (progress.scheduled, progress.checked) =
            (progress.scheduled.min(len), progress.checked.min(len));
        progress.awaited = 0;
        self.flying.iter_mut().filter(|it| it.slot == slot).for_each(|it| it.number = None);
    }

    /// Those of the token that follows `prompt`, which stays in slot 0 until the next call.
    pub fn logits(&mut self, prompt: Prompt, pool: &mut Pool) -> Result<&[f32], Error> {
        self.runner.plan.check_prompt(prompt.tokens)?;
        self.restart();
        self.admit(0, &prompt);
        while !self.has_finished(0, &prompt) {
            self.advance(&mut [Some(prompt)], pool)?;
        }
        Ok(self.runner.logits())
    }

    /// Starts steps until each group has one, and gives the sequences the logits of the oldest.
    pub fn advance<S: Sequence>(
        &mut self,
        sequences: &mut [Option<S>],
        pool: &mut Pool,
    ) -> Result<(), Error> {
        while self.has_idle_group() && self.start_step(sequences, pool)? > 0 {}
        self.finish_step(sequences, pool)
    }

    pub fn has_idle_group(&self) -> bool {
        self.flying_steps.len() < self.runner.plan.groups()
    }

    /// Ends the oldest step, and gives the sequences its logits.
    pub fn finish_step<S: Sequence>(
        &mut self,
        sequences: &mut [Option<S>],
        pool: &mut Pool,
    ) -> Result<(), Error> {
        if self.land(pool)? {
            let (slots, vocabulary) = (&self.slots, self.runner.plan.vocabulary());
            let logits = self.runner.logits();
            pool.for_each_chunk(sequences, 1, |slot, sequence| {
                if let (Some(sequence), Some(progress)) = (&mut sequence[0], &slots[slot].progress)
                {
                    for row in progress.arrived.clone() {
                        sequence.take_logits(&logits[row * vocabulary..][..vocabulary]);
                    }
                }
            });
        }
        Ok(())
    }

    /// Ends the steps that are still in flight, and then the exchange with the other ranks.
    pub fn stop(&mut self, pool: &mut Pool) -> Result<(), Error> {
        while !self.flying_steps.is_empty() {
            self.land(pool)?;
        }
        self.runner.stop()
    }

    /// Returns how many tokens it has. With none, there was nothing to start.
    pub fn start_step<S: Sequence>(
        &mut self,
        sequences: &[Option<S>],
        pool: &mut Pool,
    ) -> Result<usize, Error> {
        let mut room = self.line_up(sequences)?;
        let oldest = self.slots.iter().flat_map(|slot| &slot.progress).map(|it| it.number).min();
        let (flying_before, mut may_start) = (self.flying.len(), true);
        self.step.clear();
        self.tokens.clear();
        for turn in 0..self.ready.len() {
            let slot = self.ready[turn];
            let Some(sequence) = sequences[slot].as_ref().filter(|_| room > 0) else { break };
            let Some(scheduled) = self.slots[slot].progress.as_ref().map(|it| it.scheduled) else {
                continue;
            };
            // Asked again, for a prefix that another sequence has been given since.
            let (tokens, settled) = (sequence.tokens(), sequence.settled());
            let first_wanted = sequence.first_scored().max(scheduled).min(tokens.len());
            self.reuse(slot, &tokens[..first_wanted], settled);
            let Slot { table, progress: Some(progress) } = &mut self.slots[slot] else { continue };
            // One that began without room to finish its prefill would only be computed again.
            if !progress.is_running && Some(progress.number) != oldest {
                let needed = tokens.len().div_ceil(PAGE_POSITIONS) - table.pages().len();
                may_start &= needed <= self.pages.available();
                if !may_start {
                    self.release_cache(slot);
                    continue;
                }
            }
            progress.cached += table.len().saturating_sub(progress.scheduled);
            progress.scheduled = progress.scheduled.max(table.len());
            let end = tokens.len().min(table.len() + room);
            let top_k = sequence.top_k().map_or(0, |count| count.get().try_into().unwrap_or(0));
            room -= self.add_piece(slot, &tokens[..end], [first_wanted, settled], top_k);
        }
        if !self.step.is_empty() {
            self.runner.run_layers(&self.step, &self.tokens, pool)?;
            self.flying_steps.push_back(self.flying.len() - flying_before);
        }
        self.clock += self.tokens.len();
        Ok(self.tokens.len())
    }

    /// Fills `ready`, and returns how many tokens the step may have.
    fn line_up<S: Sequence>(&mut self, sequences: &[Option<S>]) -> Result<usize, Error> {
        let (plan, slots) = (&self.runner.plan, &mut self.slots);
        let mut work: usize = self.flying.iter().map(|flying| flying.piece.tokens as usize).sum();
        let (mut live, mut prefills) = (0, 0);
        self.ready.clear();
        for (index, (Slot { table, progress }, sequence)) in
            slots.iter_mut().zip(sequences).enumerate()
        {
            let (Some(progress), Some(sequence)) = (progress, sequence) else { continue };
            let tokens = sequence.tokens();
            (live, progress.is_in_next_step) = (live + 1, false);
            if progress.checked < tokens.len() {
                plan.check_tokens(tokens, progress.checked)?;
                progress.checked = tokens.len();
            }
            if progress.scheduled < tokens.len() {
                self.ready.push(index);
                work += tokens.len() - table.len();
                prefills +=
                    if table.len() < progress.prefill.end { progress.prefill.len() } else { 0 };
            }
        }
        // Decoding goes first, so that a long prompt holds up nobody.
        self.ready.sort_unstable_by_key(|&index| {
            let (slot, len) =
                (&slots[index], sequences[index].as_ref().map_or(0, |it| it.tokens().len()));
            slot.progress.as_ref().map(|Progress { prefill, due, scheduled, number, .. }| {
                let is_decoding = slot.table.len() >= prefill.end.max(*scheduled);
                ((len - slot.table.len() > 1 && !is_decoding).then_some(*due), *number)
            })
        });
        // The ring moves at the pace of its largest step. So a prefill keeps one size to its end, and
        // the work of many sequences is spread evenly.
        let size = plan.step_size(work.max(prefills), live);
        Ok(if live > 1 { size.min(work.div_ceil(plan.groups())) } else { size })
    }

    /// Adds what a slot lacks of `tokens` to the step, as far as it gets pages. Returns how many.
    fn add_piece(
        &mut self,
        slot: usize,
        tokens: &[u32],
        [first_wanted, settled]: [usize; 2],
        top_k: u32,
    ) -> usize {
        let (first, mut source_page) = (self.slots[slot].table.len(), Paging::NO_PAGE);
        while self.slots[slot].table.len() < tokens.len() {
            match self.pages.extend(&mut self.slots[slot].table, tokens) {
                Ok(source) => source_page = source.unwrap_or(source_page),
                Err(Full) if self.preempt_for(slot) => {}
                Err(Full) => break,
            }
        }
        let Slot { table, progress: Some(progress) } = &mut self.slots[slot] else { return 0 };
        let (end, outputs) = (table.len(), table.len().saturating_sub(first_wanted));
        if end > first {
            let [position, count, outputs] = [first, end - first, outputs].map(|it| it as u32);
            let piece = Piece { position, tokens: count, outputs, source_page, top_k };
            self.step.push(piece, table.pages(), |words| {
                self.recent
                    .iter_mut()
                    .for_each(|it| it.extend(slot, &tokens[..end], settled, words));
            });
            self.tokens.extend_from_slice(&tokens[first..end]);
            self.flying.push_back(Flying { slot, number: Some(progress.number), piece });
            (progress.is_running, progress.is_in_next_step) = (true, true);
            progress.scheduled = progress.scheduled.max(end);
            progress.awaited += outputs as usize;
        }
        end - first
    }

    /// Takes the pages of the youngest sequence that has any, if it is younger than that of `slot`.
    /// Steps in flight have done with them before a later step writes there.
    fn preempt_for(&mut self, slot: usize) -> bool {
        let own = self.slots[slot].progress.as_ref().map(|progress| progress.number);
        let holders =
            self.slots.iter_mut().enumerate().filter_map(|(at, Slot { table, progress })| {
                let progress =
                    progress.as_mut().filter(|it| Some(it.number) > own && !it.is_in_next_step)?;
                (table.len() > 0).then_some((at, progress))
            });
        let Some((youngest, progress)) = holders.max_by_key(|(_, progress)| progress.number) else {
            return false;
        };
        progress.is_running = false;
        self.release_cache(youngest);
        true
    }

    /// Takes a slot as far into its `tokens` as all layers have them.
    fn reuse(&mut self, slot: usize, mut tokens: &[u32], settled: usize) {
        let table = &mut self.slots[slot].table;
        if let Some(recent) = self.recent.as_mut().filter(|_| table.len() < tokens.len()) {
            tokens =
                &tokens[..recent.resume(slot, &tokens[..self.pages.reach(table, tokens)], settled)];
        }
        self.pages.reuse(table, tokens);
    }

    fn release_cache(&mut self, slot: usize) {
        self.pages.release(&mut self.slots[slot].table);
        self.recent.iter_mut().for_each(|recent| recent.release(slot));
    }

    /// Ends the oldest step, and returns whether it has logits. Only then does it wait.
    fn land(&mut self, pool: &mut Pool) -> Result<bool, Error> {
        let Some(pieces) = self.flying_steps.pop_front() else { return Ok(false) };
        self.slots.iter_mut().flat_map(|slot| &mut slot.progress).for_each(|it| it.arrived = 0..0);
        let mut rows = 0;
        for Flying { slot, number, piece } in self.flying.drain(..pieces) {
            let own = rows..rows + piece.outputs as usize;
            rows = own.end;
            if let Some(progress) =
                self.slots[slot].progress.as_mut().filter(|it| Some(it.number) == number)
            {
                (progress.awaited, progress.arrived) = (progress.awaited - own.len(), own);
            }
        }
        if rows > 0 {
            self.runner.finish_step(pool)?;
        }
        Ok(rows > 0)
    }
}

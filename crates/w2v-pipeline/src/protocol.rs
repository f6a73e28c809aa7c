//! Every message of a run, after the collectives that count the vocabulary.
//!
//! **Along a chain**, a stage sends [`MORE`] upstream for each item that it has room for, and gets
//! exactly one answer to each: an item, or an empty message if none is left. When it wants no more,
//! for whatever reason, it sends [`ENOUGH`], and takes the answers that it is still owed. A stage
//! ends once all of its consumers have had enough. So nothing is ever sent unasked or left unread.
//!
//! **In the rounds**, each learner first sends a [`Report`]. From then on the dispatcher sends
//! every learner an [`Order`], and each answers with a report, until the order is to stop. In the
//! staged layout, the first learner then sends the [`VECTORS`]. It also answers an order to send
//! some with those, and no report. Where the learners share the text's sections, an order to train is
//! followed by the learner's further [`LEGS`].
//!
//! **Beside the rounds**, each stage sends rank 0 its [`Activity`], and rank 0 sends the visualizer
//! each new [`PAGE`]. Neither waits: while one is on its way, newer ones are dropped. A stage's
//! last is marked so, and the last page is empty.
//!
//! **In a merge**, every learner sends each owner its changes to that owner's rows, and each owner
//! sends every learner the merged changes. All learners know the owners from the round's number.

use bytemuck::{Pod, Zeroable};
use comm::Tag;

pub(crate) const DEMAND: Tag<u8> = Tag::new(200);
pub(crate) const WORDS: Tag<u8> = Tag::new(201);
pub(crate) const IDS: Tag<u32> = Tag::new(202);
pub(crate) const BATCH: Tag<u32> = Tag::new(203);
pub(crate) const ORDER: Tag<Order> = Tag::new(204);
pub(crate) const REPORT: Tag<Report> = Tag::new(205);
pub(crate) const VECTORS: Tag<f32> = Tag::new(206);
/// Of a merge that is over by the middle of the next round.
pub(crate) const PROMPT: MergeTags = MergeTags { changes: Tag::new(207), merged: Tag::new(208) };
/// Of one that takes two rounds.
pub(crate) const LEISURELY: MergeTags = MergeTags { changes: Tag::new(209), merged: Tag::new(210) };
pub(crate) const ACTIVITY: Tag<Activity> = Tag::new(211);
pub(crate) const PAGE: Tag<u8> = Tag::new(212);
pub(crate) const LEGS: Tag<Leg> = Tag::new(213);

pub(crate) const MORE: u8 = 0;
pub(crate) const ENOUGH: u8 = 1;

#[derive(Clone, Copy)]
pub(crate) struct MergeTags {
    pub changes: Tag<u8>,
    pub merged: Tag<u8>,
}

#[derive(Clone, Copy, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub(crate) struct Task(u32);

impl Task {
    /// Train a round's batches, and merge.
    pub(crate) const TRAIN: Self = Self(0);
    /// Only merge.
    pub(crate) const SIT_OUT: Self = Self(1);
    /// Merge all that is outstanding, so that every learner has the same model, and check it.
    pub(crate) const SETTLE: Self = Self(2);
    pub(crate) const STOP: Self = Self(3);
    /// Send the first words' input vectors.
    pub(crate) const SEND_INPUTS: Self = Self(4);
    /// Send every row, as a checkpoint has them.
    pub(crate) const SEND_ALL: Self = Self(5);
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Order {
    pub task: Task,
    /// How many learners train in this round.
    pub trainers: u32,
    /// Those trained by all learners before this round, or those whose vectors are to be sent.
    pub words: u64,
    /// How long the round lasts, or 0 if it is counted in batches.
    pub seconds: f64,
}

/// One reading of a section of the text.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Leg {
    pub epoch: u64,
    pub section: u64,
    /// The words of its share that come before it.
    pub first_word: u64,
}

/// The counts are a learner's own, since the start.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Report {
    /// Of the text, before any was dropped.
    pub words_read: u64,
    pub words_trained: u64,
    /// The trained words that had a neighbour.
    pub windows: u64,
    pub bytes_sent: u64,
    /// The sum over this learner's share of the held-out windows.
    pub loss: f64,
    /// In seconds, for other ranks.
    pub waited: f64,
    /// 1 or 0.
    pub has_input: u32,
    /// 1 if settling found a weight that is not finite.
    pub has_diverged: u32,
}

/// A stage's own, since the start.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Activity {
    /// Of the text, before any was dropped.
    pub words: u64,
    /// In seconds, for other ranks.
    pub waited: f64,
    /// 1 or 0.
    pub is_last: u64,
}

//! Pipeline parallelism: cuts a graph between its stages.

use std::collections::{BTreeMap, BTreeSet};

use comm::{Rank, Tag};

use super::order;
use crate::Graph;
use crate::op::{Channel, Op};

impl Graph {
    /// Keeps the part of rank `own`, of a graph that all ranks have built alike. `rank_of` places
    /// each [stage](Graph::set_stage). A tensor that crosses ranks is sent and received, under the
    /// tags from `first_tag` up.
    ///
    /// Every rank has the inputs, and must fill those that it reads. A kept tensor is only on its
    /// own rank.
    pub fn split_over_ranks(&mut self, own: Rank, rank_of: impl Fn(usize) -> Rank, first_tag: u16) {
        self.fuse();
        let ranks = Vec::from_iter(self.nodes.iter().map(|node| node.stage.map(&rank_of)));
        self.keep_part_of(own, ranks, first_tag);
    }

    /// `ranks` has each node's, or `None` for one that is computed wherever it is needed.
    pub(super) fn keep_part_of(&mut self, own: Rank, ranks: Vec<Option<Rank>>, first_tag: u16) {
        let mut crossings = BTreeSet::new();
        for reader in order(self) {
            for &input in &self.nodes[reader].inputs {
                let ends = ranks[input].zip(ranks[reader]).filter(|(from, to)| from != to);
                crossings.extend(ends.map(|(from, to)| (input, from, to)));
            }
        }
        for (node, rank) in self.nodes.iter_mut().zip(ranks) {
            if rank.is_some_and(|rank| rank != own) {
                (node.is_root, node.kept) = (false, false);
            }
        }

        let mut next_tags = BTreeMap::new();
        for (id, from, to) in crossings {
            let tag = *next_tags.entry((from, to)).and_modify(|tag| *tag += 1).or_insert(first_tag);
            let channel = |peer| Channel { peer, tag: Tag::new(tag) };
            let node = &mut self.nodes[id];
            if to == own {
                (node.op, node.inputs, node.is_root) = (Op::Receive(channel(from)), vec![], true);
            } else if from == own {
                let mut send = node.sibling(Op::Send(channel(to)), vec![id]);
                (send.shape.channels, send.is_root) = (0, true);
                self.append(send);
            }
        }
    }
}

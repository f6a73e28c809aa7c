//! One merge of some tiles, in three steps: send the changes, combine them, apply the result.
//!
//! The tiles are divided evenly among the learners, and each combines its own part. So a learner
//! receives about one model's worth of changes at most, however many learners there are.
//!
//! All learners take the same steps in the same order. A step first receives, and only then waits
//! for sends that the others receive in that step or an earlier one, so none can wait for ever.

use std::ops::Range;

use cpu_kernels::Isa;
use sched::Pool;

use super::Rules;
use super::packet::{Packet, TileChanges, TileWriter};
use super::post::{Peers, Post};
use super::tile::{TILE_ROWS, Tile, width};
use crate::Error;
use crate::learning::Model;
use crate::protocol::MergeTags;

pub(super) struct Context<'a, 'c> {
    pub peers: &'a Peers<'c>,
    pub pool: &'a mut Pool,
    pub model: &'a mut Model,
    pub base: &'a mut Model,
    pub rules: &'a Rules,
    pub isa: Isa,
    /// A change is held back while it is under this share of its row, by their largest values.
    pub least_change: f32,
}

/// The changes are on their way to the owners.
pub(super) struct Collecting<'c> {
    /// In rising order.
    tiles: Vec<usize>,
    tags: MergeTags,
    /// This learner's changes, for each owner.
    sent: Vec<Post<'c>>,
    /// Each learner's changes to this one's part.
    changes: Vec<Post<'c>>,
}

/// The merged changes are on their way from the owners.
pub(super) struct Returning<'c> {
    tiles: Vec<usize>,
    sent: Vec<Post<'c>>,
    replies: Vec<Post<'c>>,
    merged: Vec<Post<'c>>,
}

impl<'c> Collecting<'c> {
    pub(super) fn start(
        context: &mut Context<'_, 'c>,
        tiles: Vec<usize>,
        tags: MergeTags,
    ) -> Result<Self, Error> {
        let Context { peers, pool, model, base, .. } = context;
        let (me, dim, isa, least) =
            (peers.own_index(), width(model), context.isa, context.least_change);
        let views = Vec::from_iter(Tile::all(model, base, &tiles));
        let (mut sent, mut changes) = (Vec::new(), Vec::new());
        for owner in 0..peers.len() {
            let packet =
                Packet::write(pool, dim, &views[part(&tiles, owner, peers)], |tile, writer| {
                    isa.vectorised(
                        #[inline(always)]
                        || tile.take_changes(least, writer),
                    );
                });
            changes.push(match owner {
                _ if part(&tiles, me, peers).is_empty() => Post::Here(Packet::default()),
                _ if owner == me => Post::Here(packet.clone()),
                _ => peers.expect(owner, tags.changes),
            });
            sent.push(peers.send(owner, tags.changes, packet)?);
        }
        drop(views);
        Ok(Self { tiles, tags, sent, changes })
    }

    pub(super) fn poll(&mut self, peers: &Peers<'c>) -> Result<(), Error> {
        self.changes.iter_mut().chain(&mut self.sent).try_for_each(|post| post.poll(peers))
    }

    pub(super) fn combine(self, context: &mut Context<'_, 'c>) -> Result<Returning<'c>, Error> {
        let Self { tiles, tags, sent, changes } = self;
        let (peers, dim, rules, isa) =
            (context.peers, width(context.model), context.rules, context.isa);
        let packets = Post::wait_all(changes, peers)?;
        let mut by_learner = Vec::from_iter(packets.iter().map(|packet| packet.tiles(dim)));
        let by_tile = std::iter::from_fn(|| by_learner.iter_mut().map(Iterator::next).collect());
        let jobs: Vec<(_, Vec<_>)> =
            tiles[part(&tiles, peers.own_index(), peers)].iter().zip(by_tile).collect();
        let reply = Packet::write(context.pool, dim, &jobs, |(tile, changes), writer| {
            isa.vectorised(
                #[inline(always)]
                || combine_tile(rules, **tile, changes, dim, writer),
            );
        });

        let (mut replies, mut merged) = (Vec::new(), Vec::new());
        for peer in 0..peers.len() {
            if peer == peers.own_index() {
                merged.push(Post::Here(reply.clone()));
                continue;
            }
            replies.push(peers.send(peer, tags.merged, reply.clone())?);
            merged.push(match part(&tiles, peer, peers).is_empty() {
                true => Post::Here(Packet::default()),
                false => peers.expect(peer, tags.merged),
            });
        }
        Ok(Returning { tiles, sent, replies, merged })
    }
}

impl<'c> Returning<'c> {
    pub(super) fn poll(&mut self, peers: &Peers<'c>) -> Result<(), Error> {
        self.merged.iter_mut().chain(&mut self.replies).try_for_each(|post| post.poll(peers))
    }

    pub(super) fn apply(self, context: &mut Context<'_, 'c>) -> Result<(), Error> {
        let Context { peers, pool, model, base, .. } = context;
        let (merged, sent) =
            (Post::wait_all(self.merged, peers)?, Post::wait_all(self.sent, peers)?);
        let (dim, isa) = (width(model), context.isa);
        let [merged, sent] = [&merged, &sent]
            .map(|packets| packets.iter().flat_map(move |packet| packet.tiles(dim)));
        let jobs = Tile::all(model, base, &self.tiles).zip(merged.zip(sent));
        pool.map(jobs, |(tile, (merged, sent))| {
            isa.vectorised(
                #[inline(always)]
                || tile.apply(merged, sent),
            );
        });
        Post::wait_all(self.replies, peers).map(drop)
    }
}

fn part(tiles: &[usize], owner: usize, peers: &Peers) -> Range<usize> {
    tiles.len() * owner / peers.len()..tiles.len() * (owner + 1) / peers.len()
}

#[inline(always)]
fn combine_tile(
    rules: &Rules,
    tile: usize,
    learners: &[TileChanges],
    dim: usize,
    writer: &mut TileWriter,
) {
    let (mut changes, mut values) = (Vec::new(), Vec::new());
    for row in 0..TILE_ROWS {
        changes.clear();
        changes.extend(learners.iter().filter_map(|learner| learner.row(row)));
        match (&changes[..], rules) {
            ([], _) => {}
            (&[only], Rules::Adasum(_)) => writer.pass_on(row, only),
            _ => {
                values.resize(changes.len() * dim, 0.0);
                for (change, values) in changes.iter().zip(values.chunks_mut(dim)) {
                    change.widen(values);
                }
                rules.of(tile, row).combine(&mut values, dim);
                writer.push(row, &values[..dim]);
            }
        }
    }
}

//! One merge of some tiles, in three steps: send the changes, combine them, apply the result.
//!
//! The tiles are divided evenly among the learners, and each combines its own part. So a learner
//! receives about one model's worth of changes at most, however many learners there are.
//!
//! All learners take the same steps in the same order. A step first receives, and only then waits
//! for sends that the others receive in that step or an earlier one, so none can wait for ever.

use std::ops::Range;

use sched::Pool;

use super::Rules;
use super::packet::{Packet, TILE_ROWS, TileChanges, TileWriter, narrow, widen};
use super::post::{Peers, Post};
use crate::Error;
use crate::learning::Model;
use crate::protocol::MergeTags;

pub(super) struct Context<'a, 'c> {
    pub peers: &'a Peers<'c>,
    pub pool: &'a mut Pool,
    pub model: &'a mut Model,
    pub base: &'a mut Model,
    pub rules: &'a Rules,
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
        let (me, dim) = (peers.own_index(), model.dim);
        let mut views = Tile::all(model, base, &tiles);
        let (mut sent, mut changes) = (Vec::new(), Vec::new());
        for owner in 0..peers.len() {
            let jobs = views.by_ref().take(part(&tiles, owner, peers).len()).collect();
            let packet = Packet::write(pool, dim, jobs, Tile::take_changes);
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
        let (peers, dim, rules) = (context.peers, context.model.dim, context.rules);
        let packets = Post::wait_all(changes, peers)?;
        let mut by_learner = Vec::from_iter(packets.iter().map(|packet| packet.tiles(dim)));
        let by_tile = std::iter::from_fn(|| by_learner.iter_mut().map(Iterator::next).collect());
        let jobs = tiles[part(&tiles, peers.own_index(), peers)].iter().zip(by_tile).collect();
        let reply =
            Packet::write(context.pool, dim, jobs, |(&tile, changes): (_, Vec<_>), writer| {
                combine_tile(rules, tile, &changes, writer);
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
        let dim = model.dim;
        let [merged, sent] = [&merged, &sent]
            .map(|packets| packets.iter().flat_map(move |packet| packet.tiles(dim)));
        let jobs = Tile::all(model, base, &self.tiles).zip(merged.zip(sent));
        pool.map(jobs, |(tile, (merged, sent))| tile.apply(merged, sent));
        Post::wait_all(self.replies, peers).map(drop)
    }
}

fn part(tiles: &[usize], owner: usize, peers: &Peers) -> Range<usize> {
    tiles.len() * owner / peers.len()..tiles.len() * (owner + 1) / peers.len()
}

fn combine_tile(rules: &Rules, tile: usize, learners: &[TileChanges], writer: &mut TileWriter) {
    let (mut changes, mut scratch) = (Vec::new(), Vec::new());
    for row in 0..TILE_ROWS {
        changes.clear();
        changes.extend(learners.iter().filter_map(|learner| learner.row(row)));
        if !changes.is_empty() {
            writer.push(row, |merged| rules.of(tile, row).combine(&changes, &mut scratch, merged));
        }
    }
}

/// The same rows of the model and of the base.
struct Tile<'a> {
    model: &'a mut [f32],
    base: &'a mut [f32],
    stride: usize,
    dim: usize,
}

impl<'a> Tile<'a> {
    fn all(
        model: &'a mut Model,
        base: &'a mut Model,
        tiles: &[usize],
    ) -> impl Iterator<Item = Self> {
        let (stride, dim) = (model.vectors.stride(), model.dim);
        let [model, base] =
            [model, base].map(|model| model.vectors.values_mut().chunks_mut(TILE_ROWS * stride));
        let (mut pairs, mut next) = (model.zip(base), 0);
        tiles.iter().map(move |&tile| {
            let (model, base) = pairs.nth(tile - next).expect("the tile lies in the model");
            next = tile + 1;
            Self { model, base, stride, dim }
        })
    }

    fn rows(self) -> impl Iterator<Item = (&'a mut [f32], &'a mut [f32])> {
        let rows = self.model.chunks_mut(self.stride).zip(self.base.chunks_mut(self.stride));
        rows.map(move |(model, base)| (&mut model[..self.dim], &mut base[..self.dim]))
    }

    /// Rounds the model's own changes too. A row that is left alone until the merge is applied then
    /// equals its base exactly, and is not sent again.
    fn take_changes(self, writer: &mut TileWriter) {
        for (row, (model, base)) in self.rows().enumerate() {
            if bytemuck::cast_slice::<_, u8>(model) == bytemuck::cast_slice::<_, u8>(base) {
                continue;
            }
            writer.push(row, |changes| {
                for ((value, base), change) in model.iter_mut().zip(&*base).zip(changes) {
                    *change = narrow(*value - base);
                    *value = base + widen(*change);
                }
            });
        }
    }

    /// Puts the merged changes in the place of those `sent`, and keeps what was learned since.
    fn apply(self, merged: TileChanges, sent: TileChanges) {
        let no_change = vec![half::bf16::ZERO; self.dim];
        for (row, (model, base)) in self.rows().enumerate() {
            let Some(merged) = merged.row(row) else { continue };
            let changes = merged.iter().zip(sent.row(row).unwrap_or(&no_change));
            for ((value, base), (&merged, &sent)) in model.iter_mut().zip(base).zip(changes) {
                let since = *value - (*base + widen(sent));
                *base += widen(merged);
                *value = *base + since;
            }
        }
    }
}

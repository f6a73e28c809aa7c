//! Packets between all learners at once, in the background.

use std::cell::Cell;

use comm::{Comm, Rank, Request, Tag};

use super::packet::Packet;
use crate::Error;

/// The learners, this one included.
pub(super) struct Peers<'c> {
    comm: &'c Comm,
    ranks: Vec<Rank>,
    bytes_sent: Cell<u64>,
}

impl<'c> Peers<'c> {
    pub(super) fn new(comm: &'c Comm, ranks: Vec<Rank>) -> Self {
        Self { comm, ranks, bytes_sent: Cell::new(0) }
    }

    pub(super) fn len(&self) -> usize {
        self.ranks.len()
    }

    pub(super) fn own_index(&self) -> usize {
        self.ranks.binary_search(&self.comm.rank()).expect("only learners merge")
    }

    pub(super) fn bytes_sent(&self) -> u64 {
        self.bytes_sent.get()
    }

    /// A packet for this learner itself, or one with no tiles, goes nowhere.
    pub(super) fn send(&self, to: usize, tag: Tag<u8>, packet: Packet) -> Result<Post<'c>, Error> {
        if to == self.own_index() || packet.0.is_empty() {
            return Ok(Post::Here(packet));
        }
        self.bytes_sent.set(self.bytes_sent() + packet.0.len() as u64);
        Ok(Post::Moving(self.comm.start_send(self.ranks[to], tag, packet.0)?))
    }

    pub(super) fn expect(&self, from: usize, tag: Tag<u8>) -> Post<'c> {
        Post::Expected(self.ranks[from], tag)
    }
}

/// A packet on its way to or from this learner.
pub(super) enum Post<'c> {
    /// Its length is not known yet.
    Expected(Rank, Tag<u8>),
    Moving(Request<'c, u8>),
    Here(Packet),
}

impl<'c> Post<'c> {
    pub(super) fn poll(&mut self, peers: &Peers<'c>) -> Result<(), Error> {
        match self {
            &mut Self::Expected(from, tag) => {
                if let Some(envelope) = peers.comm.try_probe(from, tag)? {
                    *self =
                        Self::Moving(peers.comm.start_receive(from, tag, vec![0; envelope.len])?);
                }
            }
            Self::Moving(request) => _ = request.test()?,
            Self::Here(_) => {}
        }
        Ok(())
    }

    /// Waits for all of them. Those that have come move together, whichever is waited for.
    pub(super) fn wait_all(mut posts: Vec<Self>, peers: &Peers<'c>) -> Result<Vec<Packet>, Error> {
        posts.iter_mut().try_for_each(|post| post.poll(peers))?;
        let wait = |post| match post {
            Self::Expected(from, tag) => Ok(Packet(peers.comm.receive(from, tag)?.1)),
            Self::Moving(request) => Ok(Packet(request.wait()?.1)),
            Self::Here(packet) => Ok(packet),
        };
        posts.into_iter().map(wait).collect()
    }
}

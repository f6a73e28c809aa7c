//! An executor's messages. It sends copies, so that a tensor's buffer can be reused at once.

use comm::{Comm, Pending, Rank};

use crate::Error;
use crate::op::Channel;
use crate::program::Messages;

/// How many runs a rank may get ahead of its receiver.
const DEPTH: usize = 2;
/// Between hosts, a tensor goes in segments of so many words. Open MPI hands up to 64 KiB to TCP at once,
/// and the kernel moves that while both ranks compute. The rest of a longer message would wait for both.
const SEGMENT: usize = 15_000;
/// Exchanges are answered, so few of the messages to one rank are ever under way at once.
const USUAL_BUFFERS: usize = 8;

pub(crate) struct Post<'c> {
    comm: &'c Comm,
    sends: Vec<Send>,
    under_way: Pending<'c, u32, Label>,
    /// By the rank that they go to.
    spares: Vec<Vec<Vec<u32>>>,
    /// In each run: one or two.
    pub batches: usize,
}

struct Send {
    channel: Channel,
    /// How many of its tensors have not left.
    ahead: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
struct Label {
    send: usize,
    is_last_segment: bool,
}

impl<'c> Post<'c> {
    /// Each of the `sends` comes with the most words in its tensor.
    pub fn new(comm: &'c Comm, sends: &[(Channel, usize)]) -> Self {
        let spares = Vec::from_iter(comm.ranks().map(|peer| {
            let lens = || sends.iter().filter(|(it, _)| it.peer == peer).map(|&(_, len)| len);
            let longest = lens().max().unwrap_or(0).min(segment(comm, peer));
            let count = USUAL_BUFFERS.min(DEPTH * lens().count());
            Vec::from_iter((0..count).map(|_| Vec::with_capacity(longest)))
        }));
        let under_way = Pending::with_capacity(spares.iter().map(Vec::len).sum());
        let sends = sends.iter().map(|&(channel, _)| Send { channel, ahead: 0 }).collect();
        Self { comm, sends, under_way, spares, batches: 1 }
    }

    pub fn flush(&mut self) -> Result<(), Error> {
        Ok(self.under_way.finish(take_back(&mut self.sends, &mut self.spares))?)
    }
}

impl Messages for Post<'_> {
    fn send(&mut self, send: usize, words: &[u32]) -> Result<(), Error> {
        // Within an exchange, all sends should start before any is looked after.
        if self.sends[send].ahead > 0 {
            self.advance()?;
        }
        while self.sends[send].ahead >= DEPTH * self.batches {
            let done = take_back(&mut self.sends, &mut self.spares);
            self.under_way.finish_first(|label| label.send == send, done)?;
        }
        let Channel { peer, tag } = self.sends[send].channel;
        let mut segments = words.chunks(segment(self.comm, peer));
        while let Some(segment) = segments.next() {
            if self.spares[peer.0].is_empty() {
                self.advance()?;
            }
            let mut buffer = self.spares[peer.0].pop().unwrap_or_default();
            segment.clone_into(&mut buffer);
            let label = Label { send, is_last_segment: segments.len() == 0 };
            self.under_way.push(label, self.comm.start_send(peer, tag, buffer)?);
        }
        self.sends[send].ahead += 1;
        Ok(())
    }

    fn receive(&mut self, Channel { peer, tag }: Channel, words: &mut [u32]) -> Result<(), Error> {
        for segment in words.chunks_mut(segment(self.comm, peer)) {
            self.comm.receive_into(peer, tag, segment)?;
        }
        Ok(())
    }

    fn advance(&mut self) -> Result<(), Error> {
        Ok(self.under_way.reap(take_back(&mut self.sends, &mut self.spares))?)
    }
}

fn segment(comm: &Comm, peer: Rank) -> usize {
    if comm.host_ranks().contains(&peer) { usize::MAX } else { SEGMENT }
}

fn take_back(sends: &mut [Send], spares: &mut [Vec<Vec<u32>>]) -> impl FnMut(Label, Vec<u32>) {
    move |Label { send, is_last_segment }, buffer| {
        sends[send].ahead -= usize::from(is_last_segment);
        spares[sends[send].channel.peer.0].push(buffer);
    }
}

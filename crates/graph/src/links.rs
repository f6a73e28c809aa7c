//! Checks the ranks' sends and receives against each other, before anything runs.

use std::collections::{BTreeMap, BTreeSet};

use bytemuck::{Pod, Zeroable};
use comm::{Comm, Parts, Rank};

use crate::op::Op;
use crate::{Error, Graph};

/// A send or receive node, as it is shown to the other ranks.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct End {
    from: usize,
    to: usize,
    capacity: usize,
    columns: usize,
    tag: u16,
    element: [u8; 3],
    sends: u8,
    padding: u16,
}

impl End {
    fn link(&self) -> (usize, usize, u16) {
        (self.from, self.to, self.tag)
    }

    fn tensor(&self) -> String {
        format!("{}[{}, {}]", self.element.escape_ascii(), self.capacity, self.columns)
    }

    fn error(&self, problem: impl Into<String>) -> Error {
        let Self { from, to, tag, .. } = *self;
        Error::Link { from: Rank(from), to: Rank(to), tag, problem: problem.into() }
    }
}

/// Collective. Every rank sees all ends, and so reaches the same verdict.
pub(crate) fn check(graph: &Graph, order: &[usize], comm: &Comm) -> Result<(), Error> {
    let me = comm.rank();
    let ends = order.iter().filter_map(|&index| {
        let node = &graph.nodes[index];
        let (channel, tensor, from, to) = match node.op {
            Op::Send(channel) => (channel, &graph.nodes[node.inputs[0]], me, channel.peer),
            Op::Receive(channel) => (channel, node, channel.peer, me),
            _ => return None,
        };
        Some(End {
            from: from.0,
            to: to.0,
            capacity: tensor.shape.batch,
            columns: tensor.columns(),
            tag: channel.tag.id(),
            element: tensor.element,
            sends: matches!(node.op, Op::Send(_)).into(),
            padding: 0,
        })
    });
    let ends = comm.all_gather(&Vec::from_iter(ends))?;
    check_pairs(&ends)?;
    check_progress(&ends)
}

fn check_pairs(ends: &Parts<End>) -> Result<(), Error> {
    let mut links = BTreeMap::<_, [Option<&End>; 2]>::new();
    for end in ends.iter().flatten() {
        if links.entry(end.link()).or_default()[usize::from(end.sends)].replace(end).is_some() {
            return Err(end.error("the tag is used twice"));
        }
    }
    links.into_values().try_for_each(|pair| match pair {
        [None, Some(send)] => Err(send.error("nothing receives it")),
        [Some(receive), None] => Err(receive.error("nothing sends it")),
        [Some(receive), Some(send)] if send.tensor() != receive.tensor() => {
            Err(send.error(format!("sent as {}, received as {}", send.tensor(), receive.tensor())))
        }
        _ => Ok(()),
    })
}

/// Plays one run through: a send never waits, and a receive waits for its send.
fn check_progress(ends: &Parts<End>) -> Result<(), Error> {
    let mut queues: Vec<_> = ends.iter().map(|ends| ends.iter().peekable()).collect();
    let mut sent = BTreeSet::new();
    let mut moved = true;
    while std::mem::take(&mut moved) {
        for queue in &mut queues {
            while let Some(end) = queue.next_if(|end| end.sends != 0 || sent.contains(&end.link()))
            {
                sent.insert(end.link());
                moved = true;
            }
        }
    }
    let stuck = queues.into_iter().flatten().next();
    stuck.map_or(Ok(()), |end| Err(end.error("the ranks would wait for each other for ever")))
}

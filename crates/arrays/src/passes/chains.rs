//! Joins elementwise steps, so that their values pass through memory once.

use graph::array::Function;

use crate::Trace;
use crate::trace::Kind;

/// Each longer chain is a copy of the one before.
const MOST_STEPS: usize = 32;

/// What will join a layer's epilogue stays as it is.
pub(super) fn fuse(trace: &mut Trace, readers: &[usize]) {
    let epilogues = trace.epilogues(readers);
    for id in (0..readers.len()).filter(|&id| readers[id] > 0 && epilogues[id].is_none()) {
        let node = &trace.nodes[id];
        if let Kind::Array(Function::Map(steps)) = &node.kind
            && let [first, others @ ..] = &node.inputs[..]
            && readers[first.node] == 1
            && epilogues[first.node].is_none()
            && let Some(maker) = trace.maker(first)
            && let Kind::Array(Function::Map(earlier)) = &maker.kind
            && earlier.len() < MOST_STEPS
        {
            let (steps, inputs) =
                ([&earlier[..], steps].concat(), [&maker.inputs, others].concat());
            (trace.nodes[id].kind, trace.nodes[id].inputs) =
                (Kind::Array(Function::Map(steps)), inputs);
        }
    }
}

//! Gives attention layers that have the same keys and values one KV cache, where they are on one device.
//!
//! A model just hands a layer's keys and values to later layers. So it needs no rule for where those go: on
//! each further rank or device, the first of them keeps a cache for the rest.

use super::order;
use crate::op::{KvCache, Op, StoreKv};
use crate::{Graph, NodeId};

pub(super) fn share(graph: &mut Graph) {
    let mut kept = Vec::<(NodeId, KvCache)>::new();
    for id in order(graph) {
        let Op::StoreKv(store @ StoreKv { cache, .. }) = &graph.nodes[id].op else { continue };
        if !store.is_plain() {
            continue;
        }
        let device = |id: NodeId| graph.stage_devices.as_ref()?.get(graph.nodes[id].stage?);
        let is_twin = |(other, its): &&(NodeId, KvCache)| {
            graph.nodes[*other].inputs[1..] == graph.nodes[id].inputs[1..]
                && *its == KvCache { id: its.id, ..*cache }
                && device(*other) == device(id)
        };
        let Some(&(twin, shared)) = kept.iter().find(is_twin) else {
            kept.push((id, *cache));
            continue;
        };
        // The queries still pass through here, and so come after the write.
        let (own, node) = (*cache, &mut graph.nodes[id]);
        (node.op, node.inputs) = (Op::Columns(0), vec![node.inputs[0], twin]);
        for node in &mut graph.nodes {
            if let Op::Attention(attention) = &mut node.op
                && attention.cache == own
            {
                attention.cache = shared;
            }
        }
    }
}

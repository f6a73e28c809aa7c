//! Keeps the host's images with their channels last from layer to layer, since its kernels then
//! transpose nothing. Each tensor's old number still has its channels first, for whatever needs that.

use std::collections::BTreeMap;
use std::ops::Range;

use conv::{Layout, TensorShape};

use super::{Readers, order};
use crate::array::{ArrayOp, ArrayView, Binary, Function, Step};
use crate::node::HOST;
use crate::op::Op;
use crate::{Graph, Node, NodeId};

pub(super) fn choose(graph: &mut Graph) {
    let (readers, order) = (Readers::of(graph), order(graph));
    let mut pass = Pass { graph, computed: BTreeMap::new(), converted: BTreeMap::new() };
    for &id in &order {
        pass.take_gates(id, &readers);
    }
    let readers = Readers::of(pass.graph);
    for id in self::order(pass.graph) {
        let node = pass.graph.nodes[id].clone();
        if let (Op::Array(op), HOST) = (&node.op, node.device) {
            let is_wanted = readers.0[id].iter().any(|&it| pass.wants_channels_last(it));
            pass.array(id, op.clone(), is_wanted);
        } else if pass.wants_channels_last(id) {
            let inputs = node.inputs.iter().map(|&input| pass.twin(input)).collect();
            pass.compute_twin(id, Node { inputs, ..node });
        }
    }
}

/// The maps give a tensor's *twin*, which has its channels last.
struct Pass<'a> {
    graph: &'a mut Graph,
    computed: BTreeMap<NodeId, NodeId>,
    /// Those that are only copies.
    converted: BTreeMap<NodeId, NodeId>,
}

/// An image's channels and pixels, unless both layouts are the same.
fn sides(shape: TensorShape) -> Option<[usize; 2]> {
    Some([shape.channels, shape.height * shape.width])
        .filter(|sides| sides.iter().all(|&it| it > 1))
}

/// A copy of `source`, whose images are matrices with these `sides`, with each transposed.
fn transposition(node: &Node, source: NodeId, [rows, columns]: [usize; 2]) -> Node {
    let view = ArrayView::whole(&[rows, columns]).with_last(0..1);
    let op = ArrayOp {
        function: Function::Map(Vec::new()),
        operands: vec![(view, None)],
        items: node.rows,
    };
    node.sibling(Op::Array(op), vec![source])
}

/// The axes of a `shape` that make up the channels, if the last ones make up the pixels.
fn channel_axes(shape: &[usize], [channels, pixels]: [usize; 2]) -> Option<Range<usize>> {
    let start_of = |len| (0..shape.len()).rfind(|&at| shape[at..].iter().product::<usize>() == len);
    Some(start_of(channels * pixels)?..start_of(pixels)?)
}

impl Pass<'_> {
    fn wants_channels_last(&self, id: NodeId) -> bool {
        let node = &self.graph.nodes[id];
        match &node.op {
            _ if node.device != HOST => false,
            Op::Convolution(layer) => {
                Layout::best_for(&layer.shape, self.graph.convolution.algorithm)
                    == Layout::ChannelsLast
            }
            Op::MaxPool(_) | Op::GlobalAveragePool => self.computed.contains_key(&node.inputs[0]),
            _ => false,
        }
    }

    /// Has a convolution multiply its input by a factor for each channel, in place of a node before it.
    fn take_gates(&mut self, id: NodeId, readers: &Readers) {
        let nodes = &self.graph.nodes;
        if let Op::Convolution(layer) = &nodes[id].op
            && self.wants_channels_last(id)
            && Layout::ChannelsLast.takes_gates(&layer.shape)
            && let product = &nodes[nodes[id].inputs[0]]
            && let Op::Array(ArrayOp { function: Function::Map(steps), operands, items }) =
                &product.op
            && let (&[a, b], [Step::Floats(Binary::Multiply)]) = (&product.inputs[..], &steps[..])
            && let Some([channels, pixels]) = sides(product.shape)
            && [*items, nodes[a].rows, nodes[b].rows] == [product.rows; 3]
            && let spread = ArrayView::new([(channels, 1), (pixels, 0)], 0)
            && let Some(at) = operands.iter().position(|it| it.0.merged() == spread)
            && let (images, gates) = (product.inputs[1 - at], product.inputs[at])
            && operands[1 - at].0.is_whole(product.columns())
            && nodes[images].shape == product.shape
            && nodes[gates].columns() == channels
            && sides(nodes[gates].shape).is_none()
            && product.device == HOST
            && readers.can_absorb(self.graph, id, nodes[id].inputs[0])
            && let Node { op: Op::Convolution(layer), inputs, .. } = &mut self.graph.nodes[id]
        {
            (layer.is_gated, inputs[0]) = (true, images);
            inputs.push(gates);
        }
    }

    fn twin(&mut self, id: NodeId) -> NodeId {
        let node = &self.graph.nodes[id];
        let Some(sides) = sides(node.shape) else { return id };
        if let Some(&twin) = self.computed.get(&id).or(self.converted.get(&id)) {
            return twin;
        }
        let copy = Node { layout: Layout::ChannelsLast, ..transposition(node, id, sides) };
        let copy = self.graph.append(copy);
        self.converted.insert(id, copy);
        copy
    }

    /// `node` makes the tensor with its channels last.
    fn compute_twin(&mut self, id: NodeId, mut node: Node) {
        node.layout = Layout::ChannelsLast;
        let Some([channels, pixels]) = sides(node.shape) else {
            self.graph.nodes[id] = node;
            return;
        };
        let twin = self.graph.append(Node { kept: false, is_root: false, ..node });
        self.computed.insert(id, twin);
        let old = &mut self.graph.nodes[id];
        let Node { op, inputs, .. } = transposition(old, twin, [pixels, channels]);
        (old.op, old.inputs) = (op, inputs);
    }

    /// It reads twins through other views, and makes one by taking its axes in another order.
    fn array(&mut self, id: NodeId, mut op: ArrayOp, mut is_wanted: bool) {
        let mut node = self.graph.nodes[id].clone();
        let tensors = op.operands.iter_mut().filter(|operand| operand.1.is_none());
        for ((view, _), input) in tensors.zip(&mut node.inputs) {
            if let Some(&twin) = self.computed.get(input)
                && let Some([channels, pixels]) = sides(self.graph.nodes[twin].shape)
                && let Some(moved) = view.with_channels_last(channels, pixels)
            {
                is_wanted |= !node.is_root;
                (*view, *input) = (moved, twin);
            }
        }
        let shapes = Vec::from_iter(op.operands.iter().map(|operand| operand.0.shape()));
        let shape = op.function.shape(&shapes).expect("the graph has checked it");
        let axes = sides(node.shape).and_then(|sides| channel_axes(&shape, sides));
        let is_turned =
            axes.filter(|_| is_wanted).is_some_and(|axes| op.move_to_end(axes, shape.len()));
        node.op = Op::Array(op);
        if is_turned { self.compute_twin(id, node) } else { self.graph.nodes[id] = node }
    }
}

impl ArrayOp {
    /// Moves some `axes` of its result, which has this `rank`, to the end. Not every function can.
    fn move_to_end(&mut self, mut axes: Range<usize>, rank: usize) -> bool {
        match &mut self.function {
            Function::Map(_) => {}
            Function::Concat(axis) if axes.contains(axis) => *axis += rank - axes.end,
            Function::Concat(axis) if *axis >= axes.end => *axis -= axes.len(),
            Function::Concat(_) => {}
            Function::FoldFirst(_) => axes = axes.start + 1..axes.end + 1,
            _ => return false,
        }
        self.operands.iter_mut().for_each(|operand| operand.0 = operand.0.with_last(axes.clone()));
        true
    }
}

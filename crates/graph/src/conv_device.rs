//! The operations of image networks, on any backend for convolution.

use std::collections::BTreeMap;
use std::fmt;

use bytemuck::{cast_slice, cast_slice_mut};
use conv::{AnyBackend, Erased, Pooling, TensorShape};
use sched::Pool;

use crate::op::Op;
use crate::{Device, Error, Node, NodeId, Rows};

/// A [`conv::Backend`] as a device. It has convolution with its epilogue, the two poolings, and
/// products with weights in `f32`, which it takes as convolutions.
pub struct ConvDevice {
    backend: AnyBackend,
    steps: BTreeMap<NodeId, Step>,
    buffers: Vec<Buffer>,
}

struct Step {
    work: Work,
    /// Buffers, like `output`.
    inputs: Vec<usize>,
    output: usize,
}

enum Work {
    /// The host fills it, or whoever has [lent](ConvDevice::lend) its buffer.
    None,
    Convolve(Erased),
    MaxPool(Pooling),
    GlobalAveragePool,
}

/// A backend's tensor has one shape, so it is made anew when its rows change.
struct Buffer {
    rows: Rows,
    shape: TensorShape,
    tensor: Option<Erased>,
    lender: Option<Box<dyn Fn(TensorShape) -> Erased + Send>>,
}

impl ConvDevice {
    /// Takes `backend` over. [`conv::erase`] makes one.
    pub fn new(backend: AnyBackend) -> Self {
        Self { backend, steps: BTreeMap::new(), buffers: Vec::new() }
    }

    /// For a device that is built on this one, and computes the [functions of arrays](Op::Array) that it
    /// has loaded here: the tensors in this [buffer](Node::buffer) come from `lender`, until the next load.
    pub fn lend(&mut self, buffer: usize, lender: impl Fn(TensorShape) -> Erased + Send + 'static) {
        self.buffers[buffer].lender = Some(Box::new(lender));
    }
}

impl Device for ConvDevice {
    fn name(&self) -> String {
        self.backend.name()
    }

    fn supports(&self, op: &Op) -> bool {
        match op {
            Op::MatMul(matmul) => matmul.filters().is_some(),
            _ => matches!(op, Op::Convolution(_) | Op::MaxPool(_) | Op::GlobalAveragePool),
        }
    }

    fn can_reuse(&self, first: &Node, node: &Node) -> bool {
        (first.rows, first.shape) == (node.rows, node.shape)
    }

    fn load(&mut self, nodes: &[Node], own: &[NodeId], _: &mut Pool) -> Result<(), Error> {
        (self.steps, self.buffers) = Default::default();
        for &id in own {
            let Node { ref op, ref inputs, rows, shape, buffer: output, .. } = nodes[id];
            let work = match op {
                Op::Copy | Op::Array(_) => Work::None,
                Op::MatMul(matmul) => {
                    let layer = matmul.as_convolution(nodes[inputs[0]].shape)?;
                    Work::Convolve(layer.with_layer(|layer| self.backend.plan(layer))?)
                }
                Op::Convolution(layer) => {
                    Work::Convolve(layer.with_layer(|layer| self.backend.plan(layer))?)
                }
                Op::MaxPool(pooling) => Work::MaxPool(*pooling),
                Op::GlobalAveragePool => Work::GlobalAveragePool,
                other => {
                    panic!("{} was given {}, which it does not claim", self.name(), other.name())
                }
            };
            let inputs = inputs.iter().map(|&input| nodes[input].buffer).collect();
            self.steps.insert(id, Step { work, inputs, output });
            if output == self.buffers.len() {
                self.buffers.push(Buffer { rows, shape, tensor: None, lender: None });
            }
        }
        Ok(())
    }

    fn set_rows(&mut self, counts: &[usize]) -> Result<(), Error> {
        // All go before any comes, so that the old and the new need not fit together.
        for Buffer { rows, shape, tensor, .. } in &mut self.buffers {
            if std::mem::replace(&mut shape.batch, counts[rows.index()]) != shape.batch {
                *tensor = None;
            }
        }
        for Buffer { shape, tensor, lender, .. } in &mut self.buffers {
            if tensor.is_none() && shape.batch > 0 {
                *tensor = Some(match lender {
                    Some(lend) => lend(*shape),
                    None => self.backend.allocate(*shape)?,
                });
            }
        }
        Ok(())
    }

    fn write(&mut self, node: NodeId, words: &[u32]) -> Result<(), Error> {
        let tensor = self.buffers[self.steps[&node].output].tensor.as_mut();
        Ok(self.backend.upload(cast_slice(words), tensor.expect("it has rows"))?)
    }

    fn run(
        &mut self,
        nodes: &[NodeId],
        _: &mut Pool,
        meanwhile: &mut dyn FnMut(),
    ) -> Result<(), Error> {
        for Step { work, inputs, output } in nodes.iter().map(|node| &self.steps[node]) {
            let Some(mut result) = self.buffers[*output].tensor.take() else { continue };
            let mut inputs = inputs.iter().filter_map(|&input| self.buffers[input].tensor.as_ref());
            let input = inputs.next().expect("it has the rows of the output");
            let outcome = match work {
                Work::None => Ok(()),
                Work::Convolve(plan) => {
                    self.backend.convolve(plan, input, inputs.next(), &mut result)
                }
                Work::MaxPool(pooling) => self.backend.max_pool(pooling, input, &mut result),
                Work::GlobalAveragePool => self.backend.global_average_pool(input, &mut result),
            };
            self.buffers[*output].tensor = Some(result);
            outcome?;
            meanwhile();
        }
        Ok(())
    }

    fn read(&mut self, node: NodeId, words: &mut [u32]) -> Result<(), Error> {
        let tensor = self.buffers[self.steps[&node].output].tensor.as_ref();
        Ok(self.backend.download(tensor.expect("it has rows"), cast_slice_mut(words))?)
    }
}

impl fmt::Debug for ConvDevice {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_tuple("ConvDevice").field(&self.name()).finish()
    }
}

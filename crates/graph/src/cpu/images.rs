//! Convolution and pooling, by the kernels of `conv`.

use conv::{CpuKernels, CpuPlan, Pooling, TensorShape};
use sched::Pool;

use super::memory::Memory;
use crate::op::Op;
use crate::{Error, Node, NodeId, Rows};

pub(super) struct ImageTask {
    work: Work,
    reads: Vec<NodeId>,
    rows: Rows,
    input: TensorShape,
    output: NodeId,
}

enum Work {
    Convolve(Box<CpuPlan>),
    MaxPool(Pooling),
    GlobalAveragePool,
}

impl ImageTask {
    pub fn new(
        nodes: &[Node],
        id: NodeId,
        kernels: &CpuKernels,
        pool: &mut Pool,
    ) -> Result<Self, Error> {
        let Node { op, inputs, rows, .. } = &nodes[id];
        let work = match op {
            Op::Convolution(layer) => {
                Work::Convolve(layer.with_layer(|layer| kernels.plan(pool, layer))?.into())
            }
            Op::MaxPool(pooling) => Work::MaxPool(*pooling),
            _ => Work::GlobalAveragePool,
        };
        Ok(Self {
            work,
            reads: inputs.clone(),
            rows: *rows,
            input: nodes[inputs[0]].shape,
            output: id,
        })
    }

    pub fn run(
        &self,
        memory: &mut Memory,
        kernels: &mut CpuKernels,
        pool: &mut Pool,
    ) -> Result<(), Error> {
        Ok(memory.fill_whole(self.output, &self.reads, |inputs, output| {
            let shape = self.input.with_batch(inputs.count(self.rows));
            let mut tensors = self.reads.iter().map(|&read| inputs.of(read).rows(0..shape.batch));
            let input = tensors.next().expect("each of these operations has an input");
            match &self.work {
                _ if shape.batch == 0 => Ok(()),
                Work::Convolve(plan) => kernels.convolve(pool, plan, input, tensors.next(), output),
                Work::MaxPool(pooling) => kernels.max_pool(pool, pooling, shape, input, output),
                Work::GlobalAveragePool => kernels.global_average_pool(pool, shape, input, output),
            }
        })?)
    }
}

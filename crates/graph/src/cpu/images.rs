//! Convolution and pooling, by the kernels of `conv`.

use conv::{CpuKernels, CpuPlan, Pooling, TensorShape};
use cpu_kernels::Isa;
use sched::Pool;

use super::memory::Memory;
use crate::array::Unary;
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
    Convolve(Box<CpuPlan>, Option<Unary>),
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
                let plan = layer.with_layer(|layer| kernels.plan(pool, layer))?;
                Work::Convolve(plan.into(), layer.epilogue.function)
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
        isa: Isa,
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
                Work::Convolve(plan, function) => {
                    let step = function.map(|it| move |values: &mut [f32]| it.apply(isa, values));
                    let step = step.as_ref().map(|step| step as _);
                    kernels.convolve_then(pool, plan, (input, tensors.next()), output, step)
                }
                Work::MaxPool(pooling) => kernels.max_pool(pool, pooling, shape, input, output),
                Work::GlobalAveragePool => kernels.global_average_pool(pool, shape, input, output),
            }
        })?)
    }
}

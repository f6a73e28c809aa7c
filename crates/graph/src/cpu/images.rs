//! Convolution, pooling and a network's products, by the kernels of `conv`.

use conv::{CpuKernels, CpuPlan, Layout, Operands, Pooling, TensorShape};
use cpu_kernels::Curve;
use sched::Pool;

use super::memory::Memory;
use crate::op::{Convolution, Op};
use crate::{Error, Node, NodeId, Rows};

pub(super) struct ImageTask {
    work: Work,
    reads: Vec<NodeId>,
    rows: Rows,
    input: (TensorShape, Layout),
    output: NodeId,
}

enum Work {
    Convolve { plan: Box<CpuPlan>, is_gated: bool, curve: Option<Curve> },
    MaxPool(Pooling),
    GlobalAveragePool,
}

impl ImageTask {
    pub fn takes(op: &Op, with_products: bool) -> bool {
        match op {
            Op::MatMul(matmul) => with_products && matmul.filters().is_some(),
            _ => matches!(op, Op::Convolution(_) | Op::MaxPool(_) | Op::GlobalAveragePool),
        }
    }

    pub fn new(
        nodes: &[Node],
        id: NodeId,
        kernels: &CpuKernels,
        pool: &mut Pool,
    ) -> Result<Self, Error> {
        let Node { ref op, ref inputs, rows, layout, .. } = nodes[id];
        let input = nodes[inputs[0]].shape;
        let mut convolve = |kernels: &CpuKernels, layer: &Convolution, layout| {
            let plan = layer.with_layer(|layer| kernels.plan(pool, layer, layout))?.into();
            Ok::<_, Error>(Work::Convolve {
                plan,
                is_gated: layer.is_gated,
                curve: layer.epilogue.curve,
            })
        };
        let work = match op {
            Op::Convolution(layer) => convolve(kernels, layer, layout)?,
            Op::MatMul(matmul) => {
                let pixels = [input.batch, input.image_values(), 1, 1].into();
                convolve(kernels, &matmul.as_convolution(pixels)?, Layout::ChannelsLast)?
            }
            Op::MaxPool(pooling) => Work::MaxPool(*pooling),
            _ => Work::GlobalAveragePool,
        };
        Ok(Self { work, reads: inputs.clone(), rows, input: (input, layout), output: id })
    }

    pub fn run(
        &self,
        memory: &mut Memory,
        kernels: &mut CpuKernels,
        pool: &mut Pool,
    ) -> Result<(), Error> {
        Ok(memory.fill_whole(self.output, &self.reads, |inputs, output| {
            let images = (self.input.0.with_batch(inputs.count(self.rows)), self.input.1);
            let mut tensors = self.reads.iter().map(|&read| inputs.of(read).all());
            let input = tensors.next().expect("each of these operations has an input");
            match &self.work {
                _ if images.0.batch == 0 => Ok(()),
                Work::Convolve { plan, is_gated, curve } => {
                    let mut operands = Operands::new(input);
                    operands.gates = if *is_gated { tensors.next_back() } else { None };
                    (operands.residual, operands.curve) = (tensors.next(), *curve);
                    kernels.convolve(pool, plan, operands, output)
                }
                Work::MaxPool(pooling) => kernels.max_pool(pool, pooling, images, input, output),
                Work::GlobalAveragePool => kernels.global_average_pool(pool, images, input, output),
            }
        })?)
    }
}

//! From nodes to launches. The buffers and numbers of each stand in the order of its kernel's source,
//! and a buffer that a kernel will not touch is any of its others.

use graph::op::{Gate, Op};
use graph::{Node, NodeId};

use crate::loaded::{Loaded, stride};
use crate::products::Prepared;
use crate::{Driver, Kernel, Launch};

/// As `rowwise.h` numbers them.
#[derive(Clone, Copy)]
pub(crate) enum Rowwise {
    Add,
    Bias,
    Relu,
    Gated,
    Copy,
    Gather,
    HeadNorm,
    RopeAngles,
    Rope,
    Scale,
    SoftCap,
    Shuffle,
    Combine,
}

fn bits(number: f32) -> usize {
    number.to_bits() as usize
}

/// As `gated` in `common.h` takes them. The first is 0 for none, and for one that the kernels lack.
pub(crate) fn gate_numbers(gate: Option<Gate>) -> [usize; 3] {
    let (kind, steepness, limit) = match gate {
        Some(Gate::Silu) => (1, 1.0, 0.0),
        Some(Gate::Gelu) => (2, (8.0 / std::f32::consts::PI).sqrt(), 0.0),
        Some(Gate::Sigmoid) => (3, 1.0, 0.0),
        Some(Gate::Clamped { steepness, limit }) => (4, steepness, limit),
        _ => (0, 0.0, 0.0),
    };
    [kind, bits(steepness), bits(limit)]
}

pub(crate) struct Lowering<'a, D> {
    pub driver: &'a D,
    pub loaded: &'a Loaded,
    counts: &'a [usize],
    /// What the buffer for a product's input holds by now.
    pub prepared: Option<Prepared>,
    launches: Vec<Launch>,
}

impl<'a, D: Driver> Lowering<'a, D> {
    pub fn launches(
        driver: &'a D,
        loaded: &'a Loaded,
        nodes: &[NodeId],
        counts: &'a [usize],
    ) -> Vec<Launch> {
        let mut lowering = Self { driver, loaded, counts, prepared: None, launches: Vec::new() };
        for (at, &id) in nodes.iter().enumerate() {
            if lowering.rows(&loaded.nodes[&id]) > 0 {
                lowering.lower(id, nodes.get(at + 1).copied());
            }
        }
        lowering.launches
    }

    pub fn rows(&self, node: &Node) -> usize {
        self.counts[node.rows.index()]
    }

    pub fn input(&self, node: &Node, at: usize) -> &'a Node {
        &self.loaded.nodes[&node.inputs[at]]
    }

    pub fn launch(&mut self, kernel: Kernel, groups: usize, buffers: &[usize], given: &[usize]) {
        if groups > 0 {
            self.launches.push(Launch::new(kernel, groups, buffers.to_vec(), given));
        }
    }

    /// With at least so many `threads`.
    pub fn launch_threads(
        &mut self,
        kernel: Kernel,
        threads: usize,
        buffers: &[usize],
        numbers: &[usize],
    ) {
        self.launch(kernel, threads.div_ceil(self.driver.threads(kernel)), buffers, numbers);
    }

    fn lower(&mut self, id: NodeId, next: Option<NodeId>) {
        let node = &self.loaded.nodes[&id];
        let first = self.input(node, 0);
        let (operation, settings): (_, &[usize]) = match &node.op {
            Op::Embed(_) => return self.embed(id),
            Op::MatMul(matmul) => return self.multiply(id, matmul),
            Op::RmsNorm(norm) if norm.gains.columns() == node.columns() => {
                return self.norm(id, norm, next);
            }
            Op::StoreKv(store) => return self.store_kv(id, store),
            Op::Attention(attention) => return self.attend(id, attention),
            Op::Route(routing) => return self.route(id, routing),
            Op::Experts(experts) => return self.experts(id, experts),
            Op::CausalConvolution(_) => return self.recur(Kernel::CausalConvolution, id, &[]),
            Op::DeltaRule(rule) => {
                return self.recur(
                    Kernel::DeltaRule,
                    id,
                    &[rule.heads(), first.columns() / rule.key_dim],
                );
            }

            Op::RmsNorm(norm) => (Rowwise::HeadNorm, &[norm.gains.columns(), bits(norm.epsilon)]),
            Op::RopeAngles(it) => {
                (Rowwise::RopeAngles, &[it.period as usize, bits(it.amplitude), bits(it.growth)])
            }
            &Op::Rope(head_dim) => (Rowwise::Rope, &[head_dim, self.input(node, 1).columns()]),
            Op::Add => (Rowwise::Add, &[]),
            Op::Bias(_) => (Rowwise::Bias, &[node.shape.height * node.shape.width]),
            Op::Relu => (Rowwise::Relu, &[]),
            &Op::Gated(gate) => {
                (Rowwise::Gated, &[&[first.columns()][..], &gate_numbers(Some(gate))].concat())
            }
            &Op::Scale(factor) => (Rowwise::Scale, &[bits(factor)]),
            &Op::SoftCap(cap) => (Rowwise::SoftCap, &[bits(cap)]),
            &Op::Shuffle([groups, heads]) => {
                (Rowwise::Shuffle, &[node.columns() / (groups * heads), groups, heads])
            }
            &Op::Columns(skipped) => (Rowwise::Copy, &[skipped]),
            Op::LastRows => {
                (Rowwise::Copy, &[(self.rows(first) - self.rows(node)) * stride(first)])
            }
            Op::Gather if first.shape.batch == 0 => return,
            Op::Gather => (Rowwise::Gather, &[first.shape.batch]),
            other => unreachable!("{} is not claimed", other.name()),
        };
        let last = self.input(node, node.inputs.len() - 1).buffer;
        let second = self.loaded.constants.get(&id).copied().unwrap_or(last);
        self.rowwise(node, operation, (first.buffer, stride(first)), second, settings);
    }

    /// The `first` buffer comes with its stride.
    pub fn rowwise(
        &mut self,
        node: &Node,
        operation: Rowwise,
        first: (usize, usize),
        second: usize,
        settings: &[usize],
    ) {
        let (rows, columns) = (self.rows(node), node.columns());
        let numbers = [&[operation as usize, rows, columns, first.1], settings].concat();
        self.launch_threads(
            Kernel::Rowwise,
            rows * columns,
            &[first.0, second, node.buffer],
            &numbers,
        );
    }
}

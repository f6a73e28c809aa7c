//! From nodes to launches. The buffers and numbers of each stand in the order of its kernel's source,
//! and a buffer that a kernel will not touch is any of its others.

use graph::op::Op;
use graph::{Node, NodeId};

use crate::loaded::{Loaded, stride};
use crate::products::Prepared;
use crate::{Driver, Kernel, Launch};

/// As `rowwise.h` numbers them.
#[derive(Clone, Copy)]
enum Rowwise {
    Add,
    Bias,
    Relu,
    SwiGlu,
    Copy,
    Gather,
    HeadNorm,
    RopeAngles,
    Rope,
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
        let numbers = std::array::from_fn(|at| given.get(at).map_or(0, |&number| number as u32));
        if groups > 0 {
            self.launches.push(Launch { kernel, groups, buffers: buffers.to_vec(), numbers });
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
        let (operation, extent, epsilon) = match &node.op {
            Op::Embed(_) => return self.embed(id),
            Op::MatMul(matmul) => return self.multiply(id, matmul),
            Op::RmsNorm(norm) if norm.gains.columns() == node.columns() => {
                return self.norm(id, norm, next);
            }
            Op::StoreKv(store) => return self.store_kv(id, store),
            Op::Attention(cache) => return self.attend(node, cache),

            Op::RmsNorm(norm) => (Rowwise::HeadNorm, norm.gains.columns(), norm.epsilon),
            Op::RopeAngles(_) => (Rowwise::RopeAngles, 0, 0.0),
            Op::Rope => (Rowwise::Rope, self.input(node, 1).columns(), 0.0),
            Op::Add => (Rowwise::Add, 0, 0.0),
            Op::Bias(_) => (Rowwise::Bias, node.shape.height * node.shape.width, 0.0),
            Op::Relu => (Rowwise::Relu, 0, 0.0),
            Op::SwiGlu => (Rowwise::SwiGlu, 0, 0.0),
            &Op::Columns(skipped) => (Rowwise::Copy, skipped, 0.0),
            Op::LastRows => {
                (Rowwise::Copy, (self.rows(first) - self.rows(node)) * stride(first), 0.0)
            }
            Op::Gather if first.shape.batch == 0 => return,
            Op::Gather => (Rowwise::Gather, first.shape.batch, 0.0),
            other => unreachable!("{} is not claimed", other.name()),
        };
        let last = self.input(node, node.inputs.len() - 1).buffer;
        let second = self.loaded.constants.get(&id).copied().unwrap_or(last);
        let (rows, columns, epsilon) =
            (self.rows(node), node.columns(), f32::to_bits(epsilon) as usize);
        let numbers = [operation as usize, rows, columns, stride(first), extent, epsilon];
        self.launch_threads(
            Kernel::Rowwise,
            rows * columns,
            &[first.buffer, second, node.buffer],
            &numbers,
        );
    }
}

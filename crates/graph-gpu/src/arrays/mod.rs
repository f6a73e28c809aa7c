//! A GPU as the device of an image model or a text encoder.
#![expect(unsafe_code)]

mod launches;
mod table;

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::fmt;

use bytemuck::cast_slice;
use cpu_kernels::Isa;
use graph::array::ArrayOp;
use graph::conformance::array_cases;
use graph::conv::{AnyBackend, Erased, TensorShape};
use graph::op::Op;
use graph::{ConvDevice, Device, Error, Node, NodeId, Rows};
use sched::Pool;

use self::launches::{Lowering, Operand, Pass, Target, is_within_reach, scores};
use self::table::{PLAIN, Sides, Table};
use crate::buffers::Buffers;
use crate::error::failed_to;
use crate::{Driver, self_check};

/// Has all that a [`ConvDevice`] has, and the functions of [arrays](graph::array). Those read and write
/// the convolutions' tensors where they lie. On their first use, their kernels check themselves.
pub struct NetworkDevice<D: Driver> {
    /// By the first and the last node of a stretch. They go before the buffers that they use.
    recordings: BTreeMap<[NodeId; 2], Option<D::Recording>>,
    layers: ConvDevice,
    buffers: Vec<D::Buffer>,
    driver: D,
    as_tensor: fn(&D::Buffer, TensorShape) -> Erased,
    arrays: BTreeMap<NodeId, Lowered>,
    /// The buffer of the table that all of those share.
    table: usize,
    counts: Vec<usize>,
    is_trusted: bool,
}

struct Lowered {
    items: Rows,
    most_items: usize,
    passes: Vec<Pass>,
}

fn sides(node: &Node) -> Sides {
    [node.shape.channels, node.shape.height * node.shape.width]
}

/// With the channels filled up to whole quads.
fn words(node: &Node) -> usize {
    TensorShape { channels: node.shape.channels.next_multiple_of(4), ..node.shape }.values()
}

fn most_items(node: &Node, op: &ArrayOp) -> usize {
    let shapes = Vec::from_iter(op.operands.iter().map(|operand| operand.0.shape()));
    let shape = op.function.shape(&shapes).expect("the graph has checked it");
    node.shape.values() / shape.iter().product::<usize>()
}

impl<D: Driver<Buffer: Clone + 'static>> NetworkDevice<D> {
    /// The `backend` and the `driver` have one queue. `as_tensor` makes the backend's tensor that lies at
    /// the start of a buffer: as image, quad, row and column, where a quad has four channels.
    pub fn new(
        backend: AnyBackend,
        driver: D,
        as_tensor: fn(&D::Buffer, TensorShape) -> Erased,
    ) -> Self {
        let (recordings, buffers, arrays, counts) = Default::default();
        let layers = ConvDevice::new(backend);
        Self {
            recordings,
            layers,
            buffers,
            driver,
            as_tensor,
            arrays,
            table: 0,
            counts,
            is_trusted: false,
        }
    }

    fn check_kernels(&mut self) -> Result<(), Error> {
        let cases = array_cases(Isa::from_env().map_err(|error| Error::Device(error.into()))?);
        // The cases come back to `load`, and must then be let through.
        self.is_trusted = true;
        let outcome = cases.iter().try_for_each(|case| self_check::check(case, self));
        self.is_trusted = outcome.is_ok();
        outcome
    }

    fn load_arrays(&mut self, nodes: &[Node], arrays: &[(NodeId, &ArrayOp)]) -> Result<(), Error> {
        let mut buffers = Buffers { driver: &mut self.driver, all: &mut self.buffers };
        let mut tensors = BTreeMap::new();
        for node in arrays.iter().flat_map(|(id, _)| nodes[*id].inputs.iter().chain([id])) {
            if let Entry::Vacant(new) = tensors.entry(nodes[*node].buffer) {
                let own = *new.insert(buffers.allocate("a tensor", words(&nodes[*node]))?);
                let (buffer, as_tensor) = (buffers.all[own].clone(), self.as_tensor);
                self.layers.lend(nodes[*node].buffer, move |shape| as_tensor(&buffer, shape));
            }
        }
        let all_scores = arrays.iter().filter_map(|&(id, op)| {
            Some(scores(op)?.into_iter().fold(most_items(&nodes[id], op), usize::saturating_mul))
        });
        let most_scores = all_scores.max().unwrap_or(0);
        let mut for_scores = || buffers.allocate("attention's scores", most_scores);
        let (scratch, mut table) = ([for_scores()?, for_scores()?], Table::default());

        for &(id, op) in arrays {
            let (node, most_items) = (&nodes[id], most_items(&nodes[id], op));
            let mut inputs = node.inputs.iter().map(|&input| &nodes[input]);
            let operands = op.operands.iter().map(|(view, constant)| {
                let (buffer, sides, item_len) = match constant {
                    Some(values) => {
                        (buffers.upload("a constant", cast_slice(&values.read_all()?))?, PLAIN, 0)
                    }
                    None => {
                        let input = inputs.next().expect("each other operand has one");
                        (
                            tensors[&input.buffer],
                            sides(input),
                            input.shape.values() / most_items.max(1),
                        )
                    }
                };
                Ok(Operand { buffer, entry: table.add_operand(view, sides, item_len) })
            });
            let operands = operands.collect::<Result<Vec<_>, Error>>()?;
            let mut lowering = Lowering { table: &mut table, scratch, passes: Vec::new() };
            lowering.lower(
                op,
                &operands,
                Target { buffer: tensors[&node.buffer], sides: sides(node) },
            );
            self.arrays
                .insert(id, Lowered { items: op.items, most_items, passes: lowering.passes });
        }
        self.table = buffers.upload("the table of views", &table.0)?;
        Ok(())
    }

    /// Only queues them.
    fn run_arrays(&mut self, nodes: &[NodeId]) -> Result<(), Error> {
        let Self { recordings, driver, buffers, arrays, table, counts, .. } = self;
        let recording = match recordings.entry([nodes[0], nodes[nodes.len() - 1]]) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => {
                let passes = nodes.iter().map(|node| &arrays[node]).flat_map(
                    |Lowered { items, passes, .. }| {
                        passes.iter().map(|pass| pass.launch(driver, *table, counts[items.index()]))
                    },
                );
                let launches = Vec::from_iter(passes.filter(|launch| launch.groups > 0));
                // SAFETY: the graph has checked each view against its tensor, and the buffers were made
                // for the most items, which `set_rows` holds the counts to. The kernels bound each index.
                let record = || unsafe { driver.record(&launches, buffers) };
                let recording = (!launches.is_empty()).then(record).transpose();
                new.insert(recording.map_err(|cause| failed_to("record a step", driver, cause))?)
            }
        };
        let outcome = recording.as_mut().map_or(Ok(()), |recording| driver.replay(recording));
        outcome.map_err(|cause| failed_to("run a step", driver, cause))
    }
}

impl<D: Driver<Buffer: Clone + 'static>> Device for NetworkDevice<D> {
    fn name(&self) -> String {
        self.layers.name()
    }

    fn supports(&self, op: &Op) -> bool {
        match op {
            Op::Array(op) => is_within_reach(op, &self.driver),
            _ => self.layers.supports(op),
        }
    }

    fn can_reuse(&self, first: &Node, node: &Node) -> bool {
        self.layers.can_reuse(first, node)
    }

    fn load(&mut self, nodes: &[Node], own: &[NodeId], pool: &mut Pool) -> Result<(), Error> {
        let arrays = Vec::from_iter(own.iter().filter_map(|&id| match &nodes[id].op {
            Op::Array(op) => Some((id, op)),
            _ => None,
        }));
        if !arrays.is_empty() && !self.is_trusted {
            self.check_kernels()?;
        }
        (self.recordings, self.buffers, self.arrays) = Default::default();
        self.layers.load(nodes, own, pool)?;
        if arrays.is_empty() { Ok(()) } else { self.load_arrays(nodes, &arrays) }
    }

    fn set_rows(&mut self, counts: &[usize]) -> Result<(), Error> {
        if self.arrays.values().any(|it| counts[it.items.index()] > it.most_items) {
            let problem = "a count exceeds its capacity".into();
            return Err(Error::Shape { operation: "set_rows", problem });
        }
        self.recordings.clear();
        counts.clone_into(&mut self.counts);
        self.layers.set_rows(counts)
    }

    fn write(&mut self, node: NodeId, words: &[u32]) -> Result<(), Error> {
        self.layers.write(node, words)
    }

    fn run(
        &mut self,
        mut nodes: &[NodeId],
        pool: &mut Pool,
        meanwhile: &mut dyn FnMut(),
    ) -> Result<(), Error> {
        while let Some(first) = nodes.first() {
            let are_arrays = self.arrays.contains_key(first);
            let alike =
                nodes.iter().take_while(|it| self.arrays.contains_key(it) == are_arrays).count();
            let stretch;
            (stretch, nodes) = nodes.split_at(alike);
            match are_arrays {
                true => self.run_arrays(stretch)?,
                false => self.layers.run(stretch, pool, meanwhile)?,
            }
        }
        Ok(())
    }

    fn read(&mut self, node: NodeId, words: &mut [u32]) -> Result<(), Error> {
        self.layers.read(node, words)
    }
}

impl<D: Driver> fmt::Debug for NetworkDevice<D> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_tuple("NetworkDevice").field(&self.layers.name()).finish()
    }
}

//! The CPU, which has every operation.
//!
//! Loading lowers each node to *tasks*. Most are kernels that fill tiles, and a row of those is one
//! job of the pool, with a barrier after each that has several units.

mod arrays;
mod attention;
mod elementwise;
mod experts;
mod gemm;
mod images;
mod kv_cache;
mod memory;
mod recurrent;
mod weights;

use std::fmt;
use std::ops::Range;

use conv::{CpuKernels, CpuOptions};
use cpu_kernels::{CacheFormat, Isa};
use sched::Pool;

use self::images::ImageTask;
use self::kv_cache::Caches;
pub use self::memory::{Inputs, Tile, View};
use self::memory::{Memory, Slot, TileTask};
pub(crate) use self::weights::Packer;
use crate::op::{Closure, Op};
use crate::{Device, Error, Node, NodeId};

/// The device that every [`Program`](crate::Program) has, for all that no other takes.
pub struct Cpu {
    isa: Isa,
    pub(crate) convolution: CpuOptions,
    pub(crate) is_for_network: bool,
    pub(crate) cache_format: CacheFormat,
    loaded: Option<Loaded>,
}

struct Loaded {
    memory: Memory,
    /// That of a second batch, which shares the weights and the KV caches.
    aside: Option<Memory>,
    tile_tasks: Vec<TileTask>,
    /// For each node.
    work: Vec<Work>,
    /// Only made for a graph that needs it.
    image_kernels: Option<CpuKernels>,
}

enum Work {
    /// Among the tile tasks.
    Tiles(Range<usize>),
    /// Convolution runs jobs of its own.
    Images(Box<ImageTask>),
}

impl Cpu {
    /// With no graph yet.
    pub fn new(isa: Isa) -> Self {
        Self {
            isa,
            convolution: CpuOptions::default(),
            is_for_network: false,
            cache_format: CacheFormat::default(),
            loaded: None,
        }
    }

    pub(crate) fn words(&self, node: NodeId) -> &[u32] {
        self.loaded.as_ref().expect("a graph is loaded").memory.words(node)
    }

    pub(crate) fn words_mut(&mut self, node: NodeId) -> &mut [u32] {
        self.loaded().memory.words_mut(node)
    }

    pub(crate) fn add_second_batch(&mut self, pool: &Pool) -> Result<(), Error> {
        let Loaded { memory, aside, tile_tasks, .. } = self.loaded();
        *aside = Some(memory.twin(tile_tasks, pool)?);
        Ok(())
    }

    pub(crate) fn swap_batches(&mut self) {
        let Loaded { memory, aside, .. } = self.loaded();
        std::mem::swap(memory, aside.as_mut().expect("a second batch has been added"));
    }

    fn loaded(&mut self) -> &mut Loaded {
        self.loaded.as_mut().expect("a graph is loaded")
    }
}

impl Device for Cpu {
    fn name(&self) -> String {
        format!("CPU ({})", self.isa)
    }

    fn supports(&self, _: &Op) -> bool {
        true
    }

    fn can_reuse(&self, first: &Node, node: &Node) -> bool {
        first.shape.values() >= node.shape.values()
    }

    fn load(&mut self, nodes: &[Node], own: &[NodeId], pool: &mut Pool) -> Result<(), Error> {
        self.loaded = None;
        let isa = self.isa;
        let mut slots = Vec::from_iter(nodes.iter().map(|_| None));
        own.iter().for_each(|&id| slots[id] = Some(Slot::of(&nodes[id])));
        let mut work = Vec::from_iter(nodes.iter().map(|_| Work::Tiles(0..0)));
        let (mut tile_tasks, mut image_kernels) = (Vec::new(), None);
        let (mut packer, mut caches) = (Packer::new(isa, pool), Caches::new(self.cache_format));
        // What lies between a node's tasks is not needed after them, so all nodes share a few more buffers.
        let spare_buffer = own.iter().map(|&id| nodes[id].buffer + 1).max().unwrap_or(0);

        for &id in own {
            let (node, first_task) = (&nodes[id], tile_tasks.len());
            if ImageTask::takes(&node.op, self.is_for_network) {
                let kernels = image_kernels.get_or_insert_with(|| {
                    CpuKernels::new(pool, isa).with_options(self.convolution)
                });
                work[id] = Work::Images(Box::new(ImageTask::new(nodes, id, kernels, pool)?));
                continue;
            }
            let (mut reads, mut buffers) = (node.inputs.clone(), spare_buffer..);
            let mut add_slot = |slot| {
                slots.push(Some(Slot { buffer: buffers.next().expect("they never end"), ..slot }));
                slots.len() - 1
            };
            let kernel = match &node.op {
                Op::Input | Op::Send(_) | Op::Receive(_) | Op::Copy => continue,
                Op::Host(Closure(kernel)) => kernel.clone(),
                Op::Embed(table) => gemm::embed(node, packer.pack(table, false, pool)?),
                Op::MatMul(matmul) => {
                    let weights = packer.pack(&matmul.weights, matmul.gate.is_some(), pool)?;
                    let is_rounded = node.takes_rounded(nodes);
                    let (kernel, columns) = gemm::pack_input(isa, node, is_rounded, &weights);
                    let packed = add_slot(Slot { columns, ..Slot::of(node) });
                    tile_tasks.push(TileTask::new(kernel, reads.clone(), packed));
                    reads[0] = packed;
                    gemm::multiply(isa, matmul, weights, &reads)?
                }
                Op::Experts(op) => {
                    let weights = (0..op.count)
                        .map(|it| packer.pack(&op.matrix(it), op.gate.is_some(), pool));
                    let weights = weights.collect::<Result<_, _>>()?;
                    tile_tasks.extend(experts::tasks(isa, (nodes, id), op, weights, add_slot)?);
                    work[id] = Work::Tiles(first_task..tile_tasks.len());
                    continue;
                }
                Op::Array(op) => {
                    let (kernel, by_items) = arrays::kernel(isa, node, op)?;
                    slots.push(Some(by_items));
                    tile_tasks.push(TileTask::new(kernel, reads, slots.len() - 1));
                    work[id] = Work::Tiles(first_task..tile_tasks.len());
                    continue;
                }
                Op::Route(routing) => experts::route(node, routing)?,
                Op::Round => gemm::round(isa, node),
                Op::RmsNorm(norm) => elementwise::rms_norm(isa, node, norm)?,
                Op::RopeAngles(rotation) => kv_cache::rope_angles(node, rotation.clone()),
                &Op::Rope(head_dim) => kv_cache::rope(node, head_dim),
                Op::StoreKv(store) => caches.store(isa, node, store)?,
                Op::Attention(op) => {
                    let (cpu, heads) = ((isa, pool.threads()), caches.heads(&op.cache)?);
                    tile_tasks.extend(attention::tasks(cpu, (nodes, id), op, heads, add_slot)?);
                    work[id] = Work::Tiles(first_task..tile_tasks.len());
                    continue;
                }
                Op::CausalConvolution(layer) => recurrent::convolve(isa, node, layer)?,
                Op::DeltaRule(rule) => recurrent::delta_rule(isa, nodes, node, rule)?,
                Op::Add => elementwise::add(node),
                Op::Bias(bias) => elementwise::bias(node, bias.read_all()?),
                Op::Relu => elementwise::relu(node),
                &Op::Gated(gate) => elementwise::gated(isa, node, gate),
                &Op::Scale(factor) => elementwise::scale(node, factor),
                &Op::SoftCap(cap) => elementwise::soft_cap(isa, node, cap),
                &Op::Shuffle(sides) => elementwise::shuffle(node, sides),
                &Op::Columns(first) => elementwise::columns(node, first),
                Op::Concat => elementwise::concat(node),
                Op::Gather => elementwise::gather(node),
                Op::LastRows => elementwise::last_rows(node, nodes[node.inputs[0]].rows),
                Op::Convolution(_) | Op::MaxPool(_) | Op::GlobalAveragePool => {
                    unreachable!("they are image tasks")
                }
            };
            tile_tasks.push(TileTask::new(kernel, reads, id));
            work[id] = Work::Tiles(first_task..tile_tasks.len());
        }
        let memory = Memory::new(slots, &tile_tasks, pool)?;
        self.loaded = Some(Loaded { memory, aside: None, tile_tasks, work, image_kernels });
        Ok(())
    }

    fn set_rows(&mut self, counts: &[usize]) -> Result<(), Error> {
        self.loaded().memory.set_counts(counts);
        Ok(())
    }

    fn write(&mut self, node: NodeId, words: &[u32]) -> Result<(), Error> {
        self.words_mut(node).copy_from_slice(words);
        Ok(())
    }

    fn run(
        &mut self,
        nodes: &[NodeId],
        pool: &mut Pool,
        meanwhile: &mut dyn FnMut(),
    ) -> Result<(), Error> {
        let Loaded { memory, tile_tasks, work, image_kernels, .. } = self.loaded();
        let tiles = |node: NodeId| match &work[node] {
            Work::Tiles(tasks) => Some(tasks.clone()),
            Work::Images(_) => None,
        };
        for job in nodes.chunk_by(|&a, &b| tiles(a).and(tiles(b)).is_some()) {
            if let (Work::Images(task), Some(kernels)) = (&work[job[0]], &mut *image_kernels) {
                task.run(memory, kernels, pool)?;
                meanwhile();
            } else {
                let tasks = job.iter().filter_map(|&node| tiles(node)).flatten();
                memory.fill_tiles(tile_tasks, tasks, pool, &mut *meanwhile);
            }
        }
        Ok(())
    }

    fn read(&mut self, node: NodeId, words: &mut [u32]) -> Result<(), Error> {
        words.copy_from_slice(self.words(node));
        Ok(())
    }
}

impl fmt::Debug for Cpu {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_tuple("Cpu").field(&self.isa).finish()
    }
}

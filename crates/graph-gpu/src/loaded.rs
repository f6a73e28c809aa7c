//! A graph's share of a GPU's memory: tensors, weights, KV caches and scratch.

use std::collections::BTreeMap;
use std::f64::consts::TAU;
use std::ops::Range;

use bytemuck::cast_slice;
use cpu_kernels::{Isa, PANEL_ROWS};
use graph::op::{KvCache, Matrix, Op, StoreKv};
use graph::{Node, NodeId};
use sched::Pool;

use crate::error::failed_to;
use crate::weights::Layout;
use crate::{Driver, Error, attention, products};

/// The words from one row of a tensor to the next. Each row starts a line of 16 bytes.
pub(crate) fn stride(node: &Node) -> usize {
    node.columns().next_multiple_of(4)
}

pub(crate) fn tensor_words(node: &Node) -> usize {
    node.shape.batch.saturating_mul(stride(node))
}

/// Everything goes by the index of its buffer. Those of the tensors come first.
#[derive(Default)]
pub(crate) struct Loaded {
    pub nodes: BTreeMap<NodeId, Node>,
    pub matrices: BTreeMap<NodeId, GpuMatrix>,
    /// A node's bias, gains or frequencies.
    pub constants: BTreeMap<NodeId, usize>,
    /// The keys and the values, by the cache's id.
    pub caches: BTreeMap<usize, [usize; 2]>,
    /// The input of the product that runs next.
    pub prepared: usize,
    /// What attention that is split over groups has found.
    pub partials: usize,
}

#[derive(Clone)]
pub(crate) struct GpuMatrix {
    pub layout: Layout,
    /// Its rows, in as many buffers as they need. A gate and its value are neighbours.
    pub parts: Vec<(Range<usize>, usize)>,
}

pub(crate) struct Loader<'a, D: Driver> {
    pub driver: &'a mut D,
    pub buffers: &'a mut Vec<D::Buffer>,
    pub isa: Isa,
    pub pool: &'a mut Pool,
}

type Result<T> = std::result::Result<T, graph::Error>;

impl<D: Driver> Loader<'_, D> {
    /// What cannot be split goes first, so that it is refused before any weights are read.
    pub fn load(mut self, nodes: &[Node], own: &[NodeId]) -> Result<Loaded> {
        let mut loaded = Loaded::default();
        let (mut prepared, mut partials) = (0, 0);
        for node in own.iter().map(|&id| &nodes[id]) {
            if node.buffer == self.buffers.len() {
                self.allocate("a tensor", tensor_words(node))?;
            }
            match &node.op {
                Op::MatMul(matmul) => {
                    prepared = prepared.max(products::prepared_words(node, matmul));
                }
                Op::Attention(cache) => {
                    let tables = &nodes[node.inputs[2]];
                    partials =
                        partials.max(attention::partial_words(self.driver, node, cache, tables));
                }
                _ => {}
            }
        }
        loaded.prepared = self.allocate("a product's input", prepared)?;
        loaded.partials = self.allocate("attention's partial sums", partials)?;
        for &id in own {
            if let Op::StoreKv(StoreKv { cache, .. }) = &nodes[id].op {
                loaded.caches.insert(cache.id, self.cache(cache)?);
            }
        }

        let mut ungated = Vec::<(&Matrix, GpuMatrix)>::new();
        for &id in own {
            let node = &nodes[id];
            if let Some(words) = constants(nodes, node)? {
                let buffer = self.upload("a vector of weights", &words)?;
                loaded.constants.insert(id, buffer);
            }
            loaded.nodes.insert(id, node.clone());
            let matrix = match &node.op {
                Op::MatMul(matmul) if matmul.gated => {
                    self.matrix(&matmul.weights, Some(node.columns()))?
                }
                Op::MatMul(graph::op::MatMul { weights, .. }) | Op::Embed(weights) => {
                    let known = ungated.iter().find(|(other, _)| other.is_same_as(weights));
                    let matrix = match known {
                        Some((_, matrix)) => matrix.clone(),
                        None => self.matrix(weights, None)?,
                    };
                    ungated.push((weights, matrix.clone()));
                    matrix
                }
                _ => continue,
            };
            loaded.matrices.insert(id, matrix);
        }
        Ok(loaded)
    }

    fn cache(&mut self, cache: &KvCache) -> Result<[usize; 2]> {
        let words = attention::cache_words(cache);
        Ok([self.allocate("a KV cache's keys", words)?, self.allocate("its values", words)?])
    }

    fn matrix(&mut self, matrix: &Matrix, gated_outputs: Option<usize>) -> Result<GpuMatrix> {
        const HALF: usize = PANEL_ROWS / 2;
        let weights = matrix.read(gated_outputs.is_some(), self.isa, self.pool)?;
        let layout = Layout::new(weights.format(), weights.columns());
        let source_row = |row: usize| match gated_outputs {
            Some(_) => row / PANEL_ROWS * PANEL_ROWS + row % 2 * HALF + row / 2 % HALF,
            None => row,
        };
        let all = gated_outputs.map_or(weights.rows(), |outputs| 2 * outputs);
        let most = layout.rows_within(self.driver.limits().largest_buffer);
        let parts = (0..all).step_by(most).map(|first| {
            let rows = first..all.min(first + most);
            let words = layout.pack(&weights, rows.clone(), source_row, self.pool);
            Ok((rows, self.upload("four rows of weights", &words)?))
        });
        Ok(GpuMatrix { layout, parts: parts.collect::<Result<_>>()? })
    }

    fn upload(&mut self, what: &'static str, words: &[u32]) -> Result<usize> {
        let buffer = self.allocate(what, words.len())?;
        let outcome = self.driver.upload(words, &self.buffers[buffer]);
        outcome.map(|()| buffer).map_err(|cause| failed_to("take weights", self.driver, cause))
    }

    fn allocate(&mut self, what: &'static str, words: usize) -> Result<usize> {
        let most = self.driver.limits().largest_buffer;
        if words > most {
            let [bytes, most] = [words, most].map(|words| words.saturating_mul(size_of::<u32>()));
            return Err(Error::TooLarge { gpu: self.driver.name(), what, bytes, most }.into());
        }
        // Whole lines, as kernels may read them.
        let buffer = self.driver.allocate(words.max(1).next_multiple_of(4));
        self.buffers.push(buffer.map_err(|cause| failed_to("find memory", self.driver, cause))?);
        Ok(self.buffers.len() - 1)
    }
}

/// As the node's kernel reads them, and filled up with zeros to whole lines.
fn constants(nodes: &[Node], node: &Node) -> Result<Option<Vec<u32>>> {
    let bits = |values: Vec<f32>| cast_slice(&values).to_vec();
    let mut words = match &node.op {
        Op::MatMul(matmul) if !matmul.epilogue.bias.is_empty() => {
            bits(matmul.epilogue.read_bias()?)
        }
        Op::Bias(bias) => bits(bias.read_all()?),
        Op::RmsNorm(norm) => bits(norm.gains.read_all()?),
        Op::RopeAngles(frequencies) => {
            let turns =
                frequencies.iter().map(|it| ((it / TAU).rem_euclid(1.0) * 2_f64.powi(64)) as u64);
            turns.flat_map(|turns| [turns as u32, (turns >> 32) as u32]).collect()
        }
        Op::StoreKv(StoreKv { cache, first_columns, norms, .. }) => {
            let (mut projections, mut gains) = (Vec::new(), Vec::new());
            for ((&input, &first), norm) in node.inputs.iter().zip(first_columns).zip(norms) {
                let epsilon = norm.as_ref().map_or(0, |norm| norm.epsilon.to_bits());
                projections.extend([
                    stride(&nodes[input]) as u32,
                    first as u32,
                    norm.is_some().into(),
                    epsilon,
                ]);
                gains.extend(match norm {
                    Some(norm) => norm.gains.read_all()?,
                    None => vec![1.0; cache.head_dim],
                });
            }
            [projections, bits(gains)].concat()
        }
        _ => return Ok(None),
    };
    words.resize(words.len().max(1).next_multiple_of(4), 0);
    Ok(Some(words))
}

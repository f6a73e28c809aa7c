//! A graph's share of a GPU's memory: tensors, weights, KV caches and scratch.

use std::collections::BTreeMap;
use std::f64::consts::TAU;
use std::ops::Range;

use bytemuck::cast_slice;
use cpu_kernels::{Isa, PANEL_ROWS};
use graph::op::{Attention, Experts, KvCache, Matrix, Op, StoreKv};
use graph::{Node, NodeId, Parameter};
use sched::Pool;

use crate::buffers::Buffers;
use crate::weights::{Layout, level_numbers};
use crate::{Driver, attention, experts, products, recurrent};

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
    /// Those of the recurrent nodes.
    pub states: BTreeMap<NodeId, usize>,
    /// The input of the product that runs next.
    pub prepared: usize,
    /// What attention that is split over groups has found, or the experts before they are combined.
    pub partials: usize,
}

#[derive(Clone)]
pub(crate) struct GpuMatrix {
    pub layout: Layout,
    pub levels: [usize; 5],
    /// Its rows, in as many buffers as they need. A gate and its value are neighbours.
    pub parts: Vec<(Range<usize>, usize)>,
}

pub(crate) struct Loader<'a, D: Driver> {
    pub buffers: Buffers<'a, D>,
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
            if node.buffer == self.buffers.all.len() {
                self.buffers.allocate("a tensor", tensor_words(node))?;
            }
            match &node.op {
                Op::MatMul(matmul) => {
                    prepared = prepared.max(products::prepared_words(node, matmul));
                }
                Op::Experts(op) => {
                    let [input, products] = experts::scratch_words(node, op);
                    (prepared, partials) = (prepared.max(input), partials.max(products));
                }
                Op::Attention(Attention { cache, .. }) => {
                    let tables = &nodes[node.inputs[2]];
                    partials = partials.max(attention::partial_words(
                        self.buffers.driver,
                        node,
                        cache,
                        tables,
                    ));
                }
                _ => {}
            }
        }
        loaded.prepared = self.buffers.allocate("a product's input", prepared)?;
        loaded.partials = self.buffers.allocate("attention's partial sums", partials)?;
        for &id in own {
            if let Op::StoreKv(StoreKv { cache, .. }) = &nodes[id].op {
                loaded.caches.insert(cache.id, self.cache(cache)?);
            }
            if let Some([cells, depth]) = recurrent::state_shape(&nodes[id].op) {
                let words = cells.saturating_mul(depth * nodes[id].columns());
                loaded.states.insert(id, self.buffers.allocate("a layer's states", words)?);
            }
        }

        let mut ungated = Vec::<(&Matrix, GpuMatrix)>::new();
        for &id in own {
            let node = &nodes[id];
            if let Some(words) = constants(nodes, node)? {
                let buffer = self.buffers.upload("a vector of weights", &words)?;
                loaded.constants.insert(id, buffer);
            }
            loaded.nodes.insert(id, node.clone());
            let matrix = match &node.op {
                Op::Experts(op) => self.experts(op)?,
                Op::MatMul(matmul) if matmul.gate.is_some() => {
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
        Ok([
            self.buffers.allocate("a KV cache's keys", words)?,
            self.buffers.allocate("its values", words)?,
        ])
    }

    fn matrix(&mut self, matrix: &Matrix, gated_outputs: Option<usize>) -> Result<GpuMatrix> {
        let weights = matrix.read(gated_outputs.is_some(), self.isa, self.pool)?;
        let layout = Layout::new(weights.format(), weights.columns());
        let source = |row| Some((&*weights, source_row(row, gated_outputs.is_some())));
        let all = gated_outputs.map_or(weights.rows(), |outputs| 2 * outputs);
        let most = layout.rows_within(self.buffers.driver.limits().largest_buffer);
        let parts = (0..all).step_by(most).map(|first| {
            let rows = first..all.min(first + most);
            let words = layout.pack(rows.clone(), source, self.pool);
            Ok((rows, self.buffers.upload("four rows of weights", &words)?))
        });
        Ok(GpuMatrix {
            layout,
            levels: level_numbers(&weights),
            parts: parts.collect::<Result<_>>()?,
        })
    }

    /// Each part has whole experts.
    fn experts(&mut self, op: &Experts) -> Result<GpuMatrix> {
        let (layout, own_rows) = (Layout::new(op.format(), op.inputs()), experts::weight_rows(op));
        let most =
            (layout.rows_within(self.buffers.driver.limits().largest_buffer) / own_rows).max(1);
        let (mut matrix, is_gated) =
            (GpuMatrix { layout, levels: [0; 5], parts: Vec::new() }, op.gate.is_some());
        for first in (0..op.count).step_by(most) {
            let own = first..op.count.min(first + most);
            let all =
                own.clone().map(|expert| op.matrix(expert).read(is_gated, self.isa, self.pool));
            let (all, rows) =
                (all.collect::<Result<Vec<_>>>()?, own.start * own_rows..own.end * own_rows);
            let source = |row: usize| {
                let is_used = row % own_rows < op.outputs.len() * op.weights.len();
                is_used
                    .then(|| (&*all[row / own_rows - first], source_row(row % own_rows, is_gated)))
            };
            let words = layout.pack(rows.clone(), source, self.pool);
            matrix.levels = level_numbers(&all[0]);
            matrix.parts.push((rows, self.buffers.upload("an expert", &words)?));
        }
        Ok(matrix)
    }
}

/// Where the CPU has a row. There a panel has its gates first, and then their values.
fn source_row(row: usize, is_gated: bool) -> usize {
    const HALF: usize = PANEL_ROWS / 2;
    if is_gated { row / PANEL_ROWS * PANEL_ROWS + row % 2 * HALF + row / 2 % HALF } else { row }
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
        Op::Route(routing) => {
            let ones = || Ok(vec![1.0; nodes[node.inputs[0]].columns()]);
            bits(routing.gains.as_ref().map_or_else(ones, Parameter::read_all)?)
        }
        Op::Experts(op) if !op.biases.is_empty() => {
            let (own_rows, parts) = (experts::weight_rows(op), op.biases.len());
            let mut all = vec![0.0; op.count * own_rows];
            for (part, bias) in op.biases.iter().enumerate() {
                for (own, stored) in
                    all.chunks_mut(own_rows).zip(bias.read_all()?.chunks(op.all_outputs()))
                {
                    let own = own[part..].iter_mut().step_by(parts);
                    own.zip(&stored[op.outputs.clone()]).for_each(|(own, stored)| *own = *stored);
                }
            }
            bits(all)
        }
        Op::Attention(Attention { scoring, .. }) => match &scoring.sinks {
            Some(sinks) => bits(sinks.read_all()?),
            None => return Ok(None),
        },
        Op::CausalConvolution(layer) => bits(layer.taps.read_all()?),
        Op::DeltaRule(rule) => bits([rule.rates.read_all()?, rule.biases.read_all()?].concat()),
        Op::RopeAngles(rotation) => {
            let turns = rotation
                .frequencies
                .iter()
                .map(|it| ((it / TAU).rem_euclid(1.0) * 2_f64.powi(64)) as u64);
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

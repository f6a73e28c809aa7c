//! The operations as they are defined: slowly, in double precision, and with nothing fused.

use std::collections::BTreeMap;

use conv::reference;
use cpu_kernels::{Arena, PAGE_POSITIONS, Weights};

use super::Run;
use crate::op::{KvCache, MatMul, Matrix, Op};
use crate::{Error, Graph, Node, Paging};

/// A key and a value, of all heads.
type Entry = [Vec<f64>; 2];

pub(super) struct Reference<'a> {
    graph: &'a Graph,
    counts: Vec<usize>,
    /// For each node, row by row.
    tensors: Vec<Vec<f64>>,
    /// By the cache's id and the page.
    pages: BTreeMap<[usize; 2], [Entry; PAGE_POSITIONS]>,
}

impl<'a> Reference<'a> {
    pub fn new(graph: &'a Graph) -> Self {
        let (counts, tensors) = (graph.capacities.clone(), vec![Vec::new(); graph.nodes.len()]);
        Self { graph, counts, tensors, pages: BTreeMap::new() }
    }

    pub fn run(&mut self, Run { counts, floats, integers }: &Run) -> Result<&[Vec<f64>], Error> {
        counts.iter().for_each(|&(rows, count)| self.counts[rows.0] = count);
        floats.iter().for_each(|(input, values)| self.tensors[input.node] = widen(values));
        integers.iter().for_each(|(input, values)| self.tensors[input.node] = widen(values));
        for (id, node) in self.graph.nodes.iter().enumerate() {
            if !matches!(node.op, Op::Input) {
                let weights = self.weights(&node.op)?;
                let rows = (0..self.counts[node.rows.0]).map(|row| self.row(node, row, &weights));
                self.tensors[id] = rows.collect::<Result<Vec<_>, _>>()?.concat();
            }
        }
        Ok(&self.tensors)
    }

    /// As a device has them: rounded to their format.
    fn weights(&self, op: &Op) -> Result<Vec<f64>, Error> {
        let matrix = match op {
            Op::Embed(Matrix::Stacked(parts))
            | Op::MatMul(MatMul { weights: Matrix::Stacked(parts), .. }) => &parts[0],
            Op::RmsNorm(norm) => return Ok(widen(&norm.gains.read_all()?)),
            Op::Bias(bias) => return Ok(widen(&bias.read_all()?)),
            _ => return Ok(Vec::new()),
        };
        let (mut values, columns) = (matrix.read_all()?, matrix.columns());
        let mut weights =
            Weights::zeroed(&mut Arena::new(), matrix.format(), matrix.rows(), columns)
                .map_err(|_| Error::NoRoomFor("the weights"))?;
        for mut panel in weights.panels_mut() {
            let rows = panel.rows();
            panel.fill(self.graph.isa(), &values[rows.start * columns..rows.end * columns]);
        }
        values
            .chunks_mut(columns)
            .enumerate()
            .for_each(|(row, values)| weights.copy_row(row, values));
        Ok(widen(&values))
    }

    fn row(&mut self, node: &Node, row: usize, weights: &[f64]) -> Result<Vec<f64>, Error> {
        let (nodes, tensors, columns) = (&self.graph.nodes, &self.tensors, node.columns());
        let row_of = |at: usize, row: usize| {
            let len = nodes[node.inputs[at]].columns();
            &tensors[node.inputs[at]][row * len..][..len]
        };
        let input = |at| row_of(at, row);
        let pairs = || input(0).iter().zip(input(1));
        let image = || Vec::from_iter(input(0).iter().map(|&value| value as f32));
        let image_shape = nodes[node.inputs[0]].shape.with_batch(1);
        Ok(match &node.op {
            Op::Embed(_) => weights[input(0)[0] as usize * columns..][..columns].to_vec(),
            Op::MatMul(_) => weights.chunks(input(0).len()).map(|row| dot(row, input(0))).collect(),
            Op::RmsNorm(norm) => (input(0).chunks(weights.len()))
                .flat_map(|head| {
                    let rms =
                        (dot(head, head) / head.len() as f64 + f64::from(norm.epsilon)).sqrt();
                    head.iter().zip(weights).map(move |(value, gain)| value / rms * gain)
                })
                .collect(),
            Op::RopeAngles(frequencies) => {
                let angles = frequencies.iter().map(|frequency| frequency * input(0)[1]);
                angles.clone().map(f64::cos).chain(angles.map(f64::sin)).collect()
            }
            Op::Rope => {
                input(0).chunks(input(1).len()).flat_map(|head| rotate(head, input(1))).collect()
            }
            Op::StoreKv(store) => {
                let [sequence, position, source] = [0, 1, 2].map(|at| input(3)[at] as usize);
                let page =
                    [store.cache.id, row_of(4, sequence)[position / PAGE_POSITIONS] as usize];
                if source != Paging::NO_PAGE as usize {
                    self.pages.insert(page, self.pages[&[store.cache.id, source]].clone());
                }
                self.pages.entry(page).or_default()[position % PAGE_POSITIONS] =
                    [1, 2].map(|at| input(at).to_vec());
                input(0).to_vec()
            }
            Op::Attention(cache) => {
                let table = row_of(2, input(1)[0] as usize);
                let visible = Vec::from_iter((0..=input(1)[1] as usize).map(|position| {
                    let page = table[position / PAGE_POSITIONS] as usize;
                    &self.pages[&[cache.id, page]][position % PAGE_POSITIONS]
                }));
                attend(cache, input(0), &visible)
            }
            Op::Add => pairs().map(|(x, y)| x + y).collect(),
            Op::Bias(_) => {
                let pixels = columns / weights.len();
                input(0).iter().enumerate().map(|(at, x)| x + weights[at / pixels]).collect()
            }
            Op::Relu => input(0).iter().map(|x| x.max(0.0)).collect(),
            Op::SwiGlu => {
                pairs().map(|(gate, value)| gate / (1.0 + (-gate).exp()) * value).collect()
            }
            Op::Gather => row_of(0, input(1)[0] as usize).to_vec(),
            Op::LastRows => {
                let skipped = self.counts[nodes[node.inputs[0]].rows.0] - self.counts[node.rows.0];
                row_of(0, skipped + row).to_vec()
            }
            Op::Convolution(layer) => {
                layer.with_layer(|layer| Ok(reference::convolve(layer, &image(), None)))?
            }
            Op::MaxPool(pooling) => reference::max_pool(pooling, image_shape, &image())?,
            Op::GlobalAveragePool => reference::global_average_pool(image_shape, &image()),
            other => unreachable!("no case is built with {}", other.name()),
        })
    }
}

fn widen<T: Copy + Into<f64>>(values: &[T]) -> Vec<f64> {
    values.iter().map(|&value| value.into()).collect()
}

fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

fn rotate(head: &[f64], angles: &[f64]) -> Vec<f64> {
    let (half, mut rotated) = (head.len() / 2, head.to_vec());
    for pair in 0..half {
        let (cos, sin) = (angles[pair], angles[half + pair]);
        rotated[pair] = head[pair] * cos - head[half + pair] * sin;
        rotated[half + pair] = head[half + pair] * cos + head[pair] * sin;
    }
    rotated
}

fn attend(
    &KvCache { heads, head_dim, .. }: &KvCache,
    queries: &[f64],
    visible: &[&Entry],
) -> Vec<f64> {
    let group = queries.len() / head_dim / heads;
    let each = queries.chunks(head_dim).enumerate().flat_map(|(head, query)| {
        let first = head / group * head_dim;
        let score = |[key, _]: &&Entry| dot(query, &key[first..]) / (head_dim as f64).sqrt();
        let weights = Vec::from_iter(visible.iter().map(score).map(f64::exp));
        (first..first + head_dim).map(move |at| {
            let values = Vec::from_iter(visible.iter().map(|[_, value]| value[at]));
            dot(&weights, &values) / weights.iter().sum::<f64>()
        })
    });
    each.collect()
}

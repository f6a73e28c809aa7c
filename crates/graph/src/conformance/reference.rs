//! The operations as they are defined: slowly, in double precision, and with nothing fused.

use std::collections::BTreeMap;

use conv::reference;
use cpu_kernels::{Arena, PAGE_POSITIONS, Weights};

use super::Run;
use super::array_reference::{apply, through};
use crate::array::ArrayOp;
use crate::op::{
    Attention, DeltaRule, Experts, Gate, KvCache, MatMul, Matrix, Op, Routing, Scoring,
};
use crate::{Error, Graph, Node, NodeId, Paging, States};

/// A key and a value, of all heads.
type Entry = [Vec<f64>; 2];

pub(super) struct Reference<'a> {
    graph: &'a Graph,
    counts: Vec<usize>,
    /// For each node, row by row.
    tensors: Vec<Vec<f64>>,
    /// By the cache's id and the page.
    pages: BTreeMap<[usize; 2], [Entry; PAGE_POSITIONS]>,
    /// By the node and the cell.
    states: BTreeMap<[usize; 2], Vec<f64>>,
}

impl<'a> Reference<'a> {
    pub fn new(graph: &'a Graph) -> Self {
        let (counts, tensors) = (graph.capacities.clone(), vec![Vec::new(); graph.nodes.len()]);
        Self { graph, counts, tensors, pages: BTreeMap::new(), states: BTreeMap::new() }
    }

    pub fn run(&mut self, Run { counts, floats, integers }: &Run) -> Result<&[Vec<f64>], Error> {
        counts.iter().for_each(|&(rows, count)| self.counts[rows.0] = count);
        floats.iter().for_each(|(input, values)| self.tensors[input.node] = widen(values));
        integers.iter().for_each(|(input, values)| self.tensors[input.node] = widen(values));
        for (id, node) in self.graph.nodes.iter().enumerate() {
            if let Op::Array(op) = &node.op {
                let items = (0..self.counts[op.items.0]).map(|item| self.item(node, op, item));
                self.tensors[id] = items.collect::<Result<Vec<_>, _>>()?.concat();
            } else if !matches!(node.op, Op::Input) {
                let weights = self.weights(&node.op)?;
                let rows = (0..self.counts[node.rows.0]).map(|row| self.row(id, row, &weights));
                self.tensors[id] = rows.collect::<Result<Vec<_>, _>>()?.concat();
            }
        }
        Ok(&self.tensors)
    }

    fn item(&self, node: &Node, op: &ArrayOp, item: usize) -> Result<Vec<f64>, Error> {
        let mut inputs = node.inputs.iter().map(|&input| &self.tensors[input]);
        let operands = op.operands.iter().map(|(view, constant)| {
            let Some(constant) = constant else {
                let all = inputs.next().expect("each other operand has one");
                return Ok(through(view, &all[item * all.len() / self.counts[op.items.0]..]));
            };
            Ok(through(view, &widen(&constant.read_all()?)))
        });
        Ok(apply(&op.function, &operands.collect::<Result<Vec<_>, Error>>()?))
    }

    /// As a device has them: rounded to their format.
    fn weights(&self, op: &Op) -> Result<Vec<f64>, Error> {
        let matrix = match op {
            Op::Embed(Matrix::Stacked(parts))
            | Op::MatMul(MatMul { weights: Matrix::Stacked(parts), .. }) => &parts[0],
            Op::Experts(experts) => &experts.weights[0],
            Op::CausalConvolution(layer) => return Ok(widen(&layer.taps.read_all()?)),
            Op::DeltaRule(rule) => {
                return Ok(widen(&[rule.rates.read_all()?, rule.biases.read_all()?].concat()));
            }
            Op::Route(Routing { gains: Some(vector), .. })
            | Op::Attention(Attention { scoring: Scoring { sinks: Some(vector), .. }, .. }) => {
                return Ok(widen(&vector.read_all()?));
            }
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

    fn row(&mut self, id: NodeId, row: usize, weights: &[f64]) -> Result<Vec<f64>, Error> {
        let node: &Node = &self.graph.nodes[id];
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
            Op::Route(routing) => route(routing, input(0), weights),
            Op::Experts(experts) => {
                let bias = experts.biases.first().map(|bias| bias.read_all()).transpose()?;
                multiply(experts, (weights, &widen(&bias.unwrap_or_default())), input(0), input(1))
            }
            Op::RopeAngles(rotation) => {
                let angles = rotation.frequencies.iter().map(|frequency| frequency * input(0)[1]);
                let periods = (input(0)[1] / f64::from(rotation.period)).floor();
                let growth = 1.0 + f64::from(rotation.growth) * (1.0 + periods).ln();
                let both = angles.clone().map(f64::cos).chain(angles.map(f64::sin));
                both.map(|value| value * f64::from(rotation.amplitude) * growth).collect()
            }
            &Op::Rope(head_dim) => {
                input(0).chunks(head_dim).flat_map(|head| rotate(head, input(1))).collect()
            }
            Op::CausalConvolution(_) | Op::DeltaRule(_) => {
                let [from, to] = [0, 1].map(|at| input(node.inputs.len() - 1)[at] as usize);
                let is_fresh = from == States::FRESH as usize;
                let mut state =
                    if is_fresh { Vec::new() } else { self.states[&[id, from]].clone() };
                let output = match &node.op {
                    Op::DeltaRule(rule) => {
                        delta_rule(rule, weights, std::array::from_fn(input), &mut state)
                    }
                    _ => convolve(weights, input(0), &mut state),
                };
                self.states.insert([id, to], state);
                output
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
            Op::Attention(Attention { cache, scoring }) => {
                let (table, end) = (row_of(2, input(1)[0] as usize), input(1)[1] as usize + 1);
                let start = end.saturating_sub(scoring.window.unwrap_or(end));
                let visible = Vec::from_iter((start..end).map(|position| {
                    let page = table[position / PAGE_POSITIONS] as usize;
                    &self.pages[&[cache.id, page]][position % PAGE_POSITIONS]
                }));
                attend(cache, (scoring.scale.into(), weights), input(0), &visible)
            }
            Op::Add => pairs().map(|(x, y)| x + y).collect(),
            Op::Bias(_) => {
                let pixels = columns / weights.len();
                input(0).iter().enumerate().map(|(at, x)| x + weights[at / pixels]).collect()
            }
            Op::Relu => input(0).iter().map(|x| x.max(0.0)).collect(),
            &Op::Gated(kind) => input(0)
                .iter()
                .cycle()
                .zip(input(1))
                .map(|(&gate, &value)| gated(kind, gate, value))
                .collect(),
            &Op::Scale(factor) => input(0).iter().map(|x| x * f64::from(factor)).collect(),
            &Op::SoftCap(cap) => {
                input(0).iter().map(|x| (x / f64::from(cap)).tanh() * f64::from(cap)).collect()
            }
            &Op::Columns(first) => input(0)[first..first + columns].to_vec(),
            &Op::Shuffle([groups, heads]) => {
                let all = Vec::from_iter(input(0).chunks(columns / groups / heads));
                (0..heads)
                    .flat_map(|head| all[head..].iter().step_by(heads))
                    .flat_map(|it| it.to_vec())
                    .collect()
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
    let (half, mut rotated) = (angles.len() / 2, head.to_vec());
    for pair in 0..half {
        let (cos, sin) = (angles[pair], angles[half + pair]);
        rotated[pair] = head[pair] * cos - head[half + pair] * sin;
        rotated[half + pair] = head[half + pair] * cos + head[pair] * sin;
    }
    rotated
}

fn attend(
    &KvCache { heads, head_dim, .. }: &KvCache,
    (scale, sinks): (f64, &[f64]),
    queries: &[f64],
    visible: &[&Entry],
) -> Vec<f64> {
    let group = queries.len() / head_dim / heads;
    let each = queries.chunks(head_dim).enumerate().flat_map(|(head, query)| {
        let first = head / group * head_dim;
        let score = |[key, _]: &&Entry| dot(query, &key[first..]) * scale;
        let weights = Vec::from_iter(visible.iter().map(score).map(f64::exp));
        (first..first + head_dim).map(move |at| {
            let values = Vec::from_iter(visible.iter().map(|[_, value]| value[at]));
            dot(&weights, &values)
                / (weights.iter().sum::<f64>() + sinks.get(head).map_or(0.0, |it| it.exp()))
        })
    });
    each.collect()
}

fn sigmoid(x: f64) -> f64 {
    1.0 / (1.0 + (-x).exp())
}

fn gated(kind: Gate, gate: f64, value: f64) -> f64 {
    match kind {
        Gate::Silu => gate * sigmoid(gate) * value,
        Gate::Sigmoid => sigmoid(gate) * value,
        Gate::Gelu => {
            let inner = std::f64::consts::FRAC_2_PI.sqrt() * (gate + 0.044715 * gate.powi(3));
            gate / 2.0 * (1.0 + inner.tanh()) * value
        }
        Gate::Clamped { steepness, limit } => {
            let (gate, limit) = (gate.min(limit.into()), f64::from(limit));
            gate * sigmoid(f64::from(steepness) * gate) * (value.clamp(-limit, limit) + 1.0)
        }
        other => unreachable!("no case is built with {other:?}"),
    }
}

fn route(&Routing { chosen, normalises, .. }: &Routing, scores: &[f64], gains: &[f64]) -> Vec<f64> {
    let mut experts = Vec::from_iter(0..scores.len());
    experts.sort_by(|&a, &b| scores[b].total_cmp(&scores[a]));
    let rivals = &experts[..if normalises { chosen } else { scores.len() }];
    let total: f64 = rivals.iter().map(|&expert| scores[expert].exp()).sum();
    let weight = |&expert: &usize| scores[expert].exp() / total * gains.get(expert).unwrap_or(&1.0);
    experts[..chosen]
        .iter()
        .map(|&expert| expert as f64)
        .chain(experts[..chosen].iter().map(weight))
        .collect()
}

fn multiply(
    experts: &Experts,
    (weights, bias): (&[f64], &[f64]),
    x: &[f64],
    routes: &[f64],
) -> Vec<f64> {
    let (chosen, inputs, outputs) = (experts.chosen, experts.inputs(), experts.all_outputs());
    let spread = |choice: usize, at: usize| {
        (at / Experts::BLOCK * chosen + choice) * Experts::BLOCK + at % Experts::BLOCK
    };
    let mut result = vec![0.0; experts.columns_of(0..outputs).end];
    for choice in 0..chosen {
        let own = Vec::from_iter(
            (0..inputs).map(|at| x[if experts.combines { spread(choice, at) } else { at }]),
        );
        for output in 0..outputs {
            let row = routes[choice] as usize * outputs + output;
            let sum = dot(&own, &weights[row * inputs..]) + bias.get(row).unwrap_or(&0.0);
            match experts.combines {
                true => result[output] += routes[chosen + choice] * sum,
                false => result[spread(choice, output)] = sum,
            }
        }
    }
    result
}

/// `past` has all earlier rows of the sequence.
fn convolve(taps: &[f64], x: &[f64], past: &mut Vec<f64>) -> Vec<f64> {
    past.extend(x);
    let each = taps.chunks(taps.len() / x.len()).enumerate().map(|(channel, taps)| {
        let sum: f64 =
            past.rchunks(x.len()).zip(taps.iter().rev()).map(|(row, tap)| row[channel] * tap).sum();
        sum * sigmoid(sum)
    });
    each.collect()
}

/// `state` has a row for each value of each head. `constants` are the rates, and then the biases.
fn delta_rule(
    rule @ &DeltaRule { key_dim, value_dim, .. }: &DeltaRule,
    constants: &[f64],
    [queries, keys, values, decays, strengths]: [&[f64]; 5],
    state: &mut Vec<f64>,
) -> Vec<f64> {
    state.resize(values.len() * key_dim, 0.0);
    let each = state.chunks_mut(key_dim).enumerate().map(|(at, row)| {
        let head = at / value_dim;
        let [query, key] = [queries, keys].map(|all| {
            let own = &all[head / (rule.heads() * key_dim / keys.len()) * key_dim..][..key_dim];
            let len = (dot(own, own) + f64::from(DeltaRule::EPSILON)).sqrt();
            Vec::from_iter(own.iter().map(|value| value / len))
        });
        let softplus = (decays[head] + constants[rule.heads() + head]).exp().ln_1p();
        row.iter_mut().for_each(|value| *value *= (constants[head] * softplus).exp());
        let change = (values[at] - dot(row, &key)) * sigmoid(strengths[head]);
        row.iter_mut().zip(&key).for_each(|(value, key)| *value += change * key);
        dot(row, &query) / (key_dim as f64).sqrt()
    });
    each.collect()
}

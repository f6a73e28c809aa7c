//! Tensor parallelism: gives each rank of a team some columns of a stage's tensors.
//!
//! A product is split by its outputs and attention by its heads, so each sum stays whole on one rank
//! and keeps its bits. Whatever follows column by column stays split. A node that needs whole rows gets
//! the parts from all members, and each of them computes it.
//!
//! The nodes of all ranks are made here, as their readers ask for them. Messages only come in when the
//! graph is then cut between the ranks.

use std::collections::HashMap;
use std::ops::Range;

use comm::Rank;
use cpu_kernels::{ROUNDED_TOGETHER, WeightFormat, rounded_len};

use super::{Readers, gathers, order};
use crate::op::{Attention, DeltaRule, KvCache, MatMul, Matrix, Op, StoreKv};
use crate::tensor::Word;
use crate::{Error, Graph, Node, NodeId, Parameter, Team, Tensor};

/// Some columns of a tensor that has been [split](Graph::split_over_teams).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Shard {
    /// Who has them.
    pub rank: Rank,
    /// Which they are. There is at least one.
    pub columns: Range<usize>,
    /// A kept tensor on that rank.
    pub tensor: Tensor<f32>,
}

impl Graph {
    /// Like [`Graph::split_over_ranks`], where the ranks of a team share each stage. A rank reads only
    /// its own rows of each matrix. On the CPU, no bit of the result changes.
    ///
    /// The graph then computes `output` and nothing else. Its shards are returned, in their order.
    /// Fails if it has closures or messages, or if its attention has been [fused](Graph::fuse).
    pub fn split_over_teams<'t>(
        &mut self,
        own: Rank,
        output: Tensor<f32>,
        team_of: impl Fn(usize) -> &'t Team,
        first_tag: u16,
    ) -> Result<Vec<Shard>, Error> {
        if let Some(node) = self.nodes.iter().find(|node| is_opaque(&node.op)) {
            let problem = "it cannot be split over a team".into();
            return Err(Error::Shape { operation: node.op.name(), problem });
        }
        for (id, node) in self.nodes.iter_mut().enumerate().filter(|(_, it)| it.stage.is_some()) {
            (node.is_root, node.kept) = (id == output.node, false);
        }
        // Rows cannot be dropped on the far side of a message.
        gathers::hoist(self);
        self.keep(output);

        let mut splitter = Splitter::new(self, team_of);
        let shards = splitter.shards_of(output, own);
        let ranks = splitter.ranks;
        (self.nodes[output.node].is_root, self.nodes[output.node].kept) = (false, false);
        shards.iter().for_each(|shard| _ = self.keep(shard.tensor));
        self.keep_part_of(own, ranks, first_tag);
        Ok(shards)
    }
}

fn is_opaque(op: &Op) -> bool {
    match op {
        Op::StoreKv(store) => !store.is_plain(),
        Op::Host(_) | Op::Send(_) | Op::Receive(_) => true,
        _ => false,
    }
}

/// Who computes which columns of a node. None of them has none.
type Cuts = Vec<(Rank, Range<usize>)>;

/// What a rank has of one of the graph's own nodes.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Form {
    Part(Range<usize>),
    Whole,
    /// By [`Op::Round`].
    RoundedPart,
    Rounded,
}

struct Splitter<'g, 't> {
    graph: &'g mut Graph,
    readers: Readers,
    /// For the graph's own nodes, unless they have no stage.
    teams: Vec<Option<&'t Team>>,
    /// Likewise, unless every member computes all of the node.
    cuts: Vec<Option<Cuts>>,
    /// For all nodes. Only the new ones have one.
    ranks: Vec<Option<Rank>>,
    made: HashMap<(NodeId, Rank, Form), NodeId>,
}

impl<'g, 't> Splitter<'g, 't> {
    fn new(graph: &'g mut Graph, team_of: impl Fn(usize) -> &'t Team) -> Self {
        let (len, order, readers) = (graph.nodes.len(), order(graph), Readers::of(graph));
        let teams = graph.nodes.iter().map(|node| node.stage.map(&team_of)).collect();
        let (cuts, ranks, made) = (vec![None; len], vec![None; len], HashMap::new());
        let mut splitter = Self { graph, readers, teams, cuts, ranks, made };
        for id in order {
            splitter.cuts[id] = splitter.cut(id);
            // In the graph's order, so that asking for a node never recurses through all layers.
            if let Some((_, team)) =
                splitter.graph.nodes[id].op.product_format().zip(splitter.teams[id])
            {
                team.ranks().iter().for_each(|&rank| _ = splitter.factor(id, rank));
            }
        }
        splitter
    }

    fn shards_of(&mut self, output: Tensor<f32>, own: Rank) -> Vec<Shard> {
        let id = output.node;
        let shard = |rank, columns: Range<usize>, node| Shard {
            rank,
            tensor: Tensor::new(node, output.rows(), columns.len()),
            columns,
        };
        let Some(cuts) = self.cuts[id].clone() else {
            let rank = self.teams[id].map_or(own, |team| team.ranks()[0]);
            return vec![shard(rank, 0..output.columns(), self.whole(id, rank))];
        };
        let shards =
            cuts.into_iter().map(|(rank, it)| shard(rank, it.clone(), self.part(id, rank, it)));
        shards.collect()
    }

    fn cut(&self, id: NodeId) -> Option<Cuts> {
        let (node, team) =
            (&self.graph.nodes[id], self.teams[id].filter(|it| it.ranks().len() > 1)?);
        let columns = match &node.op {
            // These few outputs take less time to compute than to exchange.
            Op::MatMul(_) if node.columns() == 1 || self.feeds_a_router(id) => return None,
            Op::MatMul(matmul) if plain_weights(matmul).is_some() => team.outputs(node.columns()),
            Op::Experts(experts) => team
                .outputs(experts.all_outputs())
                .into_iter()
                .map(|it| experts.columns_of(it))
                .collect(),
            Op::StoreKv(StoreKv { cache, .. }) | Op::Attention(Attention { cache, .. }) => {
                head_columns(team, node, cache).map(|[queries, _]| queries).collect()
            }
            Op::DeltaRule(rule) => self
                .delta_heads(team, node, rule)
                .map(|[values, _]| scaled(&values, rule.value_dim))
                .collect(),
            Op::Rope(_) => return None,
            Op::RmsNorm(norm) => {
                let has_whole_heads =
                    |(_, it): &(_, Range<usize>)| it.start.is_multiple_of(norm.gains.columns());
                let is_by_heads = norm.gains.columns() < node.columns();
                return self
                    .inherited(node.inputs[0], team)
                    .filter(|it| is_by_heads && it.iter().all(has_whole_heads));
            }
            // The values may come by heads, and the gates can follow.
            Op::Gated(_) => {
                let alike = node
                    .inputs
                    .iter()
                    .rev()
                    .filter(|&&it| self.graph.nodes[it].columns() == node.columns());
                return alike.into_iter().find_map(|&input| self.inherited(input, team));
            }
            _ => {
                return node.inputs[..column_inputs(node)]
                    .iter()
                    .find_map(|&it| self.inherited(it, team));
            }
        };
        let cuts = team.ranks().iter().copied().zip(columns);
        Some(cuts.filter(|(_, columns)| !columns.is_empty()).collect())
    }

    fn inherited(&self, input: NodeId, team: &Team) -> Option<Cuts> {
        self.cuts[input].clone().filter(|_| self.teams[input] == Some(team))
    }

    fn feeds_a_router(&self, id: NodeId) -> bool {
        self.readers.0[id].iter().any(|&reader| match self.graph.nodes[reader].op {
            Op::Bias(_) => self.feeds_a_router(reader),
            ref other => matches!(other, Op::Route(_)),
        })
    }

    /// Each member's heads of values, and of queries and keys.
    fn delta_heads(
        &self,
        team: &Team,
        node: &Node,
        rule: &DeltaRule,
    ) -> impl Iterator<Item = [Range<usize>; 2]> {
        team.heads(rule.heads(), self.graph.nodes[node.inputs[1]].columns() / rule.key_dim)
            .into_iter()
    }

    /// All of a node, for a reader on `rank`.
    fn whole(&mut self, id: NodeId, rank: Rank) -> NodeId {
        let Some(team) = self.teams[id] else { return id };
        if let Some(cuts) = self.cuts[id].clone() {
            return self.once(id, rank, Form::Whole, |this| {
                let parts = cuts.into_iter().map(|(owner, columns)| this.part(id, owner, columns));
                let parts = parts.collect();
                this.joined(parts, rank)
            });
        }
        let rank = team.source_for(rank);
        self.once(id, rank, Form::Whole, |this| {
            let Node { op, inputs, .. } = this.graph.nodes[id].clone();
            let input = |(at, &input)| match (op.product_format(), at) {
                (Some(_), 0) => this.factor(id, rank),
                _ => this.whole(input, rank),
            };
            let inputs = inputs.iter().enumerate().map(input).collect();
            this.append(this.graph.nodes[id].sibling(op, inputs), rank)
        })
    }

    /// The input of a `product`, for `rank`. If it must travel, then in bytes where those will do.
    fn factor(&mut self, product: NodeId, rank: Rank) -> NodeId {
        let id = self.graph.nodes[product].inputs[0];
        let rounds = |&reader: &NodeId| {
            let Node { op, inputs, .. } = &self.graph.nodes[reader];
            op.product_format().is_some_and(WeightFormat::rounds_inputs)
                && self.teams[reader].is_some_and(|team| team.takes_bytes)
                && !inputs[1..].contains(&id)
        };
        let Some(team) = self.teams[id].filter(|_| self.readers.0[id].iter().all(rounds)) else {
            return self.whole(id, rank);
        };
        let all = (team.source_for(rank), 0..self.graph.nodes[id].columns());
        let cuts = self.cuts[id].clone().unwrap_or(vec![all]);
        if cuts.iter().all(|(owner, _)| *owner == rank)
            || cuts.iter().any(|(_, columns)| !columns.start.is_multiple_of(ROUNDED_TOGETHER))
        {
            return self.whole(id, rank);
        }
        self.once(id, rank, Form::Rounded, |this| {
            let parts =
                cuts.into_iter().map(|(owner, columns)| this.rounded_part(id, owner, columns));
            let parts = parts.collect();
            this.joined(parts, rank)
        })
    }

    fn rounded_part(&mut self, id: NodeId, rank: Rank, columns: Range<usize>) -> NodeId {
        self.once(id, rank, Form::RoundedPart, |this| {
            let len = rounded_len(columns.len());
            let floats = match this.cuts[id] {
                Some(_) => this.part(id, rank, columns),
                None => this.whole(id, rank),
            };
            let node =
                Node { element: u32::NAME, ..this.like(floats, Op::Round, vec![floats], len) };
            this.append(node, rank)
        })
    }

    /// Some columns of a node, which a member of its team computes for itself if it can.
    fn part(&mut self, id: NodeId, rank: Rank, columns: Range<usize>) -> NodeId {
        self.once(id, rank, Form::Part(columns.clone()), |this| {
            let Some((op, wanted)) = this.narrowed(id, rank, &columns) else {
                return this.slice(id, rank, columns);
            };
            let inputs = this.graph.nodes[id].inputs.clone().into_iter().enumerate();
            let input = |(at, input): (usize, NodeId)| match wanted.get(at).cloned() {
                Some(part) if this.teams[input] == this.teams[id] => this.part(input, rank, part),
                Some(part) => this.slice(input, rank, part),
                None if at == 0 && op.product_format().is_some() => this.factor(id, rank),
                None => this.whole(input, rank),
            };
            let inputs = inputs.map(input).collect();
            this.append(this.like(id, op, inputs, columns.len()), rank)
        })
    }

    /// The operation that makes just these `columns` of a node, and what it takes of its first inputs.
    fn narrowed(
        &self,
        id: NodeId,
        rank: Rank,
        columns: &Range<usize>,
    ) -> Option<(Op, Vec<Range<usize>>)> {
        let (node, team) = (&self.graph.nodes[id], self.teams[id]?);
        let has_whole_heads =
            |len| [columns.start, columns.end].iter().all(|it| it.is_multiple_of(len));
        let narrowed_cache = |cache: &KvCache| {
            let mut members = team.ranks().iter().zip(head_columns(team, node, cache));
            let (_, [_, keys]) =
                members.find(|(it, [queries, _])| **it == rank && queries == columns)?;
            Some((KvCache { heads: keys.len() / cache.head_dim, ..*cache }, keys))
        };
        let op = match &node.op {
            Op::MatMul(matmul) => {
                let weights =
                    Matrix::Stacked(vec![plain_weights(matmul)?.some_rows(columns.clone())]);
                return Some((Op::MatMul(MatMul { weights, ..matmul.clone() }), Vec::new()));
            }
            Op::StoreKv(store) => {
                let (cache, keys) = narrowed_cache(&store.cache)?;
                let op = Op::StoreKv(StoreKv { cache, ..store.clone() });
                return Some((op, vec![columns.clone(), keys.clone(), keys]));
            }
            Op::Attention(Attention { cache, scoring }) => {
                let (cache, mut scoring) = (narrowed_cache(cache)?.0, scoring.clone());
                let heads = columns.start / cache.head_dim..columns.end / cache.head_dim;
                scoring.sinks = scoring.sinks.map(|sinks| sinks.some_columns(heads));
                return Some((Op::Attention(Attention { cache, scoring }), vec![columns.clone()]));
            }
            Op::Experts(experts) => {
                return Some((Op::Experts(experts.narrowed(columns)?), Vec::new()));
            }
            Op::DeltaRule(rule) => {
                let mut members = team.ranks().iter().zip(self.delta_heads(team, node, rule));
                let (_, [heads, keys]) = members.find(|(it, [heads, _])| {
                    **it == rank && scaled(heads, rule.value_dim) == *columns
                })?;
                let (op, keys) =
                    (Op::DeltaRule(rule.of_heads(&heads)), scaled(&keys, rule.key_dim));
                return Some((op, vec![keys.clone(), keys, columns.clone(), heads.clone(), heads]));
            }
            _ if column_inputs(node) == 0 => return None,
            Op::Gated(_) if self.graph.nodes[node.inputs[0]].columns() == 1 => {
                return Some((node.op.clone(), vec![0..1, columns.clone()]));
            }
            &Op::Rope(head_dim) if !has_whole_heads(head_dim) => return None,
            Op::CausalConvolution(layer) => {
                let mut layer = layer.clone();
                layer.taps = layer.taps.some_rows(columns.clone());
                Op::CausalConvolution(layer)
            }
            Op::RmsNorm(norm) if !has_whole_heads(norm.gains.columns()) => return None,
            Op::Bias(bias) => Op::Bias(bias.some_columns(columns.clone())),
            other => other.clone(),
        };
        Some((op, vec![columns.clone(); column_inputs(node)]))
    }

    /// Some columns of a node, taken from all of it.
    fn slice(&mut self, id: NodeId, rank: Rank, columns: Range<usize>) -> NodeId {
        let whole = self.whole(id, rank);
        if columns.len() == self.graph.nodes[id].columns() {
            return whole;
        }
        self.append(self.like(id, Op::Columns(columns.start), vec![whole], columns.len()), rank)
    }

    fn joined(&mut self, parts: Vec<NodeId>, rank: Rank) -> NodeId {
        if let [only] = parts[..] {
            return only;
        }
        let columns = parts.iter().map(|&part| self.graph.nodes[part].columns()).sum();
        self.append(self.like(parts[0], Op::Concat, parts, columns), rank)
    }

    fn like(&self, id: NodeId, op: Op, inputs: Vec<NodeId>, columns: usize) -> Node {
        let node = self.graph.nodes[id].sibling(op, inputs);
        Node { shape: [node.shape.batch, columns, 1, 1].into(), ..node }
    }

    fn append(&mut self, node: Node, rank: Rank) -> NodeId {
        self.ranks.push(Some(rank));
        self.graph.append(node)
    }

    fn once(
        &mut self,
        id: NodeId,
        rank: Rank,
        form: Form,
        make: impl FnOnce(&mut Self) -> NodeId,
    ) -> NodeId {
        let key = (id, rank, form);
        if let Some(&made) = self.made.get(&key) {
            return made;
        }
        let made = make(self);
        self.made.insert(key, made);
        made
    }
}

/// Of a product that nothing has been fused into.
fn plain_weights(matmul: &MatMul) -> Option<&Parameter> {
    match &matmul.weights {
        Matrix::Stacked(parts) if parts.len() == 1 && matmul.epilogue.is_empty() => parts.first(),
        _ => None,
    }
}

/// How many of its first inputs a node takes column by column, or head by head.
fn column_inputs(node: &Node) -> usize {
    match node.op {
        _ if node.shape.channels != node.columns() => 0,
        Op::Add | Op::Gated(_) => 2,
        Op::Bias(_) | Op::Relu | Op::Scale(_) | Op::SoftCap(_) | Op::Gather | Op::LastRows => 1,
        Op::Rope(_) | Op::RmsNorm(_) | Op::CausalConvolution(_) => 1,
        _ => 0,
    }
}

/// Each member's columns of the queries, and of the keys and values.
fn head_columns(
    team: &Team,
    node: &Node,
    cache: &KvCache,
) -> impl Iterator<Item = [Range<usize>; 2]> + use<> {
    let (heads, len) = (team.heads(node.columns() / cache.head_dim, cache.heads), cache.head_dim);
    heads.into_iter().map(move |both| both.map(|heads| scaled(&heads, len)))
}

fn scaled(heads: &Range<usize>, len: usize) -> Range<usize> {
    heads.start * len..heads.end * len
}

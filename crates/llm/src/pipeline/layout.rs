//! Which ranks work together, and what part of a layer and of the output layer each has.

use comm::Rank;
use graph::Team;

use super::split::Offer;
use crate::Checkpoint;
use crate::models::Stage;

/// Neighbouring ranks make *groups*, which share each of their layers, and the groups make the pipeline.
#[derive(Clone, Debug)]
pub(crate) struct Layout {
    /// The last group may have fewer.
    pub group_size: usize,
    pub groups: Vec<Team>,
    /// In the order of their ranks, so that rank 0 has the start of a tied embedding.
    pub output: Team,
    /// For each rank.
    pub roles: Vec<Role>,
}

/// A rank's group, and its shares from 0 to 1.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Role {
    pub group: usize,
    /// Of each of its layers.
    pub weights: f64,
    pub cache: f64,
    pub output: f64,
}

impl Role {
    pub const ALONE: Self = Self { group: 0, weights: 1.0, cache: 1.0, output: 1.0 };
}

impl Layout {
    /// Each rank works in proportion to its number among the `shares`, as do the `output_ranks`.
    pub(super) fn new(
        checkpoint: &Checkpoint,
        offers: &[Offer],
        shares: &[f64],
        (group_size, output_ranks): (usize, &[usize]),
    ) -> Self {
        let team = |ranks: &[usize]| {
            let team = Team::new(ranks.iter().map(|&rank| (Rank(rank), shares[rank])));
            if ranks.iter().any(|&rank| offers[rank].is_on_gpus()) {
                team.taking_floats()
            } else {
                team
            }
        };
        let groups = Vec::from_iter(Vec::from_iter(0..offers.len()).chunks(group_size).map(team));
        let roles =
            groups.iter().enumerate().flat_map(|(group, team)| roles(checkpoint, group, team));
        let (mut roles, output) = (Vec::from_iter(roles), team(output_ranks));
        for (&rank, tokens) in output_ranks.iter().zip(output.outputs(checkpoint.vocabulary)) {
            roles[rank].output = tokens.len() as f64 / checkpoint.vocabulary as f64;
        }
        Self { group_size, groups, output, roles }
    }

    pub fn group_of(&self, Rank(rank): Rank) -> usize {
        self.roles[rank].group
    }

    pub fn output_ranks(&self) -> Vec<usize> {
        self.output.ranks().iter().map(|rank| rank.0).collect()
    }
}

/// The products that make heads go by those, and all others by their outputs.
fn roles(checkpoint: &Checkpoint, group: usize, team: &Team) -> Vec<Role> {
    let cost = checkpoint.cost(Stage::Layer(0));
    let (heads, width) = (cost.attentions[0], cost.residuals[0]);
    let widest = cost.factors.iter().copied().fold(width, usize::max);
    let of_heads = |queries: usize, kv: usize| {
        ((queries + 2 * kv) * heads.dim * width) as f64 / cost.multiplications as f64
            * cost.density()
    };
    let rest = 1.0 - of_heads(heads.queries, heads.kv);
    let members = team.heads(heads.queries, heads.kv).into_iter().zip(team.outputs(widest));
    let roles = members.map(|([queries, kv], outputs)| {
        let weights =
            of_heads(queries.len(), kv.len()) + rest * outputs.len() as f64 / widest as f64;
        let weights = if team.ranks().len() == 1 { 1.0 } else { weights };
        Role { group, weights, cache: kv.len() as f64 / heads.kv as f64, output: 0.0 }
    });
    roles.collect()
}

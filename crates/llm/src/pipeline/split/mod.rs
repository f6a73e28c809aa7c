//! Divides the layers between the groups of ranks, and each rank's between its CPU and its GPUs.

#[cfg(test)]
mod tests;

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::layout::Role;
use crate::Error;

/// A rank's means.
#[derive(Clone, Debug)]
pub(super) struct Offer {
    /// Ranks with the same number share their memory.
    pub host: usize,
    pub memory: u64,
    pub threads: usize,
    pub speed: f64,
    pub gpus: Vec<GpuOffer>,
    /// How many of its layers are to go on those, if that was given.
    pub gpu_layers: Option<usize>,
}

impl Offer {
    pub fn is_on_gpus(&self) -> bool {
        !self.gpus.is_empty() && self.gpu_layers != Some(0)
    }

    /// Of the device that should have most of its layers.
    pub fn main_speed(&self) -> f64 {
        if self.is_on_gpus() { self.gpus[0].speed } else { self.speed }
    }

    /// All its memory.
    pub fn with_its_gpus(&self) -> u64 {
        let own = self.gpus.iter().filter(|gpu| !gpu.is_hosts);
        own.map(|gpu| gpu.memory).fold(self.memory, u64::saturating_add)
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct GpuOffer {
    /// GPUs with the same number share their memory. No host has it.
    pub pool: usize,
    pub memory: u64,
    pub speed: f64,
    /// Whether what it holds counts against its host's memory too.
    pub is_hosts: bool,
    pub largest_tensor: u64,
}

/// A rank's layers. Those of its CPU come first.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Share {
    pub on_cpu: usize,
    pub on_gpus: Vec<usize>,
    /// The GPU that has its *ends*: the embedding on rank 0, and its part of the output layer.
    pub ends: Option<usize>,
}

impl Share {
    pub fn layers(&self) -> usize {
        self.on_cpu + self.on_gpus.iter().sum::<usize>()
    }
}

/// What a model asks of the ranks, in bytes.
#[derive(Clone, Copy, Debug)]
pub(super) struct Demand {
    pub layers: usize,
    /// Means of the layers.
    pub weights: u64,
    pub cache: u64,
    pub embedding: u64,
    pub output: u64,
    /// Whether the output layer is the embedding.
    pub is_tied: bool,
    /// For each rank's layers, and for the whole output layer.
    pub activations: [u64; 2],
    /// Likewise on a GPU.
    pub gpu_activations: [u64; 2],
    /// The keys of one layer's cache, which a GPU holds in one tensor.
    pub keys: u64,
    /// The output layer takes as long as this many others.
    pub output_cost: f64,
}

impl Demand {
    /// Shares that fit the memory, and make the slowest group as quick as it can be. `counts` are
    /// the groups' layers, if they are given.
    pub fn place(
        self,
        offers: &[Offer],
        roles: &[Role],
        counts: Option<&[usize]>,
    ) -> Option<Vec<Share>> {
        // Layers come first on a GPU: most of an embedding is never read.
        let mut ends_on_gpu = Vec::from_iter(offers.iter().map(|offer| !offer.gpus.is_empty()));
        loop {
            let shares = Filling::new(self, offers, roles)?.fill(counts, &ends_on_gpu);
            let is_crowded = |share: &Share| share.ends.is_some() && share.on_cpu > 0;
            let crowded = |rank: usize| shares.as_ref().is_none_or(|it| is_crowded(&it[rank]));
            match (0..offers.len()).find(|&rank| ends_on_gpu[rank] && crowded(rank)) {
                Some(rank) => ends_on_gpu[rank] = false,
                None => return shares,
            }
        }
    }

    pub fn total(self) -> u64 {
        self.layer().saturating_mul(self.layers as u64).saturating_add(self.ends_on_host())
    }

    /// How many ranks it takes, if each has this `memory` to itself.
    pub fn ranks_needed(self, memory: u64) -> Option<usize> {
        let on_first = Some(memory.checked_sub(self.ends_on_host())? / self.layer())
            .filter(|&count| count > 0)?;
        Some(
            1 + (self.layers as u64).saturating_sub(on_first).div_ceil(memory / self.layer())
                as usize,
        )
    }

    /// The weights of a rank's ends. A GPU cannot use the start of the embedding as a matrix of its own.
    pub fn ends(self, rank: usize, role: Role, is_on_gpu: bool) -> u64 {
        let is_shared = self.is_tied && rank == 0 && (role.output == 1.0 || !is_on_gpu);
        let output = if is_shared { 0 } else { part(self.output, role.output) };
        output + if rank == 0 { self.embedding } else { 0 }
    }

    fn layer(self) -> u64 {
        self.weights.saturating_add(self.cache)
    }

    fn ends_on_host(self) -> u64 {
        self.ends(0, Role::ALONE, false).saturating_add(self.activations[1])
    }
}

/// A `share` of so many `bytes`.
pub(super) fn part(bytes: u64, share: f64) -> u64 {
    (bytes as f64 * share).ceil() as u64
}

/// A rank's GPU, or with `None` its CPU.
type Place = Option<usize>;

struct Filling<'a> {
    demand: Demand,
    offers: &'a [Offer],
    roles: &'a [Role],
    /// By the number of a host or a pool.
    spare: BTreeMap<usize, u64>,
    shares: Vec<Share>,
}

impl<'a> Filling<'a> {
    /// With the activations taken.
    fn new(demand: Demand, offers: &'a [Offer], roles: &'a [Role]) -> Option<Self> {
        let gpus = || offers.iter().flat_map(|offer| &offer.gpus);
        let hosts = offers.iter().map(|offer| (offer.host, offers[offer.host].memory));
        let mut spare = BTreeMap::from_iter(hosts.chain(gpus().map(|gpu| (gpu.pool, gpu.memory))));
        for gpu in gpus() {
            spare
                .entry(gpu.pool)
                .and_modify(|it| *it = it.saturating_sub(demand.gpu_activations[0]));
        }
        let empty =
            |offer: &Offer| Share { on_gpus: vec![0; offer.gpus.len()], ..Share::default() };
        let mut filling =
            Self { demand, offers, roles, spare, shares: offers.iter().map(empty).collect() };
        for (rank, role) in roles.iter().enumerate() {
            // Rank 0 gathers all logits, and a part is copied on its way there.
            let copies = match (rank, role.output) {
                (0, 1.0) => 1.0,
                (0, own) => 2.0 + own,
                (_, own) => 2.0 * own,
            };
            filling.take(rank, None, demand.activations[0])?;
            filling.take(rank, None, part(demand.activations[1], copies))?;
        }
        Some(filling)
    }

    fn fill(mut self, counts: Option<&[usize]>, ends_on_gpu: &[bool]) -> Option<Vec<Share>> {
        let Self { demand, roles, .. } = self;
        for (rank, &role) in roles.iter().enumerate() {
            let on_gpu = demand.ends(rank, role, true);
            if ends_on_gpu[rank] && on_gpu > 0 {
                let bytes = on_gpu.saturating_add(part(demand.gpu_activations[1], role.output));
                self.shares[rank].ends = self.roomiest_gpu(rank, bytes);
                if self.shares[rank].ends.is_some() {
                    self.take(rank, self.shares[rank].ends, bytes)?;
                    continue;
                }
            }
            self.take(rank, None, demand.ends(rank, role, false))?;
        }
        let ranks = Vec::from_iter(0..roles.len());
        let groups = Vec::from_iter(ranks.chunk_by(|&a, &b| roles[a].group == roles[b].group));
        let first =
            (0..groups.len()).flat_map(|at| vec![at; counts.map_or(1, |counts| counts[at])]);
        let mut first = first.fuse();
        for _ in 0..demand.layers {
            let has_room = |&at: &usize| groups[at].iter().all(|&it| self.next_place(it).is_some());
            let time = |at: usize| {
                groups[at].iter().map(|&rank| self.time_with_another(rank)).fold(0.0, f64::max)
            };
            let group = first.next().or_else(|| least((0..groups.len()).filter(has_room), time))?;
            groups[group].iter().try_for_each(|&rank| self.add_layer(rank))?;
        }
        Some(self.shares)
    }

    fn layer_bytes(&self, rank: usize) -> u64 {
        let Role { weights, cache, .. } = self.roles[rank];
        part(self.demand.weights, weights).saturating_add(part(self.demand.cache, cache))
    }

    /// Those that a place takes its memory from.
    fn pools(&self, rank: usize, place: Place) -> impl Iterator<Item = usize> + use<> {
        let (host, gpu) = (self.offers[rank].host, place.map(|at| self.offers[rank].gpus[at]));
        gpu.map(|gpu| gpu.pool)
            .into_iter()
            .chain(gpu.is_none_or(|gpu| gpu.is_hosts).then_some(host))
    }

    fn room(&self, rank: usize, place: Place) -> u64 {
        self.pools(rank, place).map(|pool| self.spare[&pool]).min().unwrap_or(0)
    }

    fn take(&mut self, rank: usize, place: Place, bytes: u64) -> Option<()> {
        self.pools(rank, place).try_for_each(|pool| {
            let spare = self.spare.get_mut(&pool)?;
            spare.checked_sub(bytes).map(|left| *spare = left)
        })
    }

    /// Of equal ones, that with the fewest layers.
    fn roomiest_gpu(&self, rank: usize, bytes: u64) -> Option<usize> {
        let (gpus, keys) =
            (&self.offers[rank].gpus, part(self.demand.keys, self.roles[rank].cache));
        let fits =
            |&at: &usize| self.room(rank, Some(at)) >= bytes && keys <= gpus[at].largest_tensor;
        (0..gpus.len())
            .filter(fits)
            .min_by_key(|&at| (Reverse(self.spare[&gpus[at].pool]), self.shares[rank].on_gpus[at]))
    }

    /// Where a rank's next layer would go, if anywhere.
    fn next_place(&self, rank: usize) -> Option<Place> {
        let on_gpus: usize = self.shares[rank].on_gpus.iter().sum();
        let gpu = self.roomiest_gpu(rank, self.layer_bytes(rank)).map(Some);
        let cpu = (self.room(rank, None) >= self.layer_bytes(rank)).then_some(None);
        match self.offers[rank].gpu_layers {
            None => gpu.or(cpu),
            Some(wanted) if on_gpus < wanted => gpu,
            Some(_) => cpu,
        }
    }

    fn add_layer(&mut self, rank: usize) -> Option<()> {
        let place = self.next_place(rank)?;
        match place {
            Some(gpu) => self.shares[rank].on_gpus[gpu] += 1,
            None => self.shares[rank].on_cpu += 1,
        }
        self.take(rank, place, self.layer_bytes(rank))
    }

    /// A rank's devices work one after another.
    fn time_with_another(&self, rank: usize) -> f64 {
        let (Offer { speed, gpus, .. }, share) = (&self.offers[rank], &self.shares[rank]);
        let next = self.next_place(rank);
        let on_gpus = (0..gpus.len()).map(|at| (Some(at), share.on_gpus[at], gpus[at].speed));
        let times = on_gpus.chain([(None, share.on_cpu, *speed)]).map(|(place, layers, speed)| {
            let Role { weights, output, .. } = self.roles[rank];
            let output = if share.ends == place { self.demand.output_cost * output } else { 0.0 };
            ((layers + usize::from(next == Some(place))) as f64 * weights + output) / speed
        });
        times.sum()
    }
}

/// The layers of each group of `group_size` ranks, in proportion to their `shares`. What rounding leaves goes
/// to the largest remainders.
pub(super) fn by_shares(
    layers: usize,
    [ranks, group_size]: [usize; 2],
    shares: &[f64],
) -> Result<Vec<usize>, Error> {
    let refuse = |problem: String| Err(Error::option("split", problem));
    let total: f64 = shares.iter().sum();
    if shares.len() != ranks {
        return refuse(format!(
            "{} shares do not fit {ranks} rank(s): give one for each",
            shares.len()
        ));
    } else if !(total.is_finite() && shares.iter().all(|&share| share > 0.0)) {
        return refuse("each share must be a positive number".into());
    }
    let shares = Vec::from_iter(shares.chunks(group_size).map(|group| group.iter().sum::<f64>()));
    let exact = |group: usize| shares[group] / total * layers as f64;
    let mut counts = Vec::from_iter((0..shares.len()).map(|group| exact(group) as usize));
    for _ in counts.iter().sum()..layers {
        let group =
            least(0..shares.len(), |group| counts[group] as f64 - exact(group)).unwrap_or(0);
        counts[group] += 1;
    }
    match counts.iter().position(|&count| count == 0).map(|group| group * group_size) {
        Some(rank) => refuse(format!("rank {rank} would get none of the {layers} layers")),
        None => Ok(counts),
    }
}

/// A tie goes to the later rank: the very last layer has little to do on a prompt.
fn least(
    ranks: impl DoubleEndedIterator<Item = usize>,
    load: impl Fn(usize) -> f64,
) -> Option<usize> {
    ranks.rev().min_by(|&a, &b| load(a).total_cmp(&load(b)))
}

//! Divides the layers between the ranks, and each rank's between its CPU and its GPUs.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use crate::Error;

/// A rank's means.
#[derive(Clone, Debug)]
pub(super) struct Offer {
    /// Ranks with the same number share their memory.
    pub host: usize,
    pub memory: u64,
    pub speed: f64,
    pub gpus: Vec<GpuOffer>,
    /// How many of its layers are to go on those, if that was given.
    pub gpu_layers: Option<usize>,
}

impl Offer {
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
    /// The GPU that has the embedding and the output layer.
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
    /// The mean of the weights, and the cache.
    pub layer: u64,
    /// The embedding and the output layer, which rank 0 has.
    pub ends: u64,
    /// On each host, and beside that on rank 0's.
    pub activations: [u64; 2],
    /// On each GPU, and beside that on the one with the ends.
    pub gpu_activations: [u64; 2],
    /// The keys of one layer's cache, which a GPU holds in one tensor.
    pub keys: u64,
    /// The output layer takes as long as this many others.
    pub output_cost: f64,
}

impl Demand {
    /// Shares that fit the memory, and make the slowest rank as quick as it can be. `counts` are
    /// the ranks' layers, if they are given.
    pub fn place(self, offers: &[Offer], counts: Option<&[usize]>) -> Option<Vec<Share>> {
        // Layers come first on a GPU: most of an embedding is never read.
        let with_ends = self.fill(offers, counts, true).filter(|shares| shares[0].on_cpu == 0);
        with_ends.or_else(|| self.fill(offers, counts, false))
    }

    pub fn total(self) -> u64 {
        self.layer.saturating_mul(self.layers as u64).saturating_add(self.ends_on_host())
    }

    /// How many ranks it takes, if each has this `memory` to itself.
    pub fn ranks_needed(self, memory: u64) -> Option<usize> {
        let on_first = Some(memory.checked_sub(self.ends_on_host())? / self.layer)
            .filter(|&count| count > 0)?;
        Some(
            1 + (self.layers as u64).saturating_sub(on_first).div_ceil(memory / self.layer)
                as usize,
        )
    }

    fn ends_on_host(self) -> u64 {
        self.ends.saturating_add(self.activations[1])
    }

    fn fill(
        self,
        offers: &[Offer],
        counts: Option<&[usize]>,
        ends_on_gpu: bool,
    ) -> Option<Vec<Share>> {
        let mut filling = Filling::new(self, offers)?;
        if ends_on_gpu {
            let bytes = self.ends.saturating_add(self.gpu_activations[1]);
            filling.shares[0].ends = Some(filling.roomiest_gpu(0, bytes)?);
            filling.take(0, filling.shares[0].ends, bytes)?;
        } else {
            filling.take(0, None, self.ends)?;
        }
        for rank in 0..offers.len() {
            (0..counts.map_or(1, |counts| counts[rank]))
                .try_for_each(|_| filling.add_layer(rank))?;
        }
        for _ in filling.shares.iter().map(Share::layers).sum()..self.layers {
            let with_room = (0..offers.len()).filter(|&rank| filling.next_place(rank).is_some());
            filling.add_layer(least(with_room, |rank| filling.time_with_another(rank))?)?;
        }
        Some(filling.shares)
    }
}

/// A rank's GPU, or with `None` its CPU.
type Place = Option<usize>;

struct Filling<'a> {
    demand: Demand,
    offers: &'a [Offer],
    /// By the number of a host or a pool.
    spare: BTreeMap<usize, u64>,
    shares: Vec<Share>,
}

impl<'a> Filling<'a> {
    /// With the activations taken.
    fn new(demand: Demand, offers: &'a [Offer]) -> Option<Self> {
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
            Self { demand, offers, spare, shares: offers.iter().map(empty).collect() };
        (0..offers.len()).try_for_each(|rank| filling.take(rank, None, demand.activations[0]))?;
        filling.take(0, None, demand.activations[1]).map(|()| filling)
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
        let gpus = &self.offers[rank].gpus;
        let fits = |&at: &usize| {
            self.room(rank, Some(at)) >= bytes && self.demand.keys <= gpus[at].largest_tensor
        };
        (0..gpus.len())
            .filter(fits)
            .min_by_key(|&at| (Reverse(self.spare[&gpus[at].pool]), self.shares[rank].on_gpus[at]))
    }

    /// Where a rank's next layer would go, if anywhere.
    fn next_place(&self, rank: usize) -> Option<Place> {
        let on_gpus: usize = self.shares[rank].on_gpus.iter().sum();
        let gpu = self.roomiest_gpu(rank, self.demand.layer).map(Some);
        let cpu = (self.room(rank, None) >= self.demand.layer).then_some(None);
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
        self.take(rank, place, self.demand.layer)
    }

    /// A rank's devices work one after another.
    fn time_with_another(&self, rank: usize) -> f64 {
        let (Offer { speed, gpus, .. }, share) = (&self.offers[rank], &self.shares[rank]);
        let next = self.next_place(rank);
        let on_gpus = (0..gpus.len()).map(|at| (Some(at), share.on_gpus[at], gpus[at].speed));
        let times = on_gpus.chain([(None, share.on_cpu, *speed)]).map(|(place, layers, speed)| {
            let output =
                if rank == 0 && share.ends == place { self.demand.output_cost } else { 0.0 };
            ((layers + usize::from(next == Some(place))) as f64 + output) / speed
        });
        times.sum()
    }
}

/// Layer counts in proportion to `shares`. What rounding leaves goes to the largest remainders.
pub(super) fn by_shares(layers: usize, ranks: usize, shares: &[f64]) -> Result<Vec<usize>, Error> {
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
    let exact = |rank: usize| shares[rank] / total * layers as f64;
    let mut counts = Vec::from_iter((0..ranks).map(|rank| exact(rank) as usize));
    for _ in counts.iter().sum()..layers {
        let rank = least(0..ranks, |rank| counts[rank] as f64 - exact(rank)).unwrap_or(0);
        counts[rank] += 1;
    }
    match counts.iter().position(|&count| count == 0) {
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

#[cfg(test)]
mod tests {
    use super::{Demand, GpuOffer, Offer, Share, by_shares};

    const DEMAND: Demand = Demand {
        layers: 32,
        layer: 10,
        ends: 50,
        activations: [0; 2],
        gpu_activations: [5, 0],
        keys: 1,
        output_cost: 4.8,
    };

    fn offer(host: usize, memory: u64, speed: f64) -> Offer {
        Offer { host, memory, speed, gpus: Vec::new(), gpu_layers: None }
    }

    /// Each rank's host, memory and speed.
    fn place(offers: &[(usize, u64, f64)]) -> Option<Vec<usize>> {
        let offers = offers.iter().map(|&(host, memory, speed)| offer(host, memory, speed));
        Some(DEMAND.place(&Vec::from_iter(offers), None)?.iter().map(Share::layers).collect())
    }

    /// Each GPU's pool and memory. They are ten times as fast as the CPU.
    fn with_gpus(host: usize, gpus: &[(usize, u64)]) -> Offer {
        let gpu = |&(pool, memory)| GpuOffer {
            pool,
            memory,
            speed: 10.0,
            is_hosts: false,
            largest_tensor: 1,
        };
        Offer { gpus: gpus.iter().map(gpu).collect(), ..offer(host, 999, 1.0) }
    }

    /// For each rank, the layers on its CPU and then on each GPU. And where the ends are.
    fn shares(offers: &[Offer]) -> Option<(Vec<Vec<usize>>, Option<usize>)> {
        let shares = DEMAND.place(offers, None)?;
        Some((
            shares.iter().map(|it| [&[it.on_cpu], &it.on_gpus[..]].concat()).collect(),
            shares[0].ends,
        ))
    }

    #[test]
    fn gpus_are_filled_by_their_memory_and_the_cpu_takes_the_rest() {
        let alone = |gpus| shares(&[with_gpus(0, gpus)]).unwrap();
        assert_eq!(alone(&[(9, 375)]), (vec![vec![0, 32]], Some(0)));
        assert_eq!(alone(&[(9, 374)]), (vec![vec![0, 32]], None));
        assert_eq!(alone(&[(9, 105)]), (vec![vec![22, 10]], None));
        assert_eq!(alone(&[(8, 105), (9, 275)]), (vec![vec![0, 10, 22]], Some(1)));
        assert_eq!(alone(&[(9, 0)]), (vec![vec![32, 0]], None));
    }

    #[test]
    fn a_given_number_of_layers_goes_on_the_gpus_or_nothing_does() {
        let given = |layers, memory| {
            shares(&[Offer { gpu_layers: Some(layers), ..with_gpus(0, &[(9, memory)]) }])
        };
        assert_eq!(given(7, 999), Some((vec![vec![25, 7]], None)));
        assert_eq!(given(0, 999), Some((vec![vec![32, 0]], None)));
        assert_eq!(given(99, 999), Some((vec![vec![0, 32]], Some(0))));
        assert_eq!(given(7, 74), None);
    }

    #[test]
    fn ranks_are_weighed_by_the_devices_that_their_layers_would_be_on() {
        let beside_a_cpu =
            |memory| shares(&[with_gpus(0, &[(9, memory)]), offer(1, 999, 1.0)]).unwrap().0;
        assert_eq!(beside_a_cpu(999), [vec![0, 29], vec![3]]);
        assert_eq!(beside_a_cpu(105), [vec![8, 10], vec![14]]);
    }

    #[test]
    fn shared_memory_is_counted_once() {
        let (one_gpu, _) = shares(&[with_gpus(0, &[(9, 110)]), with_gpus(0, &[(9, 110)])]).unwrap();
        assert_eq!(one_gpu[0][1] + one_gpu[1][1], 10);
        let mut integrated = with_gpus(0, &[(9, 999)]);
        (integrated.memory, integrated.gpus[0].is_hosts) = (369, true);
        assert_eq!(shares(&[integrated]), None);
    }

    #[test]
    fn the_output_layer_and_the_speeds_are_counted() {
        assert_eq!(place(&[(0, 999, 1.0)]).unwrap(), [32]);
        assert_eq!(place(&[(0, 999, 1.0); 2]).unwrap(), [14, 18]);
        assert_eq!(place(&[(0, 999, 1.0); 9]).unwrap(), [1, 3, 4, 4, 4, 4, 4, 4, 4]);
        assert_eq!(place(&[(0, 999, 3.0), (1, 999, 1.0)]).unwrap(), [23, 9]);
    }

    #[test]
    fn memory_goes_before_speed() {
        assert_eq!(place(&[(0, 999, 1.0), (1, 59, 9.0)]).unwrap(), [27, 5]);
        assert_eq!(place(&[(0, 370, 1.0); 2]).unwrap(), [14, 18]);
        assert_eq!(place(&[(0, 369, 1.0); 2]), None);
        assert_eq!(place(&[(0, 59, 1.0), (1, 999, 1.0)]), None);
    }

    #[test]
    fn the_ranks_that_are_asked_for_suffice_and_no_fewer() {
        for memory in 60..400 {
            let offers = |ranks| Vec::from_iter((0..ranks).map(|host| (host, memory, 1.0)));
            let needed = DEMAND.ranks_needed(memory).unwrap();
            assert!(place(&offers(needed)).is_some());
            assert!(needed == 1 || place(&offers(needed - 1)).is_none());
        }
        assert_eq!(DEMAND.ranks_needed(59), None);
    }

    #[test]
    fn shares_are_proportions() {
        assert_eq!(by_shares(32, 3, &[2.0, 1.0, 1.0]).unwrap(), [16, 8, 8]);
        assert_eq!(by_shares(30, 3, &[2.0, 1.0, 1.0]).unwrap(), [15, 7, 8]);
        for first in 1..49 {
            let shares = [first as f64, (49 - first) as f64];
            assert_eq!(by_shares(49, 2, &shares).unwrap(), [first, 49 - first]);
        }
    }

    #[test]
    fn shares_that_do_not_fit_are_refused() {
        let unfit: [&[f64]; 5] =
            [&[1.0], &[1.0, 0.0], &[1.0, f64::NAN], &[1.0, f64::INFINITY], &[100.0, 1.0]];
        assert!(unfit.iter().all(|shares| by_shares(4, 2, shares).is_err()));
    }
}

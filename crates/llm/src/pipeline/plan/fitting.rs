//! Fits a plan to the ranks' memory.

use super::{CACHED_MICRO_BATCH, LEAST_MICRO_BATCH, Plan};
use crate::Error;
use crate::models::Stage;
use crate::pipeline::layout::Layout;
use crate::pipeline::split::{self, Demand, Offer, part};

/// A context that was not asked for is halved, down to this.
const SHORTEST_CONTEXT: usize = 512;

impl Plan<'_> {
    pub(super) fn shrink_to_fit(&mut self, may_shorten_context: bool) -> Result<(), Error> {
        let (shares, all) = (self.usual_shares(), Vec::from_iter(0..self.comm.size()));
        // A layer that a cache for more sequences would push off a GPU costs more than they gain.
        while !self.try_to_place(self.layout.group_size, &shares, &all)
            || (self.sequences > 1 && self.overflows_gpus())
        {
            let usual = self.usual_micro_batches[1];
            if self.micro_batch.is_some() && self.largest_step() > usual {
                self.micro_batch = Some((self.largest_step() / 2).max(usual));
            } else if self.sequences > 1 {
                self.sequences -= self.sequences.div_ceil(8);
            } else if self.micro_batch.is_none() && usual > CACHED_MICRO_BATCH {
                self.usual_micro_batches = [LEAST_MICRO_BATCH, CACHED_MICRO_BATCH];
            } else if may_shorten_context && self.context / 2 >= SHORTEST_CONTEXT {
                self.context /= 2;
            } else {
                return Err(self.explain_misfit());
            }
        }
        Ok(())
    }

    /// Returns whether the layers fit groups of this size. The `shares` and the `output_ranks` are
    /// wishes, which give way to the memory.
    pub(super) fn try_to_place(
        &mut self,
        group_size: usize,
        shares: &[f64],
        output_ranks: &[usize],
    ) -> bool {
        let (checkpoint, sizes) = (self.formats.checkpoint, [self.comm.size(), group_size]);
        let counts = self
            .split
            .as_ref()
            .and_then(|it| split::by_shares(checkpoint.layers(), sizes, it).ok());
        let by_memory = Vec::from_iter(self.offers.iter().map(|offer| {
            let sharers = self.offers.iter().filter(|other| other.host == offer.host).count();
            offer.with_its_gpus().max(1) as f64 / sharers as f64
        }));
        let by_memory = (self.split.is_none() && group_size > 1).then_some(&by_memory[..]);
        for shares in [shares].into_iter().chain(by_memory) {
            for output_ranks in [output_ranks, &[0]] {
                self.layout =
                    Layout::new(checkpoint, &self.offers, shares, (group_size, output_ranks));
                if let Some(placed) =
                    self.demand().place(&self.offers, &self.layout.roles, counts.as_deref())
                {
                    self.shares = placed;
                    return true;
                }
            }
        }
        false
    }

    /// Whether a CPU has work only because its rank's GPUs are full.
    pub(super) fn overflows_gpus(&self) -> bool {
        self.offers.iter().zip(&self.shares).enumerate().any(|(rank, (offer, share))| {
            let has_ends =
                (rank == 0 || self.layout.roles[rank].output > 0.0) && share.ends.is_none();
            !offer.gpus.is_empty() && offer.gpu_layers.is_none() && (share.on_cpu > 0 || has_ends)
        })
    }

    /// What a plan for one rank takes of its host, and of each of its GPUs.
    pub(super) fn bytes_on_devices(&self) -> Vec<u64> {
        let (demand, share) = (self.demand(), &self.shares[0]);
        let places = [None].into_iter().chain((0..share.on_gpus.len()).map(Some));
        let bytes = places.map(|place| {
            let layers = place.map_or(share.on_cpu, |gpu| share.on_gpus[gpu]);
            let ends =
                if share.ends == place { demand.ends(0, self.layout.roles[0], false) } else { 0 };
            let activations = place.map_or(0, |_| demand.gpu_activations.iter().sum());
            part(demand.weights + demand.cache, layers as f64) + ends + activations
        });
        bytes.collect()
    }

    pub(super) fn demand(&self) -> Demand {
        let (checkpoint, layers) = (self.formats.checkpoint, self.formats.checkpoint.layers());
        let stages = || (0..layers).map(Stage::Layer);
        let weights: u64 = stages().map(|stage| self.formats.weight_bytes(stage)).sum();
        let widest = stages().map(|stage| checkpoint.cost(stage).activations).max().unwrap_or(0);
        let activations = |rows: usize| {
            let widths = [widest, checkpoint.cost(Stage::Output).activations];
            widths.map(|width| (rows as u64).saturating_mul((width * size_of::<f32>()) as u64))
        };
        Demand {
            layers,
            weights: weights.div_ceil(layers as u64),
            cache: self.cache_bytes_of(0..layers).div_ceil(layers as u64),
            embedding: self.formats.weight_bytes(Stage::Embedding),
            output: self.formats.output_bytes(),
            is_tied: self.formats.is_tied(),
            // Those of the CPU's usual micro-batches fit the memory that no job plans with.
            activations: activations(self.largest_step().saturating_sub(CACHED_MICRO_BATCH)),
            gpu_activations: activations(self.largest_step()),
            keys: self.formats.largest_bytes()[1].saturating_mul(self.pages() as u64),
            output_cost: self.formats.output_cost(),
        }
    }

    fn usual_shares(&self) -> Vec<f64> {
        self.split.clone().unwrap_or_else(|| self.offers.iter().map(Offer::main_speed).collect())
    }

    fn explain_misfit(&self) -> Error {
        let (demand, roles) = (self.demand(), &self.layout.roles);
        let free = |offer: &Offer| Offer { gpu_layers: None, ..offer.clone() };
        if demand.place(&self.offers, roles, None).is_some() {
            return Error::option("split", "a rank has too little memory for its share");
        } else if let Some(shares) =
            demand.place(&Vec::from_iter(self.offers.iter().map(free)), roles, None)
        {
            let firsts = shares.iter().step_by(self.layout.group_size);
            let fitting: usize = firsts.flat_map(|share| &share.on_gpus).sum();
            let problem =
                format!("the layers do not fit that way; by default, {fitting} of them go on GPUs");
            return Error::option("gpu_layers", problem);
        }
        let hosts = self.offers.iter().enumerate().filter(|&(rank, offer)| offer.host == rank);
        let memories = || hosts.clone().map(|(_, offer)| offer.with_its_gpus());
        let (available, largest) =
            (memories().fold(0, u64::saturating_add), memories().max().unwrap_or(0));
        let ranks = demand.ranks_needed(largest);
        Error::DoesNotFit {
            needed: demand.total(),
            context: self.context,
            available,
            largest,
            ranks,
        }
    }
}

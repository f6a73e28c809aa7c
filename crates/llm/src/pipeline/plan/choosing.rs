//! Suits a plan to the ranks' speeds and links.

use sched::Pool;

use super::Plan;
use crate::Error;
use crate::pipeline::forecast::{Choice, Forecast, Workload};
use crate::pipeline::trials;

/// Smaller groups depend less on the network, so larger ones must promise this much more.
const WORTHWHILE_GAIN: f64 = 1.03;

impl Plan<'_> {
    /// Times each rank on the `pool` and the GPUs that will run it, and the links between them. Faster
    /// ranks then get more work, and unless the options say, the groups get the size that suits the job.
    /// Without this all CPUs count as equal, and a GPU as ten of them. Collective.
    pub fn suited_to_speeds(mut self, pool: &mut Pool) -> Result<Self, Error> {
        if self.split.is_some() || self.comm.size() == 1 {
            return Ok(self);
        }
        let own_bytes = self.weight_bytes(self.comm.rank());
        let paces =
            trials::time(self.comm, &mut self.offers, &self.gpus, (pool, self.isa), own_bytes)?;
        let workload = Workload::new(self.formats, (!self.only_scores).then(|| self.concurrency()));
        let links = self.comm.measure_links()?;
        Ok(self.best_by(&Forecast { workload, paces, links }))
    }

    fn best_by(self, forecast: &Forecast) -> Self {
        let (ranks, least) = (self.comm.size(), self.layout.group_size);
        let sizes = least..=if self.is_group_size_given { least } else { ranks };
        let mut candidates = Vec::from_iter(sizes.filter_map(|size| {
            let (mut plan, groups) = (self.clone(), ranks.div_ceil(size));
            let fits =
                plan.try_to_place(size, &forecast.speeds(groups), &forecast.output_ranks(groups));
            // The forecast takes a rank's GPUs to have all of its layers.
            (fits && (self.overflows_gpus() || !plan.overflows_gpus()))
                .then(|| (forecast.tokens_per_second(&plan.layout, &plan.layer_counts()), plan))
        }));
        let best = candidates.iter().map(|(rate, _)| *rate).fold(0.0, f64::max);
        let Some(at) = candidates.iter().position(|(rate, _)| rate * WORTHWHILE_GAIN >= best)
        else {
            return self;
        };
        let (rate, plan) = candidates.remove(at);
        let others = candidates.iter().map(|(rate, plan)| (plan.tensor_parallel(), *rate));
        let choice = Choice {
            link: forecast.worst_link(0..ranks),
            sequences: forecast.workload.sequences,
            chosen: (plan.tensor_parallel(), rate),
            next: others.max_by(|a, b| a.1.total_cmp(&b.1)),
        };
        Self { choice: (!self.is_group_size_given).then_some(choice), ..plan }
    }
}

#[cfg(test)]
mod tests {
    use comm::{Link, Rank, threads};
    use test_support::made_up_model::{MadeUpModel, Recipe};

    use super::{Forecast, Plan, Workload};
    use crate::pipeline::forecast::Work;
    use crate::pipeline::trials::Pace;
    use crate::{Checkpoint, Error, LoadOptions};

    const GIGABIT: f64 = 125e6;

    /// The size of the groups, and each rank's shares of its layers and of the output, for a model whose
    /// layers take 2 ms on a rank of speed 1.
    fn chosen(speeds: &[f64], link: Link, sequences: Option<usize>) -> (usize, Vec<[f64; 2]>) {
        let model = MadeUpModel::new(Recipe { width: 192, ..Recipe::default() });
        let checkpoint = Checkpoint::open(&hub::Hub::from_env(), model.path()).unwrap();
        let workload = Workload {
            layer: Work { bytes: 40e6, multiplications: 67e6 },
            output: Work { bytes: 20e6, multiplications: 25e6 },
            exchanges: 4,
            exchanged_bytes: 28e3,
            passed_bytes: [8e3, 2e3, if sequences.is_some() { 0.0 } else { 200e3 }],
            sequences,
        };
        let paces = speeds.iter().enumerate().map(|(host, speed)| Pace {
            multiplications: 75e9 * speed,
            bytes: 20e9 * speed,
            gain_alone: 1.0,
            host,
            is_gpu: false,
        });
        let forecast =
            Forecast { workload, paces: paces.collect(), links: vec![link; speeds.len() - 1] };
        let results = threads::Job::new(speeds.len().try_into().unwrap()).run(|comm| {
            let plan = Plan::new(comm, &checkpoint, &LoadOptions::default())?.best_by(&forecast);
            let shares = |rank: Rank| [plan.share_of_layers(rank), plan.share_of_output(rank)];
            Ok::<_, Error>((plan.tensor_parallel(), comm.ranks().map(shares).collect()))
        });
        results.unwrap().swap_remove(0)
    }

    #[test]
    fn one_answer_is_shared_as_far_as_the_latency_allows() {
        let size = |latency| chosen(&[1.0; 2], Link::new(latency, GIGABIT), Some(1)).0;
        assert_eq!([10e-6, 100e-6, 1e-3].map(size), [2, 2, 1]);
    }

    #[test]
    fn many_answers_take_a_pipeline_over_a_slow_link() {
        let size = |bandwidth| chosen(&[1.0; 5], Link::new(10e-6, bandwidth), Some(80)).0;
        assert_eq!(size(GIGABIT), 1);
    }

    #[test]
    fn the_output_stays_on_rank_0_if_its_logits_would_take_longer_to_travel() {
        let outputs = |bandwidth| chosen(&[1.0; 2], Link::new(10e-6, bandwidth), None).1[0][1];
        assert_eq!(outputs(GIGABIT), 1.0);
        assert!((0.4..0.6).contains(&outputs(100.0 * GIGABIT)));
    }

    #[test]
    fn a_faster_rank_gets_more_of_each_layer() {
        let (size, shares) = chosen(&[1.0, 2.0], Link::new(1e-6, 100.0 * GIGABIT), Some(1));
        assert!(size == 2 && shares[0][0] < 0.47 && shares[0][1] < 0.4, "{shares:?}");
    }
}

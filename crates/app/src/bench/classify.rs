//! A network's speed on made-up pixels.

use anyhow::Result;
use comm::Reduction;
use conv::conformance::random_values;
use serde::Serialize;

use super::median_seconds;
use crate::classify::{first_network, open};
use crate::cli::BenchClassifyArgs;
use crate::console;
use crate::launch::RankContext;

#[derive(Serialize)]
struct Speed {
    /// Summed over the ranks, each on its first device.
    images_per_s: f64,
    gflops: f64,
    /// Rank 0's.
    device: String,
}

pub fn classify(args: &BenchClassifyArgs, rank: &RankContext) -> Result<()> {
    let (model, batch) = (open(&args.network, rank)?, args.network.batch.get());
    let mut network = first_network(&model, &args.network, rank)?;
    let pixels = random_values(model.input().with_batch(batch).values(), 0);
    if args.resident {
        network.run(&pixels)?;
    }
    rank.comm.barrier()?;
    let run = || {
        if args.resident { network.run_again() } else { network.run(&pixels) }
            .map(drop)
            .map_err(Into::into)
    };
    let seconds = median_seconds(args.seconds, run)?;
    let mut rate = [batch as f64 / seconds];
    rank.comm.all_reduce(Reduction::Sum, &mut rate)?;
    let (images_per_s, device) = (rate[0], network.device());
    let gflops = images_per_s * model.operations() / 1e9;
    match (rank.is_root(), rank.flags.json) {
        (false, _) => Ok(()),
        (true, true) => console::print_json(&Speed { images_per_s, gflops, device }),
        (true, false) => console::print(format_args!(
            "{images_per_s:.1} images a second, {gflops:.1} GFLOP/s by the direct count\n{device}\n"
        )),
    }
}

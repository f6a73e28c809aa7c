//! An ONNX model's speed on made-up inputs.

use anyhow::{Context, Result};
use arrays::{Element, Port, from_integer};
use comm::Reduction;
use conv::conformance::random_values;
use onnx::Declared;
use serde::Serialize;

use super::median_seconds;
use crate::cli::BenchInferArgs;
use crate::infer::{networks, open};
use crate::launch::RankContext;
use crate::{console, devices};

#[derive(Serialize)]
struct Speed {
    /// Summed over the ranks, each on its first device.
    items_per_s: f64,
    gflops: f64,
    /// Rank 0's.
    device: String,
}

pub fn infer(args: &BenchInferArgs, rank: &RankContext) -> Result<()> {
    let (model, entries) = (open(&args.network, rank)?, args.network.batch.get());
    let shape = |input: &Declared| {
        let sides = input
            .shape
            .as_ref()
            .with_context(|| format!("the model gives no shape for {input}"))?;
        let usual = args.side.unwrap_or(if sides.len() == 4 { 224 } else { 128 });
        let side = |(axis, len): (usize, &Option<usize>)| {
            if axis == 0 { entries } else { len.unwrap_or(usual) }
        };
        Ok(sides.iter().enumerate().map(side).collect())
    };
    let shapes = model.inputs().iter().map(shape).collect::<Result<Vec<_>>>()?;
    let batched = model.plan(&shapes, &Vec::from_iter(0..model.outputs().len()))?;
    let (plan, items) = (&batched.plan, entries.div_ceil(batched.group.unwrap_or(entries)));
    let mut processors = devices::for_networks(&args.network.device, rank)?;
    processors.truncate(1);
    let mut network = networks(plan, processors, items, rank)?.remove(0);
    if args.listing {
        return if rank.is_root() { console::print(&network) } else { Ok(()) };
    }

    // One is a token, a type of token, and a mask that hides nothing.
    let made_up = |port: &Port| match port.element {
        Element::Float => random_values(items * port.values(), 0),
        _ => vec![from_integer(1); items * port.values()],
    };
    let inputs = Vec::from_iter(plan.inputs().iter().map(made_up));
    let inputs = Vec::from_iter(inputs.iter().map(Vec::as_slice));
    rank.comm.barrier()?;
    let mut runs_per_s =
        [median_seconds(args.seconds, || Ok(network.run(items, &inputs)?))?.recip()];
    rank.comm.all_reduce(Reduction::Sum, &mut runs_per_s)?;
    let (items_per_s, device) = (runs_per_s[0] * entries as f64, network.name().to_owned());
    let gflops = runs_per_s[0] * items as f64 * plan.operations() / 1e9;
    match (rank.is_root(), rank.flags.json) {
        (false, _) => Ok(()),
        (true, true) => console::print_json(&Speed { items_per_s, gflops, device }),
        (true, false) => console::print(format_args!(
            "{items_per_s:.1} items a second, {gflops:.1} GFLOP/s by the direct count\n{device}\n"
        )),
    }
}

//! How many images a rank runs at once.

use std::num::NonZeroUsize;

use anyhow::{Context, Result};
use comm::Shortfall;
use vision::{Model, Network};

use crate::backends::Opened;
use crate::launch::RankContext;

/// The CPU's plans take up to so many times a model's filters, most of it for Winograd's method, and at
/// least once. A GPU's pass through the host's memory a layer at a time.
const LARGEST_PLANS: u64 = 7;
const SMALLEST_PLANS: u64 = 1;

/// Whether all ranks have the memory for a `batch`, with `plans` times the filters. Collective.
fn fits(
    model: &Model,
    devices: &[Opened],
    batch: usize,
    plans: u64,
    rank: &RankContext,
) -> Result<Result<(), Shortfall>> {
    let on_host = devices.iter().filter(|device| device.uses_host_memory()).count() as u64;
    // Each device has a batch of pixels to compute and one on its way, and another is being staged.
    let pixels =
        (2 * devices.len() as u64 + 1) * (model.input().values() * size_of::<f32>()) as u64;
    let for_an_image = pixels + on_host * Network::bytes_for_an_image(model)?;
    Ok(rank
        .comm
        .check_memory(batch as u64 * for_an_image + on_host * plans * model.weight_bytes())?)
}

/// Collective.
pub fn must_fit(model: &Model, devices: &[Opened], batch: usize, rank: &RankContext) -> Result<()> {
    let advice = if batch > 1 { "lower --batch" } else { "run fewer ranks on a host" };
    fits(model, devices, batch, SMALLEST_PLANS, rank)?
        .with_context(|| format!("a batch of {batch} does not fit; {advice}"))
}

/// The `wanted` batch, halved until it fits with room to spare. Collective.
pub fn that_fits(
    model: &Model,
    devices: &[Opened],
    wanted: usize,
    rank: &RankContext,
) -> Result<NonZeroUsize> {
    let mut batch = wanted;
    while batch > 1 && fits(model, devices, batch, LARGEST_PLANS, rank)?.is_err() {
        batch /= 2;
    }
    must_fit(model, devices, batch, rank)?;
    if batch < wanted && rank.is_root() {
        rank.warn(format_args!("--batch is lowered to {batch}, for lack of memory"));
    }
    Ok(NonZeroUsize::new(batch).unwrap_or(NonZeroUsize::MIN))
}

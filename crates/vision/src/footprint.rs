//! How many images a rank can run at once.

use std::num::NonZeroUsize;

use comm::{Comm, Shortfall};

use crate::{Error, Model, Network};

/// The CPU's plans take up to so many times a model's filters, most of it for Winograd's method, and at
/// least once. A GPU's pass through the host's memory a layer at a time.
const LARGEST_PLANS: u64 = 7;
const SMALLEST_PLANS: u64 = 1;

/// The host memory that a rank's networks and their images take.
#[derive(Clone, Copy, Debug)]
pub struct Footprint {
    for_an_image: u64,
    filters: u64,
}

impl Footprint {
    /// For a network on each device. `on_host` says for each whether it uses the host's memory.
    pub fn new(model: &Model, on_host: impl IntoIterator<Item = bool>) -> Result<Self, Error> {
        let count = |(all, own), is_own| (all + 1, own + u64::from(is_own));
        let (devices, on_host) = on_host.into_iter().fold((0, 0), count);
        // Each device has a batch of pixels to compute and one on its way, and another is being
        // staged. A GPU's network has a copy on the host too.
        let pixels =
            (3 * devices - on_host + 1) * (model.input().values() * size_of::<f32>()) as u64;
        let for_an_image = pixels + on_host * Network::bytes_for_an_image(model)?;
        Ok(Self { for_an_image, filters: on_host * model.weight_bytes() })
    }

    /// Whether all ranks have the least that such a `batch` takes. Collective.
    pub fn check(self, comm: &Comm, batch: usize) -> Result<Result<(), Shortfall>, Error> {
        self.check_with(comm, batch, SMALLEST_PLANS)
    }

    /// The `wanted` batch, halved until it fits all ranks with room to spare, or is one. Collective.
    pub fn comfortable_batch(self, comm: &Comm, wanted: usize) -> Result<NonZeroUsize, Error> {
        let mut batch = wanted;
        while batch > 1 && self.check_with(comm, batch, LARGEST_PLANS)?.is_err() {
            batch /= 2;
        }
        Ok(NonZeroUsize::new(batch).unwrap_or(NonZeroUsize::MIN))
    }

    fn check_with(
        self,
        comm: &Comm,
        batch: usize,
        plans: u64,
    ) -> Result<Result<(), Shortfall>, Error> {
        let images = self.for_an_image.saturating_mul(batch as u64);
        Ok(comm.check_memory(images.saturating_add(plans * self.filters))?)
    }
}

//! Chooses between a direct convolution and Winograd's.

use conv::{Algorithm, Layer, Shape};

use super::VulkanBackend;
use super::direct::{Direct, Operands};
use super::winograd::{self, Winograd};
use vulkan::{Error, Sequence};

/// A plan of [`VulkanBackend`].
#[derive(Debug)]
pub struct VulkanPlan {
    pub(super) shape: Shape,
    /// Winograd's method would spread a NaN or an infinity over a tile, and then leaves the work to
    /// this.
    direct: Direct,
    winograd: Option<Winograd>,
}

impl VulkanPlan {
    /// Waits until the weights are on the device.
    pub(super) fn new(layer: &Layer, backend: &mut VulkanBackend) -> Result<Self, conv::Error> {
        let (shape, tuning) = (*layer.shape(), &backend.tuning);
        let products = match (backend.algorithm, winograd::products(&shape, tuning)) {
            (None, products) => {
                products.filter(|products| winograd::pays(&shape, products, tuning))
            }
            (Some(Algorithm::Direct), _) => None,
            (Some(Algorithm::Winograd), products @ Some(_)) => products,
            (Some(other), _) => return Err(conv::Error::NotApplicable(other)),
        };
        Ok(Self {
            shape,
            direct: Direct::new(layer, backend)?,
            winograd: products
                .map(|products| Winograd::new(layer, products, backend))
                .transpose()?,
        })
    }

    pub(super) fn describe(&self) -> String {
        self.winograd.as_ref().map_or_else(|| self.direct.to_string(), Winograd::to_string)
    }

    pub(super) fn record(&self, sequence: &mut Sequence, operands: Operands) -> Result<(), Error> {
        let Some(winograd) = &self.winograd else {
            return self.direct.record(sequence, operands, None);
        };
        let flag = winograd.record(sequence, operands, &self.direct)?;
        self.direct.record(sequence, operands, Some(flag))
    }
}

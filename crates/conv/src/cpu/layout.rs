//! The two orders that the CPU's images can have.

use super::{Algorithm, sliding};
use crate::{Axis, Shape};

/// With more on an axis, for each step of its stride, the FFT may win.
const MOST_TAPS: usize = 7;
/// Fewer would leave most lanes empty.
const FEWEST_FILTERS: usize = 8;

/// The order of a tensor's values.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Layout {
    /// NCHW: a plane for each channel.
    #[default]
    ChannelsFirst,
    /// NHWC: a pixel's channels lie side by side.
    ChannelsLast,
}

impl Layout {
    /// For a layer among others, which is computed by this `algorithm` if one is given.
    pub fn best_for(shape: &Shape, algorithm: Option<Algorithm>) -> Self {
        let is_usual = |axis: Axis| {
            !axis.is_sparse()
                && axis.padding < axis.reach(1)
                && axis.taps <= MOST_TAPS * axis.stride
        };
        let lanes =
            if sliding::design(shape).is_some() { shape.groups() } else { shape.group_filters() };
        let has_algorithm = match algorithm {
            Some(Algorithm::Fourier) => false,
            Some(Algorithm::Winograd) => {
                shape.groups() == 1 && shape.axes().iter().all(|it| it.stride == 1 && it.taps == 3)
            }
            Some(Algorithm::Direct | Algorithm::Pointwise) => !shape.is_depthwise(),
            _ => true,
        };
        match has_algorithm && lanes >= FEWEST_FILTERS && shape.axes().into_iter().all(is_usual) {
            true => Self::ChannelsLast,
            false => Self::ChannelsFirst,
        }
    }

    /// Whether such a layer can multiply its input by [gates](super::Operands::gates).
    pub fn takes_gates(self, shape: &Shape) -> bool {
        self == Self::ChannelsLast
            && shape.is_pointwise()
            && shape.groups() == 1
            && !shape.is_depthwise()
    }
}

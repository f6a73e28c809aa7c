//! Why a shape cannot be built, or a backend cannot do as asked.

use crate::{Algorithm, TensorShape};

/// An error of this crate, or of a [`Backend`](crate::Backend).
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A stride, a dilation or the number of groups is out of range.
    #[error("the {what} is {value}, and must be from {least} to {most}")]
    OutOfRange {
        /// Which number it is.
        what: &'static str,
        /// The number given.
        value: usize,
        /// The lowest allowed.
        least: usize,
        /// The highest allowed.
        most: usize,
    },
    /// A dimension other than the batch is zero.
    #[error("the {0} is empty: its shape is {1}")]
    Empty(&'static str, TensorShape),
    /// A tensor has more values than can be addressed.
    #[error("the {0} is too large to address: its shape is {1}")]
    TooLarge(&'static str, TensorShape),
    /// The filters do not take as many channels as the input has.
    #[error("the input has {input} channels, but the filters take {}", taken(*.filter, *.groups))]
    Channels {
        /// The input's channels.
        input: usize,
        /// Each filter's.
        filter: usize,
        /// The number of groups.
        groups: usize,
    },
    /// The groups do not divide the filters.
    #[error("{filters} filters cannot be divided into {groups} equal groups")]
    Groups {
        /// The number of filters.
        filters: usize,
        /// The number of groups.
        groups: usize,
    },
    /// The filter does not fit into the padded input.
    #[error(
        "the filter spans {}×{} pixels, but the padded input has only {}×{}",
        span[0], span[1], padded[0], padded[1]
    )]
    FilterTooLarge {
        /// The rows and columns from the filter's first tap to its last, dilation included.
        span: [usize; 2],
        /// The input's, padding included.
        padded: [usize; 2],
    },
    /// A slice does not have the length that its shape calls for.
    #[error("the {what} has {actual} values, where {expected} are needed")]
    Length {
        /// What the slice holds.
        what: &'static str,
        /// The length called for.
        expected: usize,
        /// The length given.
        actual: usize,
    },
    /// A tensor does not have the shape that the operation calls for.
    #[error("the {what} has the shape {actual}, where {expected} is needed")]
    Mismatch {
        /// The tensor's part in the operation.
        what: &'static str,
        /// The shape called for.
        expected: TensorShape,
        /// The shape given.
        actual: TensorShape,
    },
    /// The algorithm that was asked for cannot run this shape.
    #[error("the {0} algorithm does not apply to this convolution")]
    NotApplicable(Algorithm),
    /// The host has no room for so many floats.
    #[error("out of memory: {:.0} MB more are needed", *.0 as f64 * 4e-6)]
    OutOfMemory(usize),
    /// A device or its driver failed. The backend's own error is inside.
    #[error(transparent)]
    Device(Box<dyn std::error::Error + Send + Sync>),
}

fn taken(filter: usize, groups: usize) -> String {
    match groups {
        1 => filter.to_string(),
        _ => format!("{} ({groups} groups of {filter})", filter as u128 * groups as u128),
    }
}

impl Error {
    pub(crate) fn check_len(
        what: &'static str,
        actual: usize,
        expected: usize,
    ) -> Result<(), Self> {
        if actual == expected { Ok(()) } else { Err(Self::Length { what, expected, actual }) }
    }
}

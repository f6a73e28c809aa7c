//! Handles on a trace's arrays, and the operations that only look at one differently.

use std::fmt;

use graph::array::ArrayView;

use crate::Error;
use crate::error::{Result, require};

/// NumPy's own limit was long twice this.
const MOST_AXES: usize = 16;
const MOST_VALUES: usize = 1 << 31;

/// What an array holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Element {
    /// An `f32`.
    Float,
    /// Whatever its width, it is computed in 32 bits with a sign.
    Integer {
        /// 8, 16, 32 or 64.
        bits: u32,
        /// Whether it can be negative.
        is_signed: bool,
    },
    /// 0 or 1.
    Bool,
}

impl Element {
    /// That of indices and shapes.
    pub const INDEX: Self = Self::Integer { bits: 64, is_signed: true };
}

/// As NumPy calls it.
impl fmt::Display for Element {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Float => f.write_str("float32"),
            Self::Integer { bits, is_signed } => {
                write!(f, "{}int{bits}", if *is_signed { "" } else { "u" })
            }
            Self::Bool => f.write_str("bool"),
        }
    }
}

/// An array of one item. It is good only for the [`Trace`](crate::Trace) that made it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Value {
    pub(crate) node: usize,
    pub(crate) view: ArrayView,
    pub(crate) element: Element,
}

/// Also for an empty array, so that no product of its sides overflows.
pub(crate) fn check_size(shape: &[usize]) -> Result<()> {
    require!(
        shape.len() <= MOST_AXES,
        "an array has {} axes, and may have {MOST_AXES}",
        shape.len()
    );
    let bulk = shape.iter().fold(1_usize, |all, &len| all.saturating_mul(len.max(1)));
    require!(bulk <= MOST_VALUES, "an array of the shape {shape:?} has over {MOST_VALUES} values");
    Ok(())
}

/// The shape that all of these broadcast to.
pub(crate) fn common_shape(shapes: &[Vec<usize>]) -> Result<Vec<usize>> {
    let mut common = vec![1; shapes.iter().map(Vec::len).max().unwrap_or(0)];
    for shape in shapes {
        for (common, &len) in common.iter_mut().rev().zip(shape.iter().rev()) {
            require!(
                len == 1 || [1, len].contains(common),
                "the shapes {shapes:?} do not broadcast"
            );
            *common = if len == 1 { *common } else { len };
        }
    }
    Ok(common)
}

impl Value {
    /// Its axes' lengths.
    pub fn shape(&self) -> Vec<usize> {
        self.view.shape()
    }

    /// The number of its axes.
    pub fn rank(&self) -> usize {
        self.view.axes().len()
    }

    /// The number of its values.
    pub fn len(&self) -> usize {
        self.view.len()
    }

    /// Whether it has none.
    pub fn is_empty(&self) -> bool {
        self.view.is_empty()
    }

    /// What it holds.
    pub fn element(&self) -> Element {
        self.element
    }

    /// The axis with this `number`, which counts from the end if it is negative.
    pub fn axis(&self, number: i64) -> Result<usize> {
        let rank = self.rank() as i64;
        require!((-rank..rank).contains(&number), "an array of {rank} axes has no axis {number}");
        Ok(number.rem_euclid(rank) as usize)
    }

    /// With its axes in this `order`.
    pub fn transposed(&self, order: &[usize]) -> Result<Self> {
        let rank = self.rank();
        let has_all = order.len() == rank && (0..rank).all(|axis| order.contains(&axis));
        require!(has_all, "{order:?} is no order of {rank} axes");
        self.with_axes(
            order.iter().map(|&axis| self.view.axes()[axis]).collect(),
            self.view.offset(),
        )
    }

    /// With two of its axes swapped.
    pub fn swapped(&self, a: usize, b: usize) -> Result<Self> {
        let other = |axis| {
            if axis == a {
                b
            } else if axis == b {
                a
            } else {
                axis
            }
        };
        self.transposed(&Vec::from_iter((0..self.rank()).map(other)))
    }

    /// So many entries of an `axis`, from the `first` on, and a `step` apart.
    pub fn sliced(&self, axis: usize, first: usize, step: isize, count: usize) -> Result<Self> {
        let mut axes = self.view.axes().to_vec();
        let Some((len, stride)) = axes.get_mut(axis) else {
            return Err(Error::Misfit(format!(
                "an array of {} axes has no axis {axis}",
                self.rank()
            )));
        };
        let last = step.checked_mul(count as isize - 1).and_then(|it| first.checked_add_signed(it));
        let is_within = count == 0 || first < *len && last.is_some_and(|last| last < *len);
        require!(is_within, "{count} entries from {first} on are not among {len}");
        let skipped = if count == 0 { 0 } else { first as isize * *stride };
        (*len, *stride) = (count, if count > 1 { *stride * step } else { 0 });
        self.with_axes(axes, self.view.offset().wrapping_add_signed(skipped))
    }

    /// Repeated, as NumPy broadcasts it.
    pub fn broadcast(&self, shape: &[usize]) -> Result<Self> {
        let fits = common_shape(&[self.shape(), shape.into()]).is_ok_and(|common| common == shape);
        require!(fits, "the shape {:?} does not broadcast to {shape:?}", self.shape());
        let strides = self.view.axes().iter().map(|axis| axis.1);
        let strides = std::iter::repeat_n(0, shape.len() - self.rank()).chain(strides);
        self.with_axes(shape.iter().copied().zip(strides).collect(), self.view.offset())
    }

    /// Repeated to the shape that it has in common with this one.
    pub fn expanded(&self, shape: &[usize]) -> Result<Self> {
        self.broadcast(&common_shape(&[self.shape(), shape.into()])?)
    }

    /// A window slides along an `axis`, which then has an entry for each of its `count` places, a
    /// `stride` apart. A new first axis has its `taps`, a `dilation` apart.
    pub fn windows(
        &self,
        axis: usize,
        [count, stride]: [usize; 2],
        [taps, dilation]: [usize; 2],
    ) -> Result<Self> {
        let reach = taps.saturating_sub(1).saturating_mul(dilation);
        self.sliced(axis, reach, stride as isize, count)?;
        let (own, places) = (
            self.sliced(axis, 0, dilation as isize, taps)?,
            self.sliced(axis, 0, stride as isize, count)?,
        );
        self.with_axes([&[own.view.axes()[axis]], places.view.axes()].concat(), self.view.offset())
    }

    fn with_axes(&self, axes: Vec<(usize, isize)>, offset: usize) -> Result<Self> {
        let view = ArrayView::new(axes, offset);
        check_size(&view.shape())?;
        Ok(Self { view, ..*self })
    }
}

//! Operations on arrays of any rank, such as ONNX has.
//!
//! Each *item* of a batch has arrays of its own, and no function sees two items. A function reads its
//! operands through [views](ArrayView), and writes its result in C order. Integers travel in the bits
//! of floats: see [`from_integer`].

mod kernel;
mod products;
mod scalar;
mod view;

pub use self::kernel::ArrayKernel;
pub use self::scalar::{Binary, Curve, Step, Unary, from_integer, to_integer};
pub use self::view::ArrayView;
use crate::{Parameter, Rows};

/// What is made of some operands. Each variant names them, with their shapes.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Function {
    /// Any number, of one shape. Each value of the first goes through the steps, which take the
    /// others in their order. With no steps it is a copy.
    Map(Vec<Step>),
    /// Any number, which differ only along this axis: end to end.
    Concat(usize),
    /// An array, and integers: its entries along this axis. A negative one counts from the end, and
    /// one that is out of range takes the nearest.
    Take(usize),
    /// An array: the step joins its entries along the first axis, which has at least one.
    FoldFirst(Step),
    /// Likewise along the last.
    FoldLast(Step),
    /// `[.., len]`.
    Softmax,
    /// `[.., len]`, and its gains and biases `[len]`, with this epsilon.
    LayerNorm(f32),
    /// `[.., rows, depth]` times `[.., depth, columns]`.
    Product,
    /// Queries `[.., rows, depth]`, keys `[.., depth, positions]`, values `[.., positions, columns]`, and
    /// maybe `[.., rows, positions]` to add to the scores.
    Attention {
        /// Of the product of a query and a key.
        scale: f32,
        /// Whether weights that are NaN, as where a mask hides everything, count as 0.
        drops_nan: bool,
    },
}

impl Function {
    /// As listings have it.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Map(steps) if steps.is_empty() => "rearrange",
            Self::Map(_) => "elementwise",
            Self::Concat(_) => "join",
            Self::Take(_) => "take",
            Self::FoldFirst(_) | Self::FoldLast(_) => "reduce",
            Self::Softmax => "softmax",
            Self::LayerNorm(_) => "layer_norm",
            Self::Product => "array_product",
            Self::Attention { .. } => "self_attention",
        }
    }

    /// That of the result, if the operands' `shapes` fit.
    pub fn shape(&self, shapes: &[Vec<usize>]) -> Option<Vec<usize>> {
        let (first, others) = shapes.split_first()?;
        match (self, others) {
            (Self::Map(steps), _) => {
                let taken: usize = steps.iter().map(|step| step.operands()).sum();
                (taken == others.len() && others.iter().all(|it| it == first))
                    .then(|| first.clone())
            }
            (&Self::Concat(axis), _) => others
                .iter()
                .try_fold(first.clone(), |mut all, other| {
                    let len = std::mem::replace(all.get_mut(axis)?, *other.get(axis)?);
                    (all == *other).then_some(())?;
                    all[axis] = len.checked_add(other[axis])?;
                    Some(all)
                })
                .filter(|_| axis < first.len()),
            (&Self::Take(axis), [indices]) => {
                let has_entries = *first.get(axis)? > 0 || indices.contains(&0);
                has_entries.then(|| [&first[..axis], indices, &first[axis + 1..]].concat())
            }
            (Self::FoldFirst(step), []) if step.operands() == 1 => {
                first.split_first().filter(|it| *it.0 > 0).map(|it| it.1.into())
            }
            (Self::FoldLast(step), []) if step.operands() == 1 => {
                first.split_last().filter(|it| *it.0 > 0).map(|it| it.1.into())
            }
            (Self::Softmax, []) => first.last().map(|_| first.clone()),
            (Self::LayerNorm(_), [gains, biases]) => {
                (gains[..] == [*first.last()?] && gains == biases).then(|| first.clone())
            }
            (Self::Product, [right]) => product_shape(first, right),
            (Self::Attention { .. }, [keys, values, mask @ ..]) if mask.len() < 2 => {
                let scores = product_shape(first, keys)?;
                product_shape(&scores, values).filter(|_| mask.iter().all(|it| *it == scores))
            }
            _ => None,
        }
    }
}

fn product_shape(left: &[usize], right: &[usize]) -> Option<Vec<usize>> {
    let ((outer, &[rows, depth]), (others, &[terms, columns])) =
        (left.split_last_chunk()?, right.split_last_chunk()?);
    (outer == others && depth == terms && depth > 0).then(|| [outer, &[rows, columns]].concat())
}

/// A [`Function`] as a node's operation.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ArrayOp {
    /// What it makes.
    pub function: Function,
    /// Each has one row of constants that all items share, or else is the node's next input.
    pub operands: Vec<(ArrayView, Option<Parameter>)>,
    /// How many items there are. The node's own rows may be several for each.
    pub items: Rows,
}

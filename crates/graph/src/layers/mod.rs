//! Adding operations to a graph. Each method checks that its tensors and weights fit.

mod arrays;
mod attention;
mod dense;
mod experts;
mod images;
mod recurrent;

pub use arrays::Source;
pub use attention::Paging;
pub use experts::Routes;
pub use recurrent::States;

use crate::{Error, Tensor};

/// Fails with [`Error::Shape`] unless the two counts of `what` are equal.
fn expect_count(
    operation: &'static str,
    what: &str,
    actual: usize,
    expected: usize,
) -> Result<(), Error> {
    expect(operation, actual == expected, || {
        format!("{actual} {what}, where {expected} are needed")
    })
}

/// Likewise, unless `columns` are a whole number of heads.
fn expect_heads(operation: &'static str, columns: usize, head_dim: usize) -> Result<(), Error> {
    expect(operation, columns > 0 && head_dim > 0 && columns.is_multiple_of(head_dim), || {
        format!("{columns} columns are no whole number of heads of {head_dim}")
    })
}

fn expect_same_rows<A: crate::Element, B: crate::Element>(
    operation: &'static str,
    problem: &str,
    (a, b): (Tensor<A>, Tensor<B>),
) -> Result<(), Error> {
    expect(operation, a.rows() == b.rows(), || problem.into())
}

fn expect(
    operation: &'static str,
    holds: bool,
    problem: impl FnOnce() -> String,
) -> Result<(), Error> {
    if holds { Ok(()) } else { Err(Error::Shape { operation, problem: problem() }) }
}

//! Functions of [arrays](crate::array).

use super::{expect, expect_count};
use crate::array::{ArrayOp, ArrayView, Function};
use crate::op::Op;
use crate::{Error, Graph, Parameter, Rows, Tensor};

/// Where an operand's values are.
#[derive(Clone, Debug)]
pub enum Source {
    /// Each item has its equal share, whatever the tensor's rows are.
    Tensor(Tensor<f32>),
    /// One row, for all items.
    Constant(Parameter),
}

impl Graph {
    /// A number of rows that is always so many for each of the `items`, such as their tokens.
    pub fn rows_for_each(&mut self, items: Rows, count: usize) -> Rows {
        let known = self.multiples.iter().find(|it| (it.0, it.1) == (items, count));
        match known {
            _ if count == 1 => items,
            Some(&(.., rows)) => rows,
            None => {
                let rows = self.rows(self.capacities[items.0].saturating_mul(count));
                self.multiples.push((items, count, rows));
                rows
            }
        }
    }

    /// The `function` of each item's `operands`. Its result is cut into `rows`, each an image of these
    /// channels, height and width, and there may be [several](Graph::rows_for_each) for an item.
    pub fn array(
        &mut self,
        items: Rows,
        function: Function,
        operands: Vec<(ArrayView, Source)>,
        row: [usize; 3],
    ) -> Result<Tensor<f32>, Error> {
        let name = function.name();
        let shapes = Vec::from_iter(operands.iter().map(|operand| operand.0.shape()));
        let shape = function.shape(&shapes);
        expect(name, shape.is_some(), || format!("the shapes {shapes:?} do not fit"))?;
        let [len, row_len] =
            [&shape.unwrap_or_default()[..], &row].map(|it| ArrayView::whole(it).len());
        expect(name, len > 0 && len.is_multiple_of(row_len), || {
            format!("{len} values do not fill rows of {row_len}")
        })?;

        let (mut inputs, mut own) = (Vec::new(), Vec::new());
        for (view, source) in operands {
            let (len, constant) = match source {
                Source::Tensor(tensor) => {
                    inputs.push(tensor.node);
                    (self.rows_in_an_item(items, tensor.rows()) * tensor.columns(), None)
                }
                Source::Constant(constant) => {
                    expect_count(name, "rows of a constant", constant.rows(), 1)?;
                    (constant.columns(), Some(constant))
                }
            };
            expect(name, view.fits(len), || format!("{view:?} reaches outside {len} values"))?;
            own.push((view, constant));
        }
        let rows = self.rows_for_each(items, len / row_len);
        Ok(self.push(Op::Array(ArrayOp { function, operands: own, items }), inputs, rows, row))
    }

    /// None, if the two have nothing to do with each other.
    fn rows_in_an_item(&self, items: Rows, rows: Rows) -> usize {
        let multiple = self.multiples.iter().find(|it| (it.0, it.2) == (items, rows));
        multiple.map_or((rows == items).into(), |it| it.1)
    }
}

//! Finds out how arrays can be cut along their first axis.
//!
//! A model is traced for one entry of that axis, or for the number that it fixes, and each such *group*
//! is an item of the plan. That is right only if entries are kept apart. So a model whose batch can
//! vary is also traced for two: every value must then be twice as large.

use arrays::{Plan, Trace, Value};

use crate::error::{Outcome, require};
use crate::lowering::{Extent, Lowering};
use crate::{Declared, Error, Model};

/// A plan for some arrays.
#[derive(Debug)]
#[non_exhaustive]
pub struct Batched {
    /// For one item.
    pub plan: Plan,
    /// How many entries of each input's and each output's first axis make an item. With `None` the
    /// arrays cannot be cut, and are one item as they are.
    pub group: Option<usize>,
}

struct Traced {
    trace: Trace,
    outputs: Vec<Value>,
    extents: Vec<Extent>,
}

impl Model {
    /// For arrays of these `shapes`, one for each input, and for the `outputs` with these numbers.
    ///
    /// # Panics
    ///
    /// If there is no such output.
    pub fn plan(&self, shapes: &[Vec<usize>], outputs: &[usize]) -> Result<Batched, Error> {
        let plan = || {
            let (group, Traced { trace, outputs, .. }) = self.cut(shapes, outputs)?;
            Outcome::Ok(Batched { plan: trace.finish(outputs)?, group })
        };
        plan().map_err(|problem| Error::file(&self.path, problem))
    }

    /// Like [`Batched::group`], with nothing fused.
    pub fn group(&self, shapes: &[Vec<usize>], outputs: &[usize]) -> Result<Option<usize>, Error> {
        Ok(self.cut(shapes, outputs).map_err(|problem| Error::file(&self.path, problem))?.0)
    }

    fn cut(&self, shapes: &[Vec<usize>], outputs: &[usize]) -> Outcome<(Option<usize>, Traced)> {
        let (inputs, given) = (self.inputs(), shapes.len());
        require!(given == inputs.len(), "it has {} input(s), and was given {given}", inputs.len());
        let check = |skipped| {
            inputs.iter().zip(shapes).try_for_each(|(input, shape)| input.check(shape, skipped))
        };
        check(1)?;
        let entries = shapes.first().and_then(|shape| shape.first());
        let fixed = inputs.iter().find_map(|input| *input.shape.as_ref()?.first()?);
        if entries.is_some()
            && shapes.iter().all(|shape| shape.first() == entries)
            && fixed != Some(0)
        {
            let in_groups = |group: usize| {
                let shapes = shapes.iter().map(|shape| [&[group], &shape[1..]].concat());
                self.traced(&Vec::from_iter(shapes), outputs)
            };
            let group = fixed.unwrap_or(1);
            match in_groups(group) {
                Ok(one)
                    if one.outputs.iter().all(|output| output.shape().first() == Some(&group)) =>
                {
                    // Many a model says that its batch can vary, and has a 1 in some shape.
                    let two = fixed.is_none().then(|| in_groups(2).ok()).flatten();
                    if two.is_none_or(|two| keeps_apart(&one.extents, &two.extents)) {
                        return Ok((Some(group), one));
                    }
                }
                Err(problem) if fixed.is_some() => return Err(problem),
                Err(problem) => {
                    return Ok((None, self.traced(shapes, outputs).map_err(|_| problem)?));
                }
                Ok(_) => {}
            }
        }
        check(0).map_err(|problem| {
            format!("{problem}, and the arrays cannot be cut along their first axis")
        })?;
        Ok((None, self.traced(shapes, outputs)?))
    }

    fn traced(&self, shapes: &[Vec<usize>], outputs: &[usize]) -> Outcome<Traced> {
        let mut trace = Trace::new();
        let inputs = self
            .inputs()
            .iter()
            .zip(shapes)
            .map(|(input, shape)| trace.input(shape, input.element));
        let inputs = inputs.collect::<Result<Vec<_>, _>>()?;
        let mut lowering = Lowering::new(self, &mut trace);
        let (outputs, extents) = (lowering.run(&inputs, outputs)?, lowering.extents);
        Ok(Traced { trace, outputs, extents })
    }
}

fn keeps_apart(one: &[Extent], two: &[Extent]) -> bool {
    let doubles = |(one, two): (&Extent, &Extent)| {
        (one.len.map(|len| 2 * len), one.span) == (two.len, two.span)
    };
    one.len() == two.len() && one.iter().zip(two).all(doubles)
}

impl Declared {
    /// But for the first axes, which are `skipped`.
    fn check(&self, shape: &[usize], skipped: usize) -> Outcome<()> {
        let fits = |own: &Vec<Option<usize>>| {
            let mut sides = own.iter().zip(shape).skip(skipped);
            own.len() == shape.len() && sides.all(|(own, len)| own.is_none_or(|own| own == *len))
        };
        require!(
            self.shape.as_ref().is_none_or(fits),
            "it takes {self}, and was given the shape {shape:?}"
        );
        Ok(())
    }
}

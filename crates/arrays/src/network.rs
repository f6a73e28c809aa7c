//! A plan on one processor.

use std::fmt;

use graph::{Processor, Program};
use sched::Pool;

use crate::error::{Result, require};
use crate::plan::Ends;
use crate::{Error, Plan, to_integer};

/// A plan whose weights have been loaded. It prints as its graph.
pub struct Network {
    name: String,
    program: Program,
    pool: Pool,
    ends: Ends,
    /// For the last of the roots.
    problems: Vec<String>,
}

impl Network {
    /// It runs up to so many `items` at once, and is tuned for that.
    pub fn new(plan: &Plan, processor: Processor, items: usize) -> Result<Self> {
        let (name, mut graph) = (processor.name().to_owned(), processor.graph());
        let ends = plan.emit(&mut graph, items.max(1))?;
        let (mut program, pool) = processor.load(graph)?;
        program.set_rows(ends.items, 0)?;
        Ok(Self { name, program, pool, ends, problems: plan.problems().cloned().collect() })
    }

    /// The processor's, for people.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The names of the operations that its device lacks, which run on the CPU.
    pub fn left_to_host(&self) -> &[&'static str] {
        self.program.left_to_host()
    }

    /// Each of the `inputs` has its array for one item after another.
    pub fn run(&mut self, items: usize, inputs: &[&[f32]]) -> Result<()> {
        let count = self.ends.inputs.len();
        require!(inputs.len() == count, "{} arrays were given for {count} inputs", inputs.len());
        self.program.set_rows(self.ends.items, items)?;
        for (tensor, values) in self.ends.inputs.iter().zip(inputs) {
            let room = tensor.map_or(&mut [][..], |tensor| self.program.values_mut(tensor));
            require!(
                room.len() == values.len(),
                "{} values were given for {}",
                values.len(),
                room.len()
            );
            room.copy_from_slice(values);
        }
        self.run_again()
    }

    /// On the last inputs, which are still on the device.
    pub fn run_again(&mut self) -> Result<()> {
        self.program.run(&mut self.pool)?;
        let first = self.ends.roots.len() - self.problems.len();
        let holds = |at: usize| self.output(at).iter().any(|&truth| to_integer(truth) != 0);
        match (first..).zip(&self.problems).find(|&(at, _)| holds(at)) {
            Some((_, problem)) => Err(Error::OutOfRange(problem.clone())),
            None => Ok(()),
        }
    }

    /// The last run's, for one item after another.
    ///
    /// # Panics
    ///
    /// If the plan has no output with this `number`.
    pub fn output(&self, number: usize) -> &[f32] {
        self.ends.roots[number].map_or(&[], |tensor| self.program.values(tensor))
    }
}

impl fmt::Debug for Network {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "Network({})", self.name)
    }
}

impl fmt::Display for Network {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.program.fmt(f)
    }
}

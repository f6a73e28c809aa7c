//! One rank's part of the model.

use comm::Rank;
use graph::{Executor, Graph, Rows, Tensor};
use sched::Pool;

use super::protocol::{ACTIVATIONS, STEP, Step};
use crate::llama::{Llama, Loader};
use crate::{Error, Plan, Session};

/// One rank's layers and their cache, loaded by [`Plan::load`].
pub struct Model<'a> {
    pub(super) plan: Plan<'a>,
    pub(super) executor: Executor<'a>,
    pool: &'a mut Pool,
    positions: Tensor<u32>,
    outputs: Rows,
    /// The token ids and the logits, on rank 0.
    ends: Option<(Tensor<u32>, Tensor<f32>)>,
}

impl<'a> Model<'a> {
    pub(super) fn load(plan: Plan<'a>, pool: &'a mut Pool) -> Result<Self, Error> {
        let (comm, config) = (plan.comm, &plan.checkpoint.config);
        let (Rank(rank), size) = (comm.rank(), comm.size());
        let (before, after) = (Rank((rank + size - 1) % size), Rank((rank + 1) % size));

        let mut graph = Graph::new(plan.isa);
        let (batch, outputs) = (graph.rows(plan.micro_batch(plan.context())), graph.rows(1));
        let positions = graph.input(batch, 1);
        let tokens = (rank == 0).then(|| graph.input(batch, 1));
        let loader = Loader::new(plan.checkpoint, pool, plan.isa, plan.quantize);
        let mut llama = Llama::new(&mut graph, loader, config, plan.context(), positions);

        let mut x = match tokens {
            Some(tokens) => llama.embed(tokens)?,
            None => llama.graph().receive(before, ACTIVATIONS, batch, config.width),
        };
        for layer in plan.layers(comm.rank()) {
            x = llama.layer(layer, x, if layer + 1 == config.layers { outputs } else { batch })?;
        }
        if size > 1 {
            llama.graph().send(x, after, ACTIVATIONS);
            if rank == 0 {
                x = llama.graph().receive(before, ACTIVATIONS, outputs, config.width);
            }
        }
        let logits = tokens.map(|_| llama.logits(x)).transpose()?;
        let ends = tokens.zip(logits.map(|logits| graph.keep(logits)));

        let executor = Executor::new(graph, comm, pool)?;
        Ok(Self { plan, executor, pool, positions, outputs, ends })
    }

    /// On rank 0, calls `drive` and returns its result. The other ranks serve it until it has
    /// returned, with or without an error, and then return `None`.
    pub fn run<T, E: From<Error>>(
        mut self,
        drive: impl FnOnce(&mut Session) -> Result<T, E>,
    ) -> Result<Option<T>, E> {
        let Some((tokens, logits)) = self.ends else {
            return Ok(self.serve().map(|()| None)?);
        };
        let mut session = Session::new(self, tokens, logits);
        let (outcome, stopped) = (drive(&mut session), session.model.stop());
        let value = outcome?;
        stopped?;
        Ok(Some(value))
    }

    fn serve(&mut self) -> Result<(), Error> {
        loop {
            let (_, step) = self.plan.comm.receive_one(Rank::ROOT, STEP)?;
            if step == Step::STOP {
                return Ok(self.executor.flush()?);
            }
            self.prepare(step)?;
            self.compute()?;
        }
    }

    /// On rank 0.
    pub(super) fn announce(&self, step: Step) -> Result<(), Error> {
        let comm = self.plan.comm;
        Ok(comm.ranks().skip(1).try_for_each(|rank| comm.send(rank, STEP, &[step]))?)
    }

    pub(super) fn prepare(&mut self, step: Step) -> Result<(), Error> {
        self.executor.set_rows(self.positions.rows(), step.tokens as usize)?;
        self.executor.set_rows(self.outputs, step.outputs as usize)?;
        let positions = self.executor.values_mut(self.positions);
        positions.iter_mut().zip(step.position..).for_each(|(slot, position)| *slot = position);
        Ok(())
    }

    pub(super) fn compute(&mut self) -> Result<(), Error> {
        Ok(self.executor.run(self.pool)?)
    }

    fn stop(&mut self) -> Result<(), Error> {
        self.announce(Step::STOP)?;
        Ok(self.executor.flush()?)
    }
}

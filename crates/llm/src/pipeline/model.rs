//! One rank's part of the model.

use comm::Rank;
use graph::{Executor, Graph, Tensor};
use sched::Pool;

use super::protocol::{self, ACTIVATIONS, Piece, Relay};
use crate::llama::{Llama, Loader};
use crate::{Error, Plan, Session};

/// One rank's layers and their cache, loaded by [`Plan::load`].
pub struct Model<'a> {
    pub(super) plan: Plan<'a>,
    pub(super) executor: Executor<'a>,
    pub(super) pool: &'a mut Pool,
    relay: Relay<'a>,
    /// For each row of a step, its slot and its position.
    places: Tensor<u32>,
    /// The rows whose logits are wanted.
    picks: Tensor<u32>,
    ends: Option<Ends>,
}

/// What only rank 0 has.
#[derive(Clone, Copy)]
pub(super) struct Ends {
    tokens: Tensor<u32>,
    pub logits: Tensor<f32>,
}

impl<'a> Model<'a> {
    pub(super) fn load(plan: Plan<'a>, pool: &'a mut Pool) -> Result<Self, Error> {
        let (comm, config) = (plan.comm, &plan.formats.checkpoint.config);
        let (Rank(rank), size) = (comm.rank(), comm.size());
        let (before, after) = (Rank((rank + size - 1) % size), Rank((rank + 1) % size));

        let mut graph = Graph::new(plan.isa());
        let [batch, picked, returned] = [(); 3].map(|()| graph.rows(plan.largest_step()));
        let (places, picks) = (graph.input(batch, 2), graph.input(picked, 1));
        let tokens = (rank == 0).then(|| graph.input(batch, 1));
        let loader = Loader::new(plan.formats, pool, plan.isa());
        let mut llama =
            Llama::new(&mut graph, loader, config, [plan.sequences(), plan.context()], places);

        let mut x = match tokens {
            Some(tokens) => llama.embed(tokens)?,
            None => llama.graph().receive(before, ACTIVATIONS, batch, config.width),
        };
        for layer in plan.layers(comm.rank()) {
            x = llama.layer(layer, x, (layer + 1 == config.layers).then_some(picks))?;
        }
        if size > 1 {
            llama.graph().send(x, after, ACTIVATIONS);
            if rank == 0 {
                // With rows of its own, the output layer can run apart from the others.
                x = llama.graph().receive(before, ACTIVATIONS, returned, config.width);
            }
        }
        let logits = tokens.map(|_| llama.logits(x)).transpose()?;
        let ends =
            tokens.zip(logits).map(|(tokens, logits)| Ends { tokens, logits: graph.keep(logits) });

        let executor = Executor::new(graph, comm, pool)?;
        Ok(Self { plan, executor, pool, relay: Relay::new(comm), places, picks, ends })
    }

    /// On rank 0, calls `drive` and returns its result. The other ranks serve it until it has
    /// returned, with or without an error, and then return `None`.
    pub fn run<T, E: From<Error>>(
        mut self,
        drive: impl FnOnce(&mut Session) -> Result<T, E>,
    ) -> Result<Option<T>, E> {
        let Some(ends) = self.ends else {
            return Ok(self.serve().map(|()| None)?);
        };
        let mut session = Session::new(self, ends);
        let outcome = drive(&mut session);
        let stopped = session.settle().and_then(|()| session.model.stop());
        let value = outcome?;
        stopped?;
        Ok(Some(value))
    }

    fn serve(&mut self) -> Result<(), Error> {
        let mut step = Vec::with_capacity(self.plan.sequences());
        loop {
            self.relay.receive(&mut step)?;
            if step.is_empty() {
                return self.stop();
            }
            self.run_layers(&step, &[])?;
        }
    }

    /// Only rank 0 has the `tokens`.
    pub(super) fn run_layers(&mut self, step: &[Piece], tokens: &[u32]) -> Result<(), Error> {
        self.relay.pass_on(step)?;
        let Self { executor, places, picks, ends, .. } = self;
        if let Some(ends) = ends {
            executor.set_rows(ends.logits.rows(), 0)?;
        }
        executor.set_rows(places.rows(), step.iter().map(|piece| piece.tokens as usize).sum())?;
        executor.set_rows(picks.rows(), protocol::outputs(step))?;
        if let Some(ends) = ends {
            executor.values_mut(ends.tokens).copy_from_slice(tokens);
        }
        let each = step.iter().flat_map(|&piece| (0..piece.tokens).map(move |at| (piece, at)));
        for (place, (piece, at)) in
            executor.values_mut(*places).as_chunks_mut().0.iter_mut().zip(each.clone())
        {
            *place = [piece.slot, piece.position + at];
        }
        let wanted = (0..).zip(each).filter(|(_, (piece, at))| at + piece.outputs >= piece.tokens);
        executor.values_mut(*picks).iter_mut().zip(wanted).for_each(|(pick, (row, _))| *pick = row);
        Ok(executor.run(self.pool)?)
    }

    /// On rank 0: waits for the rows that the oldest `step` returns, and computes their logits. A
    /// lone rank has done that already.
    pub(super) fn run_output(&mut self, step: &[Piece], ends: Ends) -> Result<(), Error> {
        if self.plan.comm.size() > 1 {
            self.executor.set_rows(self.places.rows(), 0)?;
            self.executor.set_rows(ends.logits.rows(), protocol::outputs(step))?;
            self.executor.run(self.pool)?;
        }
        Ok(())
    }

    fn stop(&mut self) -> Result<(), Error> {
        self.relay.pass_on(&[])?;
        self.relay.flush()?;
        Ok(self.executor.flush()?)
    }
}

//! One rank's part of the model.

use comm::Rank;
use graph::{Executor, Graph, Paging, Tensor};
use sched::Pool;

use super::protocol::{ACTIVATIONS, Piece, Relay, Step};
use crate::files::Wanted;
use crate::models::{Inputs, Net, Stage};
use crate::{Error, Plan, Session};

/// One rank's layers and their KV cache, loaded by [`Plan::load`]. It prints as their listing.
pub struct Model<'a> {
    pub(crate) plan: Plan<'a>,
    executor: Executor<'a>,
    pool: &'a mut Pool,
    relay: Relay<'a>,
    inputs: Inputs,
    /// Only rank 0 has them.
    logits: Tensor<f32>,
}

impl<'a> Model<'a> {
    pub(super) fn load(plan: Plan<'a>, pool: &'a mut Pool) -> Result<Self, Error> {
        let mut graph = Graph::new(plan.isa());
        let sizes = [plan.largest_step(), plan.concurrency(), plan.context(), plan.pages()];
        let inputs = Inputs::new(&mut graph, sizes);
        let mut find = |stage, wanted: Wanted| Ok(plan.formats.parameter(stage, &wanted.name));
        let transformer = &plan.formats.checkpoint.transformer;
        let logits = transformer.forward(&mut Net::new(&mut graph, inputs, &mut find))?;
        graph.keep(logits);

        let rank_of = |stage| plan.rank_of(Stage::of_number(stage));
        graph.split_over_ranks(plan.comm.rank(), rank_of, ACTIVATIONS);
        graph.split_over_devices(|stage| plan.gpu_of(Stage::of_number(stage)));
        let devices = plan.gpus().iter().map(|gpu| gpu.device()).collect::<Result<_, _>>()?;
        let executor = Executor::on_devices(graph, plan.comm, devices, pool)?;
        Ok(Self { relay: Relay::new(&plan), plan, executor, pool, inputs, logits })
    }

    /// On rank 0, calls `drive` and returns its result. The other ranks serve it until it has
    /// returned, with or without an error, and then return `None`.
    pub fn run<T, E: From<Error>>(
        mut self,
        drive: impl FnOnce(&mut Session) -> Result<T, E>,
    ) -> Result<Option<T>, E> {
        if self.plan.comm.rank() != Rank::ROOT {
            return Ok(self.serve().map(|()| None)?);
        }
        let mut session = Session::new(self);
        let outcome = drive(&mut session);
        let stopped = session.scheduler.stop();
        let value = outcome?;
        stopped?;
        Ok(Some(value))
    }

    fn serve(&mut self) -> Result<(), Error> {
        let mut step = Step::new(&self.plan);
        loop {
            self.relay.receive(&mut step)?;
            if step.is_empty() {
                return self.stop();
            }
            self.run_layers(&step, &[])?;
        }
    }

    /// Only rank 0 has the `tokens`.
    pub(crate) fn run_layers(&mut self, step: &Step, tokens: &[u32]) -> Result<(), Error> {
        self.relay.pass_on(step)?;
        let Inputs { tokens: ids, paging: Paging { positions, page_tables, .. }, output_rows } =
            self.inputs;
        let total = |count: fn(Piece) -> u32| step.pieces().map(|(it, _)| count(it) as usize).sum();
        // With other ranks, rank 0's output layer waits for `run_output`.
        let is_apart = self.plan.comm.size() > 1 && !tokens.is_empty();
        let executor = &mut self.executor;
        executor.set_rows(positions.rows(), total(|piece| piece.tokens))?;
        executor.set_rows(page_tables.rows(), total(|_| 1))?;
        executor.set_rows(
            output_rows.rows(),
            if is_apart { 0 } else { total(|piece| piece.outputs) },
        )?;

        executor.values_mut(ids)[..tokens.len()].copy_from_slice(tokens);
        let tables = executor.values_mut(page_tables).chunks_mut(page_tables.columns());
        for (table, (_, pages)) in tables.zip(step.pieces()) {
            table[..pages.len()].copy_from_slice(pages);
        }
        let rows = (0..).zip(step.pieces()).flat_map(|(sequence, (piece, _))| {
            (0..piece.tokens).map(move |at| (sequence, piece, at))
        });
        let slots = executor.values_mut(positions).as_chunks_mut().0;
        for (slot, (sequence, piece, at)) in slots.iter_mut().zip(rows.clone()) {
            let source = if at == 0 { piece.source_page } else { Paging::NO_PAGE };
            *slot = [sequence, piece.position + at, source];
        }
        let wanted =
            (0..).zip(rows).filter(|(_, (_, piece, at))| at + piece.outputs >= piece.tokens);
        for (slot, (row, _)) in executor.values_mut(output_rows).iter_mut().zip(wanted) {
            *slot = row;
        }
        Ok(executor.run(self.pool)?)
    }

    /// On rank 0: waits for the `rows` that the oldest step returns, and computes their logits. A
    /// lone rank has done that already.
    pub(crate) fn run_output(&mut self, rows: usize) -> Result<(), Error> {
        if self.plan.comm.size() > 1 {
            self.executor.set_rows(self.inputs.tokens.rows(), 0)?;
            self.executor.set_rows(self.logits.rows(), rows)?;
            self.executor.run(self.pool)?;
        }
        Ok(())
    }

    /// Those of the last [`Model::run_output`], with the threads to work on them.
    pub(crate) fn logits(&mut self) -> (&[f32], &mut Pool) {
        (self.executor.values(self.logits), self.pool)
    }

    pub(crate) fn stop(&mut self) -> Result<(), Error> {
        self.relay.close()?;
        Ok(self.executor.flush()?)
    }
}

impl std::fmt::Display for Model<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.executor.fmt(f)
    }
}

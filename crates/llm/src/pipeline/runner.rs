//! Runs steps on one rank's part of the graph.

use std::collections::VecDeque;
use std::iter::repeat_n;
use std::ops::Range;
use std::time::Duration;

use comm::Rank;
use cpu_kernels::GROUP_ROWS;
use graph::{Executor, Graph, Paging, Team};
use sched::Pool;

use super::logits::Logits;
use super::protocol::{ACTIVATIONS, Order, Piece, Relay, Step};
use crate::models::{Inputs, Net, Stage};
use crate::{Error, Plan};

/// From here on a step runs in two halves. With fewer rows, reading the weights twice would cost more
/// than the exchanges do.
pub(super) const OVERLAPPED_ROWS: usize = 4 * GROUP_ROWS;
/// A rank that slept in one of a token's exchanges would be late for the next, and hold up all.
const PATIENCE: Duration = Duration::from_millis(50);

pub(crate) struct Runner<'a> {
    pub plan: Plan<'a>,
    pub(super) executor: Executor<'a>,
    relay: Relay<'a>,
    inputs: Inputs,
    logits: Logits<'a>,
    /// How many groups come after this rank's.
    lag: usize,
    steps_run: usize,
    /// The steps whose output is still to do, and each of their rows' [`Piece::top_k`].
    due: VecDeque<Due>,
    top_ks: VecDeque<u32>,
    patience_before: Option<Duration>,
}

#[derive(Clone, Copy)]
struct Due {
    step: usize,
    /// In each half.
    rows: [usize; 2],
}

impl<'a> Runner<'a> {
    pub fn load(plan: Plan<'a>, pool: &mut Pool) -> Result<Self, Error> {
        let (mut graph, own) = (Graph::new(plan.isa()), plan.comm.rank());
        graph.set_cache_format(plan.formats.kv_cache);
        let (inputs, mut find) = (Inputs::new(&mut graph, plan.sizes()), plan.formats);
        let transformer = &plan.formats.checkpoint.transformer;
        let logits = transformer.forward(&mut Net::new(&mut graph, inputs, &mut find))?;

        let root = Team::new([(Rank::ROOT, 1.0)]);
        let team_of = |stage| match Stage::of_number(stage) {
            Stage::Embedding => &root,
            Stage::Layer(layer) => plan.team_of_layer(layer),
            Stage::Output => &plan.layout.output,
        };
        let shards = graph.split_over_teams(own, logits, team_of, ACTIVATIONS)?;
        graph.split_over_devices(|stage| plan.gpu_of(Stage::of_number(stage)));
        let devices = plan.gpus().iter().map(|gpu| gpu.device()).collect::<Result<_, _>>()?;
        let mut executor = Executor::on_devices(graph, plan.comm, devices, pool)?;
        if plan.overlaps_exchanges() {
            executor.add_second_batch(pool)?;
        }
        Ok(Self {
            executor,
            relay: Relay::new(&plan),
            inputs,
            logits: Logits::new(&plan, shards),
            lag: plan.groups() - 1 - plan.layout.group_of(own),
            steps_run: 0,
            due: VecDeque::with_capacity(plan.groups()),
            top_ks: VecDeque::with_capacity(plan.groups() * plan.largest_step()),
            patience_before: (plan.tensor_parallel() > 1).then(|| plan.comm.set_patience(PATIENCE)),
            plan,
        })
    }

    /// On the other ranks: follows rank 0's orders to their end.
    pub(super) fn serve(&mut self, pool: &mut Pool) -> Result<(), Error> {
        let (mut step, mut done_unasked) = (Step::new(&self.plan), 0);
        loop {
            match self.relay.receive(&mut step)? {
                Order::Layers => {
                    self.run_layers(&step, &[], pool)?;
                    if self.due.front().is_some_and(|due| due.step + self.lag < self.steps_run) {
                        self.run_output(pool)?;
                        done_unasked += 1;
                    }
                }
                Order::Output if done_unasked > 0 => {
                    self.relay.order_output()?;
                    done_unasked -= 1;
                }
                Order::Output => self.finish_step(pool)?,
                Order::Stop => return self.stop(),
            }
        }
    }

    /// Only rank 0 has the `tokens`. The last group also computes its part of the output layer.
    pub fn run_layers(
        &mut self,
        step: &Step,
        tokens: &[u32],
        pool: &mut Pool,
    ) -> Result<(), Error> {
        self.relay.order_layers(step)?;
        let len: usize = step.pieces().map(|(piece, _)| piece.tokens as usize).sum();
        let is_halved = self.plan.overlaps_exchanges() && len >= OVERLAPPED_ROWS;
        let middle = if is_halved { (len / 2).next_multiple_of(GROUP_ROWS) } else { len };
        let mut rows = [self.fill(step, tokens, 0..middle)?, 0];
        if is_halved {
            rows[1] = self.in_second_half(|this| this.fill(step, tokens, middle..len))?;
        }
        if rows != [0; 2] {
            self.due.push_back(Due { step: self.steps_run, rows });
            self.top_ks
                .extend(step.pieces().flat_map(|(it, _)| repeat_n(it.top_k, it.outputs as usize)));
        }
        self.steps_run += 1;
        self.run(is_halved, pool)
    }

    /// For the oldest step that has logits. Rank 0 waits for all of them.
    pub fn finish_step(&mut self, pool: &mut Pool) -> Result<(), Error> {
        if self.plan.groups() > 1 {
            self.relay.order_output()?;
        }
        self.run_output(pool)
    }

    /// On rank 0: those of the last [`Runner::finish_step`].
    pub fn logits(&self) -> &[f32] {
        self.logits.gathered(&self.executor)
    }

    pub fn stop(&mut self) -> Result<(), Error> {
        self.relay.close()?;
        self.patience_before.take().map(|before| self.plan.comm.set_patience(before));
        Ok(self.executor.flush()?)
    }

    fn run_output(&mut self, pool: &mut Pool) -> Result<(), Error> {
        let Due { rows, .. } = self.due.pop_front().expect("a step with logits has been run");
        if self.lag > 0 {
            self.ask_for_output(rows[0])?;
            if rows[1] > 0 {
                self.in_second_half(|this| this.ask_for_output(rows[1]))?;
            }
            self.run(rows[1] > 0, pool)?;
        }
        self.logits.begin(self.top_ks.drain(..rows[0] + rows[1]));
        self.logits.take_own(&self.executor, 0..rows[0]);
        if rows[1] > 0 {
            self.in_second_half(|this| {
                this.logits.take_own(&this.executor, rows[0]..rows[0] + rows[1]);
            });
        }
        Ok(self.logits.exchange()?)
    }

    fn ask_for_output(&mut self, rows: usize) -> Result<(), graph::Error> {
        self.executor.set_rows(self.inputs.tokens.rows(), 0)?;
        self.executor.set_rows(self.inputs.output_rows.rows(), rows)
    }

    fn in_second_half<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> T {
        self.executor.swap_batches();
        let result = work(self);
        self.executor.swap_batches();
        result
    }

    fn run(&mut self, is_halved: bool, pool: &mut Pool) -> Result<(), Error> {
        Ok(if is_halved { self.executor.run_both(pool) } else { self.executor.run(pool) }?)
    }

    /// Makes the inputs those of some `rows` of a step. Returns how many of them have logits.
    fn fill(&mut self, step: &Step, tokens: &[u32], rows: Range<usize>) -> Result<usize, Error> {
        let Inputs { tokens: ids, paging, output_rows, window_paging, states, .. } = self.inputs;
        let Paging { positions, page_tables, .. } = paging;
        let all = (0..).zip(step.pieces()).flat_map(|(sequence, (piece, [_, cells]))| {
            (0..piece.tokens).map(move |at| Row { sequence, piece, cells, at })
        });
        let own = all.skip(rows.start).take(rows.len());
        let wanted = (0..)
            .zip(own.clone())
            .filter(|(_, row)| row.at + row.piece.outputs >= row.piece.tokens);
        let (executor, outputs) = (&mut self.executor, wanted.clone().count());
        executor.set_rows(positions.rows(), rows.len())?;
        executor.set_rows(page_tables.rows(), step.pieces().count())?;
        executor.set_rows(output_rows.rows(), if self.lag == 0 { outputs } else { 0 })?;

        if let Some(tokens) = tokens.get(rows) {
            executor.values_mut(ids).copy_from_slice(tokens);
        }
        let tables = step.pieces().map(|(_, [pages, _])| (0, pages));
        fill_paging(
            executor,
            paging,
            tables,
            own.clone().map(|row| row.place(row.piece.source_page)),
        );
        if let Some(paging) = window_paging {
            let tables = step.pieces().map(|(_, [_, cells])| (cells[1] as usize, &cells[2..]));
            fill_paging(executor, paging, tables, own.clone().map(|row| row.place(row.cells[0])));
        }
        if let Some(states) = states {
            for (slot, row) in executor.values_mut(states.moves).chunks_mut(2).zip(own) {
                slot.copy_from_slice(&row.cells[2 * row.at as usize..][..2]);
            }
        }
        for (slot, (row, _)) in executor.values_mut(output_rows).iter_mut().zip(wanted) {
            *slot = row;
        }
        Ok(outputs)
    }
}

/// The token number `at` of a piece.
struct Row<'s> {
    sequence: u32,
    piece: Piece,
    cells: &'s [u32],
    at: u32,
}

impl Row<'_> {
    /// As [`Paging::positions`] has it. The piece's first row copies the `source` page.
    fn place(&self, source: u32) -> [u32; 3] {
        [
            self.sequence,
            self.piece.position + self.at,
            if self.at == 0 { source } else { Paging::NO_PAGE },
        ]
    }
}

/// Each of the `tables` comes with the number of its first page.
fn fill_paging<'s>(
    executor: &mut Executor,
    Paging { positions, page_tables, .. }: Paging,
    tables: impl Iterator<Item = (usize, &'s [u32])>,
    places: impl Iterator<Item = [u32; 3]>,
) {
    for (table, (first, pages)) in
        executor.values_mut(page_tables).chunks_mut(page_tables.columns()).zip(tables)
    {
        table[first..][..pages.len()].copy_from_slice(pages);
    }
    executor
        .values_mut(positions)
        .as_chunks_mut()
        .0
        .iter_mut()
        .zip(places)
        .for_each(|(slot, place)| *slot = place);
}

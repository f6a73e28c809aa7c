//! The threads of one rank that read, compute and write, while its own passes the messages.

use std::collections::VecDeque;
use std::thread::Scope;
use std::time::{Duration, Instant};

use comm::{Activity, Rank, Tracer};
use sched::{Stage, Stages};

use crate::Error;
use crate::buffers::Stock;
use crate::protocol::IN_HAND;

/// A chunk's input or output, and the rank that computes it.
pub(crate) struct Parcel {
    pub rank: Rank,
    pub chunk: usize,
    pub values: Vec<f32>,
}

pub(crate) enum Event {
    Read(Parcel),
    /// With the time that it took.
    Computed(Parcel, Duration),
    Written(Parcel),
}

/// A computer also hands back its number, and the input.
type Report = (Event, Option<(usize, Vec<f32>)>);

pub(crate) struct Hand<'scope, 'env, E> {
    stages: Stages<'scope, 'env, Report, E>,
    reader: Stage<Parcel>,
    computers: Vec<Stage<(Parcel, Vec<f32>)>>,
    writer: Stage<Parcel>,
    /// The computers with room for a chunk, once for each.
    free: VecDeque<usize>,
    /// Inputs that wait for an output's buffer.
    ready: VecDeque<Parcel>,
    /// What the threads have not reported yet.
    tasks: usize,
    tracer: &'env Tracer,
    /// While no message is moving, and while one is.
    polls: [Duration; 2],
    pub lens: &'env dyn Fn(usize) -> [usize; 2],
    pub stock: &'env mut Stock,
}

impl<'scope, 'env, E: From<Error> + Send + 'scope> Hand<'scope, 'env, E> {
    pub fn start(
        scope: &'scope Scope<'scope, 'env>,
        (tracer, lens, stock): (&'env Tracer, &'env dyn Fn(usize) -> [usize; 2], &'env mut Stock),
        polls: [Duration; 2],
        (mut read, computers, mut write): (
            impl FnMut(usize, &mut [f32]) -> Result<(), E> + Send + 'scope,
            impl IntoIterator<
                Item = impl FnMut(usize, &[f32], &mut [f32]) -> Result<(), E> + Send + 'scope,
            >,
            impl FnMut(usize, &[f32]) -> Result<(), E> + Send + 'scope,
        ),
    ) -> Result<Self, Error> {
        let stages = Stages::new(scope);
        let reader = stages.start(move |mut input: Parcel| {
            let _span = tracer.span(Activity::Reading);
            read(input.chunk, &mut input.values).map(|()| (Event::Read(input), None))
        });
        let computers = computers.into_iter().enumerate().map(|(number, mut compute)| {
            stages.start(move |(input, mut values): (Parcel, Vec<f32>)| {
                let (_span, start) = (tracer.span(Activity::Computing), Instant::now());
                compute(input.chunk, &input.values, &mut values)?;
                let event = Event::Computed(Parcel { values, ..input }, start.elapsed());
                Ok((event, Some((number, input.values))))
            })
        });
        let computers = computers.collect::<Result<Vec<_>, _>>().map_err(Error::Thread)?;
        let writer = stages.start(move |output: Parcel| {
            let _span = tracer.span(Activity::Writing);
            write(output.chunk, &output.values).map(|()| (Event::Written(output), None))
        });
        Ok(Self {
            reader: reader.map_err(Error::Thread)?,
            writer: writer.map_err(Error::Thread)?,
            free: (0..IN_HAND).flat_map(|_| 0..computers.len()).collect(),
            ready: VecDeque::new(),
            tasks: 0,
            stages,
            computers,
            tracer,
            polls,
            lens,
            stock,
        })
    }

    pub fn is_idle(&self) -> bool {
        self.tasks == 0 && self.ready.is_empty()
    }

    pub fn read(&mut self, input: Parcel) {
        self.reader.give(input);
        self.tasks += 1;
    }

    pub fn compute(&mut self, input: Parcel) {
        self.ready.push_back(input);
    }

    pub fn write(&mut self, output: Parcel) {
        self.writer.give(output);
        self.tasks += 1;
    }

    /// Starts what can be computed, and waits for the threads until the next poll is due. MPI has no
    /// way to wake a thread.
    pub fn next(&mut self, messages_are_moving: bool) -> Result<Option<Event>, E> {
        while self.stock.outputs.has_free()
            && let Some(input) = self.ready.pop_front()
        {
            let output = self.stock.outputs.take((self.lens)(input.chunk)[1])?;
            let computer = self.free.pop_front().expect("there is room for each buffer");
            self.computers[computer].give((input, output));
            self.tasks += 1;
        }
        let _span = self.tracer.span(Activity::Waiting);
        let report = self.stages.next(self.polls[usize::from(messages_are_moving)])?;
        Ok(report.map(|(event, spent)| {
            if let Some((computer, input)) = spent {
                self.free.push_back(computer);
                self.stock.inputs.give_back(input);
            }
            self.tasks -= 1;
            event
        }))
    }
}

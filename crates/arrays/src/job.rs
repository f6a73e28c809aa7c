//! Many items on many ranks.
//!
//! Rank 0 deals out [`CHUNK`]s, and gets [`RESULTS`] for each, by the rules of [`Dispatcher`]. Both
//! messages have the numbers of their items, and then one array after another. A rank's own thread
//! only reads, writes and passes messages, and each of its networks has a thread.

use std::collections::VecDeque;
use std::ops::Range;
use std::thread::{self, Scope};
use std::time::Duration;

use bytemuck::{cast, cast_slice};
use comm::{Activity, Comm, Dispatcher, Pending, Rank, Tag, Tracer};
use sched::{Stage, Stages};

use crate::{Error, Network, Plan, Port};

const CHUNK: Tag<f32> = Tag::new(420);
const RESULTS: Tag<f32> = Tag::new(421);
/// In floats: the first item's number and the last's end, as `u64`.
const HEADER_LEN: usize = 4;

/// MPI moves a message only while it is polled, and has no way to wake a thread.
const POLL_WHILE_MOVING: Duration = Duration::from_micros(100);
const POLL_WHILE_IDLE: Duration = Duration::from_millis(2);

fn header(items: &Range<usize>) -> Vec<f32> {
    cast::<_, [f32; HEADER_LEN]>([items.start as u64, items.end as u64]).into()
}

/// Its items, and its array for each of the `ports`.
fn unpack<'m>(message: &'m [f32], ports: &[Port]) -> (Range<usize>, Vec<&'m [f32]>) {
    let (header, mut rest) = message.split_at(HEADER_LEN);
    let [first, end] =
        bytemuck::pod_read_unaligned::<[u64; 2]>(cast_slice(header)).map(|it| it as usize);
    let array = |port: &Port| {
        rest.split_off(..(end - first) * port.values()).expect("all ranks have one plan")
    };
    (first..end, ports.iter().map(array).collect())
}

/// One rank's part. Rank 0 calls [`Job::lead`], and all others [`Job::follow`].
#[derive(Debug)]
pub struct Job<'a> {
    comm: &'a Comm,
    plan: &'a Plan,
    networks: Vec<Network>,
    batch: usize,
    /// How many chunks each rank holds at once.
    capacities: Vec<usize>,
}

impl<'a> Job<'a> {
    /// `networks` are the `plan` on each of this rank's processors, for a `batch` of items. Collective.
    ///
    /// # Panics
    ///
    /// If there is no network, or the batch is empty.
    pub fn new(
        comm: &'a Comm,
        plan: &'a Plan,
        networks: Vec<Network>,
        batch: usize,
    ) -> Result<Self, Error> {
        assert!(!networks.is_empty() && batch > 0, "a rank needs a network, and a batch an item");
        let fingerprint = if comm.size() > 1 { plan.fingerprint()? } else { 0 };
        if let Some(rank) = comm.first_to_differ(&[fingerprint, batch as u64])? {
            return Err(Error::RanksDiffer(rank));
        }
        // Each network has a chunk to compute, and the next on its way.
        let capacities = comm.all_gather(&[2 * networks.len()])?.into_values();
        Ok(Self { comm, plan, networks, batch, capacities })
    }

    /// Runs so many `items`, and returns how many each rank had. After an error the job is over.
    ///
    /// `read` fills its slice with an input, by its number, of the next items. `write` is given an
    /// output of some items, in any order of those.
    pub fn lead<E: From<Error>>(
        &mut self,
        items: usize,
        mut read: impl FnMut(usize, &mut [f32]) -> Result<(), E>,
        mut write: impl FnMut(usize, Range<usize>, &[f32]) -> Result<(), E>,
    ) -> Result<Vec<usize>, E> {
        let Self { comm, plan, networks, batch, capacities } = self;
        let (tracer, capacity) = (comm.tracer(), capacities.iter().sum::<usize>());
        thread::scope(|scope| {
            let mut worker = Worker::start(scope, plan, networks, &tracer)?;
            let mut dispatcher = Dispatcher::new(comm, [CHUNK, RESULTS], |rank| capacities[rank.0]);
            let mut first = 0;
            while first < items || !dispatcher.is_settled() {
                while first < items
                    && let Some(rank) = dispatcher.taker(|_, _| true)
                {
                    // Chunks shrink at the end, so that the ranks finish together.
                    let chunk = first..first + (items - first).div_ceil(capacity - 1).min(*batch);
                    let (mut message, _span) = (header(&chunk), tracer.span(Activity::Reading));
                    for (number, port) in plan.inputs().iter().enumerate() {
                        let start = message.len();
                        message.resize(start + chunk.len() * port.values(), 0.0);
                        read(number, &mut message[start..])?;
                    }
                    first = chunk.end;
                    if rank == Rank::ROOT {
                        dispatcher.keep(chunk);
                        worker.give(message);
                    } else {
                        dispatcher.send(rank, chunk, message).map_err(Error::from)?;
                    }
                }
                for message in collect(&mut dispatcher, &mut worker)? {
                    let ((own, arrays), _span) =
                        (unpack(&message, plan.outputs()), tracer.span(Activity::Writing));
                    arrays
                        .into_iter()
                        .enumerate()
                        .try_for_each(|(number, array)| write(number, own.clone(), array))?;
                }
            }
            Ok(dispatcher.finish(drop).map_err(Error::from)?)
        })
    }

    /// Runs what rank 0 sends, until it has no more.
    pub fn follow(&mut self) -> Result<(), Error> {
        let Self { comm, plan, networks, .. } = self;
        let (tracer, mut sends) = (comm.tracer(), Pending::default());
        thread::scope(|scope| {
            let mut worker = Worker::start(scope, plan, networks, &tracer)?;
            loop {
                sends.reap(|(), _| ())?;
                while worker.is_idle() && sends.is_empty()
                    || comm.try_probe(Rank::ROOT, CHUNK)?.is_some()
                {
                    let (_, message) = comm.receive(Rank::ROOT, CHUNK)?;
                    if message.is_empty() {
                        return Ok(sends.finish(|(), _| ())?);
                    }
                    worker.give(message);
                }
                if let Some(results) = worker.next(!sends.is_empty())? {
                    sends.push((), comm.start_send(Rank::ROOT, RESULTS, results)?);
                }
            }
        })
    }
}

/// The results that have come. It waits a little for rank 0's own.
fn collect(dispatcher: &mut Dispatcher<f32>, worker: &mut Worker) -> Result<Vec<Vec<f32>>, Error> {
    let mut results = Vec::from_iter(worker.next(dispatcher.is_moving())?);
    if !results.is_empty() {
        dispatcher.finish_own();
    }
    dispatcher.start_receives(|len| Some(vec![0.0; len]))?;
    dispatcher.reap_results(|_, message| results.push(message))?;
    dispatcher.reap_sends(drop)?;
    Ok(results)
}

struct Worker<'scope, 'env> {
    /// Each event is a network's number, and its results.
    stages: Stages<'scope, 'env, (usize, Vec<f32>), Error>,
    networks: Vec<Stage<Vec<f32>>>,
    /// Those with room for a chunk, once for each.
    free: VecDeque<usize>,
    tracer: &'env Tracer,
}

impl<'scope, 'env> Worker<'scope, 'env> {
    fn start(
        scope: &'scope Scope<'scope, 'env>,
        plan: &'env Plan,
        networks: &'env mut [Network],
        tracer: &'env Tracer,
    ) -> Result<Self, Error> {
        let (stages, free) =
            (Stages::new(scope), (0..networks.len()).chain(0..networks.len()).collect());
        let networks = networks.iter_mut().enumerate().map(|(number, network)| {
            stages.start(move |message: Vec<f32>| {
                let ((items, inputs), _span) =
                    (unpack(&message, plan.inputs()), tracer.span(Activity::Computing));
                network.run(items.len(), &inputs)?;
                let mut results = header(&items);
                (0..plan.outputs().len())
                    .for_each(|at| results.extend_from_slice(network.output(at)));
                Ok((number, results))
            })
        });
        let networks = networks.collect::<Result<_, _>>().map_err(graph::Error::Thread)?;
        Ok(Self { stages, networks, free, tracer })
    }

    fn is_idle(&self) -> bool {
        self.free.len() == 2 * self.networks.len()
    }

    fn give(&mut self, message: Vec<f32>) {
        self.networks[self.free.pop_front().expect("rank 0 sends no more than there is room for")]
            .give(message);
    }

    /// A chunk's results, if they are there before the next poll is due.
    fn next(&mut self, messages_are_moving: bool) -> Result<Option<Vec<f32>>, Error> {
        let _span = self.tracer.span(Activity::Waiting);
        let event = self.stages.next(if messages_are_moving {
            POLL_WHILE_MOVING
        } else {
            POLL_WHILE_IDLE
        })?;
        Ok(event.map(|(network, results)| {
            self.free.push_back(network);
            results
        }))
    }
}

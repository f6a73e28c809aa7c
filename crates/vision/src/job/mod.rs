//! Many images on many ranks.

mod leader;
mod protocol;
mod records;
mod worker;

use std::num::NonZeroUsize;
use std::path::Path;
use std::thread;

use comm::{Comm, Rank};
use journal::Journal;
use sched::Pool;

use self::leader::Leader;
use self::protocol::{CHUNK, RESULTS};
use self::worker::Worker;
use crate::{Error, ImageError, Images, Listing, Model, Network, Prediction};

/// What became of one image.
pub type Outcome = Result<Prediction, ImageError>;

/// All ranks must have the same.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Options {
    /// The most images that a network runs at once. By default 8.
    pub batch: NonZeroUsize,
    /// How many classes are reported for each image. By default 5.
    pub top: NonZeroUsize,
    /// Whether the pooled features are reported. By default not.
    pub features: bool,
}

impl Default for Options {
    fn default() -> Self {
        let [batch, top] = [8, 5].map(|count| NonZeroUsize::new(count).expect("it is not zero"));
        Self { batch, top, features: false }
    }
}

/// One rank's part in a job. Rank 0 calls [`Classifier::lead`], and all others
/// [`Classifier::follow`]. Each reads its images itself, by their paths.
#[derive(Debug)]
pub struct Classifier<'a> {
    comm: &'a Comm,
    model: &'a Model,
    networks: Vec<Network>,
    decoders: Pool,
    options: Options,
    /// How many chunks each rank holds at once.
    capacities: Vec<usize>,
}

impl<'a> Classifier<'a> {
    /// `networks` are the `model` on each of this rank's devices. `decoders` load the next images
    /// while those compute. Collective.
    ///
    /// # Panics
    ///
    /// If there is no network.
    pub fn new(
        comm: &'a Comm,
        model: &'a Model,
        networks: Vec<Network>,
        decoders: Pool,
        options: Options,
    ) -> Result<Self, Error> {
        assert!(!networks.is_empty(), "a rank needs a network");
        let Options { batch, top, features } = options;
        let fingerprint = if comm.size() > 1 { model.fingerprint()? } else { 0 };
        let job = [fingerprint, batch.get() as u64, top.get() as u64, features.into()];
        if let Some(rank) = comm.first_to_differ(&job)? {
            return Err(Error::RanksDiffer(rank));
        }
        // Each network has a chunk to compute, and the next on its way.
        let capacities = comm.all_gather(&[2 * networks.len()])?.into_values();
        Ok(Self { comm, model, networks, decoders, options, capacities })
    }

    /// Hands out `images`, takes its own share, and calls `report` with each index and outcome, in
    /// order. Returns how many images each rank had.
    ///
    /// If `report` fails, the other ranks are told to stop before its error is returned.
    pub fn lead<E: From<Error>>(
        &mut self,
        images: &Images,
        mut report: impl FnMut(usize, Outcome) -> Result<(), E>,
    ) -> Result<Vec<usize>, E> {
        self.lead_through(&mut Listing::of(images), None, |index, _, outcome| {
            report(index, outcome)
        })
    }

    /// Like [`Classifier::lead`], while the images are still being listed. `report` gets their paths
    /// too.
    ///
    /// Each outcome is first added to the `journal`. Those that it has already are reported from
    /// there, and it is an error if they were of other paths.
    pub fn lead_through<E: From<Error>>(
        &mut self,
        listing: &mut Listing,
        mut journal: Option<&mut Journal>,
        mut report: impl FnMut(usize, &Path, Outcome) -> Result<(), E>,
    ) -> Result<Vec<usize>, E> {
        let mut shared = listing.roots.clone();
        // Of a list of paths, one stands for all.
        let ahead = listing.look_ahead(self.options.batch.get())?;
        shared.extend(ahead.iter().find(|(path, _)| path.exists()).map(|(path, _)| path.into()));
        self.check_paths(protocol::pack_paths(0, &shared))?;

        let replay = |journal: &Journal| records::replay(journal, listing, &mut report);
        let replayed = journal.as_deref().map_or(Ok(0), replay);
        let first = *replayed.as_ref().unwrap_or(&0);
        let keep_and_report = |index: usize, path: &Path, outcome: Outcome| {
            if let Some(journal) = &mut journal {
                records::keep(journal, first + index, path, &outcome)?;
            }
            report(first + index, path, outcome)
        };
        let Self { comm, model, networks, decoders, options, capacities } = self;
        let tracer = comm.tracer();
        thread::scope(|scope| {
            let worker = Worker::start(scope, model, networks, decoders, *options, &tracer)?;
            let leader = Leader::new(comm, worker, listing, options.batch.get(), capacities);
            leader.run(replayed.map(drop), keep_and_report)
        })
    }

    /// Classifies what rank 0 sends, until it has no more.
    pub fn follow(&mut self) -> Result<(), Error> {
        self.check_paths(Vec::new())?;
        let Self { comm, model, networks, decoders, options, .. } = self;
        let tracer = comm.tracer();
        thread::scope(|scope| {
            let mut worker = Worker::start(scope, model, networks, decoders, *options, &tracer)?;
            loop {
                while worker.is_idle() || comm.try_probe(Rank::ROOT, CHUNK)?.is_some() {
                    let (_, message) = comm.receive(Rank::ROOT, CHUNK)?;
                    if message.is_empty() {
                        return Ok(());
                    }
                    let (first, paths) = protocol::unpack_paths(&message);
                    worker.give(first, paths);
                }
                if let Some((first, outcomes)) = worker.next()? {
                    comm.send(Rank::ROOT, RESULTS, &protocol::pack_outcomes(first, &outcomes))?;
                }
            }
        })
    }

    /// A host that lacks the folder would otherwise fail its share of the images, one by one.
    fn check_paths(&self, mut packed: Vec<u8>) -> Result<(), Error> {
        self.comm.broadcast(Rank::ROOT, &mut packed)?;
        if !self.comm.host_ranks().contains(&Rank::ROOT) {
            for path in protocol::unpack_paths(&packed).1 {
                Path::metadata(&path).map_err(|error| Error::NotShared { path, error })?;
            }
        }
        Ok(self.comm.barrier()?)
    }
}

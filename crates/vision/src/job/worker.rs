//! A rank's own work: one thread drives the decoders, and one each network.

use std::collections::VecDeque;
use std::path::PathBuf;
use std::thread::Scope;
use std::time::Duration;

use comm::{Activity, Tracer};
use sched::{Pool, Stage, Stages};

use super::{Options, Outcome};
use crate::{Error, ImageError, Model, Network, Prediction};

/// MPI cannot wake a thread. Every rank has a chunk in reserve, so a late look costs nothing.
const POLL: Duration = Duration::from_millis(4);

/// A chunk, as a network takes it.
struct Batch {
    first: usize,
    /// Zeros stand for an image that failed: a batch of another size would need other tensors.
    pixels: Vec<f32>,
    loaded: Vec<Result<(), ImageError>>,
}

enum Event {
    Loaded(Batch),
    Classified { network: usize, first: usize, outcomes: Vec<Outcome> },
}

pub(super) struct Worker<'scope, 'env> {
    stages: Stages<'scope, 'env, Event, Error>,
    loader: Stage<(usize, Vec<PathBuf>)>,
    networks: Vec<Stage<Batch>>,
    free_networks: Vec<usize>,
    waiting: VecDeque<Batch>,
    chunks: usize,
    tracer: &'env Tracer,
}

impl<'scope, 'env> Worker<'scope, 'env> {
    pub fn start(
        scope: &'scope Scope<'scope, 'env>,
        model: &'env Model,
        networks: &'env mut [Network],
        decoders: &'env mut Pool,
        options: Options,
        tracer: &'env Tracer,
    ) -> Result<Self, Error> {
        let stages = Stages::new(scope);
        let loader = stages.start(|(first, paths)| {
            let _span = tracer.span(Activity::Reading);
            Ok(Event::Loaded(load(model, decoders, first, paths)))
        });
        let free_networks = Vec::from_iter(0..networks.len());
        let networks = networks.iter_mut().enumerate().map(|(index, network)| {
            stages.start(move |batch: Batch| {
                let _span = tracer.span(Activity::Computing);
                let (first, outcomes) = (batch.first, classify(model, network, batch, options)?);
                Ok(Event::Classified { network: index, first, outcomes })
            })
        });
        Ok(Self {
            loader: loader.map_err(Error::Thread)?,
            networks: networks.collect::<Result<_, _>>().map_err(Error::Thread)?,
            stages,
            free_networks,
            waiting: VecDeque::new(),
            chunks: 0,
            tracer,
        })
    }

    pub fn is_idle(&self) -> bool {
        self.chunks == 0
    }

    pub fn give(&mut self, first: usize, paths: Vec<PathBuf>) {
        self.chunks += 1;
        self.loader.give((first, paths));
    }

    /// A chunk's first index and outcomes, if one is finished before the next poll is due.
    pub fn next(&mut self) -> Result<Option<(usize, Vec<Outcome>)>, Error> {
        let (_span, mut finished) = (self.tracer.span(Activity::Waiting), None);
        match self.stages.next(POLL)? {
            Some(Event::Loaded(batch)) => self.waiting.push_back(batch),
            Some(Event::Classified { network, first, outcomes }) => {
                self.free_networks.push(network);
                self.chunks -= 1;
                finished = Some((first, outcomes));
            }
            None => {}
        }
        if let Some(&network) = self.free_networks.last()
            && let Some(batch) = self.waiting.pop_front()
        {
            self.free_networks.pop();
            self.networks[network].give(batch);
        }
        Ok(finished)
    }
}

fn load(model: &Model, decoders: &mut Pool, first: usize, paths: Vec<PathBuf>) -> Batch {
    let image_len = model.input().values();
    let mut pixels = vec![0.0; paths.len() * image_len];
    let images = paths.iter().zip(pixels.chunks_mut(image_len));
    let loaded = decoders.map(images, |(path, pixels)| model.load_image(path, pixels));
    Batch { first, pixels, loaded }
}

fn classify(
    model: &Model,
    network: &mut Network,
    Batch { pixels, loaded, .. }: Batch,
    options: Options,
) -> Result<Vec<Outcome>, Error> {
    if loaded.iter().all(Result::is_err) {
        return Ok(loaded.into_iter().filter_map(Result::err).map(Err).collect());
    }
    let outputs = network.run(&pixels)?;
    let (classes, width) = (model.classes(), model.features());
    let outcomes = loaded.into_iter().enumerate().map(|(at, loaded)| {
        let (logits, features) =
            (&outputs.logits[at * classes..][..classes], &outputs.features[at * width..][..width]);
        loaded?;
        if !logits.iter().chain(features).all(|value| value.is_finite()) {
            return Err(ImageError::new("the model's output is not finite"));
        }
        let features = if options.features { features.to_vec() } else { Vec::new() };
        Ok(Prediction { top: model.top_classes(logits, options.top.get()), features })
    });
    Ok(outcomes.collect())
}

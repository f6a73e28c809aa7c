//! `convoy classify`.

mod images;
mod rows;

use std::fs::File;
use std::path::Path;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use comm::Rank;
use journal::Journal;
use serde_json::json;
use vision::{Classifier, Footprint, Listing, Model, Network, Options, Outcome};

use self::rows::Rows;
use crate::cli::{ClassifyArgs, NetworkArgs};
use crate::console::ClosedPipe;
use crate::devices::{self, Processors};
use crate::downloads;
use crate::launch::{Incomplete, RankContext};
use crate::output::{JournalPlace, Output, Results};
use crate::progress::{Meter, QUIET_SECONDS, summary};

pub fn classify(args: &ClassifyArgs, rank: &RankContext) -> Result<()> {
    if !rank.is_root() {
        let model = open(&args.network, rank)?;
        return Ok(classifier(&model, args, 0, rank)?.follow()?);
    }
    let mut listing = images::start_listing(args, rank)?;
    let features =
        args.features.as_deref().map(|path| Output::check(path)?.must_be_seekable()).transpose()?;
    let output = args.output.as_deref().map(|path| Output::check(path)?.apart_from(&args.features));
    let output = output.transpose()?;
    let place = JournalPlace::beside(output.as_ref(), args.resume)?;
    let model = labelled(open(&args.network, rank)?, args, rank)?;
    let mut journal = place
        .as_ref()
        .map(|it| it.open(model.files(), settings(&model, args), "image", rank))
        .transpose()?;

    let rows = Rows::new(&model, args, &mut listing, rank)?;
    let enough = listing.look_ahead(rank.comm.size() * args.network.batch.get())?.len();
    let classifier = classifier(&model, args, enough, rank)?;
    let job = Job { classifier, listing, journal: journal.as_mut(), rows, rank };
    let outcome = Results::during(output.as_ref(), |results| match &features {
        Some(features) => features
            .write_during(|file| job.with_features(results, model.features(), file, features)),
        None => job.run(results, None),
    });
    let Tally { images, failed } =
        outcome.map_err(|error| match (error.downcast_ref(), &output) {
            (Some(vision::Error::Journal(_)), Some(output)) => error.context(output.cannot_write()),
            _ => error,
        })?;
    journal.map_or(Ok(()), Journal::delete)?;
    ensure!(
        failed == 0,
        Incomplete(format!("{failed} of {images} image(s) could not be classified"))
    );
    Ok(())
}

pub fn open(args: &NetworkArgs, rank: &RankContext) -> Result<Model> {
    let model =
        Model::open_with(&downloads::hub(rank.flags.quiet), &args.model, &args.preparation());
    let model = model.map_err(|error| match error {
        vision::Error::Preparation(_) => {
            anyhow::anyhow!("{error} (see --size, --resize, --mean and --std)")
        }
        other => other.into(),
    })?;
    rank.will_read(model.files())?;
    Ok(model)
}

/// Also checks that it can give what is asked for.
fn labelled(mut model: Model, args: &ClassifyArgs, rank: &RankContext) -> Result<Model> {
    let name = args.network.model.display();
    match args.features {
        Some(_) => {
            ensure!(model.features() > 0, "--features: {name} shows none before its last layer");
        }
        None => ensure!(
            model.classes() > 0,
            "{name} has no classes, and gives only --features FILE.npy"
        ),
    }
    match &args.labels {
        Some(path) => model.read_labels(path)?,
        None if model.has_labels() || model.classes() == 0 => {}
        None => rank.note("note: the model has no labels; --labels FILE names its classes"),
    }
    rank.note(format_args!("images are {}", model.describe_preprocessing()));
    Ok(model)
}

/// All that a journal's outcomes depend on, but for the model's files and for their last digits.
fn settings(model: &Model, args: &ClassifyArgs) -> serde_json::Value {
    json!({ "preprocessing": model.describe_preprocessing(), "top": args.top, "features": args.features.is_some() })
}

/// On this rank's first device, for exactly `--batch` images. Collective.
pub fn first_network(model: &Model, args: &NetworkArgs, rank: &RankContext) -> Result<Network> {
    let mut processors = devices::for_networks(&args.device, rank)?;
    processors.truncate(1);
    must_fit(footprint(model, &processors)?, args.batch.get(), rank)?;
    Ok(networks(model, processors, args.batch.get(), rank)?.remove(0))
}

fn networks(
    model: &Model,
    processors: Processors,
    batch: usize,
    rank: &RankContext,
) -> Result<Vec<Network>> {
    let network = |(processor, _)| Network::on_processor(model, processor, batch);
    let networks = processors.into_iter().map(network).collect::<Result<Vec<_>, _>>()?;
    devices::note_lack(&networks[0].device(), networks[0].left_to_host(), rank);
    Ok(networks)
}

fn footprint(model: &Model, processors: &Processors) -> Result<Footprint> {
    Ok(Footprint::new(model, processors.iter().map(|&(_, uses_host_memory)| uses_host_memory))?)
}

/// Collective.
fn must_fit(footprint: Footprint, batch: usize, rank: &RankContext) -> Result<()> {
    let advice = if batch > 1 { "lower --batch" } else { "run fewer ranks on a host" };
    footprint
        .check(rank.comm, batch)?
        .with_context(|| format!("a batch of {batch} does not fit; {advice}"))
}

/// Only rank 0 knows that there are at least so many `images`. Collective.
fn classifier<'a>(
    model: &'a Model,
    args: &ClassifyArgs,
    images: usize,
    rank: &RankContext<'a>,
) -> Result<Classifier<'a>> {
    let mut batch = vec![images.div_ceil(rank.comm.size()).min(args.network.batch.get())];
    rank.comm.broadcast(Rank::ROOT, &mut batch)?;
    let processors = devices::for_networks(&args.network.device, rank)?;
    let (footprint, wanted) = (footprint(model, &processors)?, batch[0]);
    let batch = footprint.comfortable_batch(rank.comm, wanted)?;
    must_fit(footprint, batch.get(), rank)?;
    if batch.get() < wanted && rank.is_root() {
        rank.warn(format_args!("--batch is lowered to {batch}, for lack of memory"));
    }
    let networks = networks(model, processors, batch.get(), rank)?;
    let mut options = Options::default();
    (options.batch, options.top) = (batch, args.top);
    options.features = args.features.is_some();
    Ok(Classifier::new(rank.comm, model, networks, rank.another_pool()?, options)?)
}

type Store<'a> = &'a mut dyn FnMut(usize, &Outcome) -> Result<()>;

#[derive(Default)]
struct Tally {
    images: usize,
    failed: usize,
}

struct Job<'a> {
    classifier: Classifier<'a>,
    listing: Listing,
    journal: Option<&'a mut Journal>,
    rows: Rows<'a>,
    rank: &'a RankContext<'a>,
}

impl Job<'_> {
    fn with_features(
        self,
        results: &mut Results,
        width: usize,
        file: &File,
        output: &Output,
    ) -> Result<Tally> {
        let mut writer =
            npy::Writer::new(file, &[0, width]).with_context(|| output.cannot_write())?;
        // An image that failed keeps its row, so that rows and lines stay in step.
        let missing = vec![f32::NAN; width];
        let tally = self.run(
            results,
            Some(&mut |index, outcome| {
                let row = outcome.as_ref().map_or(&missing, |prediction| &prediction.features);
                writer.write_at(index * width, row).with_context(|| output.cannot_write())
            }),
        )?;
        writer.set_shape(&[tally.images, width]).with_context(|| output.cannot_write())?;
        Ok(tally)
    }

    fn run(self, results: &mut Results, mut store: Option<Store>) -> Result<Tally> {
        let Self { mut classifier, mut listing, journal, mut rows, rank } = self;
        let (mut tally, mut meter, total) =
            (Tally::default(), Meter::new(rank.flags.quiet), listing.total());
        let (start, resumed) =
            (Instant::now(), journal.as_ref().map_or(0, |it| it.entries().count()));
        let report = |index: usize, path: &Path, outcome: Outcome| {
            rank.will_read([path])?;
            tally =
                Tally { images: index + 1, failed: tally.failed + usize::from(outcome.is_err()) };
            store.as_mut().map_or(Ok(()), |store| store(index, &outcome))?;
            match meter.aside(|| rows.print(results, path, &outcome)) {
                // The file is still wanted.
                Err(error) if error.is::<ClosedPipe>() && store.is_some() => {}
                printed => printed?,
            }
            let (done, seconds) = (tally.images, start.elapsed().as_secs_f64());
            match total.get() {
                _ if seconds <= QUIET_SECONDS || done <= resumed => {}
                Some(total) => {
                    let share = (done - resumed) as f64 / (total - resumed) as f64;
                    meter.show(share, seconds, || format!("{done} of {total} images"));
                }
                None => {
                    meter
                        .show(0.0, seconds, || format!("{done} images, and more are being listed"));
                }
            }
            anyhow::Ok(())
        };
        let images_per_rank = classifier.lead_through(&mut listing, journal, report)?;
        drop(meter);

        let mut summary = summary("image", &images_per_rank, start.elapsed().as_secs_f64());
        if let Some(skipped) = listing.skipped() {
            images::warn_of(skipped, rank);
            if skipped.passed_over() > 0 {
                summary += &format!("; {} other file(s) passed over", skipped.passed_over());
            }
        }
        rank.note(format_args!("[{summary}]"));
        Ok(tally)
    }
}

//! `convoy classify`.

mod rows;

use std::fs::File;
use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};
use backends::Opened;
use comm::Rank;
use vision::{Classifier, Footprint, Images, Model, Network, Options, Outcome};

use self::rows::Rows;
use crate::cli::{ClassifyArgs, NetworkArgs};
use crate::console::{ClosedPipe, some_paths};
use crate::launch::{Incomplete, RankContext};
use crate::output::{Output, Results};
use crate::progress::{Meter, QUIET_SECONDS};
use crate::{devices, downloads};

pub fn classify(args: &ClassifyArgs, rank: &RankContext) -> Result<()> {
    if !rank.is_root() {
        let model = open(&args.network, rank)?;
        return Ok(classifier(&model, args, 0, rank)?.follow()?);
    }
    let images = find(args, rank)?;
    rank.will_read(images.paths())?;
    let features =
        args.features.as_deref().map(|path| Output::check(path)?.must_be_seekable()).transpose()?;
    let output = args
        .output
        .as_deref()
        .map(|path| Output::check(path)?.apart_from(&args.features))
        .transpose()?;
    let mut model = open(&args.network, rank)?;
    match &args.labels {
        Some(path) => model.read_labels(path)?,
        None if model.has_labels() => {}
        None => rank.note("note: the model has no labels; --labels FILE names its classes"),
    }
    let classifier = classifier(&model, args, images.paths().len(), rank)?;
    let job = Job { classifier, model: &model, images: &images, rank };
    let failed = Results::during(output.as_ref(), |results| match &features {
        Some(features) => features.write_during(|file| job.with_features(results, file, features)),
        None => job.run(results, None),
    })?;
    let total = images.paths().len();
    ensure!(
        failed == 0,
        Incomplete(format!("{failed} of {total} image(s) could not be classified"))
    );
    Ok(())
}

pub fn open(args: &NetworkArgs, rank: &RankContext) -> Result<Model> {
    let model = Model::open(&downloads::hub(rank.flags.quiet), &args.model)?;
    rank.will_read(model.files())?;
    Ok(model)
}

/// On this rank's first device, for exactly `--batch` images. Collective.
pub fn first_network(model: &Model, args: &NetworkArgs, rank: &RankContext) -> Result<Network> {
    let mut devices = devices::open(&args.device, rank)?;
    devices.truncate(1);
    must_fit(footprint(model, &devices)?, args.batch.get(), rank)?;
    Ok(Network::on_device(model, devices.remove(0).into_device(), args.batch.get())?)
}

fn footprint(model: &Model, devices: &[Opened]) -> Result<Footprint> {
    Ok(Footprint::new(model, devices.iter().map(Opened::uses_host_memory))?)
}

/// Collective.
fn must_fit(footprint: Footprint, batch: usize, rank: &RankContext) -> Result<()> {
    let advice = if batch > 1 { "lower --batch" } else { "run fewer ranks on a host" };
    footprint
        .check(rank.comm, batch)?
        .with_context(|| format!("a batch of {batch} does not fit; {advice}"))
}

/// Only rank 0 knows the number of `images`. Collective.
fn classifier<'a>(
    model: &'a Model,
    args: &ClassifyArgs,
    images: usize,
    rank: &RankContext<'a>,
) -> Result<Classifier<'a>> {
    let mut batch = vec![images.div_ceil(rank.comm.size()).min(args.network.batch.get())];
    rank.comm.broadcast(Rank::ROOT, &mut batch)?;
    let devices = devices::open(&args.network.device, rank)?;
    let (footprint, wanted) = (footprint(model, &devices)?, batch[0]);
    let batch = footprint.comfortable_batch(rank.comm, wanted)?;
    must_fit(footprint, batch.get(), rank)?;
    if batch.get() < wanted && rank.is_root() {
        rank.warn(format_args!("--batch is lowered to {batch}, for lack of memory"));
    }
    let network = |device: Opened| Network::on_device(model, device.into_device(), batch.get());
    let networks = devices.into_iter().map(network).collect::<Result<_, _>>()?;
    let mut options = Options::default();
    (options.batch, options.top) = (batch, args.top);
    options.features = args.features.is_some();
    Ok(Classifier::new(rank.comm, model, networks, rank.another_pool()?, options)?)
}

/// Fails if there is nothing to classify, before a model is fetched for it.
fn find(args: &ClassifyArgs, rank: &RankContext) -> Result<Images> {
    let images = Images::find(&args.paths);
    for (paths, why) in [
        (images.hidden(), "hidden"),
        (images.repeated(), "a folder that is listed by another path"),
    ] {
        if let Some(first) = paths.iter().min() {
            rank.warn(format_args!("skipped as {why}: {}", some_paths(first, paths.len())));
        }
    }
    let Some(first) = images.paths().first() else {
        let folders = Vec::from_iter(args.paths.iter().map(|path| path.display().to_string()));
        bail!("there are no images in {}", folders.join(", "));
    };
    if let Some(problem) = images.problem(0)
        && (0..images.paths().len()).all(|index| images.problem(index).is_some())
    {
        bail!("{}: {problem}", first.display());
    }
    Ok(images)
}

type Store<'a> = &'a mut dyn FnMut(usize, &Outcome) -> Result<()>;

struct Job<'a> {
    classifier: Classifier<'a>,
    model: &'a Model,
    images: &'a Images,
    rank: &'a RankContext<'a>,
}

impl Job<'_> {
    fn with_features(self, results: &mut Results, file: &File, output: &Output) -> Result<usize> {
        let width = self.model.features();
        let writer = npy::Writer::new(file, &[self.images.paths().len(), width]);
        let mut writer = writer.with_context(|| output.cannot_write())?;
        // An image that failed keeps its row, so that rows and lines stay in step.
        let missing = vec![f32::NAN; width];
        self.run(
            results,
            Some(&mut |index, outcome| {
                let row = outcome.as_ref().map_or(&missing, |prediction| &prediction.features);
                writer.write_at(index * width, row).with_context(|| output.cannot_write())
            }),
        )
    }

    /// Returns how many images failed.
    fn run(mut self, results: &mut Results, mut store: Option<Store>) -> Result<usize> {
        let (paths, flags) = (self.images.paths(), self.rank.flags);
        let (mut rows, mut meter) =
            (Rows::new(self.model, paths, flags.json), Meter::new(flags.quiet));
        let (start, total, mut failed) = (Instant::now(), paths.len(), 0);
        let images_per_rank = self.classifier.lead(self.images, |index, outcome| {
            failed += usize::from(outcome.is_err());
            store.as_mut().map_or(Ok(()), |store| store(index, &outcome))?;
            match meter.aside(|| rows.print(results, &paths[index], &outcome)) {
                // The file is still wanted.
                Err(error) if error.is::<ClosedPipe>() && store.is_some() => {}
                printed => printed?,
            }
            let (done, seconds) = (index + 1, start.elapsed().as_secs_f64());
            if seconds > QUIET_SECONDS {
                meter.show(done as f64 / total as f64, seconds, || {
                    format!("{done} of {total} images")
                });
            }
            anyhow::Ok(())
        })?;
        drop(meter);

        let seconds = start.elapsed().as_secs_f64();
        let mut summary =
            format!("{total} image(s) in {seconds:.2} s, {:.1} a second", total as f64 / seconds);
        if images_per_rank.len() > 1 {
            let counts = Vec::from_iter(images_per_rank.iter().map(usize::to_string));
            summary += &format!("; {} on the ranks", counts.join(", "));
        }
        if self.images.passed_over() > 0 {
            summary += &format!("; {} other file(s) passed over", self.images.passed_over());
        }
        self.rank.note(format_args!("[{summary}]"));
        Ok(failed)
    }
}

//! `convoy conv`.

mod files;

use std::fs::File;
use std::time::Instant;

use anyhow::{Context, Result, anyhow};
use conv::{Shape, TensorShape};
use conv_dist::{Follower, Leader};
use npy::{Reader, Writer, shape_text};
use serde::Serialize;

use crate::cli::ConvArgs;
use crate::launch::RankContext;
use crate::output::{Output, start_flushing};
use crate::progress::{Meter, QUIET_SECONDS};
use crate::{backends, console, memory};

#[derive(Serialize)]
struct Summary {
    /// Of the output.
    shape: Vec<usize>,
    seconds: f64,
    gflops: f64,
    /// Rank 0's.
    devices: String,
    images_per_rank: Vec<usize>,
    peak_memory_bytes: Vec<u64>,
}

pub fn conv(args: &ConvArgs, rank: &RankContext) -> Result<()> {
    if !rank.is_root() {
        Follower::new(rank.comm, backends::devices(&args.flags.device, rank)?)
            .map_err(name_the_flag)?
            .run()?;
        return memory::peaks(rank.comm).map(drop);
    }
    let start = Instant::now();
    let output = Output::check(&args.output)?.must_be_seekable()?;
    let (images, weights) = files::open(args, rank)?;
    let layer = weights.layer()?;
    let shape = *layer.shape();
    let leader = Leader::new(rank.comm, &layer, backends::devices(&args.flags.device, rank)?);
    let mut leader =
        leader.map_err(name_the_flag).with_context(|| format!("cannot convolve {shape}"))?;
    drop(weights);

    // One image with no batch axis gives the same.
    let sizes = <[usize; 4]>::from(shape.output())[4 - images.shape().len()..].to_vec();
    let images_per_rank = output.write_during(|file| {
        let files = Files { images, args, output: &output, file, sizes: &sizes };
        files.stream(&mut leader, &shape, Meter::new(rank.flags.quiet))
    })?;
    let seconds = start.elapsed().as_secs_f64();
    let summary = Summary {
        shape: sizes,
        seconds,
        gflops: shape.operations() / seconds / 1e9,
        devices: leader.describe().to_owned(),
        images_per_rank,
        peak_memory_bytes: memory::peaks(rank.comm)?,
    };
    if rank.flags.json { console::print_json(&summary) } else { print(&summary, args) }
}

struct Files<'a> {
    images: Reader,
    args: &'a ConvArgs,
    output: &'a Output<'a>,
    file: &'a File,
    sizes: &'a [usize],
}

impl Files<'_> {
    /// Returns how many images each rank convolved.
    fn stream(self, leader: &mut Leader, shape: &Shape, mut meter: Meter) -> Result<Vec<usize>> {
        let Self { mut images, args, output, file, sizes } = self;
        let mut writer = Writer::new(file, sizes).with_context(|| output.cannot_write())?;
        let (results @ TensorShape { batch, .. }, start, mut done) =
            (shape.output(), Instant::now(), 0);
        let report = leader.run(
            |_, values| Ok(images.read(values).with_context(|| files::cannot_read(&args.input))?),
            |chunk, values| {
                let first = chunk.start * results.image_values();
                writer.write_at(first, values).with_context(|| output.cannot_write())?;
                start_flushing(file);
                done += chunk.len();
                let seconds = start.elapsed().as_secs_f64();
                if seconds > QUIET_SECONDS {
                    meter.show(done as f64 / batch as f64, seconds, || {
                        format!("{done} of {batch} images")
                    });
                }
                Ok(())
            },
        )?;
        Ok(report.images)
    }
}

pub fn name_the_flag(error: conv_dist::Error) -> anyhow::Error {
    match error {
        conv_dist::Error::Conv(conv::Error::NotApplicable(_)) => anyhow!("--algorithm: {error}"),
        conv_dist::Error::Memory(_) => anyhow!(
            "{error}; an image is never divided, so lower --pad, raise --stride, or run fewer ranks on a host"
        ),
        error => error.into(),
    }
}

fn print(summary: &Summary, args: &ConvArgs) -> Result<()> {
    let Summary { shape, seconds, gflops, devices, images_per_rank, .. } = summary;
    let mut text = format!("output    {}, in {}\n", shape_text(shape), args.output.display());
    text += &format!("time      {seconds:.2} s, {gflops:.0} GFLOP/s by the direct count\n");
    text += &format!("rank 0    {devices}\n");
    if images_per_rank.len() > 1 {
        let counts = Vec::from_iter(images_per_rank.iter().map(usize::to_string));
        text += &format!("images    {} on the ranks\n", counts.join(", "));
    }
    console::print(text)
}

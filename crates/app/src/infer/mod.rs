//! `convoy infer`.

mod files;

use std::time::Instant;

use anyhow::{Context, Result};
use arrays::{Job, Network, Plan};
use comm::Rank;
use dealer::{Access, Dealer};
use hub::ModelFiles;
use onnx::{Batched, Model};
use serde::Serialize;

use self::files::{Input, Sink};
use crate::cli::{InferArgs, OnnxArgs};
use crate::devices::Processors;
use crate::launch::RankContext;
use crate::output::{Begun, Output};
use crate::progress::{Meter, QUIET_SECONDS, summary};
use crate::{console, devices, downloads};

#[derive(Serialize)]
struct Report {
    items: usize,
    seconds: f64,
    items_per_s: f64,
}

pub fn infer(args: &InferArgs, rank: &RankContext) -> Result<()> {
    // Before a model is fetched for them.
    let (mut inputs, mut outputs) = (Vec::new(), Vec::new());
    if rank.is_root() {
        inputs = args.input.iter().map(|file| Input::open(&file.path)).collect::<Result<_>>()?;
        for (at, file) in args.output.iter().enumerate() {
            let earlier = args.output[..at].iter().map(|file| &file.path);
            outputs.push(Output::check(&file.path)?.must_be_seekable()?.apart_from(earlier)?);
        }
    }
    let model = open(&args.network, rank)?;
    let wanted = files::matched("--output", &args.output, model.outputs())?;
    let inputs = if rank.is_root() { files::in_order(inputs, args, &model)? } else { inputs };
    let shapes = shapes_from_root(&inputs, rank)?;
    let Batched { plan, group, .. } = model.plan(&shapes, &wanted)?;
    let entries = shapes[0].first().copied().unwrap_or(1);
    let items = group.map_or(1, |group| entries.div_ceil(group));
    if rank.is_root() {
        files::note_unwritten(&model, &wanted, rank);
        if group.is_none() && entries > 1 {
            rank.note("note: the model does not keep its first axis apart, so all of it runs at once, on one rank");
        }
    }

    let batch = args
        .network
        .batch
        .get()
        .div_ceil(group.unwrap_or(1))
        .min(items.div_ceil(rank.comm.size()))
        .max(1);
    let networks =
        networks(&plan, devices::for_networks(&args.network.device, rank)?, batch, rank)?;
    let mut begun =
        outputs.iter().map(|it| it.begin_shared(rank.comm)).collect::<Result<Vec<_>>>()?;
    let sinks = args.output.iter().zip(plan.outputs()).enumerate().map(|(at, (file, port))| {
        Sink::share(rank.comm, (&file.path, begun.get_mut(at)), port, group.map(|_| entries))
    });
    let sinks: Option<Vec<_>> = sinks.collect::<Result<Vec<_>>>()?.into_iter().collect();
    let inputs = Input::share(rank.comm, inputs, &model)?;
    let access = Access { reads: inputs.is_some(), writes: sinks.is_some() };
    let mut job = Job::new(rank.comm, &plan, (networks, batch), access)?;

    let (mut inputs, mut sinks) = (inputs.unwrap_or_default(), sinks.unwrap_or_default());
    let (start, mut meter, mut done) = (Instant::now(), Meter::new(rank.flags.quiet), 0);
    let mut items_per_rank = vec![0; rank.comm.size()];
    job.run(
        items,
        |number, own, values| inputs[number].read(own, values),
        |number, own, values| sinks[number].write(own.start, values),
        |Rank(taker), count| {
            items_per_rank[taker] += count;
            done += count;
            let seconds = start.elapsed().as_secs_f64();
            if seconds > QUIET_SECONDS {
                let finished = entries.min(done * group.unwrap_or(entries));
                meter.show(done as f64 / items as f64, seconds, || {
                    format!("{finished} of {entries} items")
                });
            }
        },
    )?;
    drop(meter);
    if !rank.is_root() {
        sinks.into_iter().try_for_each(Sink::sync)?;
        return Ok(rank.comm.barrier()?);
    }
    rank.comm.barrier()?;
    begun.into_iter().try_for_each(Begun::finish)?;

    let seconds = start.elapsed().as_secs_f64();
    if rank.flags.json {
        return console::print_json(&Report {
            items: entries,
            seconds,
            items_per_s: entries as f64 / seconds,
        });
    }
    let noun = if group == Some(1) { "item" } else { "group" };
    rank.note(format_args!("[{}]", summary(noun, &items_per_rank, seconds)));
    Ok(())
}

pub fn open(args: &OnnxArgs, rank: &RankContext) -> Result<Model> {
    let among = |files: ModelFiles| {
        Model::among(&files)?.with_context(|| format!("{files} has no .onnx file"))
    };
    let model = match args.model.is_file() || Model::is_named_as_one(&args.model) {
        true => Model::open(&args.model)?,
        false => among(downloads::hub(rank.flags.quiet).model(&args.model)?)?,
    };
    rank.will_read(model.files())?;
    Ok(model)
}

/// For a `batch` of the plan's items. Collective.
pub fn networks(
    plan: &Plan,
    processors: Processors,
    batch: usize,
    rank: &RankContext,
) -> Result<Vec<Network>> {
    let passing: usize = plan.inputs().iter().chain(plan.outputs()).map(|port| port.values()).sum();
    let passing =
        (Dealer::chunks_kept(rank.comm, processors.len()) * size_of::<f32>() * passing) as u64;
    let on_host =
        processors.iter().filter(|&&(_, uses_host_memory)| uses_host_memory).count() as u64;
    let for_an_item = passing + on_host * plan.bytes_for_an_item()?;
    let bytes =
        for_an_item.saturating_mul(batch as u64).saturating_add(on_host * plan.weight_bytes());
    let advice = if batch > 1 { "; lower --batch" } else { "" };
    rank.comm
        .check_memory(bytes)?
        .with_context(|| format!("a batch of {batch} does not fit{advice}"))?;

    let networks =
        processors.into_iter().map(|(processor, _)| Network::new(plan, processor, batch));
    let networks = networks.collect::<Result<Vec<_>, _>>()?;
    devices::note_lack(networks[0].name(), networks[0].left_to_host(), rank);
    Ok(networks)
}

/// Only rank 0 has the `inputs`. Collective.
fn shapes_from_root(inputs: &[Input], rank: &RankContext) -> Result<Vec<Vec<usize>>> {
    let mut text = serde_json::to_vec(&Vec::from_iter(inputs.iter().map(Input::shape)))?;
    rank.comm.broadcast(Rank::ROOT, &mut text)?;
    Ok(serde_json::from_slice(&text)?)
}

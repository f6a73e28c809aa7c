//! Whole jobs, from files to files, on each target and on the CPU.

use std::ffi::OsString;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use conv::reference::relative_error;

use crate::journal::{Output, Step};
use crate::{Kit, Scale, made_up};

/// So many layers of a network add their errors up.
const NETWORK_SLACK: f64 = 10.0;

struct Job {
    name: String,
    /// They end with the flag that names an array to write.
    arguments: Vec<OsString>,
    /// The job's tolerance over one layer's.
    slack: f64,
}

fn conv(name: &str, [input, filter]: [&Path; 2], flags: &str) -> Job {
    let mut arguments =
        Vec::from_iter(format!("conv {flags}").split_whitespace().map(OsString::from));
    arguments.extend([
        "--input".into(),
        input.into(),
        "--filter".into(),
        filter.into(),
        "--output".into(),
    ]);
    Job { name: format!("conv, {name}"), arguments, slack: 1.0 }
}

fn classify(name: &str, model: &Path, images: &Path) -> Job {
    let mut arguments = vec!["classify".into(), images.into(), "--model".into(), model.into()];
    arguments.extend(["--top", "1000000", "--features"].map(OsString::from));
    Job { name: format!("classify, {name}"), arguments, slack: NETWORK_SLACK }
}

fn jobs(kit: &Kit) -> Result<Vec<Job>> {
    let [input, filter, pictures] =
        ["x.npy", "w.npy", "pictures"].map(|name| kit.scratch.join(name));
    // On a card, each rank's share is several chunks, so transfers and kernels overlap.
    let (shape, count) =
        if kit.scale == Scale::Card { ([75, 66, 61, 58], 19) } else { ([5, 34, 13, 10], 3) };
    made_up::save_array(&input, shape)?;
    made_up::save_array(&filter, [70, shape[1], 3, 3])?;
    made_up::save_pictures(&pictures, count)?;
    let mut jobs = vec![
        conv("3×3", [&input, &filter], "--pad 1"),
        classify("made-up ResNet-50", &kit.resnet, &pictures),
    ];
    if kit.scale != Scale::Thin {
        jobs.push(conv(
            "strided, on three ranks",
            [&input, &filter],
            "--stride 2,1 --dilation 1,2 --ranks 3",
        ));
    }
    let options = kit.options;
    if let (Some(input), Some(filter)) = (&options.input, &options.filter) {
        jobs.push(conv(
            "as given",
            [input, filter],
            options.conv_flags.as_deref().unwrap_or_default(),
        ));
    }
    if let (Some(model), Some(images)) = (&options.model, &options.images) {
        jobs.push(classify("as given", model, images));
    }
    Ok(jobs)
}

/// The array that a job wrote, and the probabilities that it printed, by image and class.
fn results(output: &Output, array: &Path) -> Result<[Vec<f32>; 2]> {
    output.succeeded()?;
    let values = npy::Reader::open(array)?.read_all()?;
    // Or a later job that wrote nothing would pass.
    fs::remove_file(array)?;
    let mut probabilities = Vec::new();
    for line in output.json_lines() {
        let mut classes = Vec::from_iter(line["top"].as_array().into_iter().flatten());
        classes.sort_by_key(|class| class["index"].as_u64());
        probabilities.extend(
            classes.iter().map(|class| class["probability"].as_f64().unwrap_or(f64::NAN) as f32),
        );
    }
    Ok([values, probabilities])
}

pub fn run(kit: &Kit) -> Result<()> {
    let array = kit.scratch.join("result.npy");
    for Job { name, arguments, slack } in jobs(kit).context("cannot write the made-up inputs")? {
        let command = || {
            let mut command = kit.convoy("");
            command.args(&arguments).arg(&array);
            command
        };
        let mut on_cpu = Step { on: "cpu", name: name.clone(), command: command(), seconds: 60 };
        on_cpu.command.args(["--backend", "cpu"]);
        let mut expected = None;
        kit.journal.run(on_cpu, |output| {
            let values =
                results(output, &array)?.map(|it| Vec::from_iter(it.into_iter().map(f64::from)));
            Ok(format!("{} values", expected.insert(values).iter().map(Vec::len).sum::<usize>()))
        })?;
        let Some(expected) = expected else { continue };
        for target in kit.targets {
            let mut step = target.step(&name, command(), if target.is_card { 60 } else { 150 });
            target.apply_to(&mut step.command);
            kit.journal.run(step, |output| {
                let actual = results(output, &array)?;
                let error = actual
                    .iter()
                    .zip(&expected)
                    .map(|(a, e)| relative_error(a, e))
                    .fold(0.0, f64::max);
                let most = slack * target.tolerance();
                ensure!(
                    error <= most,
                    "it differs from the CPU's by {error:.1e}, where {most:.0e} passes"
                );
                Ok(format!("within {error:.1e} of the CPU's"))
            })?;
        }
    }
    Ok(())
}

//! The jobs that run on the hosts.

use std::fs;
use std::path::Path;

use anyhow::Result;

use crate::process::Run;
use crate::python::python;
use crate::{corpus, photos};

pub const MODEL: &str = "HuggingFaceTB/SmolLM2-135M-Instruct";

/// It runs in the cluster's folder. Its result is the file `result`, or else what it prints.
pub struct Job {
    pub name: &'static str,
    pub arguments: String,
}

/// Puts their input into `folder`.
pub fn prepare(folder: &Path) -> Result<Vec<Job>> {
    let prompts = (1..=128).map(|number| format!("Write a story about {number} ships.\n"));
    fs::write(folder.join("prompts.txt"), String::from_iter(prompts))?;
    for (name, original) in
        [("corpus.txt", corpus::corpus()?.shuffled), ("photos", photos::jpegs(96)?)]
    {
        let _ = fs::remove_file(folder.join(name));
        std::os::unix::fs::symlink(original, folder.join(name))?;
    }
    let mut arrays = python()?;
    arrays.args(["xtask/peers/make_conv_job.py", "160,256,28,28,256,3,3"]);
    arrays.args(["x.npy", "w.npy"].map(|name| folder.join(name))).run()?;

    let generate = format!("generate --model {MODEL} --quantize q8_0 --temperature 0 --json");
    let jobs = [
        ("generate, 1 prompt", format!("{generate} --raw --prompt 1,2,3, --max-tokens 256")),
        ("generate, 128 prompts", format!("{generate} --prompts prompts.txt --max-tokens 16")),
        ("w2v train", "w2v train corpus.txt --output result --epochs 2 --sample 1e-4".into()),
        ("conv", "conv --backend cpu --input x.npy --filter w.npy --pad 1 --output result".into()),
        ("classify", "classify --backend cpu --model microsoft/resnet-50 photos --json".into()),
    ];
    Ok(jobs.map(|(name, arguments)| Job { name, arguments }).into())
}

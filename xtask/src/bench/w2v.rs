//! `convoy w2v train` beside gensim and fastText, and on several ranks beside one. Whole processes are
//! timed, and gensim loads and scores every file.

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use serde_json::Value;

use super::{Reports, THREADS, limits, measured, peers_folder};
use crate::build;
use crate::corpus::{corpus, manuals};
use crate::process::{Run, mpirun};
use crate::python::{fasttext, python};

const ROUNDS: usize = 3;
const SETTINGS: &str = "--dim 100 --window 5 --negative 5 --sample 1e-4 --epochs 5 --lr 0.05";
const GENSIM: &str = "xtask/peers/gensim_w2v.py";

#[derive(Clone, Copy)]
enum Program {
    Gensim,
    FastText,
    Convoy,
    /// Of one thread each.
    ConvoyOnRanks(usize),
}

struct Job {
    program: Program,
    mode: &'static str,
    /// Further flags.
    more: Vec<OsString>,
}

fn job(program: Program, mode: &'static str) -> Job {
    Job { program, mode, more: ["--min-count", "5"].map(OsString::from).into() }
}

pub fn run() -> Result<()> {
    let (bench, corpus) = (Bench::new()?, corpus()?);
    for mode in ["skipgram", "cbow"] {
        let jobs = [job(Program::Gensim, mode), job(Program::Convoy, mode)];
        bench.compare(&format!("{mode}, {THREADS} threads"), &corpus.shuffled, ROUNDS, &jobs)?;
    }

    let tenfold = peers_folder()?.join("tenfold.txt");
    fs::write(&tenfold, fs::read(&corpus.shuffled)?.repeat(10))?;
    let jobs = [Job {
        more: ["--min-count", "50"].map(OsString::from).into(),
        ..job(Program::Convoy, "cbow")
    }];
    bench.compare("cbow, ten times the text", &tenfold, 1, &jobs)?;
    Ok(fs::remove_file(tenfold)?)
}

/// The quality on many ranks, and after going on with other text.
pub fn on_many_ranks() -> Result<()> {
    let (bench, corpus, manuals) = (Bench::new()?, corpus()?, manuals()?);
    let on = |mode, ranks: &[usize]| {
        Vec::from_iter(ranks.iter().map(|&ranks| job(Program::ConvoyOnRanks(ranks), mode)))
    };
    for (name, text) in [("dictionaries", &corpus.shuffled), ("manuals", &manuals)] {
        for mode in ["skipgram", "cbow"] {
            bench.compare(&format!("{mode}, {name}"), text, 1, &on(mode, &[1, 2, 8, 32]))?;
        }
    }
    bench.compare("skipgram, unshuffled", &corpus.ordered, 1, &on("skipgram", &[1, 2, 8]))?;

    let (checkpoint, vectors) =
        (peers_folder()?.join("first.ckpt"), peers_folder()?.join("first.bin"));
    let with = |flag: &str, path: &Path| {
        [Job { more: vec![flag.into(), path.into()], ..job(Program::Convoy, "skipgram") }]
    };
    bench.compare("the dictionaries", &corpus.shuffled, 1, &with("--checkpoint", &checkpoint))?;
    fs::rename(&bench.vectors, &vectors)?;
    bench.compare("manuals, from its state", &manuals, 1, &with("--init", &checkpoint))?;
    bench.compare("or from its vectors", &manuals, 1, &with("--init", &vectors))
}

pub fn with_subwords() -> Result<()> {
    let (bench, text) = (Bench::new()?, corpus()?.shuffled);
    for mode in ["skipgram", "cbow"] {
        let jobs = [Program::FastText, Program::Convoy].map(|it| Job {
            more: ["--min-count", "5", "--subwords", "3,6"].map(OsString::from).into(),
            ..job(it, mode)
        });
        bench.compare(&format!("{mode}, {THREADS} threads"), &text, 1, &jobs)?;
    }
    Ok(())
}

struct Bench {
    convoy: PathBuf,
    vectors: PathBuf,
}

impl Bench {
    fn new() -> Result<Self> {
        Ok(Self { convoy: build()?, vectors: peers_folder()?.join("vectors.bin") })
    }

    /// The jobs take turns, with a new seed in each round. Speeds are over the first job's.
    fn compare(&self, title: &str, text: &Path, rounds: usize, jobs: &[Job]) -> Result<()> {
        let mut all = Vec::from_iter(jobs.iter().map(|_| Reports(Vec::new())));
        let (mut probe, mut machine) = (limits::probe()?, Reports(Vec::new()));
        for round in 1..=rounds {
            eprintln!("round {round} of {rounds}");
            for (job, reports) in jobs.iter().zip(&mut all) {
                reports.0.push(self.measure(job, text, round)?);
            }
            machine.0.push(probe.json()?);
        }
        println!("{title:<24} seconds   speed  peak MB  analogies  WordSim-353  SimLex-999");
        for (job, reports) in jobs.iter().zip(&all) {
            let name = match job.program {
                Program::Gensim => "gensim".to_owned(),
                Program::FastText => "fastText".to_owned(),
                Program::Convoy => "Convoy".to_owned(),
                Program::ConvoyOnRanks(ranks) => format!("{ranks} rank(s)"),
            };
            let seconds = reports.median("/0/seconds")?;
            println!(
                "  {name:<22}{seconds:>8.2}{:>7.2}×{:>9.0}{:>11.3}{:>13.3}{:>12.3}",
                all[0].median("/0/seconds")? / seconds,
                reports.median("/0/megabytes")?,
                reports.median("/1/analogies")?,
                reports.median("/1/wordsim")?,
                reports.median("/1/simlex")?,
            );
        }
        println!("  {}", limits::describe(&machine)?);
        Ok(())
    }

    /// The cost of training, and the scores.
    fn measure(&self, job: &Job, text: &Path, seed: usize) -> Result<Value> {
        let mut training = match job.program {
            Program::Gensim => python()?,
            Program::FastText => fasttext()?,
            Program::Convoy => Command::new(&self.convoy),
            Program::ConvoyOnRanks(ranks) => mpirun(ranks),
        };
        match job.program {
            Program::Gensim => training.args([GENSIM, "train", "--threads", THREADS]),
            Program::FastText => {
                training.args(["xtask/peers/fasttext_w2v.py", "--threads", THREADS])
            }
            Program::Convoy => training.args(["w2v", "train", "--threads", THREADS]),
            Program::ConvoyOnRanks(_) => {
                training.arg(&self.convoy).args(["w2v", "train", "--threads", "1"])
            }
        };
        training.arg(text).arg("--output").arg(&self.vectors).args(SETTINGS.split(' '));
        training.args(["--mode", job.mode]).args(&job.more);
        training.args(["--seed", &seed.to_string()]);

        let mut measure = measured(&training)?;
        // Where these are set, they keep OpenBLAS from choosing its best kernels.
        let cost = measure.env_remove("OPENBLAS_CORETYPE").env_remove("OPENBLAS_L2_SIZE").json()?;
        let scores = python()?.args([GENSIM, "score"]).arg(&self.vectors).json()?;
        Ok(Value::Array(vec![cost, scores]))
    }
}

//! What a second host adds to `conv`, `infer` and `w2v train`, at 1 Gbit/s.

use std::fs;
use std::path::Path;
use std::process::{Child, Command};
use std::time::Instant;

use anyhow::{Context, Result};

use super::hosts::Hosts;
use crate::bench::median;
use crate::process::{Run, mpirun};
use crate::python::python;
use crate::{compare, corpus};

const ROUNDS: usize = 3;
const IN_MEMORY: &str = "/dev/shm/convoy-cluster.npy";
const W2V: &str = "w2v train corpus.txt --output result.bin --sample 1e-4 --lr 0.05";

#[derive(Clone, Copy)]
enum On {
    OneHost(usize),
    Hosts(usize),
    /// A busy loop shares the second one's core.
    UnequalHosts,
}

pub struct Scaling<'a> {
    pub hosts: &'a Hosts,
    pub convoy: &'a Path,
    pub folder: &'a Path,
}

impl Scaling<'_> {
    pub fn arrays(&self) -> Result<()> {
        let conv = |files| {
            format!(
                "conv --backend cpu --pad same --input {files}x.npy --filter w.npy --output {files}y.npy"
            )
        };
        self.make_arrays("640,256,28,28,256,3,3")?;
        let (shared, own) = (conv(""), conv("local/"));
        self.compare("conv, shared files", &[(On::Hosts(1), &shared), (On::Hosts(2), &shared)])?;
        let to_memory = &shared.replace("y.npy", IN_MEMORY);
        self.compare(
            "the same, written to memory",
            &[(On::Hosts(1), to_memory), (On::Hosts(2), to_memory)],
        )?;
        self.compare("conv, files on rank 0", &[(On::Hosts(1), &own), (On::Hosts(2), &own)])?;
        self.make_arrays("640,256,28,28,16,1,1")?;
        self.compare("the same, little to compute", &[(On::Hosts(1), &own), (On::Hosts(2), &own)])?;

        self.make_arrays("160,3,224,224,1,1,1")?;
        let model = compare::exported("timed")?
            .into_iter()
            .find(|path| path.ends_with("mobilenetv3_large_100.onnx"));
        fs::copy(
            model.context("MobileNetV3 is not among the timed models")?,
            self.folder.join("model.onnx"),
        )?;
        for (name, files) in [("infer, shared files", ""), ("infer, files on rank 0", "local/")] {
            let infer = format!(
                "infer --backend cpu --model model.onnx --input {files}x.npy --output {files}y.npy"
            );
            self.compare(name, &[(On::Hosts(1), &infer), (On::Hosts(2), &infer)])?;
        }

        self.make_arrays("1,64,2048,2048,64,3,3")?;
        self.compare("conv, one image", &[(On::OneHost(1), &shared), (On::OneHost(2), &shared)])?;
        self.compare(
            "the same, written to memory",
            &[(On::OneHost(1), to_memory), (On::OneHost(2), to_memory)],
        )?;
        [self.folder.to_owned(), self.hosts.own_folder(1)]
            .iter()
            .try_for_each(|folder| fs::remove_file(folder.join("x.npy")))?;
        Ok(())
    }

    pub fn word2vec(&self) -> Result<()> {
        let _ = fs::remove_file(self.folder.join("corpus.txt"));
        std::os::unix::fs::symlink(corpus::corpus()?.shuffled, self.folder.join("corpus.txt"))?;
        let timed = &format!("{W2V} --rounds-by time");
        self.compare(
            "skip-gram, one host",
            &[(On::OneHost(1), W2V), (On::OneHost(2), W2V), (On::OneHost(2), timed)],
        )?;
        self.compare(
            "skip-gram, two",
            &[
                (On::Hosts(1), W2V),
                (On::Hosts(2), W2V),
                (On::Hosts(2), timed),
                (On::UnequalHosts, W2V),
                (On::UnequalHosts, timed),
            ],
        )
    }

    /// The images are also on the first host's own disk.
    fn make_arrays(&self, shape: &str) -> Result<()> {
        let ([images, filters], own) = (
            ["x.npy", "w.npy"].map(|name| self.folder.join(name)),
            self.hosts.own_folder(1).join("x.npy"),
        );
        let _ = fs::remove_file(&own);
        python()?.args(["xtask/peers/make_conv_job.py", shape]).args([&images, &filters]).run()?;
        Ok(fs::hard_link(images, own)?)
    }

    /// The jobs take turns. Speeds are over the first one's.
    fn compare(&self, title: &str, jobs: &[(On, &str)]) -> Result<()> {
        let mut times = vec![Vec::new(); jobs.len()];
        for _ in 0..ROUNDS {
            for (&(on, arguments), times) in jobs.iter().zip(&mut times) {
                times.push(self.run(on, arguments)?);
            }
        }
        let medians = |times: &[[f64; 3]]| {
            [0, 1, 2].map(|at| median(times.iter().map(|it| it[at]).collect()))
        };
        println!("{title:<40}{:>15}{:>15}{:>9}", "after start-up", "whole job", "MB sent");
        for ((on, arguments), own) in jobs.iter().zip(&times) {
            let ([own, whole, sent], [first_own, first_whole, _]) =
                (medians(own), medians(&times[0]));
            let name = match on {
                On::OneHost(ranks) => format!("{ranks} rank(s)"),
                On::Hosts(count) => format!("{count} host(s)"),
                On::UnequalHosts => "2 hosts, one at half speed".into(),
            } + if arguments.ends_with("time") { ", by time" } else { "" };
            println!(
                "  {name:<38}{own:>9.2} {:.2}×{whole:>9.2} {:.2}×{:>9.1}",
                first_own / own,
                first_whole / whole,
                sent / 1e6
            );
        }
        Ok(())
    }

    /// Returns the seconds that it reports after start-up, all that it takes, and the bytes that cross the network.
    fn run(&self, on: On, arguments: &str) -> Result<[f64; 3]> {
        let mut launcher = match on {
            On::OneHost(ranks) => {
                let mut launcher = mpirun(ranks);
                launcher.args(["--bind-to", "core"]);
                launcher
            }
            On::Hosts(count) => self.hosts.mpirun(count),
            On::UnequalHosts => self.hosts.mpirun(2),
        };
        let _busy = matches!(on, On::UnequalHosts).then(BusyLoop::start).transpose()?;
        launcher.arg(self.convoy).args(arguments.split(' ')).args([
            "--threads",
            "1",
            "--quiet",
            "--json",
        ]);
        let (bytes_before, start) = (self.hosts.bytes_sent()?, Instant::now());
        let report = launcher.current_dir(self.folder).json()?;
        let (whole, sent) =
            (start.elapsed().as_secs_f64(), self.hosts.bytes_sent()? - bytes_before);
        // Or the next run would be timed as it deletes one.
        for output in
            [self.folder.join("y.npy"), self.hosts.own_folder(1).join("y.npy"), IN_MEMORY.into()]
        {
            let _ = fs::remove_file(output);
        }
        let seconds = report["seconds"].as_f64().context("it reports no seconds")?;
        Ok([seconds - report["start_up_seconds"].as_f64().unwrap_or(0.0), whole, sent as f64])
    }
}

struct BusyLoop(Child);

impl BusyLoop {
    fn start() -> std::io::Result<Self> {
        Command::new("taskset")
            .args(["-c", "1", "sh", "-c", "while :; do :; done"])
            .spawn()
            .map(Self)
    }
}

impl Drop for BusyLoop {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

//! Every job over TCP, between hosts that share this machine.

mod faults;
mod hosts;
mod jobs;
mod scaling;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Instant;

use anyhow::{Result, ensure};

use self::hosts::{HOSTS, Hosts};
use self::jobs::Job;
use self::scaling::Scaling;
use crate::bench::{median, one_answer};
use crate::process::{Run, is_root, mpirun};
use crate::{build, setup, target};

const ROUNDS: usize = 3;

/// Returns the binary, and the hosts' folder.
fn prepare() -> Result<(PathBuf, PathBuf)> {
    ensure!(is_root(), "only root can make network namespaces");
    setup::ensure([&setup::IPROUTE])?;
    let (convoy, folder) = (build()?, target()?.join("cluster"));
    fs::create_dir_all(&folder)?;
    Ok((convoy, folder))
}

pub fn time_one_answer() -> Result<()> {
    let (convoy, folder) = prepare()?;
    let hosts = Hosts::build(&folder)?;
    hosts.limit_to_one_gigabit(true)?;
    one_answer::on_hosts(&convoy, |count| hosts.mpirun(count))
}

/// Of `arrays`, or else of word2vec.
pub fn time_scaling(of_arrays: bool) -> Result<()> {
    let (convoy, folder) = prepare()?;
    let scaling = Scaling { hosts: &Hosts::build(&folder)?, convoy: &convoy, folder: &folder };
    scaling.hosts.limit_to_one_gigabit(true)?;
    if of_arrays { scaling.arrays() } else { scaling.word2vec() }
}

pub fn run() -> Result<()> {
    let (convoy, folder) = prepare()?;
    let jobs = jobs::prepare(&folder)?;
    let cluster = Cluster { hosts: Hosts::build(&folder)?, convoy: &convoy, folder: &folder };

    let rows = jobs.iter().map(|job| cluster.measure(job)).collect::<Result<Vec<_>>>()?;
    println!("One thread for each rank. Every result equals that of as many ranks on one host.");
    println!("{:<24}{:^44}{:^20}", "", "seconds, and speed over one rank", "MB sent");
    println!(
        "{:<24}{:>7}{:>14}{:>14}{:>14}{:>9}{:>9}",
        "", "1 rank", "2 on a host", "2 hosts", "at 1 Gbit/s", "2 hosts", "4 hosts"
    );
    println!("{}", rows.join("\n"));
    for is_limited in [false, true] {
        cluster.hosts.limit_to_one_gigabit(is_limited)?;
        let link = cluster.hosts.mpirun(2).arg(&convoy).args(["bench", "comm", "--json"]).text()?;
        print!("the link{}: {link}", if is_limited { " at 1 Gbit/s" } else { "" });
    }
    cluster.check_look_alikes()?;
    println!("Faults:");
    faults::check(&cluster.hosts, &convoy, &folder)
}

struct Cluster<'a> {
    hosts: Hosts,
    convoy: &'a Path,
    folder: &'a Path,
}

struct Outcome {
    seconds: f64,
    bytes_sent: u64,
    result: Vec<u8>,
}

impl Cluster<'_> {
    /// Returns its row of the table.
    fn measure(&self, job: &Job) -> Result<String> {
        eprintln!("{}", job.name);
        // First, because only this machine itself can download the models.
        let [_, _, on_four] = self.on_one_host_and_on_as_many(job, HOSTS)?;
        let (mut seconds, mut bytes_on_two) = ([const { Vec::new() }; 4], 0);
        for _ in 0..ROUNDS {
            let alone = self.run(mpirun(1), job)?;
            let [shared, fast, slow] = self.on_one_host_and_on_as_many(job, 2)?;
            bytes_on_two = slow.bytes_sent;
            for (list, outcome) in seconds.iter_mut().zip([alone, shared, fast, slow]) {
                list.push(outcome.seconds);
            }
        }
        let [alone, others @ ..] = seconds.map(median);
        let others = others.map(|seconds| format!("{seconds:>8.2} {:.2}×", alone / seconds));
        let sent =
            [bytes_on_two, on_four.bytes_sent].map(|bytes| format!("{:>9.2}", bytes as f64 / 1e6));
        Ok(format!("{:<24}{alone:>7.2}{}{}", job.name, others.concat(), sent.concat()))
    }

    /// Each host has another array at the input's path, and its own disk at the output's.
    fn check_look_alikes(&self) -> Result<()> {
        let [own, other] = [1, 2].map(|host| self.hosts.own_folder(host));
        fs::copy(self.folder.join("x.npy"), own.join("x.npy"))?;
        let mut bytes = fs::read(self.folder.join("x.npy"))?;
        bytes[1 << 20..].fill(0);
        fs::write(other.join("x.npy"), bytes)?;
        let job = |files: &str| {
            let arguments = format!(
                "conv --backend cpu --filter w.npy --input {files}x.npy --output {files}y.npy"
            );
            self.hosts
                .mpirun(2)
                .arg(self.convoy)
                .args(arguments.split(' '))
                .current_dir(self.folder)
                .text()
        };
        job("").and_then(|_| job("local/"))?;
        ensure!(
            fs::read(own.join("y.npy"))? == fs::read(self.folder.join("y.npy"))?,
            "a host has used its own files"
        );
        println!("A host's own file of the same name is left alone.");
        Ok(())
    }

    /// On one host, on several at full speed, and on those at 1 Gbit/s.
    fn on_one_host_and_on_as_many(&self, job: &Job, ranks: usize) -> Result<[Outcome; 3]> {
        let shared = self.run(mpirun(ranks), job)?;
        let over_tcp = |is_limited| {
            self.hosts.limit_to_one_gigabit(is_limited)?;
            let outcome = self.run(self.hosts.mpirun(ranks), job)?;
            ensure!(
                outcome.result == shared.result,
                "{}: {ranks} hosts give another result",
                job.name
            );
            Ok(outcome)
        };
        let (fast, slow) = (over_tcp(false)?, over_tcp(true)?);
        Ok([shared, fast, slow])
    }

    fn run(&self, mut launcher: Command, job: &Job) -> Result<Outcome> {
        launcher.arg(self.convoy).args(job.arguments.split(' ')).args([
            "--threads",
            "1",
            "--quiet",
        ]);
        let (file, bytes_before) = (self.folder.join("result"), self.hosts.bytes_sent()?);
        let _ = fs::remove_file(&file);
        let start = Instant::now();
        let printed = launcher.current_dir(self.folder).text()?;
        let seconds = start.elapsed().as_secs_f64();
        let result = if file.exists() { fs::read(file)? } else { printed.into_bytes() };
        ensure!(!result.is_empty(), "{} gave no result", job.name);
        Ok(Outcome { seconds, bytes_sent: self.hosts.bytes_sent()? - bytes_before, result })
    }
}

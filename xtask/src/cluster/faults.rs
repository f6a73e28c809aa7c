//! What can go wrong only between hosts.

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use super::hosts::Hosts;
use super::jobs::MODEL;
use crate::process::Run;
use crate::python::python;

/// The timeout, and the ten seconds that a job may take to end.
const LOST_HOST_LIMIT: Duration = Duration::from_secs(13);

/// The last leaves a host unplugged.
pub fn check(hosts: &Hosts, convoy: &Path, folder: &Path) -> Result<()> {
    missing_files(hosts, convoy, folder)?;
    other_version(hosts, convoy)?;
    lost_host(hosts, convoy, folder)
}

fn missing_files(hosts: &Hosts, convoy: &Path, folder: &Path) -> Result<()> {
    let script = format!(
        "import huggingface_hub as hub; print(hub.hf_hub_download({MODEL:?}, 'config.json'))"
    );
    let config = python()?.args(["-c", &script]).text()?;
    let model = Path::new(config.trim()).with_file_name("");
    for (name, original) in
        [("text", folder.join("corpus.txt")), ("photos", folder.join("photos")), ("model", model)]
    {
        std::os::unix::fs::symlink(original, hosts.own_folder(1).join(name))?;
    }
    for (arguments, missing) in [
        ("w2v train local/text --output absent", "rank 1: local/text: "),
        ("classify --model microsoft/resnet-50 local/photos", "rank 1: local/photos: "),
        ("generate --model ./local/model --prompt a", "rank 1: ./local/model: "),
    ] {
        let mut command = hosts.mpirun(2);
        command.arg(convoy).args(arguments.split(' ')).current_dir(folder);
        assert_fails(&mut command, &[missing, "(on the host host2)"])?;
    }
    Ok(())
}

/// The second host gets a copy in which only the version has been changed.
fn other_version(hosts: &Hosts, convoy: &Path) -> Result<()> {
    let version = env!("CARGO_PKG_VERSION");
    let other = version.replace(|digit: char| digit.is_ascii_digit(), "9");
    for host in [1, 2] {
        fs::copy(convoy, hosts.own_folder(host).join("convoy"))?;
    }
    let mut edit = Command::new("sed");
    edit.env("LC_ALL", "C").args(["-i", &format!("s/convoy {version} /convoy {other} /")]);
    edit.arg(hosts.own_folder(2).join("convoy")).text()?;
    let mut command = hosts.mpirun(2);
    command.arg(hosts.local().join("convoy")).arg("devices");
    assert_fails(&mut command, &[&format!("different versions: rank 1 has {other}")])
}

fn lost_host(hosts: &Hosts, convoy: &Path, folder: &Path) -> Result<()> {
    let mut command = hosts.mpirun(2);
    command
        .arg(convoy)
        .args("w2v train corpus.txt --output absent --epochs 1000 --timeout 3".split(' '));
    let mut job =
        command.current_dir(folder).stdin(Stdio::null()).stderr(Stdio::piped()).spawn()?;
    let (mut stderr, mut log) =
        (BufReader::new(job.stderr.take().context("it is piped")?), String::new());
    while !log.contains("words a second") && stderr.read_line(&mut log)? > 0 {}
    hosts.unplug(2)?;
    let start = Instant::now();
    while !log.contains("error: ") && stderr.read_line(&mut log)? > 0 {}
    while hosts.run_any(convoy) && start.elapsed() < LOST_HOST_LIMIT {
        std::thread::sleep(Duration::from_millis(100));
    }
    // mpirun itself waits for the lost host, until TCP gives up.
    job.kill().and_then(|()| job.wait())?;
    ensure!(start.elapsed() < LOST_HOST_LIMIT, "ranks go on without their host:\n{log}");
    expect_one_error(&log, &["rank 1: no answer for 3 s"])?;
    println!(
        "  all ranks had ended {:.1} s after a host was unplugged",
        start.elapsed().as_secs_f64()
    );
    Ok(())
}

fn assert_fails(command: &mut Command, expected: &[&str]) -> Result<()> {
    let output = command.stdin(Stdio::null()).output()?;
    ensure!(!output.status.success() && output.stdout.is_empty(), "the job was done: {output:?}");
    expect_one_error(&String::from_utf8_lossy(&output.stderr), expected)
}

fn expect_one_error(log: &str, expected: &[&str]) -> Result<()> {
    let errors = Vec::from_iter(log.lines().filter(|line| line.starts_with("error: ")));
    ensure!(
        errors.len() == 1 && expected.iter().all(|part| errors[0].contains(part)),
        "expected one error with {expected:?}, but got:\n{log}"
    );
    println!("  {}", errors[0]);
    Ok(())
}

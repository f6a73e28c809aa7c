//! Each fault ends the job soon, with one message, and leaves nothing behind.

use std::io::Read;
use std::process::Stdio;

use rustix::process::Signal;
use test_support::mpirun;

use crate::job::Job;
use crate::running::Running;

const NO_SPACE: &str = "cannot write out/result: No space left on device";

pub fn stopping(job: &Job) {
    let is_hydra = mpirun::hydra().is_some();
    let after = |flags, rank, signal| {
        let running = Running::under_way(job, flags);
        running.signal_rank(rank, signal);
        running.ending()
    };
    after("", 2, Signal::URG).assert_says("error: rank 2: panicked");
    after("", 0, Signal::URG).assert_says("error: rank 0: panicked");
    after(" --timeout 2", 1, Signal::STOP).assert_says("error: rank 1: no answer for 2 s");

    // Only the launcher can tell of a killed rank. Hydra does so on standard output, and kills the
    // others too, which then cannot remove a draft that has a name.
    let running = Running::under_way(job, "");
    if is_hydra {
        let drafts = job.outputs().into_iter().filter(|path| !path.ends_with("result"));
        drafts.for_each(|draft| std::fs::remove_file(draft).unwrap());
    }
    running.signal_rank(1, Signal::KILL);
    running.ending().assert_says(if is_hydra { "BAD TERMINATION" } else { "process rank 1" });

    let running = Running::under_way(job, "");
    running.signal_launcher(Signal::INT);
    let mut ending = running.ending();
    // After Ctrl-C, Hydra's exit code is a matter of chance, for a C program too.
    ending.has_succeeded &= !is_hydra;
    ending.assert_says("stopped by SIG");
}

pub fn writing(job: &Job) {
    let to = |path, variables: &[_]| {
        let arguments = format!("{} --output {path}", job.short);
        Running::start(job, &arguments, variables, None).eventual_ending()
    };
    let full = job.file("out").canonicalize().unwrap();
    let ending = to("out/result", &[("FAULTS_FULL_FOLDER", full.to_str().unwrap())]);
    // Where every rank writes its own part, any may be the first to fail.
    let says = |rank| format!("error: rank {rank}: {NO_SPACE}");
    let first = (0..job.writers).find(|&rank| ending.log.contains(&says(rank)));
    ending.assert_says(&says(first.unwrap_or(0)));
    // The long job would never get to its end.
    let arguments = format!("{} --output absent/result", job.long);
    Running::start(job, &arguments, &[], None)
        .eventual_ending()
        .assert_says("error: rank 0: cannot write absent/result: No such file");

    // Hydra dies of a closed pipe itself.
    if mpirun::hydra().is_none() {
        closed_pipe(job);
    }
}

/// Where a sync fails, no other rank can prove that it sees the file, so rank 0 writes alone.
#[test]
fn a_convolution_ends_at_the_first_sync_that_fails() {
    let job = Job::conv();
    let full = job.file("out").canonicalize().unwrap();
    let variables = [("FAULTS_FULL_SERVER", full.to_str().unwrap())];
    let ending =
        Running::start(&job, &format!("{} --output out/result", job.long), &variables, None)
            .eventual_ending();
    ending.assert_says(&format!("error: rank 0: {NO_SPACE}"));
    assert!(!ending.log.contains("%, "), "{}", ending.log);
}

fn closed_pipe(job: &Job) {
    let arguments = match job.prints_rows {
        true => format!("{} --quiet", job.long),
        false => format!("{} --quiet --output /dev/null", job.short),
    };
    let mut running = Running::start(job, &arguments, &[], Some(Stdio::piped()));
    let mut pipe = running.take_output();
    if job.prints_rows {
        pipe.read_exact(&mut [0; 100]).unwrap();
    }
    drop(pipe);
    let ending = if job.prints_rows { running.ending() } else { running.eventual_ending() };
    assert_eq!((ending.has_succeeded, ending.log.as_str()), (true, ""));
}

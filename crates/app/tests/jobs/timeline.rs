//! `--trace`.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use serde_json::Value;
use test_support::mpirun;

use crate::common::{CONVOY, stderr};
use crate::job::Job;
use crate::running::RANKS;

pub fn check(job: &Job) {
    let mut command = mpirun::command();
    command.args(["-n", &RANKS.to_string(), CONVOY]).args(job.short.split(' '));
    command.args(["--output", "out/result", "--trace", "trace.json", "--timeout", "60"]);
    let output = mpirun::output(command.current_dir(job.folder()));
    assert!(output.status.success(), "{}", stderr(&output));
    assert!(fs::metadata(job.file("out/result")).unwrap().len() > 100);

    let trace: Value = serde_json::from_slice(&fs::read(job.file("trace.json")).unwrap()).unwrap();
    let (mut ends, mut seen) = (BTreeMap::new(), BTreeSet::new());
    for event in trace["traceEvents"].as_array().unwrap() {
        let number = |key| event[key].as_f64().unwrap();
        let (rank, name) = (number("pid") as usize / 1000 - 1, event["name"].as_str().unwrap());
        seen.insert((
            rank,
            if event["args"]["bytes"].as_u64() > Some(0) { "message" } else { name },
        ));
        if event["ph"] == "X" {
            let end = ends.insert(number("tid") as u64, number("ts") + number("dur"));
            assert!(number("ts") >= end.unwrap_or(0.0) - 0.01, "{event} overlaps");
        }
    }
    for rank in 0..RANKS {
        for name in ["process_name", "computing", "waiting", "message"] {
            assert!(seen.contains(&(rank, name)), "no {name} on rank {rank}");
        }
    }
    // A send that leaves at once is not waited for.
    assert!((0..RANKS).any(|rank| seen.contains(&(rank, "sending"))));
}

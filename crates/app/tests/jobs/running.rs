//! A job on three ranks, whose processes a test can reach.

use std::fs::{self, File};
use std::process::{Child, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;
use test_support::mpirun;

use crate::common::CONVOY;
use crate::job::Job;

pub const RANKS: usize = 3;
/// What a job may take to end.
const PROMISED: Duration = Duration::from_secs(10);
/// What it may take to get going, on a busy machine.
const PATIENCE: Duration = Duration::from_secs(120);

pub struct Running<'a> {
    job: &'a Job,
    launcher: Child,
    /// For the log, the ranks' process ids, and MPI's own files.
    scratch: TempDir,
}

pub struct Ending {
    pub has_succeeded: bool,
    pub log: String,
}

impl<'a> Running<'a> {
    /// Drafts have names here, so that one left behind shows. With no `out`, all goes to the log.
    pub fn start(
        job: &'a Job,
        arguments: &str,
        variables: &[(&str, &str)],
        out: Option<Stdio>,
    ) -> Self {
        let scratch = TempDir::new().unwrap();
        let script = r#"echo $$ > "$TMPDIR/rank-${OMPI_COMM_WORLD_RANK:-$PMI_RANK}"
            LD_PRELOAD="$0" exec "$@""#;
        let mut command = mpirun::command();
        command.args(["-n", &RANKS.to_string(), "sh", "-c", script]).arg(&job.faults).arg(CONVOY);
        command.args(arguments.split(' ')).args(["--threads", "1"]).current_dir(job.folder());
        command.env("TMPDIR", scratch.path()).env("FAULTS_NAMED_DRAFTS", "1");
        command.env_remove("RUST_BACKTRACE").envs(variables.iter().copied());
        let log = File::create(scratch.path().join("log")).unwrap();
        command.stdout(out.unwrap_or(log.try_clone().unwrap().into())).stderr(log);
        Self { job, launcher: command.spawn().unwrap(), scratch }
    }

    /// Returns once the long job is in the middle of its work.
    pub fn under_way(job: &'a Job, flags: &str) -> Self {
        let arguments = format!("{} --output out/result{flags}", job.long);
        let running = Self::start(job, &arguments, &[], None);
        let has_rows = |path: &_| fs::metadata(path).is_ok_and(|file| file.len() > 1000);
        let has_begun = || running.log().contains("%, ") || job.outputs().iter().any(has_rows);
        assert!(waited(PATIENCE, has_begun), "{}", running.log());
        running
    }

    pub fn signal_rank(&self, rank: usize, signal: Signal) {
        kill_process(self.process(rank).unwrap(), signal).unwrap();
    }

    pub fn signal_launcher(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.launcher), signal).unwrap();
    }

    pub fn take_output(&mut self) -> std::process::ChildStdout {
        self.launcher.stdout.take().unwrap()
    }

    /// After a fault. Asserts that no process or draft is left, and the earlier output intact.
    pub fn ending(self) -> Ending {
        self.end_within(PROMISED)
    }

    /// The same, for a job that has yet to start and to meet its fault.
    pub fn eventual_ending(self) -> Ending {
        self.end_within(PATIENCE)
    }

    fn end_within(mut self, limit: Duration) -> Ending {
        let has_ended = waited(limit, || {
            self.launcher.try_wait().unwrap().is_some() && self.survivors().is_empty()
        });
        assert!(has_ended, "{:?} go on: {}", self.survivors(), self.log());
        self.job.assert_output_is_untouched();
        Ending { has_succeeded: self.launcher.wait().unwrap().success(), log: self.log() }
    }

    fn log(&self) -> String {
        fs::read_to_string(self.scratch.path().join("log")).unwrap()
    }

    fn process(&self, rank: usize) -> Option<Pid> {
        let id = fs::read_to_string(self.scratch.path().join(format!("rank-{rank}"))).ok()?;
        Pid::from_raw(id.trim().parse().ok()?)
    }

    /// One that has ended, and has not been waited for, has no program.
    fn survivors(&self) -> Vec<Pid> {
        let runs = |id: &Pid| fs::read_link(format!("/proc/{}/exe", id.as_raw_nonzero())).is_ok();
        (0..RANKS).filter_map(|rank| self.process(rank)).filter(runs).collect()
    }
}

impl Drop for Running<'_> {
    fn drop(&mut self) {
        self.survivors().into_iter().for_each(|id| _ = kill_process(id, Signal::KILL));
        let _ = (self.launcher.kill(), self.launcher.wait());
    }
}

impl Ending {
    /// Asserts that it failed, said `expected` once, and gave no other error.
    pub fn assert_says(&self, expected: &str) {
        let errors = self.log.matches("error: ").count();
        assert_eq!(errors, usize::from(expected.starts_with("error: ")), "{}", self.log);
        assert_eq!(self.log.matches(expected).count(), 1, "{expected:?} in {}", self.log);
        assert!(!self.has_succeeded, "{}", self.log);
    }
}

fn waited(limit: Duration, mut is_so: impl FnMut() -> bool) -> bool {
    let start = Instant::now();
    while !is_so() {
        if start.elapsed() > limit {
            return false;
        }
        sleep(Duration::from_millis(20));
    }
    true
}

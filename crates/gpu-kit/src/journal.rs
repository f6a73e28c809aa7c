//! Runs steps within their time, and writes down each one's result as it ends.

use std::fs::{self, File};
use std::io::{self, Read, Seek, Write};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, kill_process_group};
use serde::Serialize;
use serde_json::Value;
use signal_hook::consts::{SIGINT, SIGTERM};

use crate::options::Phase;

/// Of each of a step's streams, in the log.
const MOST_CHARACTERS: usize = 20_000;
/// A target that has hung so often would only use up the others' time.
const MOST_HANGS: usize = 2;
const POLL: Duration = Duration::from_millis(5);

pub struct Step<'a> {
    /// The target's name, or `cpu` or a peer's.
    pub on: &'a str,
    pub name: String,
    pub command: Command,
    pub seconds: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Passed,
    Failed,
    /// It used up its own time limit.
    Hung,
    /// The run had no time left for it, or was interrupted.
    NotRun,
    /// The machine lacks what it needs.
    Absent,
}

#[derive(Clone, Serialize)]
pub struct Record {
    pub phase: Phase,
    pub on: String,
    pub step: String,
    pub verdict: Verdict,
    pub seconds: f64,
    /// What was measured, or what went wrong.
    pub detail: String,
}

/// A judge's error that is no failure.
#[derive(Debug)]
pub struct Absent(pub String);

impl std::fmt::Display for Absent {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Absent {}

/// What a step has printed, also if it was stopped.
#[derive(Default)]
pub struct Output {
    pub status: Option<ExitStatus>,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    pub fn code(&self) -> Option<i32> {
        self.status?.code()
    }

    /// Tools and drivers print lines of their own between these.
    pub fn json_lines(&self) -> Vec<Value> {
        let values = self.stdout.lines().filter_map(|line| serde_json::from_str(line).ok());
        values.filter(Value::is_object).collect()
    }

    pub fn last_words(&self) -> &str {
        self.stderr.lines().last().unwrap_or_default().trim_start_matches("error: ")
    }

    pub fn succeeded(&self) -> Result<()> {
        let status = self.status.context("it was stopped")?;
        ensure!(status.success(), "{status}: {}", self.last_words());
        Ok(())
    }
}

pub struct Journal {
    folder: PathBuf,
    start: Instant,
    whole: Duration,
    is_interrupted: Arc<AtomicBool>,
    state: Mutex<State>,
}

struct State {
    phase: Phase,
    deadline: Instant,
    records: Vec<Record>,
}

impl Journal {
    pub fn create(folder: &Path, seconds: u32) -> Result<Self> {
        let entries = fs::create_dir_all(folder).and_then(|()| folder.read_dir());
        let mut entries = entries.with_context(|| format!("cannot make {}", folder.display()))?;
        ensure!(entries.next().is_none(), "{} is not empty: name a new folder", folder.display());
        // Steps are process groups of their own, which the terminal's signals do not reach.
        let is_interrupted = Arc::default();
        for signal in [SIGINT, SIGTERM] {
            signal_hook::flag::register(signal, Arc::clone(&is_interrupted))?;
        }
        let (start, whole) = (Instant::now(), Duration::from_secs(seconds.into()));
        let state = State { phase: Phase::Devices, deadline: start + whole, records: Vec::new() };
        Ok(Self { folder: folder.into(), start, whole, is_interrupted, state: state.into() })
    }

    /// The `phase` must end once this `share` of the whole time has passed.
    pub fn begin(&self, phase: Phase, share: f64) {
        let mut state = self.state();
        (state.phase, state.deadline) = (phase, self.start + self.whole.mul_f64(share));
    }

    pub fn records(&self) -> Vec<Record> {
        self.state().records.clone()
    }

    pub fn seconds(&self) -> f64 {
        self.start.elapsed().as_secs_f64()
    }

    /// `judge` gives the record's detail, and also sees what a step printed before it was stopped.
    /// It is an error only if the result cannot be written.
    pub fn run(
        &self,
        mut step: Step,
        judge: impl FnOnce(&Output) -> Result<String>,
    ) -> Result<Verdict> {
        let State { phase, deadline, .. } = *self.state();
        let start = Instant::now();
        let own_deadline = start + Duration::from_secs(step.seconds);
        let is_hang = |record: &&Record| record.on == step.on && record.verdict == Verdict::Hung;
        let has_hung = self.records().iter().filter(is_hang).count() >= MOST_HANGS;
        let is_over =
            || self.is_interrupted.load(Relaxed) || Instant::now() >= deadline.min(own_deadline);
        let output = if has_hung || is_over() {
            Ok(Output::default())
        } else {
            until(&mut step.command, is_over)
        };

        let (verdict, detail) = match output.as_ref().map(|output| (output.status, judge(output))) {
            Err(error) => {
                let verdict = if error.kind() == io::ErrorKind::NotFound {
                    Verdict::Absent
                } else {
                    Verdict::Failed
                };
                (verdict, format!("cannot start {}: {error}", step.command.get_program().display()))
            }
            Ok((None, _)) if has_hung => (Verdict::NotRun, "earlier steps have hung".into()),
            Ok((None, _)) if Instant::now() >= own_deadline => {
                (Verdict::Hung, format!("it was stopped after {} s", step.seconds))
            }
            Ok((None, _)) => (Verdict::NotRun, "the time was up".into()),
            Ok((_, Ok(detail))) => (Verdict::Passed, detail),
            Ok((_, Err(error))) if error.is::<Absent>() => (Verdict::Absent, error.to_string()),
            Ok((_, Err(error))) => (Verdict::Failed, format!("{error:#}")),
        };
        let seconds = start.elapsed().as_secs_f64();
        let record =
            Record { phase, on: step.on.into(), step: step.name, verdict, seconds, detail };
        self.write_down(record, &step.command, &output.unwrap_or_default()).map(|()| verdict)
    }

    fn write_down(&self, record: Record, command: &Command, output: &Output) -> Result<()> {
        let Record { on, step, verdict, seconds, detail, .. } = &record;
        let line = format!(
            "{:>4.0} s  {on}: {step}: {verdict:?} in {seconds:.1} s; {detail}\n",
            self.seconds()
        );
        let [stdout, stderr] = [&output.stdout, &output.stderr]
            .map(|text| String::from_iter(text.chars().take(MOST_CHARACTERS)));
        let words = [command.get_program()].into_iter().chain(command.get_args());
        let call = Vec::from_iter(words.map(|word| word.to_string_lossy())).join(" ");
        let mut state = self.state();
        self.append("steps.jsonl", &(serde_json::to_string(&record)? + "\n"))?;
        self.append("log.txt", &format!("{line}$ {call}\n{stdout}{stderr}\n"))?;
        // The files have it, whether or not anybody reads this.
        let _ = io::stdout().write_all(line.as_bytes());
        state.records.push(record);
        Ok(())
    }

    /// To a file among the results. It is synced, because a bad kernel can take the machine down.
    pub fn append(&self, name: &str, text: &str) -> Result<()> {
        let path = self.folder.join(name);
        let file = File::options().create(true).append(true).open(&path);
        let written = file
            .and_then(|mut file| file.write_all(text.as_bytes()).and_then(|()| file.sync_data()));
        written.with_context(|| format!("cannot write {}", path.display()))
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The output goes to files, which unlike pipes never wait for a reader or a stray child.
fn until(command: &mut Command, is_over: impl Fn() -> bool) -> io::Result<Output> {
    let (stdout, stderr) = (tempfile::tempfile()?, tempfile::tempfile()?);
    command.stdin(Stdio::null()).stdout(stdout.try_clone()?).stderr(stderr.try_clone()?);
    let mut child = command.process_group(0).spawn()?;
    let status = wait(&mut child, is_over)?;
    if status.is_none() {
        kill_process_group(Pid::from_child(&child), Signal::KILL)?;
        // One that is stuck in a driver may never end.
        let killed = Instant::now();
        wait(&mut child, || killed.elapsed() > Duration::from_secs(2))?;
    }
    let text = |mut file: File| {
        let mut bytes = Vec::new();
        file.rewind().and_then(|()| file.read_to_end(&mut bytes))?;
        io::Result::Ok(String::from_utf8_lossy(&bytes).into_owned())
    };
    Ok(Output { status, stdout: text(stdout)?, stderr: text(stderr)? })
}

fn wait(child: &mut Child, is_over: impl Fn() -> bool) -> io::Result<Option<ExitStatus>> {
    loop {
        match child.try_wait()? {
            None if !is_over() => std::thread::sleep(POLL),
            status => return Ok(status),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Verdict::*;
    use super::*;

    fn run(journal: &Journal, on: &str, script: &str) -> Verdict {
        let mut command = Command::new("sh");
        command.args(["-c", script]);
        // The limit is short only where the step is meant to meet it.
        let seconds = if script.contains("sleep") { 1 } else { 100 };
        let step = Step { on, name: script.into(), command, seconds };
        journal.run(step, |output| output.succeeded().map(|()| output.stdout.clone())).unwrap()
    }

    #[test]
    fn a_crash_or_a_hang_loses_no_other_step() {
        let folder = tempfile::tempdir().unwrap();
        let journal = Journal::create(folder.path(), 1000).unwrap();
        let steps = [
            ("a", "kill -SEGV $$", Failed),
            ("a", "sleep 1000 & wait", Hung),
            ("a", "echo fine", Passed),
            ("a", "sleep 1000", Hung),
            ("a", "echo fine", NotRun),
            ("b", "echo fine", Passed),
        ];
        for (done, (on, script, expected)) in steps.into_iter().enumerate() {
            assert_eq!(run(&journal, on, script), expected, "{script}");
            let written = fs::read_to_string(folder.path().join("steps.jsonl")).unwrap();
            assert_eq!(written.lines().count(), done + 1);
        }
        assert!(journal.records()[0].detail.contains("SIGSEGV"));

        journal.begin(Phase::Tiles, 0.0);
        assert_eq!(run(&journal, "b", "echo fine"), NotRun);
        let refused = Journal::create(folder.path(), 1).err().unwrap();
        assert!(refused.to_string().contains("is not empty"));
    }
}

//! Checkpoints under signals and a full disk, and the page in a real browser.

mod common;
mod in_folder;

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, ChildStderr, Command, Stdio};
use std::time::Duration;

use common::{CONVOY, assert_fails, json_lines};
use in_folder::{PLAIN, command_in, listing, run_in};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;
use test_support::made_up_text::lines;
use w2v_pipeline::Checkpoint;

const TRAIN: &str = "w2v train text --output vectors.bin --threads 1 --tokenizer whitespace";
const ENDLESS: &str = "--epochs 1000000000";
const HOSTILE: &str = "</script><img/src=x/onerror=document.title='taken'><!--";

fn folder() -> TempDir {
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join("text"), lines(1, 6000, 10).replace("a0", HOSTILE)).unwrap();
    folder
}

/// A job that is ended when this is dropped.
struct Running {
    child: Child,
    log: BufReader<ChildStderr>,
    _temporary: TempDir,
}

impl Running {
    fn start(folder: &Path, ranks: usize, flags: &str) -> Self {
        let (mut command, temporary) =
            (command_in(folder, ranks, &format!("{TRAIN} {flags}")), TempDir::new().unwrap());
        let mut child =
            command.env("TMPDIR", temporary.path()).stderr(Stdio::piped()).spawn().unwrap();
        Self { log: BufReader::new(child.stderr.take().unwrap()), child, _temporary: temporary }
    }

    fn wait_for(&mut self, text: &str) -> String {
        let mut lines = (&mut self.log).lines().map(Result::unwrap);
        lines
            .find(|line| line.contains(text))
            .unwrap_or_else(|| panic!("it ended without {text:?}"))
    }

    fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.signal(Signal::TERM);
        self.child.wait().unwrap();
    }
}

#[test]
fn killing_never_costs_the_checkpoint() {
    let (folder, mut rounds) = (folder(), 0);
    // It saves after every round of one batch, and so is saving most of the time.
    let flags = format!(
        "{ENDLESS} --dim 2000 --batch-size 8 --round-batches 1 --checkpoint saved --checkpoint-every 0"
    );
    for attempt in 0..12 {
        let resume = if attempt > 0 { " --resume" } else { "" };
        let mut job = Running::start(folder.path(), PLAIN, &format!("{flags}{resume}"));
        job.wait_for("saved saved");
        std::thread::sleep(Duration::from_micros(attempt * 3700));
        job.signal(Signal::KILL);
        drop(job);
        let reached = Checkpoint::read(&folder.path().join("saved")).unwrap().rounds();
        assert!(reached > std::mem::replace(&mut rounds, reached));
    }
}

#[test]
fn sigusr1_saves_under_mpirun_and_the_run_goes_on() {
    let folder = folder();
    let mut job = Running::start(folder.path(), 2, &format!("{ENDLESS} --checkpoint saved"));
    job.wait_for("words a second");
    assert_eq!(listing(folder.path()), ["text"]);
    let [first, second] = [(); 2].map(|()| {
        job.signal(Signal::USR1);
        job.wait_for("saved saved");
        Checkpoint::read(&folder.path().join("saved")).unwrap().rounds()
    });
    assert!(second > first);
}

#[test]
fn sigusr1_with_no_checkpoint_is_told_and_the_run_goes_on() {
    let folder = folder();
    for ranks in [PLAIN, 2] {
        let mut job = Running::start(folder.path(), ranks, ENDLESS);
        job.wait_for("words a second");
        job.signal(Signal::USR1);
        job.wait_for("warning: SIGUSR1 saves nothing");
        job.wait_for("words a second");
    }
}

#[test]
fn a_failed_write_leaves_the_earlier_checkpoint() {
    let (folder, arguments) = (folder(), format!("{TRAIN} --epochs 1 --checkpoint saved --json"));
    json_lines(&run_in(folder.path(), PLAIN, &arguments));
    let earlier = fs::read(folder.path().join("saved")).unwrap();
    // A limit on the size of files fails a write halfway, as a full disk does.
    let script = format!("trap '' XFSZ; ulimit -f 50; exec \"$0\" {arguments} --resume");
    let output =
        Command::new("sh").args(["-c", &script, CONVOY]).current_dir(&folder).output().unwrap();
    assert_fails(&output, 1, "saved: cannot save the checkpoint: File too large");
    assert!(fs::read(folder.path().join("saved")).unwrap() == earlier);
    assert_eq!(listing(folder.path()), ["saved", "text", "vectors.bin"]);

    fs::create_dir(folder.path().join("more")).unwrap();
    for (flags, code, expected) in [
        (
            "--checkpoint saved --resume",
            1,
            "cannot resume from saved: it was made with epochs 1, not 5",
        ),
        ("--checkpoint absent --resume", 1, "cannot resume: absent: No such file"),
        ("--checkpoint ./vectors.bin", 1, "two flags name this file"),
        (".", 1, "vectors.bin: it is one of the input files"),
        ("more --report more/page.html", 1, "it is in an input folder"),
        ("--resume", 2, "--checkpoint"),
    ] {
        assert_fails(&run_in(folder.path(), PLAIN, &format!("{TRAIN} {flags}")), code, expected);
    }
}

/// What the page shows once its script has run, without that script and its data.
fn in_chromium(address: &str) -> String {
    let (profile, mut chromium) = (TempDir::new().unwrap(), Command::new("timeout"));
    chromium.args([
        "120",
        "chromium",
        "--headless",
        "--no-sandbox",
        "--disable-gpu",
        "--no-first-run",
    ]);
    chromium.args([
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
        "--disable-quic",
    ]);
    chromium.args(["--virtual-time-budget=900", "--enable-logging=stderr", "--dump-dom", address]);
    let output =
        chromium.arg(format!("--user-data-dir={}", profile.path().display())).output().unwrap();
    let [page, log] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert!(output.status.success(), "`cargo xtask test` installs chromium: {log}");
    // A script's error, and a request that the page's policy blocks, would both be logged.
    assert!(!log.contains(":CONSOLE"), "{log}");
    assert_eq!((page.matches("<script").count(), page.matches("<img").count()), (2, 0));
    page.split("<script").next().unwrap().to_owned()
}

#[test]
fn the_report_shows_the_run_and_keeps_words_as_text() {
    let folder = folder();
    let flags = "--sample 0 --dim 16 --layout staged --ranks 5 --report page.html --json";
    json_lines(&run_in(folder.path(), PLAIN, &format!("{TRAIN} {flags}")));
    let page = in_chromium(&format!("file://{}/page.html#A1", folder.path().display()));
    for shown in [
        "<title>Convoy",
        "Finished: ",
        "<polyline points=\"48,",
        "<td>filterer of file 1</td>",
        "<td>--dim</td><td>16</td>",
        "<button>&lt;/script&gt;&lt;img",
    ] {
        assert!(page.contains(shown), "{shown} is not in {page}");
    }
    let neighbours = Vec::from_iter(page.split("<button>").skip(1));
    assert!(
        neighbours.len() == 12 && neighbours[..9].iter().all(|word| word.starts_with(['a', '&'])),
        "{neighbours:?}"
    );
}

#[test]
fn the_dashboard_shows_a_run_under_mpirun() {
    let folder = folder();
    let mut job = Running::start(
        folder.path(),
        6,
        &format!("{ENDLESS} --dim 16 --layout staged --dashboard 0"),
    );
    let line = job.wait_for("dashboard: ");
    assert!(line.ends_with("on the host of rank 5"), "{line}");
    // The second comes two seconds after the first round.
    (0..2).for_each(|_| _ = job.wait_for("words a second"));
    let page = in_chromium(line.split(' ').nth(1).unwrap());
    for shown in ["Training: ", "<td>visualizer</td>", "<polyline", ">b0</text>"] {
        assert!(page.contains(shown), "{shown} is not in {page}");
    }
}

//! `generate --prompts --resume`, and its journal.

mod common;
mod in_folder;

use std::fs;
use std::io::Write;
use std::path::Path;
use std::process::Stdio;
use std::time::{Duration, Instant};

use common::{assert_fails, json_lines, stderr};
use in_folder::{PLAIN, command_in, listing, run_in};
use serde_json::{Value, json};
use tempfile::TempDir;
use test_support::made_up_model::{MadeUpModel, Recipe};

const GENERATE: &str = "generate --model model.gguf --seed 1 --max-tokens 6";
const LINES: usize = 12;

fn prompts() -> Vec<String> {
    let line = |at: usize| match at {
        2 => "{\"prompt\": \"cut\n".into(),
        _ => format!(
            "{}\n",
            json!({ "prompt": format!("number {at}"), "max_tokens": 20 - 5 * (at % 4) })
        ),
    };
    (0..LINES).map(line).collect()
}

/// With the journal of a job that was killed while it waited for more prompts. That has some of the first
/// eight lines, not all and not in order.
fn interrupted(flags: &str) -> TempDir {
    let folder = TempDir::new().unwrap();
    MadeUpModel::new(Recipe::default()).as_gguf().save(folder.path(), 1);
    fs::write(folder.path().join("in.jsonl"), prompts().concat()).unwrap();
    let arguments = format!("{GENERATE} --prompts - --output out --sequences 4{flags}");
    let mut job = command_in(folder.path(), PLAIN, &arguments)
        .stdin(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    job.stdin.as_ref().unwrap().write_all(prompts()[..8].concat().as_bytes()).unwrap();
    let start = Instant::now();
    while journal(folder.path()).matches('\n').count() < 6 {
        assert!(start.elapsed() < Duration::from_secs(120));
        std::thread::sleep(Duration::from_millis(10));
    }
    let second =
        run_in(folder.path(), PLAIN, &format!("{GENERATE} --prompts in.jsonl --output out"));
    assert_fails(&second, 1, "another job is writing it");
    job.kill().and_then(|()| job.wait()).unwrap();
    assert_eq!(listing(folder.path()), ["in.jsonl", "model.gguf", "out.journal"]);
    folder
}

fn journal(folder: &Path) -> String {
    fs::read_to_string(folder.join("out.journal")).unwrap_or_default()
}

#[test]
fn a_resumed_job_ends_with_the_file_of_an_unbroken_one() {
    for (ranks, flags) in [(3, ""), (PLAIN, " --json")] {
        let folder = interrupted(flags);
        let kept = journal(folder.path()).matches('\n').count() - 2;
        // One answer is damaged, and another was being written.
        let damaged = journal(folder.path()).replacen("\"check\":", "\"check\":0,\"was\":", 1)
            + "{\"line\":9,\"inp";
        fs::write(folder.path().join("out.journal"), damaged).unwrap();
        let generate = format!("{GENERATE} --prompts in.jsonl{flags}");
        let resumed = run_in(folder.path(), ranks, &format!("{generate} --output out --resume"));
        assert_fails(&resumed, 1, "1 of 12 line(s) failed");
        assert!(
            stderr(&resumed).contains(&format!("has {kept} answer(s)")),
            "{}",
            stderr(&resumed)
        );
        assert_eq!(listing(folder.path()), ["in.jsonl", "model.gguf", "out"]);
        let files = [
            fs::read(folder.path().join("out")).unwrap(),
            run_in(folder.path(), PLAIN, &generate).stdout,
        ];
        let [resumed, unbroken] = files.map(|bytes| {
            let text = String::from_utf8(bytes).unwrap();
            // This alone tells of the run, and not of the answer.
            let pieces =
                text.split("\"cached_tokens\":").map(|it| it.trim_start_matches(char::is_numeric));
            String::from_iter(pieces)
        });
        assert_eq!(resumed, unbroken);
    }
}

#[test]
fn a_journal_of_another_job_is_refused_and_none_is_lost() {
    let folder = interrupted("");
    let (folder, before) = (folder.path(), journal(folder.path()));
    fs::write(folder.join("other.jsonl"), prompts().concat().replace("number 3", "number three"))
        .unwrap();
    fs::write(folder.join("short.jsonl"), &prompts()[0]).unwrap();
    fs::create_dir(folder.join("other")).unwrap();
    MadeUpModel::new(Recipe { seed: 2, ..Recipe::default() })
        .as_gguf()
        .save(&folder.join("other"), 1);
    let resume = format!("{GENERATE} --prompts in.jsonl --output out --resume");
    for (arguments, expected) in [
        (resume.replace("in.jsonl", "other.jsonl"), "other prompts: line 4"),
        (resume.replace("in.jsonl", "short.jsonl"), "other prompts"),
        (resume.replace("model.gguf", "other/model.gguf"), "other files of the model"),
        (resume.replace("--seed 1", "--seed 2"), "seed was 1, and is 2"),
        (format!("{resume} --json"), "json was false"),
        (format!("{resume} --kv-cache q8_0"), "kv_cache was"),
        (format!("{resume} --top-p 0.9"), "top_p was 0.95, and is 0.9"),
    ] {
        assert_fails(&run_in(folder, PLAIN, &arguments), 1, expected);
        assert_eq!(journal(folder), before);
    }

    let anew = format!("{GENERATE} --prompts short.jsonl --output out --quiet");
    assert!(stderr(&run_in(folder, PLAIN, &anew)).contains("out.journal.1"));
    assert_eq!(fs::read_to_string(folder.join("out.journal.1")).unwrap(), before);
    for (text, expected) in
        [("{\"convoy_journal\":2}\n", "version 2"), ("Dear diary\n", "no journal")]
    {
        fs::write(folder.join("out.journal"), text).unwrap();
        assert_fails(&run_in(folder, PLAIN, &resume), 1, expected);
    }
    assert_fails(&run_in(folder, PLAIN, &anew), 1, "no journal");
    assert_eq!(journal(folder), "Dear diary\n");
}

/// Users' journals hold these, so a change needs a new version.
#[test]
fn a_record_of_version_1_is_taken_as_it_is() {
    let folder = interrupted(" --json");
    let header = journal(folder.path()).lines().next().unwrap().to_owned();
    let names =
        serde_json::from_str::<Value>(&header).unwrap()["settings"].as_object().unwrap().len();
    assert_eq!(names, 21, "a new setting must be null unless it is given");
    let record =
        r#"{"line":1,"input":2007019688,"check":3165690959,"failed":false,"row":"{\"kept\":1}\n"}"#;
    fs::write(folder.path().join("out.journal"), format!("{header}\n{record}\n")).unwrap();
    fs::write(folder.path().join("in.jsonl"), "{ \"prompt\": \"a\" }\r\n").unwrap();
    let resume = format!("{GENERATE} --prompts in.jsonl --output out --resume --json");
    assert!(json_lines(&run_in(folder.path(), PLAIN, &resume)).is_empty());
    assert_eq!(fs::read_to_string(folder.path().join("out")).unwrap(), "{\"kept\":1}\n");
}

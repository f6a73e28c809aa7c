//! `convoy classify`, as a plain process and under a real `mpirun`.

mod common;
mod in_folder;

use std::fs;
use std::io::Write;
use std::process::Stdio;
use std::time::{Duration, Instant};

use common::{assert_fails, json_lines, stderr};
use conv::reference::relative_error;
use in_folder::{PLAIN, command_in, listing, run_in};
use serde_json::Value;
use tempfile::TempDir;
use test_support::made_up_resnet::{self, CLASSES, FEATURES, save_picture};

const COUNT: usize = 30;
const CLASSIFY: &str = "classify --backend cpu --model model";

fn folder() -> TempDir {
    let folder = TempDir::new().unwrap();
    made_up_resnet::save_as_transformers(&folder.path().join("model"), &made_up_resnet::tensors());
    for index in 0..COUNT {
        save_picture(&folder.path().join(format!("photos/{index:02}.png")), index as u64);
    }
    folder
}

#[test]
fn any_number_of_ranks_goes_past_a_damaged_image() {
    let folder = folder();
    fs::write(folder.path().join("photos/07.png"), b"\x89PNG").unwrap();
    let mut first = None;
    for ranks in [PLAIN, 3] {
        let output = run_in(
            folder.path(),
            ranks,
            &format!("{CLASSIFY} photos --json --top 99 --features f.npy"),
        );
        assert_eq!(output.status.code(), Some(1));
        assert!(stderr(&output).contains("error: 1 of 30 image(s) could not be classified"));
        let lines = serde_json::Deserializer::from_slice(&output.stdout).into_iter::<Value>();
        let lines = Vec::from_iter(lines.map(Result::unwrap));
        assert_eq!(lines.len(), COUNT);
        for (index, line) in lines.iter().enumerate() {
            assert_eq!(line["path"], format!("photos/{index:02}.png"));
            assert_eq!(
                (line["error"].is_string(), line["top"].is_null()),
                (index == 7, index == 7)
            );
        }
        let top = lines[0]["top"].as_array().unwrap();
        assert_eq!(top[0]["label"], format!("thing {}", top[0]["index"]));
        let total: f64 = top.iter().map(|class| class["probability"].as_f64().unwrap()).sum();
        assert!(top.len() == CLASSES && (total - 1.0).abs() < 1e-5);

        let features = npy::Reader::open(folder.path().join("f.npy")).unwrap();
        assert_eq!(features.shape(), [COUNT, FEATURES]);
        let mut features = features.read_all().unwrap();
        assert!(features.drain(7 * FEATURES..8 * FEATURES).all(f32::is_nan));
        assert!(
            relative_error(
                &features,
                first.get_or_insert_with(|| Vec::from_iter(features.iter().map(|&x| x.into())))
            ) < 1e-4
        );
    }
}

#[test]
fn the_table_keeps_names_and_labels_as_text() {
    let folder = folder();
    save_picture(&folder.path().join("odd/a\nb.png"), 0);
    fs::write(folder.path().join("labels.txt"), "\x1b[2Jé\n".repeat(CLASSES)).unwrap();
    let output =
        run_in(folder.path(), PLAIN, &format!("{CLASSIFY} odd --top 2 --labels labels.txt"));
    let table = String::from_utf8(output.stdout).unwrap();
    let rows = Vec::from_iter(table.lines());
    assert_eq!((rows.len(), rows[0]), (3, "image         probability  label"), "{table}");
    assert!(
        rows[1].starts_with(r"odd/a\nb.png ") && rows[2].ends_with(r"%  \u{1b}[2Jé"),
        "{table}"
    );
    assert_eq!(rows[1].find('%'), rows[2].find('%'));
}

#[test]
fn a_closed_pipe_is_quiet_and_spares_the_features() {
    let folder = folder();
    for flags in ["--ranks 2", "--features f.npy"] {
        let mut command =
            command_in(folder.path(), PLAIN, &format!("{CLASSIFY} photos --quiet {flags}"));
        let output = command.stdout(Stdio::from(std::io::pipe().unwrap().1)).output().unwrap();
        assert_eq!((output.status.code(), &*stderr(&output)), (Some(0), ""));
    }
    assert_eq!(listing(folder.path()), ["f.npy", "model", "photos"]);
}

#[test]
fn wrong_arguments_fail_before_the_work() {
    let folder = folder();
    for (ranks, arguments, code, expected) in [
        (2, "absent", 1, "absent: No such file"),
        (PLAIN, "model", 1, "there are no images in model"),
        (PLAIN, "photos --features absent/f.npy", 1, "cannot write absent/f.npy"),
        (PLAIN, "photos --features photos/03.png", 1, "it is one of the input files"),
        (PLAIN, "photos --labels photos/00.png", 1, "photos/00.png: line 3: it holds a zero byte"),
        (PLAIN, "photos --top 0", 2, "--top"),
    ] {
        assert_fails(
            &run_in(folder.path(), ranks, &format!("{CLASSIFY} {arguments}")),
            code,
            expected,
        );
    }
}

#[test]
fn the_benchmark_gives_a_rate() {
    let output = run_in(folder().path(), 2, &format!("bench {CLASSIFY} --seconds 0.01 --json"));
    let lines = json_lines(&output);
    assert!(lines.len() == 1 && lines[0]["images_per_s"].as_f64().unwrap() > 0.0);
}

#[test]
fn no_output_replaces_a_file_that_is_read() {
    let folder = folder();
    for flag in ["--output", "--features", "--trace"] {
        for name in ["model/model.safetensors", "model/preprocessor_config.json", "photos/03.png"] {
            let before = fs::read(folder.path().join(name)).unwrap();
            let output = run_in(folder.path(), PLAIN, &format!("{CLASSIFY} photos {flag} {name}"));
            assert_fails(&output, 1, "it is one of the input files");
            assert_eq!(fs::read(folder.path().join(name)).unwrap(), before);
        }
    }
}

#[test]
fn scores_follow_the_problem_type() {
    let folder = folder();
    // With no weights, the logits are the biases.
    let top = |logits: &[f32], problem_type: Value| {
        let (mut tensors, model) = (made_up_resnet::tensors(), folder.path().join("model"));
        tensors.insert(
            "fc.weight".into(),
            (vec![logits.len(), FEATURES], vec![0.0; logits.len() * FEATURES]),
        );
        tensors.insert("fc.bias".into(), (vec![logits.len()], logits.into()));
        made_up_resnet::save_as_transformers(&model, &tensors);
        let config = serde_json::json!({ "model_type": "resnet", "problem_type": problem_type });
        fs::write(model.join("config.json"), config.to_string()).unwrap();
        let line =
            &json_lines(&run_in(folder.path(), 2, &format!("{CLASSIFY} photos/00.png --json")))[0];
        let percent = |class: &Value| {
            ["probability", "value"].map(|key| class[key].as_f64().map(|it| (it * 100.0).round()))
        };
        Vec::from_iter(line["top"].as_array().unwrap().iter().map(percent))
    };
    let logits = [3_f32.ln(), 0.0];
    assert_eq!(top(&logits, Value::Null), [[Some(75.0), None], [Some(25.0), None]]);
    assert_eq!(
        top(&logits, "multi_label_classification".into()),
        [[Some(75.0), None], [Some(50.0), None]]
    );
    assert_eq!(top(&[-logits[0]], Value::Null), [[Some(25.0), None]]);
    assert_eq!(top(&[-2.5], "regression".into()), [[None, Some(-250.0)]]);
}

#[test]
fn thumbnails_and_repeated_folders_are_skipped_with_a_count() {
    let folder = folder();
    for name in ["photos/@eaDir/00.png", "photos/.thumbnails/00.png"] {
        save_picture(&folder.path().join(name), 0);
    }
    std::os::unix::fs::symlink("photos", folder.path().join("latest")).unwrap();
    let output = run_in(folder.path(), PLAIN, &format!("{CLASSIFY} photos latest --json --quiet"));
    assert_eq!(json_lines(&output).len(), COUNT);
    for said in ["skipped as hidden: photos/.thumbnails and 1 more", "another path: latest"] {
        assert!(stderr(&output).contains(said), "{}", stderr(&output));
    }
}

#[test]
fn the_cells_of_csv_stay_text() {
    let folder = folder();
    save_picture(&folder.path().join("=1+1,\"a\".png"), 0);
    fs::write(folder.path().join("labels.txt"), "@sum\n".repeat(CLASSES)).unwrap();
    fs::write(folder.path().join("list"), "\u{feff}=1+1,\"a\".png\r\n\r\nabsent.png").unwrap();
    let arguments = "--files-from list --labels labels.txt --top 1 --output o.csv";
    let output = run_in(folder.path(), PLAIN, &format!("{CLASSIFY} {arguments}"));
    assert_eq!(output.status.code(), Some(1), "{}", stderr(&output));
    let mut reader = csv::Reader::from_path(folder.path().join("o.csv")).unwrap();
    assert_eq!(
        reader.headers().unwrap(),
        vec!["path", "label_1", "probability_1", "index_1", "error"]
    );
    let [first, second] = &Vec::from_iter(reader.records().map(Result::unwrap))[..] else {
        panic!()
    };
    assert_eq!([&first[0], &first[1], &first[4]], ["'=1+1,\"a\".png", "'@sum", ""]);
    assert!(&second[0] == "absent.png" && second[4].contains("No such file"), "{second:?}");
}

#[test]
fn a_killed_job_is_resumed_to_the_same_rows() {
    let folder = folder();
    let list = String::from_iter((0..1100).map(|at| format!("photos/{:02}.png\n", at % COUNT)));
    fs::write(folder.path().join("list"), &list).unwrap();
    // Otherwise the ranks would choose the algorithms, and so the last digits.
    let flags = "--algorithm direct --top 2 --features f.npy --output o.csv";
    let arguments = format!("{CLASSIFY} {flags} --files-from");
    // Its list never ends, so results begin before that.
    let mut command = command_in(folder.path(), PLAIN, &format!("{arguments} -"));
    let mut job = command.stdin(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    job.stdin.as_ref().unwrap().write_all(list.as_bytes()).unwrap();
    let (start, read) =
        (Instant::now(), |name| fs::read(folder.path().join(name)).unwrap_or_default());
    while read("o.csv.journal").split(|&byte| byte == b'\n').count() < 50 {
        assert!(start.elapsed() < Duration::from_secs(120));
        std::thread::sleep(Duration::from_millis(10));
    }
    job.kill().and_then(|()| job.wait()).unwrap();

    let other = run_in(folder.path(), PLAIN, &format!("{arguments} list --resume --mean 0.5"));
    assert_fails(&other, 1, "preprocessing");
    fs::write(folder.path().join("list"), &list[..100 * "photos/00.png\n".len()]).unwrap();
    let [resumed, unbroken] = [(2, " --resume"), (PLAIN, "")].map(|(ranks, flags)| {
        let output = run_in(folder.path(), ranks, &format!("{arguments} list{flags}"));
        assert!(output.status.success(), "{}", stderr(&output));
        [read("o.csv"), read("f.npy")]
    });
    assert!(resumed == unbroken);
    assert_eq!(listing(folder.path()), ["f.npy", "list", "model", "o.csv", "photos"]);
}

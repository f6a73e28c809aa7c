//! `convoy w2v`, as a plain process and under a real `mpirun`.

mod common;
mod in_folder;

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Output;

use common::{assert_fails, json_lines, stderr};
use in_folder::{PLAIN, command_in, listing, run_in};
use tempfile::TempDir;
use test_support::made_up_text::{lines, topic_accuracy};
use test_support::mpirun;
use w2v_pipeline::Vectors;

const INPUTS: [&str; 4] = ["blank.txt", "large.txt", "small.txt", "tiny.txt"];

fn folder() -> TempDir {
    let folder = TempDir::new().unwrap();
    let texts = ["\n".into(), lines(1, 20_000, 40), lines(2, 20, 40), "one two\nthree one".into()];
    for (name, text) in INPUTS.iter().zip(texts) {
        fs::write(folder.path().join(name), text).unwrap();
    }
    folder
}

fn w2v(folder: &Path, ranks: usize, arguments: &str) -> Output {
    run_in(folder, ranks, &format!("w2v {arguments}"))
}

fn train(folder: &Path, ranks: usize, arguments: &str) -> Output {
    w2v(folder, ranks, &format!("train --dim 16 --threads 1 {arguments}"))
}

#[test]
fn both_transports_train_the_same_good_vectors() {
    let folder = folder();
    let path = |name| folder.path().join(name);
    let summary = &json_lines(&train(folder.path(), 3, "large.txt --output a.bin --json"))[0];
    assert!(summary["words_per_s"].as_f64() > Some(0.0) && summary["rounds"].as_u64() > Some(1));
    assert!(summary["validation_loss"].as_f64().unwrap() < summary["first_loss"].as_f64().unwrap());

    let output = train(folder.path(), PLAIN, "large.txt --output b.txt --ranks 3");
    assert!(stderr(&output).contains("words a second, loss") && stderr(&output).contains(" left"));
    assert!(String::from_utf8_lossy(&output.stdout).contains("320 × 16, in b.txt"));
    assert!(
        fs::read_to_string(path("b.txt")).is_ok() && fs::read_to_string(path("a.bin")).is_err()
    );

    let [a, b] = ["a.bin", "b.txt"].map(|name| Vectors::read(&path(name), usize::MAX).unwrap());
    assert!(a == b);
    let words = a.words().iter().enumerate().map(|(at, word)| (word.as_str(), a.vector(at)));
    assert!(topic_accuracy(&Vec::from_iter(words)) > 0.97);

    fs::write(path("pairs"), "a0 a1 9\nb0 b1 9\na0 b0 1\nc0 d0 1\nc0 zebra 1\n").unwrap();
    fs::write(path("questions"), ": all\na0 a1 b0 b1\n").unwrap();
    let scores = json_lines(&w2v(folder.path(), 2, "eval a.bin pairs questions --json"));
    assert!(scores[0]["pearson"].as_f64() > Some(0.9) && scores[0]["unknown"] == 1);
    assert!(scores[1]["kind"] == "analogies" && scores[1]["scored"] == 1);
}

#[test]
fn every_run_ends_under_mpirun() {
    let folder = folder();
    for (layout, ranks) in [("fused", 5), ("staged", 10)] {
        for (arguments, reached_target) in [
            ("large.txt small.txt --epochs 2", false),
            ("tiny.txt blank.txt --min-count 1", false),
            ("large.txt large.txt --epochs 1000000 --target-loss 100", true),
            ("small.txt large.txt --epochs 1 --target-loss 0 --learner-fraction 0.4", false),
        ] {
            let arguments = format!("{arguments} --layout {layout} --output v.bin --json");
            let output = train(folder.path(), ranks, &arguments);
            let summary = &json_lines(&output)[0];
            assert_eq!(summary["reached_target"], reached_target, "{arguments}");
            assert!(summary["rounds"] == 1 || !reached_target, "{arguments}");
            assert_eq!(stderr(&output).contains("rank 9: learner of "), layout == "staged");
            fs::remove_file(folder.path().join("v.bin")).unwrap();
        }
    }
}

#[test]
fn a_failure_gives_one_message_and_no_file() {
    let folder = folder();
    for ranks in [PLAIN, 3] {
        for (arguments, code, expected) in [
            ("small.txt --output v --layout staged", 1, "need at least 5 ranks"),
            ("blank.txt --output v", 1, "the vocabulary is empty"),
            ("tiny.txt --output v", 1, "occurs 5 times; lower --min-count"),
            ("large.txt --output v --lr 1e20", 1, "no longer finite; lower --lr"),
            ("missing.txt --output v", 1, "missing.txt: No such file"),
            ("large.txt --output no/v --epochs 1000000", 1, "cannot write no/v: No such file"),
            ("large.txt --output .", 1, "cannot write .: this is a folder"),
            ("large.txt --output ./large.txt", 1, "it is one of the input files"),
            ("large.txt --output /dev/full --epochs 1", 1, "cannot write /dev/full: No space"),
            ("large.txt --output v --window 0", 2, "--window"),
            ("large.txt --output v --learner-fraction 2", 2, "--learner-fraction"),
        ] {
            assert_fails(&train(folder.path(), ranks, arguments), code, expected);
            assert_eq!(listing(folder.path()), INPUTS);
        }
    }
}

#[test]
fn an_earlier_file_is_kept_by_a_failure_and_replaced_through_its_link() {
    let folder = folder();
    let (earlier, link) = (folder.path().join("earlier"), folder.path().join("link"));
    fs::write(&earlier, "precious").unwrap();
    symlink(&earlier, &link).unwrap();
    assert_fails(&train(folder.path(), PLAIN, "large.txt --output link --lr 1e20"), 1, "diverged");
    assert_eq!(fs::read_to_string(&earlier).unwrap(), "precious");

    assert!(train(folder.path(), PLAIN, "tiny.txt --output link --min-count 2").status.success());
    assert!(link.is_symlink() && fs::read_to_string(&earlier).unwrap().starts_with("1 16\none "));
}

#[test]
fn standard_input_reaches_its_readers_in_either_layout() {
    let folder = folder();
    // On more input than a pipe holds, Hydra gives up, and Open MPI 4's launcher now and then crashes.
    for (ranks, layout, len) in [(PLAIN, "fused", 20_000), (2, "fused", 1000), (5, "staged", 1000)]
    {
        let text = lines(1, len, 40);
        assert!(ranks == PLAIN || text.len() < 64 << 10);
        fs::write(folder.path().join("large.txt"), &text).unwrap();
        let arguments =
            format!("w2v train - --output a.bin --json --epochs 1 --dim 8 --layout {layout}");
        let mut command = command_in(folder.path(), ranks, &arguments);
        command.stdin(fs::File::open(folder.path().join("large.txt")).unwrap());
        let summary = &json_lines(&mpirun::output(&mut command))[0];
        assert_eq!(summary["words"], text.split_whitespace().count());
    }
}

#[test]
fn queries_have_several_words_and_come_from_standard_input() {
    let folder = folder();
    fs::write(folder.path().join("v"), "man 2 0\nking 3 3\nwoman 0 -1\nqueen -1 -1\n-ish 1 9\n")
        .unwrap();
    let expected =
        json_lines(&w2v(folder.path(), PLAIN, "analogy v man king woman --json --top 1"));
    assert_eq!(
        json_lines(&w2v(
            folder.path(),
            PLAIN,
            "similar v king woman --negative man --json --top 1"
        )),
        expected
    );

    fs::write(
        folder.path().join("queries"),
        "king - man + woman\r\n\nzebra\nking woman -man\n-ish\n",
    )
    .unwrap();
    let mut command = command_in(folder.path(), PLAIN, "w2v similar v --json --top 1");
    let output =
        command.stdin(fs::File::open(folder.path().join("queries")).unwrap()).output().unwrap();
    assert!(!output.status.success() && stderr(&output).contains("1 of 4 queries"));
    let rows =
        serde_json::Deserializer::from_slice(&output.stdout).into_iter::<serde_json::Value>();
    let rows = Vec::from_iter(rows.map(Result::unwrap));
    assert_eq!(
        [&rows[0]["word"], &rows[1]["query"], &rows[2]["word"], &rows[3]["word"]],
        ["queen", "zebra", "queen", "king"]
    );
}

#[test]
fn a_model_with_ngrams_answers_for_unseen_words_and_trains_on() {
    let folder = folder();
    let first = "large.txt --output a.bin --epochs 1 --subwords 2,3 --buckets 50000 --phrases --save-vocab counts --json";
    let words = json_lines(&train(folder.path(), 2, first))[0]["corpus_words"].as_u64();
    let counts = fs::read_to_string(folder.path().join("counts")).unwrap();
    assert_eq!(
        counts.lines().map(|line| line.split_once(' ')?.1.parse::<u64>().ok()).sum::<Option<_>>(),
        words
    );
    fs::write(folder.path().join("new.txt"), "c1 quark c2\n".repeat(50)).unwrap();
    json_lines(&w2v(
        folder.path(),
        2,
        "train new.txt --init a.bin --output b.bin --sample 0 --json",
    ));
    for query in ["a.bin c100", "b.bin c100", "b.bin quark"] {
        let rows = json_lines(&w2v(folder.path(), PLAIN, &format!("similar {query} --json")));
        assert!(rows.iter().all(|row| row["word"].as_str().unwrap().starts_with('c')), "{rows:?}");
    }
    for (flags, code, expected) in [
        ("--init a.bin --dim 8", 1, "cannot start from a.bin: it has 16 dimensions, not 8"),
        ("--init a.bin --subwords 3,6", 1, "it has n-grams of 2 to 3 characters in 50000 buckets"),
        ("--init tiny.txt", 1, "--init: tiny.txt: this is no file of word vectors"),
        ("--format fasttext", 1, "--format fasttext needs --subwords"),
        ("--save-vocab new.txt", 1, "it is one of the input files"),
        ("--subwords 6,3", 2, "the shorter first"),
    ] {
        assert_fails(
            &w2v(folder.path(), PLAIN, &format!("train new.txt --output c {flags}")),
            code,
            expected,
        );
    }
}

#[test]
fn queries_list_neighbours_or_near_spellings() {
    let folder = folder();
    fs::write(folder.path().join("v"), "man 2 0\nking 3 3\nwoman 0 -1\nqueen -1 -1\n").unwrap();
    let answer = json_lines(&w2v(folder.path(), 2, "analogy v Man king woman --json"));
    assert!(
        answer.len() == 1
            && answer[0]["word"] == "queen"
            && answer[0]["similarity"].as_f64() > Some(0.999)
    );
    assert_eq!(
        w2v(folder.path(), PLAIN, "similar v king --top 2").stdout,
        b" 0.7071  man\n-0.7071  woman\n"
    );
    assert_fails(
        &w2v(folder.path(), PLAIN, "similar v quene"),
        1,
        "\"quene\" is not in v; did you mean queen?",
    );
}

//! `generate --prompts`, `tokenize` and `perplexity`, on a GGUF file.

mod common;
mod in_folder;

use std::fs::{self, File};

use common::{assert_fails, json_lines, stderr};
use in_folder::{PLAIN, command_in, listing, run_in};
use serde_json::{Value, json};
use tempfile::TempDir;
use test_support::made_up_model::{MadeUpModel, Recipe};

const GENERATE: &str = "generate --model model.gguf --json --seed 1 --max-tokens 6";

fn folder() -> TempDir {
    let folder = TempDir::new().unwrap();
    MadeUpModel::new(Recipe::default()).as_gguf().save(folder.path(), 1);
    assert_eq!(listing(folder.path()), ["model.gguf"]);
    folder
}

/// All of a row that does not depend on the other prompts.
fn answer(row: &Value) -> Value {
    let mut row = row.clone();
    row["cached_tokens"].take();
    row
}

#[test]
fn a_bad_line_gets_a_row_and_the_rest_go_on() {
    let folder = folder();
    let lines = [
        r#"{"prompt": "one", "id": NaN}"#,
        r#"{"prompt": "cut"#,
        "",
        r#"{"messages": [{"role": "robot", "content": "two"}]}"#,
        "{\0}",
        &json!({ "prompt": "x".repeat(300) }).to_string(),
        r#"{"messages": [{"role": "user", "content": [{"type": "text", "text": "two"}]}]}"#,
    ];
    fs::write(folder.path().join("in.txt"), lines.join("\r\n")).unwrap();
    let alone = |prompt| {
        json_lines(&run_in(folder.path(), PLAIN, &format!("{GENERATE} --prompt {prompt}")))
    };
    let expected = ["one", "two"].map(|prompt| answer(&alone(prompt)[0]));
    for ranks in [PLAIN, 3] {
        let output = run_in(folder.path(), ranks, &format!("{GENERATE} --prompts in.txt"));
        assert_eq!(output.status.code(), Some(1));
        for said in ["error: 4 of 6 line(s) failed", "the cache holds", "MB of cache"] {
            assert!(stderr(&output).contains(said), "{}", stderr(&output));
        }
        let rows = serde_json::Deserializer::from_slice(&output.stdout).into_iter::<Value>();
        let rows = Vec::from_iter(rows.map(Result::unwrap));
        let to_file = format!("{GENERATE} --prompts in.txt --output rows");
        assert_fails(&run_in(folder.path(), ranks, &to_file), 1, "4 of 6");
        assert_eq!(fs::read(folder.path().join("rows")).unwrap(), output.stdout);
        assert_eq!((rows.len(), &[answer(&rows[0]), answer(&rows[5])]), (6, &expected));
        for (row, (line, cause)) in
            rows[1..].iter().zip([(2, "not JSON"), (4, "robot"), (5, "zero"), (6, "--ctx")])
        {
            assert!(row["line"] == line && row["error"].as_str().unwrap().contains(cause), "{row}");
        }
    }
    fs::write(folder.path().join("in.txt"), "one\n\ntwo\n{three").unwrap();
    let rows = json_lines(&run_in(folder.path(), 2, &format!("{GENERATE} --prompts in.txt")));
    let rows = Vec::from_iter(rows.iter().map(answer));
    assert_eq!((rows.len(), &rows[..2]), (3, &expected[..]));
}

#[test]
fn a_shared_prefix_is_computed_once_and_counted() {
    let folder = folder();
    let prefix = "x".repeat(70);
    let prompts = ["1", "2", "3"].map(|end| format!("{prefix}{end}"));
    fs::write(folder.path().join("in.txt"), prompts.join("\n")).unwrap();
    let generate = |ranks, input: &str| {
        json_lines(&run_in(folder.path(), ranks, &format!("{GENERATE} --raw {input}")))
    };
    let mut expected =
        prompts.map(|prompt| generate(PLAIN, &format!("--prompt {prompt}")).remove(0));
    assert_eq!(expected[0]["cached_tokens"], 0);
    for later in &mut expected[1..] {
        later["cached_tokens"] = json!(later["prompt_tokens"].as_u64().unwrap() - 1);
    }
    for (ranks, sequences) in [(PLAIN, 1), (PLAIN, 3), (2, 3)] {
        assert_eq!(generate(ranks, &format!("--prompts in.txt --sequences {sequences}")), expected);
    }
}

#[test]
fn tokenize_neither_adds_nor_recognises_special_tokens() {
    let folder = folder();
    fs::write(folder.path().join("text"), "\u{feff}a <s>\n").unwrap();
    let mut command = command_in(folder.path(), PLAIN, "tokenize --model model.gguf");
    let output = command.stdin(File::open(folder.path().join("text")).unwrap()).output().unwrap();
    assert_eq!(json_lines(&output), [json!([259, 285, 63, 277, 65, 13])]);
}

#[test]
fn perplexity_is_the_same_on_any_ranks_and_line_ends() {
    let folder = folder();
    let [first, second] = [(PLAIN, "\n"), (2, "\r\n")].map(|(ranks, end)| {
        fs::write(folder.path().join("text"), format!("some words{end}").repeat(9)).unwrap();
        json_lines(&run_in(
            folder.path(),
            ranks,
            "perplexity --model model.gguf text --ctx 32 --json",
        ))
    });
    assert!(
        first == second && first[0]["windows"] == 3 && first[0]["perplexity"].as_f64() > Some(1.0)
    );
}

#[test]
fn wrong_input_fails_before_the_work() {
    let folder = folder();
    fs::write(folder.path().join("list.json"), "[\n{\"prompt\": \"a\"}\n]").unwrap();
    for (arguments, code, expected) in [
        ("generate --prompts absent", 1, "absent: No such file"),
        ("generate --prompts /dev/null", 1, "/dev/null: it holds no prompts"),
        ("generate --prompts model.gguf", 1, "model.gguf: line 1: it holds a zero byte"),
        ("generate --prompts list.json", 1, "not JSON Lines"),
        ("generate --prompts list.json --prompt a", 2, "cannot be used with"),
        ("generate --prompt a --memory 500K", 1, "3 ranks would do"),
        ("generate --prompt a --memory 5", 2, "--memory"),
        (
            "perplexity list.json",
            1,
            "list.json: the text has 20 token(s), and one window takes 300",
        ),
    ] {
        assert_fails(
            &run_in(folder.path(), PLAIN, &format!("{arguments} --model model.gguf")),
            code,
            expected,
        );
    }
}

#[test]
fn no_output_replaces_a_file_of_the_model() {
    let (model, parts) = (MadeUpModel::new(Recipe::default()), TempDir::new().unwrap());
    fs::write(model.file("in.txt"), "one\n").unwrap();
    let refuses = |folder: &std::path::Path, ranks, arguments: String, name: &str| {
        let before = fs::read(folder.join(name)).unwrap();
        assert_fails(&run_in(folder, ranks, &arguments), 1, "it is one of the input files");
        assert_eq!(fs::read(folder.join(name)).unwrap(), before);
    };
    let generate = "generate --model . --max-tokens 1";
    for name in listing(model.path()) {
        refuses(
            model.path(),
            PLAIN,
            format!("{generate} --prompts in.txt --output ./{name}"),
            &name,
        );
    }
    for job in [
        &format!("{generate} --prompt a"),
        "chat --model .",
        "tokenize --model .",
        "perplexity --model . in.txt",
    ] {
        refuses(model.path(), 2, format!("{job} --trace tokenizer.json"), "tokenizer.json");
    }
    let mut redirected =
        command_in(model.path(), PLAIN, &format!("{generate} --prompts - --output in.txt"));
    redirected.stdin(File::open(model.file("in.txt")).unwrap());
    assert_fails(&redirected.output().unwrap(), 1, "it is one of the input files");
    // Any other file beside the model may be replaced.
    for _ in 0..2 {
        assert!(
            run_in(model.path(), PLAIN, &format!("{generate} --prompts in.txt --output out"))
                .status
                .success()
        );
    }

    MadeUpModel::new(Recipe::default()).as_gguf().save(parts.path(), 2);
    let [first, second] = &listing(parts.path())[..] else { panic!() };
    refuses(
        parts.path(),
        PLAIN,
        format!("generate --model {first} --prompt a --trace {second}"),
        second,
    );
}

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
    row["line"].take();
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
    let mut expected = ["one", "two"].map(|prompt| answer(&alone(prompt)[0]));
    expected[0]["id"] = Value::Null;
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
    expected[0].as_object_mut().unwrap().remove("id");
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
    (1..).zip(&mut expected).for_each(|(line, row)| row["line"] = json!(line));
    for (ranks, sequences) in [(PLAIN, 1), (PLAIN, 3), (2, 3)] {
        assert_eq!(generate(ranks, &format!("--prompts in.txt --sequences {sequences}")), expected);
    }
}

#[test]
fn a_line_has_its_own_settings_and_openais_lines_get_its_rows() {
    let folder = folder();
    let run = |flags: &str| run_in(folder.path(), PLAIN, &format!("{GENERATE} {flags}"));
    let greedy = json_lines(&run("--prompt a --temperature 0 --repeat-penalty 1.3")).remove(0);
    let body = json!({ "model": "any", "messages": [{ "role": "user", "content": "a" }], "max_tokens": 2 });
    let lines = [
        json!({ "id": "row-7", "prompt": "a", "max_tokens": 3, "temperature": 0, "repeat_penalty": 1.3, "source": 1 }),
        json!({ "id": 8, "prompt": "a", "logit_bias": { "3": 100 }, "stop": ["\0\0"], "logprobs": 2, "source": 2 }),
        json!({ "prompt": "a", "response_format": { "type": "json_schema", "schema": { "const": [1] } } }),
        json!({ "custom_id": "a-1", "method": "POST", "url": "/v1/chat/completions", "body": body }),
        json!({ "custom_id": "a-2", "url": "/v1/embeddings", "body": body }),
        json!({ "id": [9], "prompt": "a", "top_p": 2 }),
    ];
    fs::write(folder.path().join("in.jsonl"), lines.map(|line| format!("{line}\n")).concat())
        .unwrap();
    let output = run("--prompts in.jsonl");
    assert_eq!(stderr(&output).matches("the field \"source\" has no effect").count(), 1);
    assert!(stderr(&output).contains("2 of 6 line(s) failed"), "{}", stderr(&output));
    let rows = serde_json::Deserializer::from_slice(&output.stdout).into_iter::<Value>();
    let rows = Vec::from_iter(rows.map(Result::unwrap));
    assert_eq!(json!([rows[0]["line"], rows[0]["id"], rows[1]["id"]]), json!([1, "row-7", 8]));
    assert_eq!(rows[0]["tokens"], json!(greedy["tokens"].as_array().unwrap()[..3]));
    assert_eq!(
        json!([rows[1]["text"], rows[1]["tokens"], rows[1]["finish_reason"]]),
        json!(["", [3, 3], "stop"])
    );
    assert_eq!(rows[1]["logprobs"][1]["top_logprobs"].as_array().unwrap().len(), 2);
    assert_eq!(rows[2]["text"], "[1]");
    assert!(
        rows[3]["custom_id"] == "a-1"
            && rows[3]["response"]["body"]["usage"]["completion_tokens"] == 2
    );
    assert!(rows[4]["custom_id"] == "a-2" && rows[4]["response"]["status_code"] == 400);
    assert_eq!(
        rows[5],
        json!({ "line": 6, "id": [9], "error": "top_p: 2 is not between 0 and 1" })
    );

    let plain = run_in(
        folder.path(),
        PLAIN,
        "generate --model model.gguf --max-tokens 1 --prompts in.jsonl --output o.jsonl",
    );
    assert!(stderr(&plain).contains("add --json"));
    assert!(
        fs::read_to_string(folder.path().join("o.jsonl"))
            .unwrap()
            .starts_with("--- line 1, id \"row-7\"\n")
    );
}

#[test]
fn one_prompt_takes_files_and_keeps_special_tokens_as_text_if_asked() {
    let (model, folder) = (MadeUpModel::new(Recipe::default()), folder());
    fs::write(folder.path().join("prompt"), "\u{feff}<<s>\r\n</s>\r\n").unwrap();
    fs::write(folder.path().join("schema"), r#"{"const": {"b": 1, "a": 2}}"#).unwrap();
    for model in [model.path().to_str().unwrap(), "model.gguf"] {
        let run = |flags: &str| {
            json_lines(&run_in(
                folder.path(),
                PLAIN,
                &format!("generate --model {model} --json {flags}"),
            ))
            .remove(0)
        };
        for raw in ["", " --raw"] {
            let len = |flags: &str| {
                run(&format!("--max-tokens 0 {flags}{raw}"))["prompt_tokens"].as_u64().unwrap()
            };
            // Each of these characters is a token.
            assert_eq!(len("--prompt-file prompt --literal-text"), len("--prompt 123456789"));
            assert_eq!(len("--prompt-file prompt"), len("--prompt <<s>\n</s>"));
            assert!(len("--prompt-file prompt") < len("--prompt 123456789"));
        }
        assert_eq!(run("--prompt a --json-schema schema")["text"], r#"{"b": 1, "a": 2}"#);
        assert_eq!(run("--prompt a --json-schema schema --stop ,")["text"], r#"{"b": 1"#);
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
        ("generate --prompt-file absent", 1, "absent: No such file"),
        ("generate --prompt a --json-schema list.json", 1, "list.json is no JSON schema"),
        ("generate --prompt a --repeat-penalty 1000", 1, "--repeat-penalty: 1000"),
        ("generate --prompts list.json --resume", 2, "--output"),
        ("generate --prompts list.json --resume --output /dev/null", 1, "plain file"),
        ("serve --allow-origin example.org", 1, "--allow-origin"),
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

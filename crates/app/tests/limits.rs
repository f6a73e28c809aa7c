//! Jobs that would fill the memory, under `ulimit` and with limits on their time.

mod common;

use std::fs::{self, File};
use std::path::Path;
use std::process::{Command, Output};

use common::{CONVOY, assert_fails, json_lines, stderr};
use serde_json::{Value, json};
use tempfile::TempDir;
use test_support::made_up_model::{MadeUpModel, Recipe};
use test_support::{made_up_resnet, mpirun};

/// The script that runs `convoy` with 2 GB of address space, and two minutes of the processor's time.
const CAPPED: &str = r#"ulimit -v 2000000; ulimit -t 120; exec "$0" "$@" --threads 1"#;

fn capped(folder: &Path, arguments: &str) -> Output {
    let mut command = Command::new("sh");
    command
        .args(["-c", CAPPED, CONVOY])
        .args(arguments.split(' '))
        .current_dir(folder)
        .output()
        .unwrap()
}

fn rows(output: &Output) -> Vec<Value> {
    serde_json::Deserializer::from_slice(&output.stdout).into_iter().map(Result::unwrap).collect()
}

#[test]
fn a_language_model_shrinks_to_the_address_space() {
    let model = MadeUpModel::new(Recipe::default());
    model.set("config.json", "max_position_embeddings", json!(1 << 17));
    fs::write(model.file("in.txt"), "one\ntwo\n").unwrap();
    let generate =
        "generate --model . --prompts in.txt --json --seed 1 --max-tokens 4 --ctx 131072";
    let expected = json_lines(&capped(model.path(), &format!("{generate} --sequences 1")));
    for more in ["", " --ranks 2"] {
        // Each sequence's cache reserves 168 MB.
        let output = capped(model.path(), &format!("{generate} --micro-batch 1000000000{more}"));
        assert_eq!(json_lines(&output), expected);
        assert!(
            stderr(&output).contains("warning: --micro-batch is lowered to"),
            "{}",
            stderr(&output)
        );
        assert!(!stderr(&output).contains("holds 32 sequence"));
    }
    let mut command = mpirun::command();
    command.args(["-n", "2", "sh", "-c", CAPPED, CONVOY]).args(generate.split(' '));
    assert_eq!(json_lines(&mpirun::output(command.current_dir(model.path()))), expected);
}

#[test]
fn huge_prompts_get_error_rows() {
    let model = MadeUpModel::new(Recipe::default());
    let lines = ["word ".repeat(3_500_000), "one".into(), "word ".repeat(3_000_000), "two".into()];
    fs::write(model.file("in.txt"), lines.join("\r\n")).unwrap();
    let output = capped(model.path(), "generate --model . --prompts in.txt --json --max-tokens 2");
    let rows = rows(&output);
    assert!(output.status.code() == Some(1) && rows.len() == 4, "{}", stderr(&output));
    assert!(rows[0]["error"].as_str().unwrap().contains("longer than 16777216 characters"));
    assert!(
        rows[2]["line"] == 3
            && rows[2]["error"].as_str().unwrap().ends_with("context holds (--ctx)")
    );
    assert!(rows[1]["text"].is_string() && rows[3]["text"].is_string());
}

#[test]
fn a_template_cannot_run_away() {
    let model = MadeUpModel::new(Recipe::default());
    let run = |template: &str| {
        fs::write(model.file("chat_template.jinja"), template).unwrap();
        capped(model.path(), "generate --model . --prompt Hi --json --quiet --max-tokens 1")
    };
    let each = |count, body| {
        format!(
            "{{% set ns = namespace(x='ab') %}}{{% for i in range({count}) %}}{body}{{% endfor %}}!"
        )
    };
    for (template, expected) in [
        (each(99_999, "{% for j in range(99999) %}{% endfor %}"), "steps"),
        (each(99, "{% set ns.x = ns.x ~ ns.x %}"), "steps"),
        (each(99, "{% set ns.x = [ns.x, ns.x] %}") + "{{ ns.x }}", "the limit of 5s"),
        (each(99_999, "{% set ns.x = [[[[[[[[ns.x]]]]]]]] %}"), "steps"),
        ("{{ 'x' * 99000000 }}".into(), "steps"),
        ("{{ 'x' * 2000000 }}".into(), "it writes 2000000 bytes"),
        ("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}".into(), "recursion"),
        (" ".repeat(300_000), "it has 300000 bytes, and the limit is 262144"),
        (format!("{{{{ 1{} }}}}", "+1".repeat(30_000)), "operators"),
        (format!("{{{{ x{} }}}}", ".x".repeat(130_000)), "operators"),
        (format!("{{% if x %}}{}{{% endif %}}", "{%elif x%}".repeat(26_000)), "`elif`"),
        (
            each(9000, "{% set ns.x = [[[[[[[[ns.x]]]]]]]] %}") + "{{ ns.x == [ns.x] }}{{ ns.x }}",
            "fails",
        ),
    ] {
        let output = run(&template);
        assert_fails(&output, 1, "chat_template.jinja: the chat template fails");
        assert!(stderr(&output).contains(expected), "{template:.80}: {}", stderr(&output));
    }
    let longest = run(&format!("{{{{ x{} }}}}!", "~''".repeat(1990)));
    assert!(longest.status.success(), "{}", stderr(&longest));
}

#[test]
fn training_and_convolving_are_refused_before_they_allocate() {
    let folder = TempDir::new().unwrap();
    let words = String::from_iter((0..1000).map(|word| format!("w{word} ")));
    fs::write(folder.path().join("text"), words.repeat(5)).unwrap();
    let refused = capped(folder.path(), "w2v train text --output v --dim 65535 --ranks 4");
    assert_fails(&refused, 1, "more are needed by 4 ranks of one host");
    assert!(stderr(&refused).contains("lower --dim"));

    let file = File::create(folder.path().join("x.npy")).unwrap();
    npy::Writer::new(file, &[1; 4]).unwrap().write_at(0, &[1.0]).unwrap();
    let refused =
        capped(folder.path(), "conv --input x.npy --filter x.npy --output y.npy --pad 0,450000000");
    assert_fails(&refused, 1, "3.6 GB more are needed");
    assert!(stderr(&refused).contains("lower --pad"));
    assert_fails(
        &capped(folder.path(), "bench conv --shape 1,1,30000,30000,1,1,1"),
        1,
        "--shape: out of memory",
    );
}

#[test]
fn a_batch_of_images_shrinks_to_fit() {
    let folder = TempDir::new().unwrap();
    made_up_resnet::save_as_timm(folder.path(), &made_up_resnet::tensors());
    let config = json!({ "architecture": "resnet10", "input_size": [3, 1024, 1024] });
    fs::write(folder.path().join("config.json"), config.to_string()).unwrap();
    made_up_resnet::save_picture(&folder.path().join("photos/0.png"), 0);
    // These need room in a batch like any other, and no time.
    (1..200).for_each(|number| {
        fs::write(folder.path().join(format!("photos/{number}.png")), "").unwrap();
    });
    let output = capped(
        folder.path(),
        "classify photos --model . --backend cpu --batch 1000 --json --quiet",
    );
    assert!(stderr(&output).contains("warning: --batch is lowered to"), "{}", stderr(&output));
    assert!(rows(&output).len() == 200 && rows(&output)[0]["top"].is_array());
    assert_fails(
        &capped(folder.path(), "bench classify --model . --backend cpu --batch 1000"),
        1,
        "lower --batch",
    );
}

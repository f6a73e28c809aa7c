//! Language models: the kernels' conformance cases, and whole jobs against the CPU's results.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::journal::{Output, Step};
use crate::made_up_llama::Llama;
use crate::{Kit, Scale, checks};

/// Any English does.
const TEXT: &str = include_str!("../../../LICENSE-APACHE");
/// Of a perplexity.
const TOLERANCE: f64 = 0.005;

/// Each takes other kernels, or other copies between devices.
const WAYS: [(&str, &str); 6] = [
    ("prefill", ""),
    ("decode", "--micro-batch 1"),
    ("small batches", "--micro-batch 7"),
    ("shared with the CPU", "--gpu-layers 1"),
    ("in a pipeline of two", "--ranks 2 --tensor-parallel 1"),
    ("in a group of two", "--ranks 2 --tensor-parallel 2"),
];

pub fn run(kit: &Kit) -> Result<()> {
    for target in kit.llm_targets() {
        let command = kit.llm_on(target, &checks::transformers(kit.scale));
        kit.journal.run(target.step("transformers' conformance", command, 180), checks::judge)?;
    }
    let (formats, ways, [window, bytes]) = match kit.scale {
        Scale::Card => (&["Q4_K_M", "Q8_0", "F16"][..], &WAYS[..], [300, 1000]),
        Scale::Software => (&["Q4_K_M"][..], &WAYS[..], [80, 300]),
        Scale::Thin => (&["Q8_0"][..], &WAYS[3..4], [40, 130]),
    };
    let text = kit.scratch.join("text.txt");
    fs::write(&text, &TEXT[TEXT.len() / 2..][..bytes])?;
    for (at, format) in formats.iter().enumerate() {
        let model = Llama::to_check(kit.scale).save(format, kit.scratch)?.path;
        let ways = if at == 0 { ways } else { &ways[..2] };
        perplexity(kit, &format!("made-up {format}"), [&model, &text], window, ways)?;
    }

    let (window, bytes) = if kit.scale == Scale::Card { (512, TEXT.len()) } else { (256, 3000) };
    fs::write(&text, &TEXT[..bytes])?;
    for model in &kit.options.llm {
        let name = model.file_name().unwrap_or_default().to_string_lossy();
        perplexity(kit, &name, [model, &text], window, &WAYS[..1])?;
        continuation(kit, &name, model)?;
    }
    Ok(())
}

fn perplexity(
    kit: &Kit,
    name: &str,
    [model, text]: [&Path; 2],
    window: usize,
    ways: &[(&str, &str)],
) -> Result<()> {
    let arguments = |command: &mut Command| {
        command.arg(text).args(["--ctx", &window.to_string(), "--model"]).arg(model);
    };
    let job = Job { command: "perplexity", name, arguments: &arguments, field: "perplexity" };
    job.compare(kit, ways, |actual, expected| {
        let [actual, expected] = [actual, expected].map(|it| it.as_f64().unwrap_or(f64::NAN));
        let detail = format!("{actual:.4}, and {expected:.4} on the CPU");
        ensure!((actual / expected - 1.0).abs() <= TOLERANCE, detail);
        Ok(detail)
    })
}

/// A short one, because quantized weights soon meet a near tie, which rounding decides.
fn continuation(kit: &Kit, name: &str, model: &Path) -> Result<()> {
    let arguments = |command: &mut Command| {
        command.args(["--raw", "--temperature", "0", "--max-tokens", "4"]);
        command.args(["--prompt", "The capital of France is", "--model"]).arg(model);
    };
    let job = Job { command: "generate", name, arguments: &arguments, field: "text" };
    job.compare(kit, &[("greedy", "")], |actual, expected| {
        ensure!(actual == expected, "{actual}, but {expected} on the CPU");
        Ok(actual.to_string())
    })
}

struct Job<'a> {
    command: &'a str,
    name: &'a str,
    arguments: &'a dyn Fn(&mut Command),
    /// Of its report: the one that is compared.
    field: &'a str,
}

impl Job<'_> {
    /// `judge` gets a target's result, and the CPU's.
    fn compare(
        &self,
        kit: &Kit,
        ways: &[(&str, &str)],
        judge: impl Fn(&Value, &Value) -> Result<String>,
    ) -> Result<()> {
        let name = format!("{}, {}", self.command, self.name);
        let result = |output: &Output| {
            output.succeeded()?;
            anyhow::Ok(
                output.json_lines().pop().context("it printed no result")?[self.field].take(),
            )
        };
        let (mut command, mut expected) =
            (kit.convoy(&format!("{} --backend cpu", self.command)), None);
        (self.arguments)(&mut command);
        let on_cpu = Step { on: "cpu", name: name.clone(), command, seconds: 60 };
        kit.journal.run(on_cpu, |output| Ok(expected.insert(result(output)?).to_string()))?;
        let Some(expected) = expected else { return Ok(()) };
        for target in kit.llm_targets() {
            for (way, flags) in ways {
                let mut command = kit.llm_on(target, &format!("{} {flags}", self.command));
                (self.arguments)(&mut command);
                let step = target.step(
                    format!("{name}, {way}"),
                    command,
                    if target.is_card { 60 } else { 150 },
                );
                kit.journal.run(step, |output| judge(&result(output)?, &expected))?;
            }
        }
        Ok(())
    }
}

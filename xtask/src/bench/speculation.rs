//! Answers with a draft, beside the same without.

use std::fs;
use std::process::Command;

use anyhow::{Result, ensure};
use serde_json::Value;

use super::{THREADS, measured, peers_folder, take_turns};
use crate::{build, llama_cpp};

const ROUNDS: usize = 3;

const CHAT: [&str; 20] = [
    "Why is the sky blue?",
    "How do I boil an egg?",
    "What should I see on a weekend in Rome?",
    "Explain inflation to a child.",
    "Write a short poem about autumn.",
    "What is the difference between a virus and a bacterium?",
    "Give me three tips for a job interview.",
    "Write a Python function that reverses a string.",
    "Why did the Roman Empire fall?",
    "How can I sleep better?",
    "What does a compiler do?",
    "Suggest a dinner that I can cook in twenty minutes.",
    "Write an email that asks my landlord to fix the heating.",
    "How do vaccines work?",
    "Tell me a story about a lost dog.",
    "What are the pros and cons of electric cars?",
    "How should I begin to learn the guitar?",
    "What is a black hole?",
    "My laptop is slow. What can I do?",
    "Describe how a bill becomes a law.",
];

const TEXTS: [&str; 2] = [
    "The museum opens at nine on Monday and closes at five. Visitors who come by train should take the north exit, \
     cross the square, and follow the signs along the river. Tickets cost twelve euros, and children go free. \
     Large bags must be left in the lockers near the entrance, and photographs may be taken without a flash.",
    "Our team finished the new billing system on Monday, two weeks later than planned. The delay came from a fault \
     in the old database, which stored some dates in the wrong format. We have now converted all records, and \
     customers should see no change. Please report any invoice that looks wrong to the support desk.",
];
const EDITS: [&str; 5] = [
    "Repeat this text word for word",
    "Copy this text, but change Monday to Tuesday",
    "Correct any spelling mistakes in this text, and give the whole text",
    "Quote the last two sentences of this text",
    "Rewrite this text with as few changes as possible, so that it is a little more polite",
];

pub fn run() -> Result<()> {
    let (convoy, model) = (build()?, llama_cpp::large_model("Q4_K_M")?);
    let small = llama_cpp::small_model("Q8_0")?.display().to_string();
    let edits =
        Vec::from_iter(TEXTS.iter().flat_map(|text| EDITS.map(|task| format!("{task}: {text}"))));
    let (chat, edits, few) = (CHAT.join("\n"), edits.join("\n"), CHAT[..4].join("\n"));
    // So hot that no draft can foresee a token.
    let useless = "--max-tokens 100 --temperature 5 --top-k 0 --top-p 1 --seed 1";
    let cases = [
        ("chat, draft model", &chat, "--max-tokens 48 --temperature 0", &*small),
        ("edits, lookup", &edits, "--max-tokens 100 --temperature 0", "lookup"),
        ("noise, draft model", &few, useless, &*small),
        ("noise, lookup", &few, useless, "lookup"),
    ];
    let [prompts, answers @ ..] = ["prompts", "first", "plain", "drafted"]
        .map(|it| peers_folder().map(|folder| folder.join(format!("draft-{it}.txt"))));
    let (prompts, answers) = (prompts?, answers.into_iter().collect::<Result<Vec<_>>>()?);

    let mut table = String::new();
    for (name, lines, flags, draft) in cases {
        fs::write(&prompts, lines)?;
        let job = |at: usize, flags: &str, draft: Option<&str>| {
            let mut command = Command::new(&convoy);
            command.args([
                "generate",
                "--quiet",
                "--json",
                "--sequences",
                "1",
                "--threads",
                THREADS,
            ]);
            command.args(flags.split(' ')).args(draft.iter().flat_map(|it| ["--draft", it]));
            command.arg("--model").arg(&model).arg("--prompts").arg(&prompts);
            measured(command.arg("--output").arg(&answers[at]))
        };
        let jobs =
            [job(0, "--max-tokens 1", None)?, job(1, flags, None)?, job(2, flags, Some(draft))?];
        let [first, plain, drafted] = take_turns(ROUNDS, jobs)?.map(|it| it.median("/seconds"));
        let (first, plain, drafted) = (first?, plain?, drafted?);

        let read = |at: usize| -> Result<Vec<Value>> {
            Ok(fs::read_to_string(&answers[at])?
                .lines()
                .map(serde_json::from_str)
                .collect::<Result<_, _>>()?)
        };
        let (expected, actual) = (read(1)?, read(2)?);
        ensure!(
            expected.iter().map(|it| &it["tokens"]).eq(actual.iter().map(|it| &it["tokens"])),
            "{name}: the tokens differ"
        );
        let [proposed, accepted] = ["draft_tokens", "accepted_tokens"]
            .map(|field| actual.iter().filter_map(|it| it[field].as_u64()).sum::<u64>());
        let (whole, decode) = (plain / drafted, (plain - first) / (drafted - first));
        table += &format!(
            "{name:<20}{plain:>8.1}{drafted:>8.1}{whole:>10.2}×{decode:>9.2}×{accepted:>10}/{proposed}\n"
        );
    }
    println!(
        "{THREADS} threads, with the same tokens. Decode is what follows loading and prefill without a draft."
    );
    print!(
        "{:<20}{:>8}{:>8}{:>11}{:>10}{:>14}\n{table}",
        "seconds", "plain", "drafted", "whole job", "decode", "accepted"
    );
    Ok(())
}

//! Answers as each family writes them, cut anywhere.

use proptest::prelude::*;
use serde_json::{Value, json};

use super::{Dialect, Part, Syntax, THINKING};
use crate::conversation::{Call, Tool};

fn dialect(syntax: Syntax) -> Dialect {
    let thinking = match syntax {
        Syntax::Gemma => Some(THINKING[0]),
        Syntax::Named => Some(THINKING[1]),
        Syntax::Tagged => Some(THINKING[2]),
        _ => None,
    };
    Dialect { syntax, thinking, shows_tools: true, shows_calls: true, specials: Vec::new() }
}

fn tools() -> Vec<Tool> {
    let properties = json!({ "zip": { "type": "string" }, "note": { "type": ["string", "null"] } });
    let tool = json!({ "name": "find", "parameters": { "properties": properties } });
    vec![Tool::read(&tool, "parameters").unwrap()]
}

fn call(arguments: Value) -> Part {
    Part::Call(Call::new(String::new(), "find".into(), &arguments))
}

fn text(text: &str) -> Part {
    Part::Text(text.into())
}

fn thought(text: &str) -> Part {
    Part::Thought(text.into())
}

/// In pieces of these many characters in turn.
fn read(mut reader: super::Reader, answer: &str, lens: &[usize]) -> Vec<Part> {
    let (mut rest, mut lens, mut parts) =
        (answer.chars().peekable(), lens.iter().cycle(), Vec::new());
    while rest.peek().is_some() {
        let piece = String::from_iter(rest.by_ref().take(*lens.next().unwrap()));
        parts.extend(reader.read(&piece, false));
    }
    parts.extend(reader.read("", true));
    parts.dedup_by(|next, last| match (last, next) {
        (Part::Text(all), Part::Text(more)) | (Part::Thought(all), Part::Thought(more)) => {
            *all += more;
            true
        }
        _ => false,
    });
    parts
}

fn cases() -> Vec<(Syntax, &'static str, Vec<Part>)> {
    let zip = || call(json!({ "zip": "0150" }));
    let verbatim = |syntax, answer| (syntax, answer, vec![text(answer)]);
    let list = Syntax::List(&["<|tool_call|>", "<tool_call>"]);
    vec![
        (
            list,
            "<tool_call>[{\"arguments\": {\"zip\": \"0150\"}, \"name\": \"find\"}]",
            vec![zip()],
        ),
        verbatim(Syntax::Tagged, " a < b, <think> and <tool_cal \n"),
        verbatim(Syntax::Tagged, "So: <tool_call>\n{\"name\": \"find\", \"argu"),
        verbatim(Syntax::Tagged, "<tool_call>{\"name\": \"find\", \"arguments\": 3}</tool_call> é"),
        verbatim(Syntax::Bare, "{\"name\": \"Ada\", \"parameters\": {}}"),
        (
            Syntax::Tagged,
            "\n<think>\nHm,\n\né.\n</think>\n\nYes. ",
            vec![thought("Hm,\n\né."), text("Yes. ")],
        ),
        (Syntax::Tagged, "<think>\n\n</think>\n\nYes.", vec![text("Yes.")]),
        (Syntax::Tagged, "<think>Hm </thi", vec![thought("Hm </thi")]),
        (
            Syntax::Tagged,
            "Wait.\n<tool_call>\n{\"name\": \"find\", \"arguments\": {\"zip\": \"</tool_call>\"}}\n</tool_call>\n\
             <tool_call>{\"arguments\": {\"zip\": \"0150\"}, \"name\": \"find\"}",
            vec![text("Wait."), call(json!({ "zip": "</tool_call>" })), zip()],
        ),
        (
            Syntax::Tagged,
            "<tool_call>\n<function=find>\n<parameter=zip>\n150\n\n</parameter>\n<parameter=n>\n3\n</parameter>\n\
             <parameter=all>\nTrue\n</parameter>\n<parameter=note>\nNone\n</parameter>\n</function>\n</tool_call>\n",
            vec![call(json!({ "zip": "150\n", "n": 3, "all": true, "note": null }))],
        ),
        (
            Syntax::Gemma,
            "<|channel>thought\nHm\n<channel|><|tool_call>call:find{zip:<|\"|>a\"}\\<|\"|>,l:[1.5,{k:true},[]],n:3}<tool_call|>",
            vec![
                thought("Hm"),
                call(json!({ "zip": "a\"}\\", "l": [1.5, { "k": true }, []], "n": 3 })),
            ],
        ),
        (
            Syntax::Named,
            "[THINK]Hm[/THINK]So[TOOL_CALLS]find[ARGS]{\"zip\": \"0150\"}[TOOL_CALLS]find[CALL_ID]a1[ARGS]{}",
            vec![thought("Hm"), text("So"), zip(), call(json!({}))],
        ),
        (
            list,
            "<|tool_call|>[{\"name\": \"find\", \"arguments\": {\"zip\": \"0150\"}}, {\"name\": \"find\"}]",
            vec![zip(), call(json!({}))],
        ),
        (
            Syntax::Bare,
            " {\"type\": \"function\", \"name\": \"find\", \"parameters\": {\"zip\": \"0150\"}}",
            vec![zip()],
        ),
        (
            Syntax::Harmony,
            "<|channel|>analysis<|message|>Hm<|end|><|start|>assistant<|channel|>final<|message|>Yes.",
            vec![thought("Hm"), text("Yes.")],
        ),
        (
            Syntax::Harmony,
            "<|channel|>commentary<|message|>Wait.<|end|><|start|>assistant to=functions.find<|channel|>commentary json\
             <|message|>{\"zip\": \"0150\"}",
            vec![text("Wait."), zip()],
        ),
    ]
}

proptest! {
    #![proptest_config(test_support::seeded(40))]

    #[test]
    fn an_answer_is_sorted_alike_wherever_it_is_cut(lens in prop::collection::vec(1..12usize, 1..5)) {
        for (syntax, answer, parts) in cases() {
            for lens in [&lens[..], &[1], &[999]] {
                prop_assert_eq!(&read(dialect(syntax).reader(tools(), false), answer, lens), &parts);
            }
        }
    }

    #[test]
    fn so_is_one_that_is_jumbled(picks in prop::collection::vec((0..99usize, 0..200usize, 0..40usize), 1..9)) {
        let cases = cases();
        let piece = |&(case, at, len): &(usize, _, _)| cases[case % cases.len()].1.chars().cycle().skip(at / 99 * at).take(len);
        let answer = String::from_iter(picks.iter().flat_map(piece));
        for &(syntax, ..) in &cases {
            let [single, whole] = [1, 999].map(|len| read(dialect(syntax).reader(tools(), false), &answer, &[len]));
            prop_assert_eq!(single, whole);
        }
    }
}

#[test]
fn the_prompt_may_begin_the_thinking_and_without_tools_a_call_is_text() {
    let (dialect, tagged) =
        (dialect(Syntax::Tagged), "<tool_call>{\"name\": \"find\"}</tool_call>");
    assert!(
        dialect.is_thinking_after("assistant\n<think>\n")
            && !dialect.is_thinking_after("<think>\n\n</think>\n")
    );
    let parts = read(dialect.reader(Vec::new(), true), &format!("Hm</think>{tagged}"), &[3]);
    assert_eq!(parts, [thought("Hm"), text(tagged)]);
}

#[test]
fn gemmas_nesting_has_a_limit() {
    assert!(super::gemma::value(&"[".repeat(1 << 20)).is_none());
}

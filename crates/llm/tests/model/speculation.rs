//! A draft changes no token.
//!
//! What is proposed depends on the clock. Latency between the ranks makes steps dear and rows cheap, so
//! that nearly every guess is. On a busy machine that can take more latency.

use std::num::NonZeroUsize;
use std::time::Duration;

use convoy_llm::{Completion, GenerateOptions, Generator, Request};
use serde_json::json;
use test_support::REAL_MODEL;
use test_support::made_up_model::{MadeUpModel, Recipe};

use crate::Setup;
use crate::engine::{alone, request, together};
use crate::logits::tokens;

pub fn with_draft(draft: Option<&MadeUpModel>, ranks: usize) -> Setup {
    let (draft, latency) = (Some(draft.map(|it| it.path().into())), Duration::from_micros(200));
    Setup { draft, latency, ..Setup::in_groups(ranks, 2) }
}

/// It agrees with the default model on some tokens.
fn near_relative() -> MadeUpModel {
    let model = MadeUpModel::new(Recipe::default());
    model.set("config.json", "rope_scaling", json!({ "type": "linear", "factor": 1.2 }));
    model
}

/// How many tokens were proposed, and how many accepted.
fn counts(completions: &[Completion]) -> [usize; 2] {
    let counts =
        completions.iter().map(|it| [it.draft_tokens.unwrap(), it.accepted_tokens.unwrap()]);
    counts.fold([0; 2], |a, b| [a[0] + b[0], a[1] + b[1]])
}

/// The answers under `setup`, and then under twice its latency each time, for a test that needs proposals.
fn attempts(
    mut setup: Setup,
    model: &MadeUpModel,
    requests: &[Request],
) -> impl Iterator<Item = Vec<Completion>> {
    (0..6).map(move |_| {
        let completions = setup
            .run(model.path(), |session, tokenizer| Ok(together(session, tokenizer, requests)));
        setup.latency *= 2;
        completions.unwrap()
    })
}

/// Every attempt must give the `expected` tokens, and one must have right and wrong proposals.
pub fn assert_proposals_change_nothing(
    setup: Setup,
    model: &MadeUpModel,
    requests: &[Request],
    expected: &[Vec<u32>],
) {
    let has_had_both = attempts(setup.clone(), model, requests).any(|completions| {
        let [proposed, accepted] = counts(&completions);
        assert_eq!(
            Vec::from_iter(completions.into_iter().map(|it| it.tokens)),
            expected,
            "{setup:?}"
        );
        0 < accepted && accepted < proposed
    });
    assert!(has_had_both, "{setup:?}");
}

#[test]
fn right_and_wrong_proposals_leave_the_tokens_as_they_are() {
    let (model, relative) = (MadeUpModel::new(Recipe::default()), near_relative());
    // The last fills the context.
    let shapes = [(20, 70), (5, 40), (60, 1), (33, 2), (9, 30), (31, 30), (280, 99)];
    let requests =
        Vec::from_iter((0..).zip(shapes).map(|(seed, (len, new))| request(tokens(len), new, seed)));
    let expected = alone(&model, &requests);
    for draft in [None, Some(&relative)] {
        for (ranks, sequences) in [(2, 1), (5, 1), (4, 3)] {
            let setup =
                with_draft(draft, ranks).with(|it| it.sequences = NonZeroUsize::new(sequences));
            assert_proposals_change_nothing(setup, &model, &requests, &expected);
        }
    }
}

#[test]
fn a_model_that_drafts_for_itself_is_right_at_any_temperature() {
    let model = MadeUpModel::new(Recipe::default());
    let requests = [0, 1, 2].map(|seed| request(tokens(10), 40, seed));
    let has_proposed =
        attempts(with_draft(Some(&model), 2), &model, &requests).any(|completions| {
            // Only a stop token, and what was proposed after it, does not count as accepted.
            let whole = Vec::from_iter(completions.into_iter().filter(|it| it.tokens.len() == 40));
            let [proposed, accepted] = counts(&whole);
            assert!(whole.len() > 1 && accepted == proposed, "{whole:?}");
            proposed > 0
        });
    assert!(has_proposed);
}

#[test]
fn a_stop_text_among_accepted_tokens_ends_the_answer_there() {
    let model = MadeUpModel::new(Recipe::default());
    let answer = |setup: Setup, stop: &str| {
        let request = request(tokens(10), 40, 1).with_stop_text(stop);
        let completion = setup
            .run(model.path(), |session, tokenizer| {
                Ok(together(session, tokenizer, std::slice::from_ref(&request)).remove(0))
            })
            .unwrap();
        (completion.text, completion.tokens)
    };
    let whole = answer(Setup::on(1), "never").0;
    for stop in whole.matches(|it: char| it.is_ascii_alphabetic()).take(5) {
        assert_eq!(answer(with_draft(Some(&model), 4), stop), answer(Setup::on(1), stop));
    }
}

#[test]
fn a_chats_random_numbers_and_cache_go_on_as_without_a_draft() {
    let (model, relative) = (MadeUpModel::new(Recipe::default()), near_relative());
    let chat = |setup: Setup| {
        let turns = setup.run(model.path(), |session, tokenizer| {
            let mut options = GenerateOptions::default();
            (options.seed, options.max_tokens) = (Some(3), 12);
            let (mut generator, mut history) = (Generator::new(tokenizer, &options)?, Vec::new());
            let turn = |text| {
                generator
                    .chat(session, &mut history, text, |_| Ok::<_, convoy_llm::Error>(()))
                    .map(|it| it.tokens)
            };
            ["one", "two", "three"].map(turn).into_iter().collect::<Result<Vec<_>, _>>()
        });
        turns.unwrap()
    };
    assert_eq!(chat(with_draft(Some(&relative), 4)), chat(Setup::on(1)));
}

#[test]
fn a_draft_with_another_vocabulary_is_refused() {
    let (model, other) = (MadeUpModel::new(Recipe::default()), MadeUpModel::new(Recipe::default()));
    let refusal = with_draft(Some(&model), 2).run(REAL_MODEL, |_, _| Ok(())).unwrap_err();
    assert!(
        refusal.contains("has another vocabulary than")
            && refusal.ends_with("286 tokens, and not 49152"),
        "{refusal}"
    );

    let text = std::fs::read_to_string(other.file("tokenizer.json")).unwrap();
    std::fs::write(other.file("tokenizer.json"), text.replace("<0x41>", "<0xFE>x")).unwrap();
    let refusal = with_draft(Some(&other), 2).run(model.path(), |_, _| Ok(())).unwrap_err();
    assert!(refusal.ends_with(r#"is "<0xFE>x", and not "A""#), "{refusal}");
}

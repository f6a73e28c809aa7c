//! Requests that come and go, and the KV cache that they share.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;

use comm::Rank;
use convoy_llm::{
    Completion, Engine, Error, Event, FinishReason, GenerateOptions, Request, Session, Tokenizer,
};
use proptest::prelude::*;
use test_support::REAL_MODEL;
use test_support::made_up_model::{MadeUpModel, Recipe};

use crate::Setup;
use crate::logits::tokens;

pub fn request(prompt: Vec<u32>, max_tokens: usize, seed: u64) -> Request {
    let mut options = GenerateOptions::default();
    (options.temperature, options.max_tokens, options.seed) =
        ((seed % 3) as f32, max_tokens, Some(seed));
    Request::new(prompt, &options)
}

/// With the tokens and the text that each streamed, in the order of submission.
fn drain(engine: &mut Engine) -> Vec<(Vec<u32>, String, Completion)> {
    let mut all = BTreeMap::<_, (Vec<_>, String, Option<_>)>::new();
    while !engine.is_idle() {
        for (id, event) in engine.step().unwrap() {
            let (tokens, text, completion) = all.entry(id).or_default();
            assert!(completion.is_none(), "an event follows the last");
            match event {
                Event::Token(token) => tokens.push(token),
                Event::Text(piece) => *text += &piece,
                Event::Finished(outcome) => *completion = Some(outcome.unwrap()),
                other => panic!("{other:?}"),
            }
        }
    }
    all.into_values().map(|(tokens, text, last)| (tokens, text, last.unwrap())).collect()
}

pub fn together(
    session: &mut Session,
    tokenizer: &Tokenizer,
    requests: &[Request],
) -> Vec<Completion> {
    let mut engine = Engine::new(session, tokenizer);
    requests.iter().for_each(|request| _ = engine.submit(request.clone()).unwrap());
    drain(&mut engine).into_iter().map(|(.., completion)| completion).collect()
}

pub fn alone(model: &MadeUpModel, requests: &[Request]) -> Vec<Vec<u32>> {
    let each = Setup::on(1).run(model.path(), |session, tokenizer| {
        Ok(Vec::from_iter(requests.chunks(1).map(|request| {
            session.clear();
            together(session, tokenizer, request).remove(0).tokens
        })))
    });
    each.unwrap()
}

/// For many sequences, but with the memory for a KV cache of just one context.
fn cramped(model: &MadeUpModel, setup: Setup) -> Setup {
    let ranks = setup.ranks;
    let of_one = setup.with(|options| options.split = Some(vec![1.0; ranks]));
    let bytes = of_one.run(model.path(), |session, _| {
        let plan = session.plan();
        Ok((0..ranks).map(Rank).map(|rank| plan.weight_bytes(rank) + plan.cache_bytes(rank)).max())
    });
    of_one.with(|options| {
        (options.memory, options.sequences) =
            (bytes.unwrap().map(|bytes| bytes + 256), NonZeroUsize::new(8));
    })
}

proptest! {
    #![proptest_config(test_support::seeded(20))]

    /// Each prompt has some of a common start, and then goes one of three ways.
    #[test]
    fn requests_that_outgrow_the_cache_take_turns_and_get_what_they_would_alone(
        (ranks, group_size) in (1..=7usize, 1..=3usize),
        has_lookup in any::<bool>(),
        micro_batch in prop::option::of(1..60usize),
        shapes in prop::collection::vec((0..100usize, 0..3u32, 1..120usize, 0..90usize), 1..10),
    ) {
        let model = MadeUpModel::new(Recipe::default());
        let requests = Vec::from_iter((0..).zip(shapes).map(|(seed, (shared, way, own, new))| {
            request([tokens(shared), vec![7 + way; own]].concat(), new, seed)
        }));
        let setup = Setup { draft: has_lookup.then_some(None), ..cramped(&model, Setup::in_groups(ranks, group_size)) };
        let setup = setup.with(|options| options.micro_batch = micro_batch.and_then(NonZeroUsize::new));
        let actual = setup.run(model.path(), |session, tokenizer| {
            assert_eq!((session.plan().sequences(), session.plan().concurrency()), (1, 8));
            Ok(Vec::from_iter(together(session, tokenizer, &requests).into_iter().map(|it| it.tokens)))
        });
        prop_assert_eq!(actual.unwrap(), alone(&model, &requests));
    }
}

#[test]
fn a_prefix_is_computed_once_also_for_requests_that_start_together() {
    let model = MadeUpModel::new(Recipe::default());
    let requests =
        Vec::from_iter((0..6).map(|own| request([tokens(107), vec![3 + own; 4]].concat(), 3, 0)));
    for ranks in [1, 3] {
        let setup = Setup::on(ranks).with(|options| options.sequences = NonZeroUsize::new(4));
        let completions = setup
            .run(model.path(), |session, tokenizer| Ok(together(session, tokenizer, &requests)))
            .unwrap();
        assert_eq!(
            Vec::from_iter(completions.iter().map(|it| it.cached_tokens)),
            [0, 107, 107, 107, 107, 107]
        );
        assert_eq!(
            Vec::from_iter(completions.into_iter().map(|it| it.tokens)),
            alone(&model, &requests)
        );
    }
}

#[test]
fn two_chats_that_take_turns_both_keep_their_cache() {
    let model = MadeUpModel::new(Recipe::default());
    let outcome = Setup::on(2).run(model.path(), |session, tokenizer| {
        let mut chats = [vec![5; 20], vec![6; 20]].map(|history| (history, 0));
        for turn in 0..8 {
            let (history, stored) = &mut chats[turn % 2];
            let answer = together(session, tokenizer, &[request(history.clone(), 9, 0)]).remove(0);
            assert_eq!((answer.cached_tokens, answer.tokens.len()), (*stored, 9));
            history.extend(answer.tokens);
            // The last new token has not been through the model.
            *stored = history.len() - 1;
            history.extend(tokens(11));
        }
        Ok(())
    });
    outcome.unwrap();
}

#[test]
fn a_cancelled_request_is_heard_of_no_more_and_frees_its_slot() {
    let model = MadeUpModel::new(Recipe::default());
    let requests = Vec::from_iter((1..6).map(|seed| request(tokens(40 + seed), 20, seed as u64)));
    let setup = Setup::on(3).with(|options| options.sequences = NonZeroUsize::new(3));
    let actual = setup.run(model.path(), |session, tokenizer| {
        let mut engine = Engine::new(session, tokenizer);
        let ids = Vec::from_iter(requests.iter().map(|it| engine.submit(it.clone()).unwrap()));
        while !engine.step()?.any(|(id, _)| id == ids[1]) {}
        assert!(!engine.has_room());
        // One is running, with steps in flight, and one is waiting.
        assert_eq!([1, 3, 1].map(|at| engine.cancel(ids[at])), [true, true, false]);
        let completions = drain(&mut engine);
        assert!(!engine.cancel(ids[0]) && engine.step()?.next().is_none());
        Ok(Vec::from_iter(completions.into_iter().map(|(.., completion)| completion.tokens)))
    });
    assert_eq!(actual.unwrap(), alone(&model, &[0, 2, 4].map(|at| requests[at].clone())));
}

#[test]
fn each_request_has_its_own_stop_rules_and_streams_no_part_of_them() {
    let outcome = Setup::on(1).with(|options| options.sequences = NonZeroUsize::new(5)).run(
        REAL_MODEL,
        |session, tokenizer| {
            let plain = request(tokenizer.encode("The capital of France is")?, 8, 0).streaming();
            let mut engine = Engine::new(session, tokenizer);
            assert!(matches!(
                engine.submit(plain.clone().with_stop_text("")),
                Err(Error::Option { name: "stop", .. })
            ));
            for request in [
                plain.clone(),
                plain.clone().with_stop_text("largest").with_stop_text("is is th"),
                plain.clone().with_stop_text("Paris is not").with_stop_text("city hall"),
                plain.with_stop_token(tokenizer.encode(".")?[0]),
            ] {
                engine.submit(request)?;
            }
            Ok(drain(&mut engine))
        },
    );
    let whole = (" Paris. Paris is the largest city in", FinishReason::Length);
    let expected =
        [whole, (" Paris. Par", FinishReason::Stop), whole, (" Paris", FinishReason::Stop)];
    for ((tokens, text, completion), expected) in outcome.unwrap().into_iter().zip(expected) {
        assert_eq!((&*completion.text, completion.finish_reason), expected);
        assert_eq!((tokens, text), (completion.tokens, completion.text));
    }
}

#[test]
fn logprobs_are_the_models_own_whatever_shifts_the_sampling() {
    let (model, prompt) = (MadeUpModel::new(Recipe::default()), tokens(150));
    let mut options = GenerateOptions::default();
    (options.seed, options.repeat_penalty, options.logit_bias) = (Some(1), 1.5, vec![(2, -100.0)]);
    let with_draft = Setup { draft: Some(Some(model.path().into())), ..Setup::in_groups(4, 2) };
    let answers =
        [(Setup::on(1), 9), (with_draft, 9), (Setup::on(3), 0)].map(|(setup, max_tokens)| {
            options.max_tokens = max_tokens;
            let outcome = setup.run(model.path(), |session, tokenizer| {
                session.logits(&prompt)?;
                let (mut engine, mut scored) = (Engine::new(session, tokenizer), Vec::new());
                engine.submit(
                    Request::new(prompt.clone(), &options).scoring_prompt().with_logprobs(2),
                )?;
                while !engine.is_idle() {
                    scored.extend(engine.step()?.filter_map(|(_, it)| {
                        if let Event::Logprobs(it) = it { Some(it) } else { None }
                    }));
                }
                let all =
                    Vec::from_iter([prompt[0]].into_iter().chain(scored.iter().map(|it| it.token)));
                assert!(all.len() == prompt.len() + max_tokens && all.starts_with(&prompt));
                drop(engine);
                for (len, found) in (1..).zip(&scored).step_by(7) {
                    let logits = session.logits(&all[..len])?;
                    let total =
                        logits.iter().map(|&it| f64::from(it).exp()).sum::<f64>().ln() as f32;
                    let best = logits.iter().copied().fold(f32::MIN, f32::max);
                    assert!((found.logprob - (logits[found.token as usize] - total)).abs() < 1e-4);
                    assert!(found.top.len() == 2 && (found.top[0].1 - (best - total)).abs() < 1e-4);
                }
                Ok(scored)
            });
            outcome.unwrap()
        });
    assert!(answers[0] == answers[1] && answers[0].starts_with(&answers[2]));
}

#[test]
fn a_short_prompt_overtakes_a_long_one() {
    let model = MadeUpModel::new(Recipe::default());
    let setup = Setup::on(1).with(|options| {
        (options.sequences, options.micro_batch) = (NonZeroUsize::new(2), NonZeroUsize::new(16));
    });
    let outcome = setup.run(model.path(), |session, tokenizer| {
        let (mut engine, mut finished) = (Engine::new(session, tokenizer), Vec::new());
        let long = engine.submit(request(tokens(290), 1, 0))?;
        assert_eq!(engine.step()?.count(), 0);
        let short = engine.submit(request(vec![7; 40], 3, 0))?;
        while !engine.is_idle() {
            finished.extend(
                engine.step()?.filter(|it| matches!(it.1, Event::Finished(_))).map(|it| it.0),
            );
        }
        Ok(finished == [short, long])
    });
    assert!(outcome.unwrap());
}

//! Completions and chats.

use std::num::NonZeroUsize;

use convoy_llm::{Completion, Error, FinishReason, GenerateOptions, Generator, Message};
use serde_json::json;
use test_support::REAL_MODEL;
use test_support::made_up_model::{MadeUpModel, Recipe};

use crate::Setup;

fn options(temperature: f32, max_tokens: usize, seed: u64) -> GenerateOptions {
    let mut options = GenerateOptions::default();
    (options.temperature, options.max_tokens, options.seed) = (temperature, max_tokens, Some(seed));
    options
}

fn complete(setup: &Setup, model: &MadeUpModel, options: &GenerateOptions) -> Completion {
    let completion = setup.run(model.path(), |session, tokenizer| {
        let mut streamed = String::new();
        let completion = Generator::new(tokenizer, options)?.complete(
            session,
            &tokenizer.encode("abc")?,
            |text| {
                streamed += text;
                Ok::<_, Error>(())
            },
        )?;
        assert_eq!(streamed, completion.text);
        Ok(completion)
    });
    completion.unwrap()
}

#[test]
fn a_seed_fixes_the_text_on_any_number_of_ranks() {
    let model = MadeUpModel::new(Recipe::default());
    let first = complete(&Setup::on(1), &model, &options(1.0, 20, 7));
    assert_eq!((first.prompt_tokens, first.tokens.len()), (4, 20));
    assert_eq!(first, complete(&Setup::on(3), &model, &options(1.0, 20, 7)));
    assert_ne!(first, complete(&Setup::on(1), &model, &options(1.0, 20, 8)));
}

#[test]
fn text_ends_at_a_stop_token_the_limit_or_a_full_context() {
    let model = MadeUpModel::new(Recipe::default());
    let ending = |setup: Setup, max_tokens| {
        let completion = complete(&setup, &model, &options(0.0, max_tokens, 0));
        (completion.tokens, completion.finish_reason)
    };
    let (tokens, _) = ending(Setup::on(2), 8);
    assert_eq!(ending(Setup::on(2), 0), (vec![], FinishReason::Length));
    let short = Setup::on(2).with(|options| options.context = NonZeroUsize::new(6));
    assert_eq!(ending(short, usize::MAX), (tokens[..3].to_vec(), FinishReason::Length));

    let stop = tokens.iter().position(|&token| token == tokens[7]).unwrap();
    std::fs::write(
        model.file("generation_config.json"),
        json!({ "eos_token_id": [0, tokens[7]] }).to_string(),
    )
    .unwrap();
    assert_eq!(ending(Setup::on(2), 50), (tokens[..stop].to_vec(), FinishReason::Stop));
}

#[test]
fn the_chat_template_is_rendered_as_transformers_does() {
    let model = MadeUpModel::new(Recipe::default());
    let assert_renders = |expected: &str| {
        let outcome = Setup::on(1).run(model.path(), |_, tokenizer| {
            let messages = [Message::system("be brief"), Message::user("<b> & {{ x }}")];
            // A raw prompt gets its start token from the tokenizer; a chat only from the template.
            assert_eq!(tokenizer.encode_chat(&messages)?, tokenizer.encode(expected)?);
            Ok(())
        });
        outcome.unwrap();
    };
    assert_renders("SYSTEM: be brief</s>USER: <b> & {{ x }}</s>ASSISTANT:");
    let own_file =
        "\u{feff}{{ bos_token }}{% for m in messages %}\r\n{{ m['role'] }}\r\n  {% endfor %}\r\n";
    std::fs::write(model.file("chat_template.jinja"), own_file).unwrap();
    assert_renders("system\nuser\n");
    let dated = "{{ bos_token }}{{ strftime_now('%Y-%m-%d %b') | length }}";
    std::fs::write(model.file("chat_template.jinja"), dated).unwrap();
    assert_renders("14");
}

#[test]
fn a_full_context_forgets_the_oldest_turns() {
    let model = MadeUpModel::new(Recipe::default());
    let outcome = Setup::on(2).run(model.path(), |session, tokenizer| {
        let mut generator = Generator::new(tokenizer, &options(0.0, 2, 0))?;
        let mut history = vec![Message::system("kept")];
        let mut say = |history: &mut _, text: &str| {
            generator.chat(session, history, text, |_| Ok::<_, Error>(()))
        };
        for letter in ["a", "b", "c", "d"] {
            say(&mut history, &letter.repeat(100))?;
        }
        assert!(matches!(say(&mut history, &"e".repeat(400)), Err(Error::PromptTooLong { .. })));
        Ok(history)
    });
    let history = outcome.unwrap();
    assert_eq!(history.len(), 5);
    assert_eq!([0, 1, 3].map(|turn| &history[turn].content()[..4]), ["kept", "cccc", "dddd"]);
}

#[test]
fn a_real_chat_remembers_and_keeps_its_cache() {
    let outcome = Setup::on(2).run(REAL_MODEL, |session, tokenizer| {
        let mut generator = Generator::new(tokenizer, &options(0.0, 40, 0))?;
        let mut history = Vec::new();
        let mut say = |text| generator.chat(session, &mut history, text, |_| Ok::<_, Error>(()));
        Ok([say("What is the capital of France?")?, say("And of Italy?")?])
    });
    let [first, second] = outcome.unwrap();
    assert!(first.text.contains("Paris") && first.finish_reason == FinishReason::Stop, "{first:?}");
    assert!(second.text.contains("capital of Italy is Rome"), "{second:?}");
    assert_eq!(
        (first.cached_tokens, second.cached_tokens),
        (0, first.prompt_tokens + first.tokens.len())
    );
}

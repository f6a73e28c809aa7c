//! Chat templates give transformers' text, and tokenizers take any text.

use convoy_llm::{Message, Tokenizer};
use hub::Hub;
use test_support::REAL_MODEL;
use test_support::made_up_model::{MadeUpModel, Recipe};

const QUESTION: &str = "Hi <b> it's é & you";

fn with_template(source: &str) -> Tokenizer {
    let model = MadeUpModel::new(Recipe::default());
    std::fs::write(model.file("own.jinja"), source).unwrap();
    Tokenizer::open(&Hub::from_env(), model.path())
        .unwrap()
        .with_chat_template(model.file("own.jinja"))
        .unwrap()
}

#[test]
fn json_is_spelt_as_python_does() {
    let value = r#"{ "z": [1, 2.0, 1e-5, null, true], "é": {}, "a": "😀\n" }"#;
    for (source, expected) in [
        ("{{ messages[0].content | tojson }}", r#""Hi <b> it's é & you""#),
        (
            "{{ messages[0] | tojson(ensure_ascii=False) }}",
            r#"{"role": "user", "content": "Hi <b> it's é & you"}"#,
        ),
        ("{{ it | tojson }}", r#"{"z": [1, 2.0, 1e-05, null, true], "é": {}, "a": "😀\n"}"#),
        (
            "{{ it | tojson(ensure_ascii=True, sort_keys=True, separators=(',', ':')) }}",
            r#"{"a":"\ud83d\ude00\n","z":[1,2.0,1e-05,null,true],"\u00e9":{}}"#,
        ),
        ("{{ [[1], []] | tojson(indent=2) }}", "[\n  [\n    1\n  ],\n  []\n]"),
        ("{{ tools is none }} {{ documents is defined }} {{ eos_token }}", "True True </s>"),
        ("{{ tools is iterable }} {{ messages is iterable }}", "False True"),
        ("a {%- generation -%} b {% endgeneration %}c", "ab c"),
    ] {
        let tokenizer = with_template(source).with_template_variable("it", value).unwrap();
        assert_eq!(tokenizer.render_chat(&[Message::user(QUESTION)]).unwrap(), expected);
    }
}

#[test]
fn without_a_system_role_instructions_go_before_the_first_turn() {
    let turns = |body: &str| format!("{{% for m in messages %}}{body}{{% endfor %}}");
    for (body, has_role, expected) in [
        ("[{{ m.content }}]", true, "[Be brief.][Why?]"),
        ("{% if m.role == 'user' %}[{{ m.content }}]{% endif %}", false, "[Be brief.\n\nWhy?]"),
        (
            "[{{ m.content if m.role == 'user' else raise_exception('no') }}]",
            false,
            "[Be brief.\n\nWhy?]",
        ),
    ] {
        let tokenizer = with_template(&turns(body));
        assert_eq!(tokenizer.has_system_role(), has_role);
        assert_eq!(
            tokenizer.render_chat(&[Message::system("Be brief."), Message::user("Why?")]).unwrap(),
            expected
        );
    }
}

#[test]
fn a_second_start_token_is_noticed() {
    let tokenizer = with_template("x");
    let twice =
        ["<s>a", "a", "aa"].map(|text| tokenizer.starts_twice(&tokenizer.encode(text).unwrap()));
    assert_eq!(twice, [true, false, false]);
}

#[test]
fn a_million_spaces_leave_the_words_after_them_whole() {
    let tokenizer = Tokenizer::open(&Hub::from_env(), REAL_MODEL).unwrap();
    let [long, short] =
        [1_000_100, 1].map(|len| tokenizer.encode_plain(&(" ".repeat(len) + "it's here")).unwrap());
    assert!(long.ends_with(&short), "{:?} does not end in {short:?}", &long[long.len() - 5..]);
}

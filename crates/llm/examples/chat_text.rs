//! Prints a conversation as a chat template lays it out.
//!
//!     cargo run --example chat_text -- MODEL TEMPLATE [ROLE:TEXT | NAME=JSON]...
#![expect(clippy::print_stdout)]

use convoy_llm::{Message, Tokenizer, hub};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    let [model, template, rest @ ..] = &arguments[..] else {
        return Err("usage: chat_text MODEL TEMPLATE [ROLE:TEXT | NAME=JSON]...".into());
    };
    let mut tokenizer =
        Tokenizer::open(&hub::Hub::from_env(), model)?.with_chat_template(template)?;
    let mut messages = Vec::new();
    for argument in rest {
        match (argument.split_once(':'), argument.split_once('=')) {
            (Some(("system", text)), _) => messages.push(Message::system(text)),
            (Some(("user", text)), _) => messages.push(Message::user(text)),
            (Some(("assistant", text)), _) => messages.push(Message::assistant(text)),
            (_, Some((name, json))) => tokenizer = tokenizer.with_template_variable(name, json)?,
            _ => return Err(format!("{argument} is neither a turn nor a variable").into()),
        }
    }
    print!("{}", tokenizer.render_chat(&messages)?);
    Ok(())
}

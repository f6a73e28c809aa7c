//! Between text and tokens.

mod bounded_jinja;
mod chat_template;
mod gguf;
mod grammar;
mod json;
mod literal;
mod prompts;
mod python_json;
mod stream;
mod tokenizer;

pub(crate) use self::gguf::vet;
pub use chat_template::Message;
pub use grammar::Grammar;
pub use prompts::{Prompt, PromptLine, Prompts};
pub(crate) use stream::TextStream;
pub use tokenizer::Tokenizer;

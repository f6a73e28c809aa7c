//! Between text and tokens.

mod bounded_jinja;
mod chat_template;
mod gguf;
mod json;
mod prompts;
mod stream;
mod tokenizer;

pub use chat_template::Message;
pub use prompts::{Prompt, PromptLine, Prompts};
pub(crate) use stream::TextStream;
pub use tokenizer::Tokenizer;

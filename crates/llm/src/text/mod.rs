//! Between text and tokens.

mod chat_template;
mod gguf;
mod json;
mod stream;
mod tokenizer;

pub use chat_template::Message;
pub(crate) use stream::TextStream;
pub use tokenizer::Tokenizer;

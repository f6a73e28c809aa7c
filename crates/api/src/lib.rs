//! Requests to a language model as other programs write them, with no HTTP in it.
//!
//! A [`Service`] turns a body in one of OpenAI's or Anthropic's formats into a [`Job`]: requests for an
//! [`llm::Engine`], and an [`Answer`] that makes the response of their events. It shows a model its
//! tools, enforces JSON schemas, and tells thinking and tool calls from the text. A [`Batch`] does
//! that for a file, and keeps a [`Journal`] to resume from.
//!
//! ```no_run
//! use convoy_api::{Endpoint, Refusal, Service, llm::Session};
//! use serde_json::{Value, json};
//!
//! fn ask(service: &Service, session: &mut Session) -> Result<Value, Refusal> {
//!     let body = json!({ "messages": [{ "role": "user", "content": "Name a river." }] });
//!     let job = service.accept(Endpoint::ChatCompletions, body)?;
//!     Ok(job.run(session, service, |_| Ok::<_, Refusal>(()))?.whole())
//! }
//! ```

mod answer;
mod batch;
mod conversation;
mod dialect;
mod fields;
mod formats;
mod refusal;
mod service;

pub use answer::{Answer, Frame};
pub use batch::{Batch, Tally};
pub use formats::Endpoint;
pub use journal::{Journal, JournalError};
pub use refusal::Refusal;
pub use service::{Job, Service, Settings};

// Their types are part of this crate's interface.
pub use {llm, serde_json};

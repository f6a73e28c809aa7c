//! Language models split over ranks, by layers and within them.
//!
//! Every rank opens the same [`Checkpoint`], agrees on a [`Plan`] and loads its own share. Rank 0
//! then drives the [`Model`] through a [`Session`], while the others serve it. An [`Engine`] on that
//! generates for many requests at once, and a [`Generator`] is a shorter way to use one. On one
//! instruction set the logits are the same, bit for bit, for any number of ranks and threads,
//! whatever shares a batch, and whatever is in the KV cache. A [`Draft`] can propose tokens.
//!
//! ```no_run
//! use convoy_llm::{Checkpoint, GenerateOptions, Generator, LoadOptions, Message, Plan, comm, hub, sched};
//!
//! type Failure = Box<dyn std::error::Error>;
//!
//! comm::threads::Job::new(2.try_into()?).run(|comm| {
//!     let hub = hub::Hub::from_env();
//!     let checkpoint = Checkpoint::open(&hub, "HuggingFaceTB/SmolLM2-135M-Instruct")?;
//!     let mut pool = sched::Pool::new(comm.core_share()?.threads)?;
//!     let model = Plan::new(comm, &checkpoint, &LoadOptions::default())?.load(&mut pool)?;
//!     model.run(|session| {
//!         let tokenizer = checkpoint.tokenizer()?;
//!         let prompt = tokenizer.encode_chat(&[Message::user("Why is the sky blue?")])?;
//!         let mut generator = Generator::new(&tokenizer, &GenerateOptions::default())?;
//!         generator.complete(session, &prompt, |text| Ok::<_, Failure>(print!("{text}")))
//!     })
//! })?;
//! # Ok::<(), Failure>(())
//! ```

mod checkpoint;
mod engine;
mod error;
mod files;
mod generator;
mod kv_cache;
mod models;
mod perplexity;
mod pipeline;
mod sampler;
mod session;
mod speculation;
mod text;

pub use self::text::{Grammar, Message, Prompt, PromptLine, Prompts, Tokenizer};
pub use checkpoint::Checkpoint;
pub use engine::{
    Completion, Engine, Event, FinishReason, GenerateOptions, Request, RequestId, Sequence,
};
pub use error::Error;
pub use generator::Generator;
pub use perplexity::Perplexity;
pub use pipeline::{Choice, LoadOptions, Model, Plan};
pub use sampler::Logprobs;
pub use session::Session;
pub use speculation::Draft;

// Their types are part of this crate's interface.
pub use {comm, cpu_kernels, graph, hub, sched};

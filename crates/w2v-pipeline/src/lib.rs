//! word2vec across ranks: skip-gram and CBOW with negative sampling, with checkpoints and a
//! live view. The result's files, scores and neighbours are those of [`word_vectors`].
//!
//! A chain of a tokenizer, a filterer and a batcher turns text into batches. Learners train on
//! those, each on its own copy of the model, and merge their changes in rounds that a dispatcher
//! runs. The [`Layout`] says which ranks play which of these roles.
//!
//! ```
//! use convoy_w2v_pipeline::{Options, train, comm, sched};
//!
//! let folder = tempfile::tempdir()?;
//! let corpus = folder.path().join("corpus.txt");
//! std::fs::write(&corpus, "The cat sat on the mat.\nThe dog sat on the rug.\n".repeat(100))?;
//!
//! let mut options = Options::default();
//! options.dim = 16.try_into()?;
//! let results = comm::threads::Job::new(2.try_into()?).run(|comm| {
//!     let mut pool = sched::Pool::new(std::num::NonZeroUsize::MIN).expect("it starts no thread");
//!     train(comm, &mut pool, &[&corpus], &options, |_event| ())
//! })?;
//!
//! let trained = results[0].as_ref().expect("rank 0 gets the result");
//! assert_eq!(trained.vectors.words()[0], "the");
//! assert_eq!(trained.vectors.vector(0).len(), 16);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod activity;
mod agreement;
mod chain;
mod checkpoint;
mod dispatcher;
mod error;
mod footprint;
mod held_out;
mod init;
mod itinerary;
mod layout;
mod learning;
mod ledger;
mod merge;
mod options;
mod outcome;
mod plan;
mod preparation;
mod protocol;
mod report;
mod round_clock;
mod seed;
mod start;
mod text;
mod training;
mod vectors;
mod visualizer;
mod vocabulary;

pub use self::text::{Caveat, CaveatKind};
pub use checkpoint::Checkpoint;
pub use error::Error;
pub use init::Init;
pub use layout::{Layout, Role};
pub use options::{Merge, Mode, Options, RoundEnd, Tokenizer};
pub use plan::Plan;
pub use report::{Event, Observer, Progress, Summary, Trained};
pub use training::{Origin, train, train_from, train_with};
pub use vectors::{Evaluator, TestSet, Vectors};
pub use visualizer::Page;
pub use word_vectors::{AnalogyScore, Format, Neighbour, PairScore, Score, Section, Subwords};

// Their types are part of this crate's interface.
pub use {comm, sched, word_vectors};

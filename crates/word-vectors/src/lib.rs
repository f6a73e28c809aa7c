//! Word vectors: their files, their nearest neighbours, and their scores on analogies and word
//! pairs.
//!
//! ```
//! use convoy_word_vectors::{Vectors, sched};
//!
//! let folder = tempfile::tempdir()?;
//! let path = folder.path().join("vectors.txt");
//! std::fs::write(&path, "3 2\ncat 1 0\ncar 0 1\nkitten 0.9 0.1\n")?;
//!
//! let (vectors, mut pool) = (Vectors::read(&path, usize::MAX)?, sched::Pool::new(1.try_into()?)?);
//! let cat = vectors.find("Cat").expect("case does not matter");
//! assert_eq!(vectors.nearest(&[cat], &[], 1, &mut pool)[0].word, "kitten");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod error;
mod eval;
mod fasttext;
mod neighbours;
mod ngrams;
mod read;
mod spelling;
mod vectors;
mod write;

pub use error::Error;
pub use eval::{AnalogyScore, Evaluator, PairScore, Score, Section, TestSet};
pub use fasttext::{FastText, FastTextSettings};
pub use neighbours::{Neighbour, Search, Term};
pub use ngrams::{Ngrams, Subwords};
pub use spelling::normalise;
pub use vectors::{Format, Vectors};

// Their types are part of this crate's interface.
pub use sched;

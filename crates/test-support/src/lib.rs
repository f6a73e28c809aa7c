//! What the tests of several crates share.

pub mod allocations;
pub mod made_up_model;
pub mod mpirun;

/// The real model that tests run. It is downloaded on first use; without it they fail.
pub const REAL_MODEL: &str = "HuggingFaceTB/SmolLM2-135M-Instruct";

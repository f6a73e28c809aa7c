//! What the tests of several crates share.

pub mod allocations;
pub mod faults;
pub mod gguf_file;
pub mod lavapipe;
pub mod made_up_model;
pub mod made_up_onnx;
pub mod made_up_resnet;
pub mod made_up_text;
pub mod mpirun;
pub mod stand_in_cuda;
pub mod stand_in_vulkan;
pub mod stored_blocks;

use proptest::test_runner::{Config, RngSeed};

/// The real model that tests run. It is downloaded on first use; without it they fail.
pub const REAL_MODEL: &str = "HuggingFaceTB/SmolLM2-135M-Instruct";

/// Whether the slowest tests should try only a part of their cases, to fit CI's time.
pub fn is_thin() -> bool {
    std::env::var_os("CONVOY_TEST_THINLY").is_some()
}

/// For property tests that try the same cases on every run.
pub fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), ..Config::default() }
}

//! Lists the GPUs, with their free memory: `cargo run -p convoy-cuda --example list_gpus`.
#![expect(clippy::print_stdout)]

use convoy_cuda::{Context, Gpu};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    for gpu in Gpu::all().map_err(|error| error.to_string())? {
        println!(
            "{gpu}, {}: {} MB free",
            gpu.driver(),
            Context::new(&gpu)?.free_bytes()? / 1_000_000
        );
    }
    Ok(())
}

//! Builds the stand-in CUDA driver, and prints the folder that has it.
#![expect(clippy::print_stdout)]

fn main() {
    println!("{}", test_support::stand_in_cuda::built().display());
}

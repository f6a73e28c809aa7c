//! What each format takes on a GPU: `cargo run -p convoy-graph-gpu --example bytes_for_a_weight`.
#![expect(clippy::print_stdout)]

use convoy_graph_gpu::graph::cpu_kernels::WeightFormat;

fn main() {
    for &format in WeightFormat::ALL {
        let bytes = convoy_graph_gpu::matrix_bytes(format, [4096, 4096]);
        println!("{format:<5} {:.3}", bytes as f64 / 4096.0 / 4096.0);
    }
}

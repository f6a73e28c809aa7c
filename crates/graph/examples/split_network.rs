//! Runs a residual network of six layers on one, two and three ranks, and shows that its output
//! stays the same: `cargo run -p convoy-graph --example split_network`.
#![expect(clippy::print_stdout)]

use std::error::Error;
use std::sync::Arc;

use convoy_graph::comm::{Comm, Rank, Tag, threads};
use convoy_graph::cpu_kernels::{Arena, Isa, WeightFormat, Weights};
use convoy_graph::sched::Pool;
use convoy_graph::{Executor, Graph};

const LAYERS: usize = 6;
const WIDTH: usize = 48;
const BATCH: usize = 4;
const ACTIVATIONS: Tag<f32> = Tag::new(0);

fn main() -> Result<(), Box<dyn Error>> {
    for ranks in 1..=3 {
        let outputs = threads::Job::new(ranks.try_into()?).run(run_rank)?;
        println!("on {ranks} rank(s), the output begins {:?}", &outputs[0][..3]);
    }
    Ok(())
}

/// The activations go round a ring: from rank 0 through every rank's layers, and back.
fn run_rank(comm: &Comm) -> Result<Vec<f32>, Box<dyn Error>> {
    let (Rank(rank), size) = (comm.rank(), comm.size());
    let (before, after) = (Rank((rank + size - 1) % size), Rank((rank + 1) % size));
    let mut graph = Graph::new(Isa::from_env()?);
    let rows = graph.rows(BATCH);

    let input = (rank == 0).then(|| graph.input(rows, WIDTH));
    let from_ring = graph.receive(before, ACTIVATIONS, rows, WIDTH);
    let output = input.map(|_| graph.keep(from_ring));
    let mut x = input.unwrap_or(from_ring);
    for layer in LAYERS * rank / size..LAYERS * (rank + 1) / size {
        let normed = graph.rms_norm(x, vec![1.0; WIDTH], 1e-5)?;
        x = graph.linear_add(normed, made_up_weights(graph.isa(), layer)?, x)?;
    }
    graph.send(x, after, ACTIVATIONS);

    let mut pool = Pool::new(2.try_into()?)?;
    let mut executor = Executor::new(graph, comm, &pool)?;
    if let Some(input) = input {
        executor.values_mut(input).fill(1.0);
    }
    executor.run(&mut pool)?;
    executor.flush()?;
    Ok(output.map_or(Vec::new(), |output| executor.values(output).to_vec()))
}

fn made_up_weights(isa: Isa, layer: usize) -> std::io::Result<Arc<Weights>> {
    let mut weights = Weights::zeroed(&mut Arena::new(), WeightFormat::F16, WIDTH, WIDTH)?;
    for mut panel in weights.panels_mut() {
        let indices = panel.rows().start * WIDTH..panel.rows().end * WIDTH;
        panel.fill(isa, &Vec::from_iter(indices.map(|i| ((i * i + layer) as f32).sin() / 8.0)));
    }
    Ok(Arc::new(weights))
}

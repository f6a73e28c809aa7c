//! The angles of the rotary position embedding.

use std::f64::consts::TAU;

use graph::{Graph, Operation, Tensor};

use crate::checkpoint::{Config, RopeScaling};

/// For each row of `places`, the cosines and then the sines of its angles. All layers share them.
pub(super) fn turns(graph: &mut Graph, config: &Config, places: Tensor<u32>) -> Tensor<f32> {
    let frequencies = Vec::from_iter((0..config.head_dim / 2).map(|pair| {
        let plain = config.rope_base.powf(-2.0 * pair as f64 / config.head_dim as f64);
        scale(plain, config.rope_scaling)
            / config.rope_divisors.get(pair).map_or(1.0, |&by| by.into())
    }));
    let operation = Operation::new(places.rows(), config.head_dim).reading(places);
    graph.compute(operation, move |inputs, mut tile, _| {
        for (row, turns) in tile.rows_mut() {
            let position = f64::from(inputs.get(places).row(row)[1]);
            let (cosines, sines) = turns.split_at_mut(frequencies.len());
            for ((cos, sin), frequency) in cosines.iter_mut().zip(sines).zip(&frequencies) {
                let turn = (position * frequency).sin_cos();
                (*sin, *cos) = (turn.0 as f32, turn.1 as f32);
            }
        }
    })
}

fn scale(frequency: f64, scaling: RopeScaling) -> f64 {
    match scaling {
        RopeScaling::Default => frequency,
        RopeScaling::Linear { factor } => frequency / factor,
        // Slows the pairs that turn few times within the original context, keeps those that turn
        // often, and blends between the two.
        RopeScaling::Llama3 {
            factor,
            low_freq_factor: few,
            high_freq_factor: often,
            original_max_position_embeddings: context,
        } => {
            let kept = ((context * frequency / TAU - few) / (often - few)).clamp(0.0, 1.0);
            frequency * (kept + (1.0 - kept) / factor)
        }
    }
}

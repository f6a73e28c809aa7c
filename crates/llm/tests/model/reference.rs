//! The made-up model in f64, written to be read.

use test_support::made_up_model::{HEAD_DIM, HEADS, KV_HEADS, LAYERS, MadeUpModel};

pub type Vector = Vec<f64>;

/// The made-up model's own.
pub fn plain_frequencies() -> Vector {
    (0..HEAD_DIM / 2).map(|pair| 500f64.powf(-2.0 * pair as f64 / HEAD_DIM as f64)).collect()
}

/// The logits after each of `tokens`.
pub fn logits(model: &MadeUpModel, frequencies: &[f64], tokens: &[u32]) -> Vec<Vector> {
    let tensor = |name: &str| &model.tensors[&format!("{name}.weight")];
    let embedding = tensor("model.embed_tokens");
    let mut cache = vec![Vec::new(); LAYERS];
    let step = |(position, &token): (usize, &u32)| {
        let mut x = widen(&embedding[token as usize]);
        for (layer, cache) in cache.iter_mut().enumerate() {
            let part = |name: &str| tensor(&format!("model.layers.{layer}.{name}"));
            let angles = Vector::from_iter(frequencies.iter().map(|f| f * position as f64));

            let normed = rms_norm(&x, &part("input_layernorm")[0]);
            let [q, k, v] = ["q", "k", "v"].map(|name| {
                let own = |suffix| {
                    model.tensors.get(&format!("model.layers.{layer}.self_attn.{name}_{suffix}"))
                };
                let product = linear(own("proj.weight").unwrap(), &normed);
                match (own("proj.bias"), own("norm.weight")) {
                    (Some(bias), _) => add(&product, &widen(&bias[0])),
                    (_, Some(gains)) => product
                        .chunks(HEAD_DIM)
                        .flat_map(|head| rms_norm(head, &gains[0]))
                        .collect(),
                    _ => product,
                }
            });
            cache.push((rotate(&k, &angles), v));
            x = add(&x, &linear(part("self_attn.o_proj"), &attend(&rotate(&q, &angles), cache)));

            let normed = rms_norm(&x, &part("post_attention_layernorm")[0]);
            let [gates, ups] =
                ["mlp.gate_proj", "mlp.up_proj"].map(|name| linear(part(name), &normed));
            let inner = gates.iter().zip(ups).map(|(gate, up)| gate / (1.0 + (-gate).exp()) * up);
            x = add(&x, &linear(part("mlp.down_proj"), &Vector::from_iter(inner)));
        }
        let output = model.tensors.get("lm_head.weight").unwrap_or(embedding);
        linear(output, &rms_norm(&x, &tensor("model.norm")[0]))
    };
    tokens.iter().enumerate().map(step).collect()
}

fn attend(queries: &[f64], cache: &[(Vector, Vector)]) -> Vector {
    let mut output = Vector::new();
    for (head, query) in queries.chunks(HEAD_DIM).enumerate() {
        let start = head / (HEADS / KV_HEADS) * HEAD_DIM;
        let score = |key: &Vector| dot(query, &key[start..]) / (HEAD_DIM as f64).sqrt();
        let weights = Vector::from_iter(cache.iter().map(|(key, _)| score(key).exp()));
        for at in start..start + HEAD_DIM {
            let values = Vector::from_iter(cache.iter().map(|(_, value)| value[at]));
            output.push(dot(&weights, &values) / weights.iter().sum::<f64>());
        }
    }
    output
}

fn rotate(heads: &[f64], angles: &[f64]) -> Vector {
    let half = HEAD_DIM / 2;
    let turned = (0..heads.len()).map(|at| {
        let partner = if at % HEAD_DIM < half { -heads[at + half] } else { heads[at - half] };
        heads[at] * angles[at % half].cos() + partner * angles[at % half].sin()
    });
    turned.collect()
}

fn rms_norm(x: &[f64], gains: &[f32]) -> Vector {
    let rms = (dot(x, x) / x.len() as f64 + 1e-3).sqrt();
    x.iter().zip(widen(gains)).map(|(x, gain)| x / rms * gain).collect()
}

fn linear(rows: &[Vec<f32>], x: &[f64]) -> Vector {
    rows.iter().map(|row| dot(&widen(row), x)).collect()
}

pub fn add(a: &[f64], b: &[f64]) -> Vector {
    a.iter().zip(b).map(|(a, b)| a + b).collect()
}

pub fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

fn widen(values: &[f32]) -> Vector {
    values.iter().copied().map(f64::from).collect()
}

//! Text whose right word vectors are known: each line draws on the words of one topic.

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

/// The number of topics, which are named by the letters from `a`.
pub const TOPICS: u8 = 8;

/// Lines of 4 to 12 words such as `c17`, the low numbers being the frequent ones.
pub fn lines(seed: u64, count: usize, words_a_topic: u32) -> String {
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(seed);
    let mut text = String::new();
    for _ in 0..count {
        let topic = char::from(b'a' + rng.random_range(0..TOPICS));
        let words = (0..rng.random_range(4..=12)).map(|_| {
            format!("{topic}{}", (rng.random::<f64>().powi(2) * f64::from(words_a_topic)) as u32)
        });
        text += &(Vec::from_iter(words).join(" ") + "\n");
    }
    text
}

/// The share of the words whose nearest neighbour has their topic. Chance gives an eighth.
pub fn topic_accuracy(words: &[(&str, &[f32])]) -> f64 {
    let dot = |a: &[f32], b: &[f32]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f32>();
    let is_right = |(word, vector): &&(&str, &[f32])| {
        let others = words.iter().filter(|(other, _)| other != word);
        let nearness = others.map(|(other, its)| (dot(vector, its) / dot(its, its).sqrt(), other));
        nearness
            .max_by(|a, b| a.0.total_cmp(&b.0))
            .is_some_and(|(_, other)| other[..1] == word[..1])
    };
    words.iter().filter(is_right).count() as f64 / words.len() as f64
}

//! Random blocks of GGUF's types, and what they stand for, worked out one weight at a time.

use half::{bf16, f16};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

/// Each type's name, its id, and the values and the bytes in a block.
pub const TYPES: [(&str, u32, usize, usize); 11] = [
    ("F32", 0, 1, 4),
    ("F16", 1, 1, 2),
    ("BF16", 30, 1, 2),
    ("Q8_0", 8, 32, 34),
    ("Q4_0", 2, 32, 18),
    ("Q4_1", 3, 32, 20),
    ("Q5_0", 6, 32, 22),
    ("Q5_1", 7, 32, 24),
    ("Q4_K", 12, 256, 144),
    ("Q5_K", 13, 256, 176),
    ("Q6_K", 14, 256, 210),
];

/// One line of [`TYPES`].
pub fn describe(kind: &str) -> (&str, u32, usize, usize) {
    TYPES.into_iter().find(|known| known.0 == kind).unwrap()
}

/// Blocks of so many values, which lie within about ±0.15.
pub fn random(kind: &str, values: usize, seed: u64) -> Vec<u8> {
    let (mut rng, (_, _, block_values, block_bytes)) =
        (Xoshiro256PlusPlus::seed_from_u64(seed), describe(kind));
    // Where each f16 lies, and its size.
    let halves: &[(usize, f32)] = match kind {
        "Q8_0" => &[(0, 1e-3)],
        "Q4_0" => &[(0, 0.016)],
        "Q5_0" => &[(0, 0.008)],
        "Q4_1" => &[(0, 0.016), (2, -0.12)],
        "Q5_1" => &[(0, 0.008), (2, -0.12)],
        "Q4_K" => &[(0, 2e-4), (2, 15e-4)],
        "Q5_K" => &[(0, 1e-4), (2, 15e-4)],
        _ => &[(208, 4e-5)],
    };
    let block = |_| {
        let (weight, mut bytes) = (
            rng.random_range(-0.1..0.1_f32),
            Vec::from_iter((0..block_bytes).map(|_| rng.random::<u8>())),
        );
        match kind {
            "F32" => bytes = weight.to_le_bytes().into(),
            "F16" => bytes = f16::from_f32(weight).to_le_bytes().into(),
            "BF16" => bytes = bf16::from_f32(weight).to_le_bytes().into(),
            _ => {
                for &(at, size) in halves {
                    let half = f16::from_f32(size * (1.0 + weight) * weight.signum());
                    bytes[at..at + 2].copy_from_slice(&half.to_le_bytes());
                }
            }
        }
        bytes
    };
    (0..values / block_values).flat_map(block).collect()
}

/// The values of whole blocks.
pub fn decode(kind: &str, bytes: &[u8]) -> Vec<f32> {
    let (_, _, values, len) = describe(kind);
    bytes.chunks(len).flat_map(|block| (0..values).map(move |at| weight(kind, block, at))).collect()
}

fn weight(kind: &str, block: &[u8], at: usize) -> f32 {
    let half = |byte: usize| f16::from_le_bytes([block[byte], block[byte + 1]]).to_f32();
    let bits = |byte: usize, first: usize, count: usize| {
        f32::from(block[byte] >> first & ((1 << count) - 1))
    };
    let nibble = |start: usize| bits(start + at % 16, at / 16 * 4, 4);
    let fifth = |start: usize| 16.0 * bits(start + at / 8, at % 8, 1);
    match kind {
        "F32" => f32::from_le_bytes(block.try_into().unwrap()),
        "F16" => half(0),
        "BF16" => bf16::from_le_bytes([block[0], block[1]]).to_f32(),
        "Q8_0" => half(0) * f32::from(block[2 + at].cast_signed()),
        "Q4_0" => half(0) * (nibble(2) - 8.0),
        "Q4_1" => half(0) * nibble(4) + half(2),
        "Q5_0" => half(0) * (nibble(6) + fifth(2) - 16.0),
        "Q5_1" => half(0) * (nibble(8) + fifth(4)) + half(2),
        "Q6_K" => {
            let (part, within) = (at / 128, at % 128);
            let low = bits(64 * part + within % 64, within / 64 * 4, 4);
            let high = bits(128 + 32 * part + within % 32, within / 32 * 2, 2);
            half(208) * f32::from(block[192 + at / 16].cast_signed()) * (low + 16.0 * high - 32.0)
        }
        _ => {
            let (group, within) = (at / 32, at % 32);
            let [scale, least] = match group {
                ..4 => [bits(4 + group, 0, 6), bits(8 + group, 0, 6)],
                _ => [0, 4].map(|side| bits(8 + group, side, 4) + 16.0 * bits(group + side, 6, 2)),
            };
            let (start, high) =
                if kind == "Q5_K" { (48, bits(16 + within, group, 1)) } else { (16, 0.0) };
            let code = bits(start + group / 2 * 32 + within, group % 2 * 4, 4) + 16.0 * high;
            half(0) * scale * code - half(2) * least
        }
    }
}

//! Random blocks of GGUF's types, and what they stand for, worked out one weight at a time.

#[path = "../../cpu-kernels/src/blocks/code_books/grids.rs"]
mod grids;

use half::{bf16, f16};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

/// Each type's name, its id, and the values and the bytes in a block.
pub const TYPES: [(&str, u32, usize, usize); 23] = [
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
    ("Q2_K", 10, 256, 84),
    ("Q3_K", 11, 256, 110),
    ("IQ1_S", 19, 256, 50),
    ("IQ1_M", 29, 256, 56),
    ("IQ2_XXS", 16, 256, 66),
    ("IQ2_XS", 17, 256, 74),
    ("IQ2_S", 22, 256, 82),
    ("IQ3_XXS", 18, 256, 98),
    ("IQ3_S", 21, 256, 110),
    ("IQ4_XS", 23, 256, 136),
    ("IQ4_NL", 20, 32, 18),
    ("MXFP4", 39, 32, 17),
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
        "Q6_K" => &[(208, 4e-5)],
        "Q2_K" => &[(80, 3e-3), (82, 5e-3)],
        "Q3_K" => &[(108, 1e-3)],
        "IQ1_S" => &[(0, 8e-3)],
        "IQ2_XXS" | "IQ2_XS" | "IQ2_S" => &[(0, 8e-4)],
        "IQ3_XXS" | "IQ3_S" => &[(0, 3e-4)],
        "IQ4_XS" => &[(0, 3e-5)],
        "IQ4_NL" => &[(0, 1e-3)],
        _ => &[],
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
            "MXFP4" => bytes[0] = 119 + bytes[0] % 3,
            // The top quarter of its f16.
            "IQ1_M" => bytes[55] = bytes[55] & 15 | 0x10,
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
        "Q2_K" => {
            let code = bits(16 + at / 128 * 32 + at % 32, at / 32 % 4 * 2, 2);
            half(80) * bits(at / 16, 0, 4) * code - half(82) * bits(at / 16, 4, 4)
        }
        "Q3_K" => {
            let (piece, low) = (at / 16, bits(32 + at / 128 * 32 + at % 32, at / 32 % 4 * 2, 2));
            let scale = bits(96 + piece % 8, piece / 8 * 4, 4)
                + 16.0 * bits(104 + piece % 4, piece / 4 * 2, 2);
            half(108) * (scale - 32.0) * (low + 4.0 * bits(at % 32, at / 32, 1) - 4.0)
        }
        "MXFP4" => {
            let size = [0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0][nibble(1) as usize % 8];
            2_f32.powi(i32::from(block[0]) - 127) * if nibble(1) < 8.0 { size } else { -size }
        }
        _ if kind.starts_with("IQ") => importance_weight(kind, block, at),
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

fn importance_weight(kind: &str, block: &[u8], at: usize) -> f32 {
    const NON_LINEAR: [i8; 16] =
        [-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113];
    // So many bits, counted from the start of a byte.
    let bits = |byte: usize, first: usize, count: usize| -> usize {
        (0..count)
            .map(|bit| {
                usize::from(block[byte + (first + bit) / 8] >> ((first + bit) % 8) & 1) << bit
            })
            .sum()
    };
    let (unit, slab, octet) = (f16::from_bits(bits(0, 0, 16) as u16).to_f32(), at / 32, at / 8);
    let of_eight = |point: u16| usize::from(point >> (at % 8 * 2) & 3);
    let of_four = |point: u16| usize::from(point >> (at % 4 * 4) & 15);
    let sign = |signs: usize| if signs >> (at % 8) & 1 == 0 { 1.0 } else { -1.0 };
    let sign_of_seven = |signs: usize| sign(signs + 128 * (signs.count_ones() as usize % 2));
    let shifted =
        |point, is_down| of_eight(point) as f32 - 1.0 + if is_down == 1 { -0.125 } else { 0.125 };
    let iq2 = |multiple: usize, point| {
        unit * (multiple as f32 + 0.5) / 4.0 * [8.0, 25.0, 43.0][of_eight(point)]
    };
    match kind {
        "IQ4_NL" => unit * f32::from(NON_LINEAR[bits(2 + at % 16, at / 16 * 4, 4)]),
        "IQ4_XS" => {
            let multiple = (bits(4, 4 * slab, 4) + 16 * bits(2, 2 * slab, 2)) as f32 - 32.0;
            unit * multiple
                * f32::from(NON_LINEAR[bits(8 + 16 * slab + at % 16, at / 16 % 2 * 4, 4)])
        }
        "IQ3_S" => {
            let rank = of_four(grids::IQ3_S[bits(2 + at / 4, 0, 8) + 256 * bits(66, at / 4, 1)]);
            unit * (2 * bits(106, 4 * slab, 4) + 1) as f32
                * (2 * rank + 1) as f32
                * sign(bits(74 + octet, 0, 8))
        }
        "IQ3_XXS" => {
            let size = [4.0, 12.0, 20.0, 28.0, 36.0, 44.0, 52.0, 62.0]
                [of_four(grids::IQ3_XXS[bits(2 + at / 4, 0, 8)])];
            let signs = bits(66 + 4 * slab, octet % 4 * 7, 7);
            unit * (bits(66 + 4 * slab, 28, 4) as f32 + 0.5) / 2.0 * size * sign_of_seven(signs)
        }
        "IQ2_S" => {
            let point = grids::IQ2_S[bits(2 + octet, 0, 8) + 256 * bits(66, 2 * octet, 2)];
            iq2(bits(74, at / 16 * 4, 4), point) * sign(bits(34 + octet, 0, 8))
        }
        "IQ2_XS" => {
            iq2(bits(66, at / 16 * 4, 4), grids::IQ2_XS[bits(2 + 2 * octet, 0, 9)])
                * sign_of_seven(bits(2 + 2 * octet, 9, 7))
        }
        "IQ2_XXS" => {
            let point = grids::IQ2_XXS[bits(2 + 8 * slab + octet % 4, 0, 8)];
            iq2(bits(6 + 8 * slab, 28, 4), point)
                * sign_of_seven(bits(6 + 8 * slab, octet % 4 * 7, 7))
        }
        "IQ1_S" => {
            let point =
                grids::IQ1_S[bits(2 + octet, 0, 8) + 256 * bits(34 + 2 * slab, octet % 4 * 3, 3)];
            unit * (2 * bits(34 + 2 * slab, 12, 3) + 1) as f32
                * shifted(point, bits(34 + 2 * slab, 15, 1))
        }
        _ => {
            let unit = f16::from_bits(
                (0..4).map(|at| bits(48 + 2 * at, 12, 4) << (4 * at)).sum::<usize>() as u16,
            );
            let point = grids::IQ1_S[bits(octet, 0, 8) + 256 * bits(32, 4 * octet, 3)];
            let multiple = 2 * bits(48 + at / 64 * 2, at / 16 % 4 * 3, 3) + 1;
            unit.to_f32() * multiple as f32 * shifted(point, bits(32, 4 * octet + 3, 1))
        }
    }
}

//! SentencePiece's BPE, as in Llama 2 and Mistral: characters are joined into whichever token has
//! the highest score, and those that have no token are spelt in bytes.

use foldhash::HashMap;
use gguf::Value;

use super::merge::{Symbol, merge};
use super::{Model, Token};
use crate::Error;
use crate::files::Metadata;

pub(super) const SPACE: &str = "▁";

pub(super) struct SentencePiece {
    /// Each token's rank by score, and its id.
    by_text: HashMap<Vec<u8>, (u32, u32)>,
    /// The unknown token stands in for any that are missing.
    bytes: [u32; 256],
    adds_space: bool,
}

impl SentencePiece {
    pub fn read(keys: Metadata, tokens: &[Token]) -> Result<Self, Error> {
        let mut scores = keys.optional("scores", Value::as_array)?.into_iter().flatten();
        let (mut by_text, unknown) =
            (HashMap::default(), keys.optional("unknown_token_id", Value::as_integer)?);
        let mut bytes = [unknown.unwrap_or(0); 256];
        for (id, token) in (0..).zip(tokens) {
            let score = scores.next().and_then(|score| score.as_f64()).unwrap_or(0.0);
            by_text.insert(token.text.to_vec(), (rank(score as f32), id));
            if let Some(byte) = byte_of(token.text) {
                bytes[usize::from(byte)] = id;
            }
        }
        let adds_space = keys.optional("add_space_prefix", Value::as_bool)?.unwrap_or(true);
        Ok(Self { by_text, bytes, adds_space })
    }
}

/// A number that falls as the score rises.
fn rank(score: f32) -> u32 {
    // The addition turns -0 into 0.
    let bits = (score + 0.0).to_bits();
    if score < 0.0 { bits } else { bits ^ (u32::MAX >> 1) }
}

/// For a text like `<0x0A>`.
pub(super) fn byte_of(text: &[u8]) -> Option<u8> {
    let digits = text.strip_prefix(b"<0x")?.strip_suffix(b">")?;
    u8::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()
}

impl Model for SentencePiece {
    fn encode(&self, text: &str, ids: &mut Vec<u32>) {
        let start = if self.adds_space && !text.is_empty() { SPACE } else { "" };
        let text = start.to_owned() + &text.replace(' ', SPACE);
        let look_up = |bytes| self.by_text.get(&text.as_bytes()[bytes] as &[u8]).copied();
        let characters = text.char_indices().map(|(at, character)| {
            let bytes = at..at + character.len_utf8();
            Symbol { id: look_up(bytes.clone()).map(|(_, id)| id), bytes }
        });
        for symbol in merge(characters.collect(), |a, b| look_up(a.bytes.start..b.bytes.end)) {
            match symbol.id {
                Some(id) => ids.push(id),
                None => {
                    ids.extend(
                        text[symbol.bytes].bytes().map(|byte| self.bytes[usize::from(byte)]),
                    );
                }
            }
        }
    }

    fn spell(&self, text: &[u8]) -> Vec<u8> {
        with_spaces(text)
    }
}

pub(super) fn with_spaces(text: &[u8]) -> Vec<u8> {
    String::from_utf8_lossy(text).replace(SPACE, " ").into_bytes()
}

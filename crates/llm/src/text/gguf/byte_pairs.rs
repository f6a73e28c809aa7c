//! Byte-level BPE, as in Llama 3 and Qwen: each word's bytes are joined by a list of merges.

use foldhash::HashMap;
use gguf::Value;

use super::merge::{Symbol, merge};
use super::words::{Family, Splitter};
use super::{Model, Role, Token};
use crate::Error;
use crate::files::Metadata;

pub(super) struct BytePairs {
    family: &'static Family,
    splitter: Splitter,
    /// By the bytes that a token stands for.
    ids: HashMap<Vec<u8>, u32>,
    merges: Merges,
}

/// For each pair of ids, its rank and the joined id.
pub(super) type Merges = HashMap<[u32; 2], (u32, u32)>;

/// The `ids` go by what `spell` makes of a token's text.
pub(super) fn read_merges(
    keys: Metadata,
    ids: &HashMap<Vec<u8>, u32>,
    spell: impl Fn(&[u8]) -> Vec<u8>,
) -> Result<Merges, Error> {
    let mut merges = Merges::default();
    for (rank, pair) in (0..).zip(keys.required("merges", Value::as_array)?) {
        let pair = pair.as_str().and_then(|pair| pair.split_once(' '));
        let (left, right) =
            pair.ok_or_else(|| keys.error("merges", "has an entry that is no pair"))?;
        let [left, right] = [left, right].map(|side| spell(side.as_bytes()));
        if let [Some(&a), Some(&b), Some(&joined)] =
            [ids.get(&left), ids.get(&right), ids.get(&[&left[..], &right].concat())]
        {
            merges.entry([a, b]).or_insert((rank, joined));
        }
    }
    Ok(merges)
}

impl BytePairs {
    pub fn read(keys: Metadata, tokens: &[Token]) -> Result<Self, Error> {
        // llama.cpp guesses one for an old file that names none, and warns that results suffer.
        let name = keys.optional("pre", Value::as_str)?.unwrap_or("(the file names none)");
        let family = Family::named(name).map_err(|what| keys.unsupported(what))?;
        let normal = (0..).zip(tokens).filter(|(_, token)| token.role == Role::Normal);
        let ids = HashMap::from_iter(normal.map(|(id, token)| (spell(token.text), id)));
        let merges = read_merges(keys, &ids, spell)?;
        Ok(Self { family, splitter: family.splitter(), ids, merges })
    }

    pub fn family(&self) -> &Family {
        self.family
    }

    fn encode_word(&self, word: &[u8], ids: &mut Vec<u32>) {
        if let Some(&id) = self.ids.get(word).filter(|_| self.family.prefers_whole_words) {
            return ids.push(id);
        }
        let bytes = (0..word.len())
            .map(|at| Symbol { bytes: at..at + 1, id: self.ids.get(&word[at..=at]).copied() });
        let merged = merge(bytes.collect(), |a, b| self.merges.get(&[a.id?, b.id?]).copied());
        ids.extend(merged.filter_map(|symbol| symbol.id));
    }
}

impl Model for BytePairs {
    fn encode(&self, text: &str, ids: &mut Vec<u32>) {
        self.splitter.split(text, &mut |word| self.encode_word(word.as_bytes(), ids));
    }

    fn spell(&self, text: &[u8]) -> Vec<u8> {
        spell(text)
    }
}

/// A vocabulary writes the bytes that have no visible character as those from U+0100 up, in order.
fn spell(text: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::new();
    for character in String::from_utf8_lossy(text).chars() {
        match u32::from(character) {
            same @ ..=0xff => bytes.push(same as u8),
            moved @ 0x100..=0x120 => bytes.push((moved - 0x100) as u8),
            moved @ 0x121..=0x142 => bytes.push((moved - 0x121 + 0x7f) as u8),
            0x143 => bytes.push(0xad),
            _ => bytes.extend(character.to_string().bytes()),
        }
    }
    bytes
}

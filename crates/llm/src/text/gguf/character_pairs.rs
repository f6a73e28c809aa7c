//! Gemma 4's BPE: each line's characters are joined by a list of merges, and those that have no token are
//! spelt in bytes.

use foldhash::HashMap;

use super::byte_pairs::{Merges, read_merges};
use super::merge::{Symbol, merge};
use super::sentence_piece::{SPACE, byte_of, with_spaces};
use super::{Model, Role, Token};
use crate::Error;
use crate::files::Metadata;

pub(super) struct CharacterPairs {
    ids: HashMap<Vec<u8>, u32>,
    merges: Merges,
    bytes: [Option<u32>; 256],
}

impl CharacterPairs {
    pub fn read(keys: Metadata, tokens: &[Token]) -> Result<Self, Error> {
        let (mut ids, mut bytes) = (HashMap::default(), [None; 256]);
        for (id, token) in (0..).zip(tokens).filter(|(_, token)| token.role != Role::Control) {
            ids.insert(token.text.to_vec(), id);
            byte_of(token.text).into_iter().for_each(|byte| bytes[usize::from(byte)] = Some(id));
        }
        Ok(Self { merges: read_merges(keys, &ids, <[u8]>::to_vec)?, ids, bytes })
    }

    fn encode_run(&self, run: &str, ids: &mut Vec<u32>) {
        let id_of = |bytes| self.ids.get(&run.as_bytes()[bytes] as &[u8]).copied();
        if let Some(id) = id_of(0..run.len()).filter(|_| run.starts_with('\n')) {
            return ids.push(id);
        }
        let characters = run.char_indices().map(|(at, character)| {
            let bytes = at..at + character.len_utf8();
            Symbol { id: id_of(bytes.clone()), bytes }
        });
        for symbol in merge(characters.collect(), |a, b| self.merges.get(&[a.id?, b.id?]).copied())
        {
            match symbol.id {
                Some(id) => ids.push(id),
                None => ids
                    .extend(run[symbol.bytes].bytes().filter_map(|it| self.bytes[usize::from(it)])),
            }
        }
    }
}

impl Model for CharacterPairs {
    fn encode(&self, text: &str, ids: &mut Vec<u32>) {
        let text = text.replace(' ', SPACE);
        let mut rest = &text[..];
        while !rest.is_empty() {
            let is_gap = rest.starts_with('\n');
            let run;
            (run, rest) =
                rest.split_at(rest.find(|it| (it == '\n') != is_gap).unwrap_or(rest.len()));
            self.encode_run(run, ids);
        }
    }

    fn spell(&self, text: &[u8]) -> Vec<u8> {
        with_spaces(text)
    }
}

//! A tokenizer in a GGUF file's metadata. It gives the ids that llama.cpp gives.

mod byte_pairs;
mod character_pairs;
mod merge;
mod sentence_piece;
mod special;
mod words;

use aho_corasick::{AhoCorasick, MatchKind};
use gguf::{Gguf, Outline, Value};

use self::byte_pairs::BytePairs;
use self::character_pairs::CharacterPairs;
use self::sentence_piece::SentencePiece;
use super::chat_template::ChatTemplate;
use super::literal::BREAK;
use super::tokenizer::{Failure, Kind, SPECIAL, Vocabulary};
use crate::files::Metadata;
use crate::{Error, Tokenizer};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    Normal,
    /// It shows in no text, and is recognised only in prompts.
    Control,
    /// It is recognised in any text, before that is split.
    Added,
    Unused,
    /// It is spelt like `<0x0A>`.
    Byte,
}

#[derive(Clone, Copy)]
struct Token<'a> {
    text: &'a [u8],
    role: Role,
}

/// What becomes of the text between special tokens.
trait Model: Send + Sync {
    fn encode(&self, text: &str, ids: &mut Vec<u32>);
    /// The bytes that a normal token's text stands for.
    fn spell(&self, text: &[u8]) -> Vec<u8>;
}

struct InGguf {
    model: Box<dyn Model>,
    /// What each token adds to a text.
    spellings: Vec<Vec<u8>>,
    start: Option<u32>,
    added: Finder,
    added_and_control: Finder,
    /// Those after which spaces are dropped.
    swallowing: Vec<u32>,
    /// The control tokens, and those that only llama.cpp's rules make visible, with their names.
    specials: Vec<(u32, String)>,
    drops_breaks: bool,
}

/// Says what is unsupported in the tokenizer, as far as the `outline` shows it.
pub(crate) fn vet(outline: &Outline) -> Result<(), String> {
    match [outline.text("tokenizer.ggml.model"), outline.text("tokenizer.ggml.pre")] {
        [Some("gpt2"), Some(name)] => words::Family::named(name).map(drop),
        [kind, _] => kind.map_or(Ok(()), check_kind),
    }
}

fn check_kind(kind: &str) -> Result<(), String> {
    let known = "llama (SentencePiece), gpt2 (byte-level BPE) and gemma4";
    match kind {
        "llama" | "gpt2" | "gemma4" => Ok(()),
        other => Err(format!("tokenizer {other:.64}: only {known} can be read")),
    }
}

pub(super) fn read(file: &Gguf) -> Result<Tokenizer, Error> {
    let keys = Metadata { file, prefix: "tokenizer.ggml" };
    let kind = keys.required("model", Value::as_str)?;
    check_kind(kind).map_err(|what| keys.unsupported(what))?;
    let mut tokens = read_tokens(keys)?;
    let id = |key| {
        keys.optional(key, |value| {
            value.as_integer().filter(|&id: &u32| (id as usize) < tokens.len())
        })
    };
    let (mut bos, mut eos) = (id("bos_token_id")?, id("eos_token_id")?);
    let (model, usually_starts): (Box<dyn Model>, _) = if kind == "llama" {
        (bos, eos) = (bos.or(Some(1)), eos.or(Some(2)));
        (Box::new(SentencePiece::read(keys, &tokens)?), true)
    } else if kind == "gemma4" {
        (Box::new(CharacterPairs::read(keys, &tokens)?), true)
    } else {
        let model = BytePairs::read(keys, &tokens)?;
        let usually_starts = model.family().usually_starts;
        (Box::new(model), usually_starts)
    };
    // Gemma 4 needs its start token, though the first files say otherwise.
    let starts = keys.optional("add_bos_token", Value::as_bool)?.unwrap_or(usually_starts)
        || kind == "gemma4";

    let stops = [eos, id("eot_token_id")?, id("eom_token_id")?].into_iter().flatten().collect();
    let mut infill = [None; special::INFILL.len()];
    for (named, (key, ..)) in infill.iter_mut().zip(special::INFILL) {
        *named = id(key)?;
    }
    let stop_tokens = special::settle(&mut tokens, stops, infill);

    let named = [("bos_token", bos), ("eos_token", eos)].into_iter().filter_map(|(name, id)| {
        Some((name.to_owned(), String::from_utf8_lossy(tokens.get(id? as usize)?.text).into()))
    });
    let template =
        Metadata { file, prefix: "tokenizer" }.optional("chat_template", Value::as_str)?;
    let template = template.map(|source| ChatTemplate::new(source, file.path().into()));

    let finder =
        |roles| Finder::new(&tokens, roles).map_err(|error| Error::file(file.path(), error));
    let vocabulary = InGguf {
        spellings: tokens.iter().map(|&token| spell(token, &*model)).collect(),
        start: bos.filter(|_| starts),
        added: finder(&[Role::Added])?,
        added_and_control: finder(&[Role::Added, Role::Control])?,
        swallowing: swallowing_tokens(file, &tokens),
        specials: specials(&tokens),
        drops_breaks: false,
        model,
    };
    let template = template.ok_or_else(|| file.path().display().to_string());
    let files = file.paths().map(Into::into).collect();
    Ok(Tokenizer::new(
        vocabulary,
        file.path().into(),
        template,
        named.collect(),
        stop_tokens,
        files,
    ))
}

fn specials(tokens: &[Token]) -> Vec<(u32, String)> {
    let is_special = |it: &Token| {
        it.role == Role::Control || it.role == Role::Added && it.text.starts_with(b"<|")
    };
    let named = (0..).zip(tokens).filter(|(_, it)| is_special(it) && !it.text.is_empty());
    named.filter_map(|(id, token)| Some((id, str::from_utf8(token.text).ok()?.into()))).collect()
}

/// Only Phi-3 has any, and only the model's name tells.
fn swallowing_tokens(file: &Gguf, tokens: &[Token]) -> Vec<u32> {
    let name =
        file.get("general.name").and_then(|name| name.as_str()).unwrap_or_default().to_lowercase();
    let is_phi_3 = name.contains("phi-3") || name.contains("phi3");
    let swallows = |token: &Token| {
        let is_exempt = matches!(token.text, b"<unk>" | b"<s>" | b"<|endoftext|>");
        is_phi_3 && matches!(token.role, Role::Control | Role::Added) && !is_exempt
    };
    (0..).zip(tokens).filter(|(_, token)| swallows(token)).map(|(id, _)| id).collect()
}

fn read_tokens<'a>(keys: Metadata<'a>) -> Result<Vec<Token<'a>>, Error> {
    let mut roles = keys.optional("token_type", Value::as_array)?.into_iter().flatten();
    let token = |text: Value<'a>| {
        let role = match roles.next().and_then(|role| role.as_integer()) {
            Some(2 | 3) => Role::Control,
            Some(4) => Role::Added,
            Some(5) => Role::Unused,
            Some(6_u8) => Role::Byte,
            _ => Role::Normal,
        };
        Some(Token { text: text.as_bytes()?, role })
    };
    keys.required("tokens", |texts| texts.as_array()?.map(token).collect())
}

fn spell(token: Token, model: &dyn Model) -> Vec<u8> {
    match token.role {
        Role::Normal => model.spell(token.text),
        Role::Added => token.text.to_vec(),
        Role::Byte => Vec::from_iter(sentence_piece::byte_of(token.text)),
        Role::Control | Role::Unused => Vec::new(),
    }
}

impl InGguf {
    fn encode_between_specials(&self, text: &str, ids: &mut Vec<u32>) {
        if self.drops_breaks {
            self.model.encode(&text.replace(BREAK, ""), ids);
        } else {
            self.model.encode(text, ids);
        }
    }
}

impl Vocabulary for InGguf {
    fn encode(&self, text: &str, kind: Kind) -> Result<Vec<u32>, Failure> {
        let finder = if kind == Kind::Plain { &self.added } else { &self.added_and_control };
        let (mut ids, mut done) = (Vec::new(), 0);
        while let Some(found) = finder.texts.find(&text[done..]) {
            let id = finder.ids[found.pattern()];
            self.encode_between_specials(&text[done..][..found.start()], &mut ids);
            ids.push(id);
            done += found.end();
            if self.swallowing.contains(&id) {
                done = text.len() - text[done..].trim_ascii_start().len();
            }
        }
        self.encode_between_specials(&text[done..], &mut ids);
        let wants_start = |&start: &u32| {
            kind == Kind::Prompt || kind == Kind::Chat && ids.first() != Some(&start)
        };
        let start = self.start.filter(wants_start);
        Ok(start.into_iter().chain(ids).collect())
    }

    fn decode(&self, tokens: &[u32]) -> Result<String, Failure> {
        let bytes = tokens.iter().filter_map(|&id| self.spellings.get(id as usize)).flatten();
        Ok(String::from_utf8_lossy(&Vec::from_iter(bytes.copied())).into_owned())
    }

    fn spellings(&self) -> Result<Vec<Vec<u8>>, Failure> {
        let mut all = self.spellings.clone();
        for (id, name) in &self.specials {
            if all[*id as usize].is_empty() {
                all[*id as usize] = [&[SPECIAL], name.as_bytes()].concat();
            }
        }
        Ok(all)
    }

    fn drop_breaks(&mut self) -> Result<Vec<String>, Failure> {
        self.drops_breaks = true;
        Ok(self.specials.iter().map(|(_, name)| name.clone()).collect())
    }
}

/// Finds the tokens of some roles in a text.
struct Finder {
    texts: AhoCorasick,
    ids: Vec<u32>,
}

impl Finder {
    fn new(tokens: &[Token], roles: &[Role]) -> Result<Self, aho_corasick::BuildError> {
        // Other bytes could match within a character.
        let is_text = |token: &Token| str::from_utf8(token.text).is_ok_and(|text| !text.is_empty());
        let chosen =
            (0..).zip(tokens).filter(|(_, token)| roles.contains(&token.role) && is_text(token));
        let (ids, texts): (_, Vec<_>) =
            chosen.map(|(id, token): (u32, _)| (id, token.text)).unzip();
        Ok(Self {
            texts: AhoCorasick::builder().match_kind(MatchKind::LeftmostLongest).build(texts)?,
            ids,
        })
    }
}

//! A tokenizer in a GGUF file's metadata. It gives the ids that llama.cpp gives.

mod byte_pairs;
mod merge;
mod sentence_piece;
mod words;

use aho_corasick::{AhoCorasick, MatchKind};
use gguf::{Gguf, Value};

use self::byte_pairs::BytePairs;
use self::sentence_piece::SentencePiece;
use super::chat_template::ChatTemplate;
use super::tokenizer::{Failure, Kind, Vocabulary};
use crate::files::Metadata;
use crate::{Error, Tokenizer};

/// Many files name only one of their stop tokens, so those of these families are known by text.
const STOP_TEXTS: [&str; 7] = [
    "</s>",
    "<|end|>",
    "<|end_of_text|>",
    "<|endoftext|>",
    "<|eom_id|>",
    "<|eot_id|>",
    "<|im_end|>",
];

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
}

pub(super) fn read(file: &Gguf) -> Result<Tokenizer, Error> {
    let keys = Metadata { file, prefix: "tokenizer.ggml" };
    let kind = keys.required("model", Value::as_str)?;
    if !["llama", "gpt2"].contains(&kind) {
        let known = "llama (SentencePiece) and gpt2 (byte-level BPE)";
        return Err(keys.unsupported(format!("tokenizer {kind:.64}: only {known} can be read")));
    }
    let tokens = read_tokens(keys)?;
    let id = |key| {
        keys.optional(key, |value| {
            value.as_integer().filter(|&id: &u32| (id as usize) < tokens.len())
        })
    };
    let (mut bos, mut eos) = (id("bos_token_id")?, id("eos_token_id")?);
    let (model, usually_starts): (Box<dyn Model>, _) = if kind == "llama" {
        (bos, eos) = (bos.or(Some(1)), eos.or(Some(2)));
        (Box::new(SentencePiece::read(keys, &tokens)?), true)
    } else {
        let model = BytePairs::read(keys, &tokens)?;
        let usually_starts = model.family().usually_starts;
        (Box::new(model), usually_starts)
    };
    let starts = keys.optional("add_bos_token", Value::as_bool)?.unwrap_or(usually_starts);

    let is_stop = |token: &Token| {
        token.role != Role::Normal && STOP_TEXTS.iter().any(|text| text.as_bytes() == token.text)
    };
    let known = (0..).zip(&tokens).filter(|(_, token)| is_stop(token)).map(|(id, _)| id);
    let stop_tokens = [eos, id("eot_token_id")?, id("eom_token_id")?]
        .into_iter()
        .flatten()
        .chain(known)
        .collect();

    let named = [("bos_token", bos), ("eos_token", eos)].into_iter().filter_map(|(name, id)| {
        Some((
            name.to_owned(),
            String::from_utf8_lossy(tokens.get(id? as usize)?.text).into_owned(),
        ))
    });
    let template =
        Metadata { file, prefix: "tokenizer" }.optional("chat_template", Value::as_str)?;
    let template =
        template.map(|source| ChatTemplate::new(source, file.path().into(), named.collect()));

    let finder =
        |roles| Finder::new(&tokens, roles).map_err(|error| Error::file(file.path(), error));
    let vocabulary = InGguf {
        spellings: tokens.iter().map(|&token| spell(token, &*model)).collect(),
        start: bos.filter(|_| starts),
        added: finder(&[Role::Added])?,
        added_and_control: finder(&[Role::Added, Role::Control])?,
        model,
    };
    Ok(Tokenizer {
        vocabulary: Box::new(vocabulary),
        path: file.path().into(),
        template: template.ok_or_else(|| file.path().display().to_string()),
        stop_tokens,
        files: file.paths().map(Into::into).collect(),
        context: None,
    })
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

impl Vocabulary for InGguf {
    fn encode(&self, text: &str, kind: Kind) -> Result<Vec<u32>, Failure> {
        let finder = if kind == Kind::Plain { &self.added } else { &self.added_and_control };
        let (mut ids, mut done) = (Vec::new(), 0);
        for found in finder.texts.find_iter(text) {
            self.model.encode(&text[done..found.start()], &mut ids);
            ids.push(finder.ids[found.pattern()]);
            done = found.end();
        }
        self.model.encode(&text[done..], &mut ids);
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

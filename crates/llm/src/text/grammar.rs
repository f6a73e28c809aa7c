//! Holds an answer to a grammar, by llguidance.

use std::sync::Arc;
use std::{fmt, thread};

use llguidance::api::TopLevelGrammar;
use llguidance::toktrie::{ApproximateTokEnv, TokEnv, TokRxInfo, TokTrie};
use llguidance::{Matcher, ParserFactory};

use super::tokenizer::SPECIAL;
use crate::{Error, Tokenizer};

/// llguidance recurses along a schema's references and properties, which no limit on nesting bounds. So it
/// gets a stack that is as deep as all values of the JSON could take it together.
const LEAST_STACK: usize = 8 << 20;
const STACK_FOR_A_VALUE: usize = 32 << 10;
const MOST_VALUES: usize = 10_000;

/// The texts that a [`Request`](crate::Request) may be answered with.
pub struct Grammar(Box<Matcher>);

impl Grammar {
    /// From llguidance's dialect of Lark, in which `%json` takes a JSON schema and `<[7]>` is the
    /// special token 7. Nothing is ever fetched for a `$ref`.
    pub fn new(tokenizer: &Tokenizer, lark: &str) -> Result<Self, Error> {
        let factory = tokenizer.grammars.get_or_init(|| factory(tokenizer));
        let factory = factory.as_ref().map_err(|problem| Error::file(&tokenizer.path, problem))?;
        let values = lark.matches(['{', '[', ',']).count();
        if values > MOST_VALUES {
            let problem = format!(
                "it has {values} commas and opening brackets, and the limit is {MOST_VALUES}"
            );
            return Err(Error::Grammar(problem));
        }
        let compile = || {
            let mut matcher =
                Matcher::new(factory.create_parser(TopLevelGrammar::from_lark(lark.into())));
            // A grammar that allows no text at all shows only here.
            matcher.compute_mask().map(|_| Self(matcher.into())).map_err(failure)
        };
        thread::scope(|scope| {
            let deep = thread::Builder::new().stack_size(LEAST_STACK + STACK_FOR_A_VALUE * values);
            deep.spawn_scoped(scope, compile)
                .map_err(failure)?
                .join()
                .map_err(|_| failure("llguidance gave up"))?
        })
    }

    /// Gives each token that may not come next the logit `f32::MIN`.
    pub(crate) fn rule_out(&mut self, logits: &mut [f32]) -> Result<(), Error> {
        let allowed = self.0.compute_mask_or_eos().map_err(failure)?;
        for (token, logit) in logits.iter_mut().enumerate() {
            if token >= allowed.len() || !allowed.get(token) {
                *logit = f32::MIN;
            }
        }
        Ok(())
    }

    pub(crate) fn advance(&mut self, token: u32) -> Result<(), Error> {
        self.0.consume_token(token).map_err(failure)
    }

    pub(crate) fn is_at_end(&self) -> bool {
        self.0.is_stopped()
    }
}

/// The copy shares no lock with this one, so both can run in one step.
impl Clone for Grammar {
    fn clone(&self) -> Self {
        Self(self.0.deep_clone().into())
    }
}

impl fmt::Debug for Grammar {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Grammar").finish_non_exhaustive()
    }
}

/// Further lines quote the grammar, which the user may not have written.
fn failure(error: impl fmt::Display) -> Error {
    let problem = error.to_string().replace("NoExtensionBias", "no text keeps to it");
    Error::Grammar(problem.lines().next().unwrap_or_default().into())
}

fn factory(tokenizer: &Tokenizer) -> Result<ParserFactory, String> {
    let mut tokens = tokenizer.spellings().clone()?;
    // llguidance needs a stop token, and a model may have none.
    let mut stops = Vec::from_iter(
        tokenizer.stop_tokens.iter().copied().filter(|&id| (id as usize) < tokens.len()),
    );
    if stops.is_empty() {
        stops.push(tokens.len() as u32);
        tokens.push(b"<stop>".into());
    }
    // As plain text, one could end the answer within a string.
    for &stop in &stops {
        let token = &mut tokens[stop as usize];
        if token.first() != Some(&SPECIAL) {
            token.insert(0, SPECIAL);
        }
    }
    let trie = TokTrie::from(&TokRxInfo::new(tokens.len() as u32, stops[0]), &tokens);
    let tokens: TokEnv = Arc::new(ApproximateTokEnv::new(trie.with_eos_tokens(&stops)));
    let mut factory = ParserFactory::new_simple(&tokens).map_err(|error| error.to_string())?;
    factory.quiet().limits_mut().verbose_errors = false;
    Ok(factory)
}

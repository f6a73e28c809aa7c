//! Turns tokens into text one at a time, in whole characters.

use crate::{Error, Tokenizer};

/// Enough of the prompt to hold a whole character.
const PROMPT_TAIL: usize = 4;

/// A token's text depends on what precedes it: it may be part of a character, and some tokenizers
/// drop a leading space. So new tokens are decoded behind the last ones shown.
pub(crate) struct TextStream<'a> {
    tokenizer: &'a Tokenizer,
    window: Vec<u32>,
    /// How many tokens of the window have been shown.
    shown: usize,
}

impl<'a> TextStream<'a> {
    pub(crate) fn after(tokenizer: &'a Tokenizer, prompt: &[u32]) -> Self {
        let window = prompt[prompt.len().saturating_sub(PROMPT_TAIL)..].to_vec();
        Self { tokenizer, shown: window.len(), window }
    }

    /// The text that `token` completes, which may be none.
    pub(crate) fn push(&mut self, token: u32) -> Result<String, Error> {
        self.window.push(token);
        let text = self.unshown()?;
        if text.is_empty() || text.ends_with(char::REPLACEMENT_CHARACTER) {
            return Ok(String::new());
        }
        self.window.drain(..self.shown);
        self.shown = self.window.len();
        Ok(text)
    }

    /// What is held back. An unfinished character becomes U+FFFD.
    pub(crate) fn unshown(&self) -> Result<String, Error> {
        let (shown, new) = self.window.split_at(self.shown);
        let (before, after) = (self.tokenizer.decode(shown)?, self.tokenizer.decode(&self.window)?);
        // Where the window begins within a character, a run of byte tokens is lost as a whole.
        match after.strip_prefix(&before).filter(|text| !text.contains(char::REPLACEMENT_CHARACTER))
        {
            Some(text) => Ok(text.to_owned()),
            None => self.tokenizer.decode(new),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use test_support::made_up_model::{MadeUpModel, Recipe};

    use super::TextStream;
    use crate::Checkpoint;

    #[test]
    fn text_comes_in_whole_characters_wherever_the_prompt_ends() {
        let text = "a naïve 🦀🦀 says 你好 and é €";
        let made_up = MadeUpModel::new(Recipe::default());
        for model in [made_up.path(), Path::new(test_support::REAL_MODEL)] {
            let tokenizer =
                Checkpoint::open(&hub::Hub::from_env(), model).unwrap().tokenizer().unwrap();
            for (prompt, rest) in text.char_indices().map(|(at, _)| text.split_at(at)) {
                let mut stream = TextStream::after(&tokenizer, &tokenizer.encode(prompt).unwrap());
                let tokens = tokenizer.encode(rest).unwrap();
                let pieces = tokens.iter().map(|&token| stream.push(token).unwrap());
                assert_eq!(pieces.collect::<String>(), rest, "after {prompt:?}");
                assert_eq!(stream.unshown().unwrap(), "");
            }

            let mut stream = TextStream::after(&tokenizer, &[]);
            let crab = tokenizer.encode("🦀").unwrap();
            assert!(crab[..2].iter().all(|&token| stream.push(token).unwrap().is_empty()));
            assert_eq!(stream.unshown().unwrap(), "\u{fffd}");
        }
    }
}

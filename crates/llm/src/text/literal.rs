//! Keeps special tokens in users' text from being recognised.
//!
//! Each gets a [`BREAK`] after its first character. That passes through the template, and the vocabulary
//! drops it once it has looked for special tokens. So the text around is encoded as it always is.

use aho_corasick::{AhoCorasick, BuildError};

/// One of Unicode's noncharacters, which are set aside for such use.
pub(super) const BREAK: &str = "\u{fdd0}";

pub(super) struct Breaker(AhoCorasick);

impl Breaker {
    pub fn new(specials: &[String]) -> Result<Self, BuildError> {
        AhoCorasick::new(specials).map(Self)
    }

    pub fn apply(&self, text: &str) -> String {
        let found = self.0.find_overlapping_iter(text);
        let mut places = Vec::from_iter(found.map(|it| text.ceil_char_boundary(it.start() + 1)));
        places.sort_unstable();
        let (mut broken, mut done) = (String::new(), 0);
        for place in places {
            broken.extend([&text[done..place], BREAK]);
            done = place;
        }
        broken + &text[done..]
    }
}

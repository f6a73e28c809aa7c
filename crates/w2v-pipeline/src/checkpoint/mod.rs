//! A run's whole state, from which another can go on.

mod file;
mod passes;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

pub(crate) use self::passes::Passes;
use crate::report::LossHistory;
use crate::text::decode;
use crate::vocabulary::Vocabulary;
use crate::{Error, Mode, Options, Tokenizer};

/// Both matrices, the vocabulary, and where the run stands. See [`Observer::save`].
///
/// [`Observer::save`]: crate::Observer::save
#[derive(Clone, Debug, PartialEq)]
pub struct Checkpoint {
    pub(crate) header: Header,
    pub(crate) vocabulary: Vocabulary,
    /// For each word, its input vector and its output vector.
    pub(crate) values: Vec<f32>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Header {
    /// By the names of their flags. Together with `position`, they fix the learning rate.
    pub settings: serde_json::Map<String, Value>,
    pub corpus_words: u64,
    pub position: Position,
}

/// What has been done so far.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Position {
    /// For the share of each rank that reads.
    pub readers: Vec<Passes>,
    /// After subsampling.
    pub words_trained: u64,
    pub windows: u64,
    pub merge_bytes: u64,
    pub rounds: u64,
    pub seconds: f64,
    pub losses: LossHistory,
}

impl Position {
    pub fn words_read(&self) -> u64 {
        self.readers.iter().map(Passes::words_read).sum()
    }
}

/// Those that a resumed run must share. How the work is spread over ranks may change.
pub(crate) fn settings(options: &Options) -> serde_json::Map<String, Value> {
    let mode = if options.mode == Mode::Cbow { "cbow" } else { "skipgram" };
    let tokenizer = if options.tokenizer == Tokenizer::Words { "words" } else { "whitespace" };
    let Options { dim, window, negative, min_count, sample, epochs, seed, .. } = options;
    // Floats are kept as text, which reads back exactly.
    let settings = json!({
        "mode": mode, "dim": dim, "window": window, "negative": negative, "min-count": min_count,
        "sample": sample.to_string(), "epochs": epochs, "lr": options.first_rate().to_string(),
        "seed": seed, "tokenizer": tokenizer,
    });
    settings.as_object().cloned().unwrap_or_default()
}

impl Checkpoint {
    /// The rounds that have been trained.
    pub fn rounds(&self) -> u64 {
        self.header.position.rounds
    }

    pub(crate) fn check_settings(&self, options: &Options) -> Result<(), Error> {
        let plain = |value: &Value| value.as_str().map_or(value.to_string(), String::from);
        let differences = Vec::from_iter(settings(options).iter().filter_map(|(name, now)| {
            let then = self.header.settings.get(name).unwrap_or(&Value::Null);
            (then != now).then(|| format!("{name} {}, not {}", plain(then), plain(now)))
        }));
        match differences.is_empty() {
            true => Ok(()),
            false => {
                Err(Error::CannotResume(format!("it was made with {}", differences.join("; "))))
            }
        }
    }

    pub(crate) fn check_text(&self, vocabulary: &Vocabulary, words: u64) -> Result<(), Error> {
        let describe = |entry: Option<(&[u8], u64)>| {
            entry.map_or("no more words".into(), |(word, count)| {
                format!("{:?} {count} times", decode(word))
            })
        };
        let [mut then, mut now] = [&self.vocabulary, vocabulary].map(Vocabulary::entries);
        let mut pairs = std::iter::from_fn(|| {
            Some((then.next(), now.next())).filter(|pair| *pair != (None, None))
        });
        let difference = match (self.header.corpus_words, pairs.find(|(then, now)| then != now)) {
            (then, _) if then != words => format!("that had {then} words, and this has {words}"),
            (_, Some((then, now))) => {
                format!("where that had {}, this has {}", describe(then), describe(now))
            }
            (_, None) => return Ok(()),
        };
        Err(Error::CannotResume(format!("it was made from another text: {difference}")))
    }
}

//! A run's whole state, from which another can go on.

mod file;
mod passes;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

pub(crate) use self::passes::Passes;
use crate::report::LossHistory;
use crate::text::decode;
use crate::vocabulary::Vocabulary;
use crate::{Error, Mode, Options, Subwords, Tokenizer};

/// Both matrices, the vocabulary, and where the run stands. See [`Observer::save`].
///
/// [`Observer::save`]: crate::Observer::save
#[derive(Clone, Debug, PartialEq)]
pub struct Checkpoint {
    pub(crate) header: Header,
    pub(crate) vocabulary: Vocabulary,
    /// For each word, its input vector and its output vector, and then each bucket's.
    pub(crate) values: Vec<f32>,
    /// For each word, if the run began from an earlier one.
    pub(crate) earlier_counts: Vec<u64>,
    pub(crate) buckets: Vec<u32>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Header {
    /// By the names of their flags. Together with `position`, they fix the learning rate.
    pub settings: serde_json::Map<String, Value>,
    pub corpus_words: u64,
    pub position: Position,
    #[serde(flatten)]
    pub checksums: Checksums,
}

/// Of what a run is made from, beside its vocabulary.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Checksums {
    /// Of the vocabulary before phrases are joined.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unjoined: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub init: Option<u32>,
}

impl Header {
    pub fn choices(&self) -> (Mode, Tokenizer, Option<Subwords>) {
        let text = |name| self.settings.get(name).and_then(Value::as_str).unwrap_or_default();
        let subwords = || {
            let ((shortest, longest), buckets) =
                (text("subwords").split_once(',')?, text("buckets").parse().ok()?);
            Some(Subwords {
                shortest: shortest.parse().ok()?,
                longest: longest.parse().ok()?,
                buckets,
            })
        };
        let mode = if text("mode") == "cbow" { Mode::Cbow } else { Mode::SkipGram };
        (
            mode,
            if text("tokenizer") == "words" { Tokenizer::Words } else { Tokenizer::Whitespace },
            subwords(),
        )
    }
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
    let mut settings = json!({
        "mode": mode, "dim": dim, "window": window, "negative": negative, "min-count": min_count,
        "sample": sample.to_string(), "epochs": epochs, "lr": options.first_rate().to_string(),
        "seed": seed, "tokenizer": tokenizer,
    });
    if let Some(threshold) = options.phrases {
        settings["phrase-threshold"] = threshold.to_string().into();
    }
    if let Some(Subwords { shortest, longest, buckets }) = options.subwords {
        (settings["subwords"], settings["buckets"]) =
            (format!("{shortest},{longest}").into(), buckets.to_string().into());
    }
    settings.as_object().cloned().unwrap_or_default()
}

pub(crate) fn plain(value: &Value) -> String {
    value.as_str().map_or(value.to_string(), String::from)
}

impl Checkpoint {
    /// The rounds that have been trained.
    pub fn rounds(&self) -> u64 {
        self.header.position.rounds
    }

    /// `init` is the checksum of what the run is given to begin from.
    pub(crate) fn check_settings(&self, options: &Options, init: Option<u32>) -> Result<(), Error> {
        let (then, now) = (&self.header.settings, settings(options));
        let names = now.keys().chain(then.keys().filter(|name| !now.contains_key(*name)));
        let mut differences = Vec::from_iter(names.filter_map(|name| {
            let [then, now] =
                [then, &now].map(|settings| settings.get(name).map_or("none".into(), plain));
            (then != now).then(|| format!("{name} {then}, not {now}"))
        }));
        differences.extend(match (self.header.checksums.init, init) {
            (then, now) if then == now => None,
            (None, _) => Some("no init".into()),
            (_, None) => Some("an init, which must be given again".into()),
            _ => Some("another init".into()),
        });
        match differences.is_empty() {
            true => Ok(()),
            false => {
                Err(Error::CannotResume(format!("it was made with {}", differences.join("; "))))
            }
        }
    }

    pub(crate) fn check_text(
        &self,
        vocabulary: &Vocabulary,
        words: u64,
        unjoined: Option<u32>,
    ) -> Result<(), Error> {
        // A long line is cut in other places on other ranks, and no phrase is joined across a cut.
        if unjoined.is_some() && unjoined == self.header.checksums.unjoined {
            return Ok(());
        }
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

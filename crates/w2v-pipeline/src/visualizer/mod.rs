//! One page that shows a run: written at its end, or served while it goes on.

mod gallery;
mod server;

use base64::Engine;
use serde_json::{Value, json};

pub(crate) use self::gallery::{Gallery, serve_for_rank_0};
pub(crate) use self::server::Server;
use crate::checkpoint;
use crate::ledger::Ledger;
use crate::text::decode;
use crate::vocabulary::Vocabulary;
use crate::{Options, Plan, Role};

const MOST_WORDS: usize = 10_000;
/// Keeps the page near a megabyte.
const MOST_VALUES: usize = 1_000_000;

/// A page of HTML with the loss by round, each rank's work, the settings, a map of frequent words and a search
/// for their neighbours. It makes no request to anywhere else.
#[derive(Clone, Debug)]
pub struct Page {
    /// The JSON that its script draws.
    state: String,
}

impl Page {
    pub(crate) fn words_shown(words: usize, dim: usize) -> usize {
        words.min(MOST_WORDS).min((MOST_VALUES / dim).max(100))
    }

    /// `values` are the vectors of the words that are shown.
    pub(crate) fn new(
        ledger: &Ledger,
        options: &Options,
        vocabulary: &Vocabulary,
        (values, dim): (&[f32], usize),
        has_ended: bool,
    ) -> Self {
        let (progress, seconds) = (ledger.progress(), ledger.own_seconds());
        let ranks = ledger.plan.roles().iter().zip(ledger.activities()).map(|(&role, activity)| {
            let reads = !matches!(role, Role::Dispatcher | Role::Visualizer);
            json!({
                "role": describe(role),
                "wordsPerSecond": reads.then(|| activity.words as f64 / seconds),
                "waited": (role != Role::Visualizer).then(|| activity.waited.min(seconds)),
            })
        });
        let words = vocabulary.words().take(values.len() / dim).map(|word| decode(word.bytes()));
        let state = json!({
            "hasEnded": has_ended, "fractionDone": progress.fraction_done, "rounds": progress.rounds,
            "wordsRead": progress.words, "seconds": progress.seconds, "ownSeconds": seconds,
            "losses": ledger.losses().points(), "ranks": Value::from_iter(ranks),
            "vocabulary": vocabulary.len(), "words": Vec::from_iter(words), "dim": dim,
            "settings": settings(options, ledger.plan),
            "directions": base64::prelude::BASE64_STANDARD.encode(directions(values, dim)),
        });
        Self { state: state.to_string() }
    }

    /// The whole file.
    pub fn html(&self) -> String {
        // Within JSON the escape means the same, and no word can end the element with it.
        html(&self.state.replace('<', r"\u003c"))
    }
}

/// With the state `null`, the page asks its own server for one every second.
fn html(state: &str) -> String {
    let (before, after) =
        include_str!("page.html").split_once("STATE").expect("it has a place for it");
    let after = after.replace("/* SCRIPT */", include_str!("page.js"));
    [before, state, &after].concat()
}

/// By the names of their flags.
fn settings(options: &Options, plan: &Plan) -> Vec<(String, String)> {
    let choice = |value: &dyn std::fmt::Debug| Some(format!("{value:?}").to_lowercase());
    let others = [
        ("text-field", options.text_field.clone()),
        ("init", (plan.earlier_words > 0).then(|| format!("{} words", plan.earlier_words))),
        ("target-loss", options.target_loss.map(|loss| loss.to_string())),
        ("layout", choice(&options.layout)),
        ("merge", choice(&options.merge)),
        ("learner-fraction", Some(options.learner_fraction.to_string())),
        ("rounds-by", choice(&plan.round_end)),
        ("round-batches", Some(plan.round_batches.to_string())),
        ("batch-size", Some(options.batch_size.to_string())),
    ];
    let of_training = checkpoint::settings(options)
        .into_iter()
        .map(|(name, value)| (name, checkpoint::plain(&value)));
    of_training
        .chain(others.into_iter().filter_map(|(name, value)| Some((name.into(), value?))))
        .collect()
}

fn describe(role: Role) -> String {
    match role {
        Role::Fused => "reads and learns".into(),
        Role::Dispatcher => "dispatcher".into(),
        Role::Visualizer => "visualizer".into(),
        Role::Tokenizer(file) => format!("tokenizer of file {}", file + 1),
        Role::Filterer(file) => format!("filterer of file {}", file + 1),
        Role::Batcher(file) => format!("batcher of file {}", file + 1),
        Role::Learner(file) => format!("learner of file {}", file + 1),
    }
}

/// Each vector in signed bytes, at a length of its own. Cosines stay right to about 0.003.
fn directions(values: &[f32], dim: usize) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(values.len());
    for vector in values.chunks(dim) {
        let scale = 127.0 / vector.iter().fold(0.0, |largest: f32, value| largest.max(value.abs()));
        bytes.extend(
            vector
                .iter()
                .map(|value| ((value * scale + 0.5_f32.copysign(*value)) as i8).cast_unsigned()),
        );
    }
    bytes
}

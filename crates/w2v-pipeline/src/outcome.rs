//! From a learner's rows to what a run returns.

use std::cmp::Reverse;

use word_vectors::{FastText, FastTextSettings, Ngrams};

use crate::init::Lineage;
use crate::learning::Setting;
use crate::text::decode;
use crate::{Mode, Options, Page, Summary, Trained, Vectors};

/// `values` are what a learner finishes with. The words are put in the order of their counts in all text so far.
pub(crate) fn assemble(
    Setting { options, vocabulary, rows, .. }: Setting,
    lineage: &Lineage,
    (summary, page): (Summary, Page),
    mut values: Vec<f32>,
) -> Trained {
    let (mut all, dim) = (vocabulary.clone(), usize::from(options.dim.get()));
    all.add_counts(&lineage.counts);
    let mut entries = Vec::from_iter(all.entries().enumerate());
    entries.sort_by_key(|&(word, (_, count))| (Reverse(count), lineage.indices.get(word).copied()));
    let words = entries.iter().map(|(_, (word, _))| decode(word).into_owned()).collect();
    let counts = entries.iter().map(|&(word, _)| vocabulary.counts()[word]).collect();
    let gather = |values: &[f32], sides: usize, side: usize| {
        let mut gathered = Vec::with_capacity(entries.len() * dim);
        entries.iter().for_each(|(word, _)| {
            gathered.extend_from_slice(&values[(sides * word + side) * dim..][..dim]);
        });
        gathered
    };
    let Some(subwords) = options.subwords else {
        let values = if lineage.counts.is_empty() { values } else { gather(&values, 1, 0) };
        return Trained {
            vectors: Vectors(word_vectors::Vectors::new(words, dim, values)),
            summary,
            page,
            counts,
            fasttext: None,
        };
    };
    let [own, outputs] = [0, 1].map(|side| gather(&values, 2, side));
    values.drain(..2 * own.len());
    let model = FastText {
        own: word_vectors::Vectors::new(words, dim, own),
        outputs,
        counts: entries.iter().map(|(_, (_, count))| *count).collect(),
        ngrams: Ngrams::new(subwords, rows.buckets.clone(), values),
        settings: settings(options),
    };
    Trained { vectors: Vectors(model.vectors()), summary, page, counts, fasttext: Some(model) }
}

fn settings(options: &Options) -> FastTextSettings {
    FastTextSettings {
        is_cbow: options.mode == Mode::Cbow,
        window: options.window.get().into(),
        epochs: options.epochs.get().try_into().unwrap_or(i32::MAX),
        min_count: options.min_count.try_into().unwrap_or(i32::MAX),
        negative: options.negative.get().into(),
        sample: options.sample,
    }
}

//! What an earlier run has learned, for a run on new text to start from.

use std::collections::HashSet;
use std::path::Path;

use bytemuck::cast_slice;
use comm::{Comm, Rank};
use word_vectors::{FastText, Subwords, Vectors};

use crate::vocabulary::Vocabulary;
use crate::{Checkpoint, Error, Mode, Options, Tokenizer};

/// A file of vectors has no counts. By Zipf's law, its last word is taken to have occurred so often.
const RAREST_COUNT: u64 = 10;

/// Words with their vectors, from a checkpoint, a fastText model or a file of vectors.
#[derive(Clone, Debug)]
pub struct Init {
    /// With their counts in all earlier text.
    pub(crate) vocabulary: Vocabulary,
    pub(crate) buckets: Vec<u32>,
    /// As in a checkpoint.
    pub(crate) values: Vec<f32>,
    pub(crate) has_outputs: bool,
    subwords: Option<Subwords>,
    mode: Option<Mode>,
    tokenizer: Option<Tokenizer>,
    left_out: usize,
}

impl Init {
    /// The contents tell what it is.
    pub fn read(path: &Path) -> Result<Self, Error> {
        // A pipe can be opened only once.
        let init = if path.is_file() && Checkpoint::is_one(path) {
            Self::from(Checkpoint::read(path)?)
        } else if let Some(model) =
            path.is_file().then(|| FastText::read(path)).transpose()?.flatten()
        {
            let FastText { own, outputs, counts, ngrams, settings } = model;
            let (mut init, (buckets, values)) =
                (Self::of_words(&own, Some(&outputs), counts), ngrams.as_given());
            init.values.extend(values);
            let subwords = Some(ngrams.subwords()).filter(|_| !buckets.is_empty());
            let mode = Some(if settings.is_cbow { Mode::Cbow } else { Mode::SkipGram });
            Self { buckets: buckets.into(), subwords, mode, ..init }
        } else {
            let vectors = Vectors::read(path, usize::MAX)?;
            let words = vectors.words().len() as u64;
            Self::of_words(
                &vectors,
                None,
                (1..=words).map(|rank| RAREST_COUNT * words / rank).collect(),
            )
        };
        match init.vocabulary.len() {
            0 => Err(Error::file(path, "it holds no words")),
            _ if init.dim() > u16::MAX.into() => {
                Err(Error::file(path, "its vectors have over 65,535 dimensions"))
            }
            _ => Ok(init),
        }
    }

    fn of_words(vectors: &Vectors, outputs: Option<&[f32]>, counts: Vec<u64>) -> Self {
        let (dim, mut seen) = (vectors.dim(), HashSet::new());
        let (mut vocabulary, mut values) = (Vocabulary::default(), Vec::new());
        for (index, (word, count)) in vectors.words().iter().zip(counts).enumerate() {
            if seen.insert(word) && vocabulary.push(word.as_bytes(), count) {
                values.extend(vectors.vector(index));
                match outputs {
                    Some(outputs) => values.extend(&outputs[index * dim..][..dim]),
                    None => values.resize(values.len() + dim, 0.0),
                }
            }
        }
        let left_out = vectors.words().len() - vocabulary.len();
        let (buckets, subwords, mode, tokenizer) = Default::default();
        Self {
            vocabulary,
            buckets,
            values,
            has_outputs: outputs.is_some(),
            subwords,
            mode,
            tokenizer,
            left_out,
        }
    }

    /// The length of its vectors.
    pub fn dim(&self) -> usize {
        self.values.len() / (2 * self.vocabulary.len() + self.buckets.len())
    }

    /// Its n-grams, which a run from it must have too.
    pub fn subwords(&self) -> Option<Subwords> {
        self.subwords
    }

    /// What it was trained with, where the file tells.
    pub fn mode(&self) -> Option<Mode> {
        self.mode
    }

    /// Likewise.
    pub fn tokenizer(&self) -> Option<Tokenizer> {
        self.tokenizer
    }

    /// The file's words that were there before, or have over 255 bytes.
    pub fn left_out(&self) -> usize {
        self.left_out
    }

    pub(crate) fn check(&self, options: &Options) -> Result<(), Error> {
        let spell = |subwords: Option<Subwords>| {
            subwords.map_or("no n-grams".into(), |Subwords { shortest, longest, buckets }| {
                format!("n-grams of {shortest} to {longest} characters in {buckets} buckets")
            })
        };
        let problem = match (self.dim(), self.subwords) {
            (dim, _) if dim != usize::from(options.dim.get()) => {
                format!("it has {dim} dimensions, not {}", options.dim)
            }
            (_, own) if own != options.subwords => {
                format!("it has {}, and this run {}", spell(own), spell(options.subwords))
            }
            _ => return Ok(()),
        };
        Err(Error::CannotInit(problem))
    }

    pub(crate) fn checksum(&self) -> u32 {
        self.vocabulary.checksum() ^ crc32fast::hash(cast_slice(&self.values))
    }

    /// Gives all ranks rank 0's words and vectors. Collective.
    pub(crate) fn broadcast(comm: &Comm, own: Option<Self>) -> Result<Option<Self>, Error> {
        let Some(vocabulary) = Vocabulary::broadcast(comm, own.as_ref().map(|it| &it.vocabulary))?
        else {
            return Ok(None);
        };
        let mut sizes = Vec::from_iter(
            own.iter().flat_map(|it| [it.values.len(), usize::from(it.has_outputs)]),
        );
        comm.broadcast(Rank::ROOT, &mut sizes)?;
        let needed = if own.is_some() { 0_usize } else { sizes[0] * size_of::<f32>() };
        let (words, dim) = (vocabulary.len(), sizes[0] / (2 * vocabulary.len()));
        comm.check_memory(needed as u64)?.map_err(|shortfall| Error::DoesNotFit {
            words,
            dim,
            shortfall,
        })?;

        let (mut buckets, mut values) = own.map(|it| (it.buckets, it.values)).unwrap_or_default();
        comm.broadcast(Rank::ROOT, &mut buckets)?;
        comm.broadcast(Rank::ROOT, &mut values)?;
        let (subwords, mode, tokenizer, left_out) = Default::default();
        Ok(Some(Self {
            vocabulary,
            buckets,
            values,
            has_outputs: sizes[1] == 1,
            subwords,
            mode,
            tokenizer,
            left_out,
        }))
    }
}

impl From<Checkpoint> for Init {
    fn from(checkpoint: Checkpoint) -> Self {
        let (mode, tokenizer, subwords) = checkpoint.header.choices();
        let Checkpoint { mut vocabulary, earlier_counts, buckets, values, .. } = checkpoint;
        vocabulary.add_counts(&earlier_counts);
        Self {
            vocabulary,
            buckets,
            values,
            has_outputs: true,
            subwords,
            mode: Some(mode),
            tokenizer: Some(tokenizer),
            left_out: 0,
        }
    }
}

/// How a run's words relate to those of its [`Init`].
#[derive(Default)]
pub(crate) struct Lineage {
    /// For each, its index there.
    pub indices: Vec<Option<usize>>,
    /// For each, its count there, or 0. Both are empty without one.
    pub counts: Vec<u64>,
}

impl Lineage {
    pub fn new(init: &Init, vocabulary: &Vocabulary) -> Self {
        let old =
            foldhash::HashMap::from_iter(init.vocabulary.entries().map(|it| it.0).zip(0_usize..));
        let indices = Vec::from_iter(vocabulary.entries().map(|(word, _)| old.get(word).copied()));
        let counts = indices
            .iter()
            .map(|index| index.map_or(0, |at| init.vocabulary.counts()[at]))
            .collect();
        Self { indices, counts }
    }
}

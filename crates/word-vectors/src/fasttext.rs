//! fastText's `.bin` models, of version 12 or 11. All numbers are little-endian.
//!
//! After the settings come the words with their counts, a matrix with the words' own vectors and then
//! every bucket's, and a matrix of output vectors.

use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};
use std::path::Path;

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use text::{decode, unpacked};

use crate::read::{LONGEST_WORD, make_room};
use crate::{Error, Ngrams, Subwords, Vectors};

pub(crate) const MAGIC: [u8; 4] = 793_712_314_i32.to_le_bytes();
const VERSION: i32 = 12;
const NEGATIVE_SAMPLING: i32 = 2;
const CBOW: i32 = 1;
const SKIP_GRAM: i32 = 2;
const SUPERVISED: i32 = 3;
/// A longer vector is damage.
const LARGEST_DIM: i32 = 1 << 20;

const _: () = assert!(cfg!(target_endian = "little"), "numbers are written as they lie in memory");

/// A model with n-grams, as fastText and gensim's `load_facebook_model` read it.
#[derive(Clone, Debug, PartialEq)]
pub struct FastText {
    /// The words' own vectors, without their n-grams'.
    pub own: Vectors,
    /// Their output vectors, end to end. Those of a model without negative sampling are zeros.
    pub outputs: Vec<f32>,
    /// How often each was seen.
    pub counts: Vec<u64>,
    /// The n-grams' vectors.
    pub ngrams: Ngrams,
    /// How it was trained.
    pub settings: FastTextSettings,
}

/// What a [`FastText`] model tells of its training.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct FastTextSettings {
    /// Or else skip-gram.
    pub is_cbow: bool,
    /// The most words on each side.
    pub window: i32,
    /// The passes over the text.
    pub epochs: i32,
    /// The count under which a word was dropped.
    pub min_count: i32,
    /// The negatives for each word.
    pub negative: i32,
    /// The threshold of subsampling.
    pub sample: f64,
}

impl FastText {
    /// `None` if the file is something else. It may be packed.
    pub fn read(path: &Path) -> Result<Option<Self>, Error> {
        let open = || {
            let (mut file, mut start) = (unpacked(File::open(path)?)?, Vec::new());
            file.by_ref().take(MAGIC.len() as u64).read_to_end(&mut start)?;
            (start == MAGIC).then(|| read(start.as_slice().chain(file), None)).transpose()
        };
        open().map_err(|cause| Error::file(path, cause))
    }

    /// Each word's mean of its own vector and its n-grams'. They cannot answer for unseen words.
    pub fn vectors(&self) -> Vectors {
        composed(self.own.clone(), &self.ngrams)
    }

    /// Likewise, and they can.
    pub(crate) fn into_vectors(self) -> Vectors {
        let vectors = composed(self.own, &self.ngrams);
        Vectors { ngrams: Some(self.ngrams), ..vectors }
    }

    /// `output` needs no buffer.
    pub fn write(&self, output: impl Write) -> io::Result<()> {
        let FastTextSettings { is_cbow, window, epochs, min_count, negative, sample } =
            self.settings;
        let (Subwords { shortest, longest, buckets }, Vectors { words, dim, values, .. }) =
            (self.ngrams.subwords(), &self.own);
        let rows = i32::try_from(words.len() + buckets as usize);
        let rows =
            rows.map_err(|_| io::Error::other("fastText takes at most 2³¹ words and buckets"))?;
        let [count, dim, buckets, shortest, longest] =
            [words.len() as i32, *dim as i32, buckets as i32, shortest as i32, longest as i32];
        let model = if is_cbow { CBOW } else { SKIP_GRAM };

        let mut output = BufWriter::with_capacity(1 << 20, output);
        let mut put =
            |pieces: &[&[u8]]| pieces.iter().try_for_each(|piece| output.write_all(piece));
        let settings = [
            VERSION,
            dim,
            window,
            epochs,
            min_count,
            negative,
            1,
            NEGATIVE_SAMPLING,
            model,
            buckets,
            shortest,
            longest,
            100,
        ];
        put(&[&MAGIC, cast_slice(&settings), &sample.to_le_bytes()])?;
        // No labels, and no pruned buckets.
        put(&[
            cast_slice(&[count, count, 0]),
            cast_slice(&[self.counts.iter().sum::<u64>() as i64, -1]),
        ])?;
        for (word, count) in words.iter().zip(&self.counts) {
            put(&[word.replace('\0', "\u{fffd}").as_bytes(), &[0], &count.to_le_bytes(), &[0]])?;
        }
        put(&[&[0], cast_slice(&[rows, dim].map(i64::from)), cast_slice(values)])?;
        let zeros = vec![0.0; dim as usize];
        for bucket in 0..buckets as u32 {
            put(&[cast_slice(self.ngrams.vector(bucket).unwrap_or(&zeros))])?;
        }
        put(&[&[0], cast_slice(&[count, dim].map(i64::from)), cast_slice(&self.outputs)])?;
        output.flush()
    }
}

fn composed(mut vectors: Vectors, ngrams: &Ngrams) -> Vectors {
    let rows = vectors.words.iter().zip(vectors.values.chunks_mut(vectors.dim));
    rows.for_each(|(word, vector)| ngrams.compose(word, vector));
    vectors
}

/// For queries, which take only the `most_words` first, it leaves out the outputs.
pub(crate) fn read(file: impl Read, most_words: Option<usize>) -> io::Result<FastText> {
    Input(BufReader::with_capacity(1 << 20, file)).model(most_words).map_err(|error| {
        match error.kind() {
            io::ErrorKind::UnexpectedEof => io::Error::other("the fastText model is cut off"),
            _ => error,
        }
    })
}

struct Input<R>(BufReader<R>);

fn require(holds: bool, problem: &str) -> io::Result<()> {
    if holds { Ok(()) } else { Err(io::Error::other(format!("the fastText model {problem}"))) }
}

impl<R: Read> Input<R> {
    fn model(&mut self, most_words: Option<usize>) -> io::Result<FastText> {
        let [_, version] = self.take::<[i32; 2]>()?;
        require(
            (11..=VERSION).contains(&version),
            &format!("has version {version}, and not 11 or 12"),
        )?;
        let [
            dim,
            window,
            epochs,
            min_count,
            negative,
            _,
            loss,
            model,
            buckets,
            shortest,
            longest,
            _,
        ] = self.take::<[i32; 12]>()?;
        let settings = FastTextSettings {
            is_cbow: model == CBOW,
            window,
            epochs,
            min_count,
            negative,
            sample: self.take()?,
        };
        let ([entries, count, _], [_, pruned]) =
            (self.take::<[i32; 3]>()?, self.take::<[i64; 2]>()?);
        let are_sound = (1..=LARGEST_DIM).contains(&dim)
            && (0..=entries).contains(&count)
            && buckets.min(shortest).min(longest) >= 0;
        require(are_sound, "is damaged: its sizes are impossible")?;
        let longest = if version == 11 && model == SUPERVISED { 0 } else { longest };
        let subwords = Subwords {
            shortest: shortest as u32,
            longest: longest as u32,
            buckets: buckets as u32,
        };

        // Labels come after the words.
        let (kept, dim) = (most_words.unwrap_or(usize::MAX).min(count as usize), dim as usize);
        let (mut words, mut counts) = (Vec::new(), Vec::new());
        for _ in 0..entries {
            let mut word = Vec::new();
            self.0.by_ref().take(LONGEST_WORD).read_until(0, &mut word)?;
            let (count, _) = (self.take::<u64>()?, self.take::<u8>()?);
            require(word.pop() == Some(0), "is damaged: a word has no end")?;
            if words.len() < kept {
                words.push(decode(&word).into_owned());
                counts.push(count);
            }
        }
        require(
            pruned <= 0 && self.take::<u8>()? == 0,
            "is quantized, as in a .ftz file: use its .bin or .vec file",
        )?;
        let sizes = [i64::from(count) + i64::from(buckets), dim as i64];
        require(
            self.take::<[i64; 2]>()? == sizes,
            "is damaged: its matrix does not fit its words",
        )?;
        let own = self.rows(count as usize, dim, |row, _| row < kept)?;
        let mut used = Vec::new();
        let values = self.rows(buckets as usize, dim, |bucket, vector| {
            let is_used = longest > 0 && vector.iter().any(|&value| value != 0.0);
            used.extend(is_used.then_some(bucket as u32));
            is_used
        })?;

        let outputs = match most_words {
            Some(_) => Vec::new(),
            None if loss != NEGATIVE_SAMPLING || model == SUPERVISED => vec![0.0; own.len()],
            None => {
                let (_, sizes) = (self.take::<u8>()?, self.take::<[i64; 2]>()?);
                require(
                    sizes == [count.into(), dim as i64],
                    "is damaged: its outputs do not fit its words",
                )?;
                self.rows(kept, dim, |_, _| true)?
            }
        };
        Ok(FastText {
            own: Vectors::new(words, dim, own),
            outputs,
            counts,
            ngrams: Ngrams::new(subwords, used, values),
            settings,
        })
    }

    fn take<T: Pod>(&mut self) -> io::Result<T> {
        let mut value = T::zeroed();
        self.0.read_exact(bytemuck::bytes_of_mut(&mut value)).map(|()| value)
    }

    /// Those of so many that it `keeps`.
    fn rows(
        &mut self,
        count: usize,
        dim: usize,
        mut keeps: impl FnMut(usize, &[f32]) -> bool,
    ) -> io::Result<Vec<f32>> {
        let (mut values, mut vector) = (Vec::new(), vec![0.0_f32; dim]);
        for row in 0..count {
            self.0.read_exact(cast_slice_mut(&mut vector))?;
            if keeps(row, &vector) {
                require(
                    vector.iter().fold(true, |all, value| all & value.is_finite()),
                    "has a vector that is not finite",
                )?;
                make_room(&mut values, dim)?;
                values.extend(&vector);
            }
        }
        Ok(values)
    }
}

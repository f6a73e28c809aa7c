//! fastText's character n-grams, which give any word a vector.

use foldhash::HashMap;

/// fastText's word for the end of a line.
const LINE_END: &str = "</s>";

/// Which n-grams a word has: those of its characters between `<` and `>`, each hashed to a bucket.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Subwords {
    /// The fewest characters.
    pub shortest: u32,
    /// The most.
    pub longest: u32,
    /// The number of buckets.
    pub buckets: u32,
}

impl Subwords {
    /// The buckets of a word's n-grams, each as often as it occurs.
    pub fn buckets_of(self, word: &[u8]) -> Vec<u32> {
        if self.buckets == 0 || word == LINE_END.as_bytes() {
            return Vec::new();
        }
        let framed = [b"<", word, b">"].concat();
        let characters = Vec::from_iter(framed.chunk_by(|_, next| next & 0xc0 == 0x80));
        let mut buckets = Vec::new();
        for first in 0..characters.len() {
            let mut hash = 0x811c_9dc5_u32;
            for (len, character) in (1..=self.longest).zip(&characters[first..]) {
                // FNV-1a, but on signed bytes.
                for &byte in *character {
                    hash = (hash ^ byte.cast_signed() as u32).wrapping_mul(0x0100_0193);
                }
                let is_a_bracket = len == 1 && (first == 0 || first + 1 == characters.len());
                buckets
                    .extend((len >= self.shortest && !is_a_bracket).then_some(hash % self.buckets));
            }
        }
        buckets
    }
}

/// The vectors of some buckets. All others' are zero.
#[derive(Clone, Debug)]
pub struct Ngrams {
    subwords: Subwords,
    buckets: Vec<u32>,
    values: Vec<f32>,
    places: HashMap<u32, u32>,
}

impl Ngrams {
    /// `values` are the vectors of the `buckets`, end to end.
    ///
    /// # Panics
    ///
    /// Unless there are equally many for each.
    pub fn new(subwords: Subwords, buckets: Vec<u32>, values: Vec<f32>) -> Self {
        assert!(values.len().is_multiple_of(buckets.len()));
        Self { subwords, places: buckets.iter().copied().zip(0..).collect(), buckets, values }
    }

    /// How words are cut.
    pub fn subwords(&self) -> Subwords {
        self.subwords
    }

    /// As they were given.
    pub fn as_given(&self) -> (&[u32], &[f32]) {
        (&self.buckets, &self.values)
    }

    /// A bucket's, if it has one.
    pub fn vector(&self, bucket: u32) -> Option<&[f32]> {
        let place = *self.places.get(&bucket)? as usize;
        let dim = self.values.len() / self.buckets.len();
        Some(&self.values[place * dim..][..dim])
    }

    /// Makes a word's own `vector` the mean of that and of its n-grams'.
    pub(crate) fn compose(&self, word: &str, vector: &mut [f32]) {
        let buckets = self.subwords.buckets_of(word.as_bytes());
        for part in buckets.iter().filter_map(|&bucket| self.vector(bucket)) {
            vector.iter_mut().zip(part).for_each(|(sum, value)| *sum += value);
        }
        vector.iter_mut().for_each(|sum| *sum /= (1 + buckets.len()) as f32);
    }
}

/// Whatever the order of their buckets.
impl PartialEq for Ngrams {
    fn eq(&self, other: &Self) -> bool {
        let mut buckets = self.buckets.iter().chain(&other.buckets);
        self.subwords == other.subwords
            && buckets.all(|&bucket| self.vector(bucket) == other.vector(bucket))
    }
}

#[cfg(test)]
mod tests {
    use super::Subwords;

    /// The numbers are those of fastText 0.9.3's `get_subwords`.
    #[test]
    fn the_buckets_are_fasttexts() {
        let subwords = Subwords { shortest: 1, longest: 3, buckets: 1000 };
        assert_eq!(subwords.buckets_of("né".as_bytes()), [655, 143, 553, 165, 737, 777, 781]);
        assert_eq!(subwords.buckets_of(b"</s>"), [0; 0]);
    }
}

//! The messages of a job.
//!
//! Rank 0 deals out [`CHUNK`]s, and gets [`RESULTS`] for each, by the rules of
//! [`comm::Dispatcher`]. Both messages begin with the index of their first image.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use comm::Tag;

use super::Outcome;
use crate::{Class, ImageError, Prediction};

/// Paths, each with its length before it.
pub(super) const CHUNK: Tag<u8> = Tag::new(400);
/// For each image: one more than the number of classes, each class, and the features. Or zero, and the error.
pub(super) const RESULTS: Tag<u8> = Tag::new(401);

pub(super) fn pack_paths(first: usize, paths: &[PathBuf]) -> Vec<u8> {
    let mut message = Writer::default();
    message.number(first);
    paths.iter().for_each(|path| message.bytes(path.as_os_str().as_bytes()));
    message.0
}

pub(super) fn unpack_paths(message: &[u8]) -> (usize, Vec<PathBuf>) {
    Reader(message).list(|message| OsStr::from_bytes(message.bytes()).into())
}

pub(super) fn pack_outcomes(first: usize, outcomes: &[Outcome]) -> Vec<u8> {
    let mut message = Writer::default();
    message.number(first);
    for outcome in outcomes {
        match outcome {
            Ok(Prediction { top, features }) => {
                message.number(top.len() + 1);
                for class in top {
                    message.number(class.index);
                    message.number(class.probability.to_bits() as usize);
                }
                message.bytes(bytemuck::cast_slice(features));
            }
            Err(error) => {
                message.number(0);
                message.bytes(error.0.as_bytes());
            }
        }
    }
    message.0
}

pub(super) fn unpack_outcomes(message: &[u8]) -> (usize, Vec<Outcome>) {
    Reader(message).list(|message| {
        let mark = message.number();
        let top = Vec::from_iter((1..mark).map(|_| Class {
            index: message.number(),
            probability: f32::from_bits(message.number() as u32),
        }));
        match message.bytes() {
            error if mark == 0 => Err(ImageError::new(String::from_utf8_lossy(error))),
            features => Ok(Prediction { top, features: bytemuck::pod_collect_to_vec(features) }),
        }
    })
}

#[derive(Default)]
struct Writer(Vec<u8>);

impl Writer {
    fn number(&mut self, number: usize) {
        self.0.extend((number as u64).to_ne_bytes());
    }

    fn bytes(&mut self, bytes: &[u8]) {
        self.number(bytes.len());
        self.0.extend(bytes);
    }
}

struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    fn take(&mut self, len: usize) -> &'a [u8] {
        self.0.split_off(..len).expect("a `Writer` made the message")
    }

    fn number(&mut self) -> usize {
        bytemuck::pod_read_unaligned::<u64>(self.take(size_of::<u64>())) as usize
    }

    fn bytes(&mut self) -> &'a [u8] {
        let len = self.number();
        self.take(len)
    }

    /// The first index, and items up to the end.
    fn list<T>(mut self, item: impl Fn(&mut Self) -> T) -> (usize, Vec<T>) {
        let first = self.number();
        (first, std::iter::from_fn(|| (!self.0.is_empty()).then(|| item(&mut self))).collect())
    }
}

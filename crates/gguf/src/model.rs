//! A model in one file, or in numbered parts.

use std::path::Path;
use std::sync::Arc;

use crate::part::Part;
use crate::{Error, Problem, Tensor, Value};

/// A model's metadata and tensors.
#[derive(Clone, Debug)]
pub struct Gguf {
    /// The first has the metadata.
    parts: Vec<Arc<Part>>,
}

impl Gguf {
    /// Opens a file. If it is any part of a split model, the others are opened too.
    ///
    /// The files are mapped, so they must not change while they are open: reading from one that
    /// has been cut short ends the process.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, Error> {
        let path = path.as_ref();
        let given = Part::open(path)?;
        let number = |part: &Part, key| part.get(key).and_then(|value| value.as_integer::<usize>());
        let Some(count @ 2..) = number(&given, "split.count") else {
            return Ok(Self { parts: vec![given.into()] });
        };
        let refuse = |path: &Path, problem| {
            Err(Error { path: path.into(), problem: Problem::Split(problem) })
        };
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let names = part_names(&name);
        if names.len() != count {
            let ending = format!("-00001-of-{count:05}.gguf");
            return refuse(
                path,
                format!("this is one of {count} parts, whose names must end like {ending}"),
            );
        }
        let mut parts = Vec::new();
        for (index, name) in names.enumerate() {
            let path = path.with_file_name(name);
            if !path.exists() {
                return refuse(&path, format!("part {} of {count} is missing", index + 1));
            }
            let part = Part::open(&path)?;
            if [number(&part, "split.no"), number(&part, "split.count")] != [index, count].map(Some)
            {
                return refuse(&path, format!("this is not part {} of {count}", index + 1));
            }
            parts.push(Arc::new(part));
        }
        let found: usize = parts.iter().map(|part| part.tensors).sum();
        match number(&parts[0], "split.tensors.count") {
            Some(expected) if expected != found => {
                refuse(path, format!("the parts have {found} tensors, but should have {expected}"))
            }
            _ => Ok(Self { parts }),
        }
    }

    /// The file that has the metadata.
    pub fn path(&self) -> &Path {
        &self.parts[0].path
    }

    /// Those of all parts.
    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        self.parts.iter().map(|part| &*part.path)
    }

    /// The keys of the metadata, in the file's order.
    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.parts[0].keys()
    }

    /// One value of the metadata.
    pub fn get(&self, key: &str) -> Option<Value<'_>> {
        self.parts[0].get(key)
    }

    /// Those of all parts, in order.
    pub fn tensors(&self) -> impl Iterator<Item = Tensor> {
        self.parts.iter().flat_map(|part| part.entries().map(|entry| Tensor::new(part, entry)))
    }
}

/// The names of all parts, for a name like `model-00002-of-00003.gguf`. For any other, that name.
pub fn part_names(name: &str) -> impl ExactSizeIterator<Item = String> {
    let five_digits =
        |text: &str| text.parse::<u16>().ok().filter(|&number| number > 0 && text.len() == 5);
    let split = name.strip_suffix(".gguf").and_then(|name| {
        let (numbered, count) = name.rsplit_once("-of-")?;
        let (stem, number) = numbered.rsplit_once('-')?;
        five_digits(number).and(five_digits(count)).map(|count| (stem, count))
    });
    (1..=split.map_or(1, |(_, count)| count)).map(move |number| match split {
        Some((stem, count)) => format!("{stem}-{number:05}-of-{count:05}.gguf"),
        None => name.to_owned(),
    })
}

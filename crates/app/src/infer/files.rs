//! The arrays' files, and which of a model's inputs and outputs they are for.

use std::fs::File;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use arrays::{Element, Port, to_integer};
use onnx::{Declared, Model};

use crate::cli::{InferArgs, NamedFile};
use crate::launch::RankContext;
use crate::output::Output;

fn names<'a>(declared: impl IntoIterator<Item = &'a Declared>) -> String {
    Vec::from_iter(declared.into_iter().map(|it| it.name.escape_debug().to_string())).join(", ")
}

/// For each of the `files`, its number among the `declared`. Those with no name take what is left, in order.
pub fn matched(flag: &str, files: &[NamedFile], declared: &[Declared]) -> Result<Vec<usize>> {
    let is_named =
        |at: &usize| files.iter().any(|file| file.name.as_ref() == Some(&declared[*at].name));
    let (mut unnamed, mut numbers) = ((0..declared.len()).filter(|at| !is_named(at)), Vec::new());
    for NamedFile { name, path } in files {
        let (all, path) = (names(declared), path.display());
        let number = match name {
            Some(name) => declared.iter().position(|it| it.name == *name).with_context(|| {
                format!("{flag}: {name} is not among the model's ({all}); a path with a = in it needs another before it")
            })?,
            None => unnamed.next().with_context(|| format!("{flag}: {path} is one more than the model has ({all})"))?,
        };
        ensure!(!numbers.contains(&number), "{flag}: {} is named twice", declared[number].name);
        numbers.push(number);
    }
    Ok(numbers)
}

/// From the order of the arguments to the model's.
pub fn in_order<'a>(
    inputs: Vec<Input<'a>>,
    args: &InferArgs,
    model: &Model,
) -> Result<Vec<Input<'a>>> {
    let numbers = matched("--input", &args.input, model.inputs())?;
    let lacking =
        names((0..).zip(model.inputs()).filter(|it| !numbers.contains(&it.0)).map(|it| it.1));
    ensure!(lacking.is_empty(), "--input: the model also needs {lacking}");
    let mut numbered = Vec::from_iter(numbers.into_iter().zip(inputs));
    numbered.sort_by_key(|it| it.0);
    numbered.into_iter().map(|(number, input)| input.for_the(&model.inputs()[number])).collect()
}

pub fn note_unwritten(model: &Model, wanted: &[usize], rank: &RankContext) {
    let others =
        names((0..).zip(model.outputs()).filter(|it| !wanted.contains(&it.0)).map(|it| it.1));
    if !others.is_empty() {
        rank.note(format_args!("note: no --output is given for {others}"));
    }
}

pub struct Input<'a> {
    path: &'a Path,
    reader: npy::Reader,
    values_left: usize,
    /// What the model takes.
    element: Element,
}

impl<'a> Input<'a> {
    pub fn open(path: &'a Path) -> Result<Self> {
        let reader = npy::Reader::open(path).with_context(|| path.display().to_string())?;
        Ok(Self {
            path,
            values_left: reader.shape().iter().product(),
            reader,
            element: Element::Float,
        })
    }

    fn for_the(mut self, declared: &Declared) -> Result<Self> {
        let fits = declared.element == Element::Float || self.reader.keep_integers();
        ensure!(
            fits,
            "{} has {}, and the model takes {declared}",
            self.path.display(),
            self.reader.element()
        );
        Ok(Self { element: declared.element, ..self })
    }

    pub fn shape(&self) -> &[usize] {
        self.reader.shape()
    }

    /// Zeros fill up the last group.
    pub fn read(&mut self, values: &mut [f32]) -> Result<()> {
        let (own, filling) = values.split_at_mut(values.len().min(self.values_left));
        self.values_left -= own.len();
        filling.fill(0.0);
        self.reader.read(own).with_context(|| self.path.display().to_string())?;
        let allowed = match self.element {
            Element::Float => return Ok(()),
            Element::Bool => 0..2,
            Element::Integer { bits, is_signed: true } => -1_i128 << (bits - 1)..1 << (bits - 1),
            Element::Integer { bits, is_signed: false } => 0..1 << bits,
        };
        match own
            .iter()
            .map(|&value| to_integer(value))
            .find(|&integer| !allowed.contains(&integer.into()))
        {
            Some(integer) => bail!(
                "{}: it holds {integer}, and the model takes {}",
                self.path.display(),
                self.element
            ),
            None => Ok(()),
        }
    }
}

pub struct Sink<'a> {
    writer: npy::Writer<&'a File>,
    output: &'a Output<'a>,
    item_len: usize,
    len: usize,
    /// Whether a result can have been held to 32 bits.
    is_wide: bool,
}

impl<'a> Sink<'a> {
    /// Its first axis has so many `entries`, if the inputs are cut along theirs.
    pub fn new(
        file: &'a File,
        output: &'a Output,
        port: &Port,
        entries: Option<usize>,
    ) -> Result<Self> {
        let mut shape = port.shape.clone();
        shape.iter_mut().zip(entries).for_each(|(first, entries)| *first = entries);
        let writer = match port.element {
            Element::Float => npy::Writer::new(file, &shape),
            integers => npy::Writer::of_integers(file, &shape, &integers.to_string()),
        };
        Ok(Self {
            writer: writer.with_context(|| output.cannot_write())?,
            output,
            item_len: port.values(),
            len: shape.iter().product(),
            is_wide: matches!(
                port.element,
                Element::Integer { bits: 64, .. } | Element::Integer { bits: 32, is_signed: false }
            ),
        })
    }

    /// What filled up the last group is dropped.
    pub fn write(&mut self, first_item: usize, values: &[f32]) -> Result<()> {
        let first = first_item * self.item_len;
        let values = &values[..values.len().min(self.len - first)];
        let is_at_the_limit = |&value: &f32| matches!(to_integer(value), i32::MIN | i32::MAX);
        let problem = "integers are computed in 32 bits, and one does not fit";
        ensure!(
            !self.is_wide || !values.iter().any(is_at_the_limit),
            "{}: {problem}",
            self.output.cannot_write()
        );
        self.writer.write_at(first, values).with_context(|| self.output.cannot_write())
    }
}

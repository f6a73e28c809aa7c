//! The arrays' files, and which of a model's inputs and outputs they are for.

use std::fs::File;
use std::io::{self, Seek, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use arrays::{Element, Port, to_integer};
use comm::Comm;
use dealer::{share_input, share_output};
use onnx::{Declared, Model};

use crate::cli::{InferArgs, NamedFile};
use crate::launch::RankContext;
use crate::output::{Begun, cannot_write};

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
pub fn in_order(inputs: Vec<Input>, args: &InferArgs, model: &Model) -> Result<Vec<Input>> {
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

pub struct Input {
    path: PathBuf,
    reader: npy::Reader,
    /// What the model takes.
    element: Element,
}

impl Input {
    pub fn open(path: &Path) -> Result<Self> {
        Self::new(path, File::open(path))
    }

    fn new(path: &Path, file: io::Result<File>) -> Result<Self> {
        let reader = file.map_err(npy::Error::from).and_then(npy::Reader::new);
        let reader = reader.with_context(|| path.display().to_string())?;
        Ok(Self { path: path.into(), reader, element: Element::Float })
    }

    /// Rank 0 gives its `own`, in the model's order, and gets them back. Another rank gets none unless it sees
    /// them all. Collective.
    pub fn share(comm: &Comm, own: Vec<Self>, model: &Model) -> Result<Option<Vec<Self>>> {
        let mut shared = Vec::new();
        for (at, declared) in model.inputs().iter().enumerate() {
            let given =
                own.get(at).and_then(|it| Some((it.path.as_path(), it.reader.seekable_file()?)));
            let opened = share_input(comm, given)?
                .map(|(path, file)| Self::new(&path, Ok(file))?.for_the(declared));
            shared.push(opened.transpose()?);
        }
        Ok(if own.is_empty() { shared.into_iter().collect() } else { Some(own) })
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
    pub fn read(&mut self, items: Range<usize>, values: &mut [f32]) -> Result<()> {
        let first = values.len() / items.len() * items.start;
        let left = self.shape().iter().product::<usize>() - first;
        let (own, filling) = values.split_at_mut(values.len().min(left));
        filling.fill(0.0);
        self.reader.read_at(first, own).with_context(|| self.path.display().to_string())?;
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
    writer: npy::Writer<File>,
    /// The same again.
    file: File,
    path: &'a Path,
    item_len: usize,
    len: usize,
    /// Whether a result can have been held to 32 bits.
    is_wide: bool,
}

fn writer<W: Write + Seek>(
    file: W,
    shape: &[usize],
    element: Element,
) -> io::Result<npy::Writer<W>> {
    match element {
        Element::Float => npy::Writer::new(file, shape),
        integers => npy::Writer::of_integers(file, shape, &integers.to_string()),
    }
}

impl<'a> Sink<'a> {
    /// For rank 0, which has `begun` it, and for each rank that can write to it. Its first axis has so many
    /// `entries`, if the inputs are cut along theirs. Collective.
    pub fn share(
        comm: &Comm,
        (path, begun): (&'a Path, Option<&mut Begun>),
        port: &Port,
        entries: Option<usize>,
    ) -> Result<Option<Self>> {
        let mut shape = port.shape.clone();
        shape.iter_mut().zip(entries).for_each(|(first, entries)| *first = entries);
        let share = || {
            let bytes = writer(io::empty(), &shape, port.element)?.file_len(shape.iter().product());
            let draft = begun.as_ref().and_then(|it| it.path());
            let file = match share_output(comm, draft.as_deref().map(|draft| (draft, bytes)))? {
                None => begun.map(|it| it.file().try_clone()).transpose()?,
                shared => shared,
            };
            anyhow::Ok(file.map(|file| Self::new(file, path, port, &shape)).transpose()?)
        };
        share().with_context(|| cannot_write(path))
    }

    fn new(file: File, path: &'a Path, port: &Port, shape: &[usize]) -> io::Result<Self> {
        Ok(Self {
            writer: writer(file.try_clone()?, shape, port.element)?,
            file,
            path,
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
            cannot_write(self.path)
        );
        self.writer.write_at(first, values).with_context(|| cannot_write(self.path))
    }

    pub fn sync(self) -> Result<()> {
        self.file.sync_data().with_context(|| cannot_write(self.path))
    }
}

//! A tensor in either kind of file.

use std::fmt::Display;
use std::hash::{Hash, Hasher};
use std::ops::Range;

use cpu_kernels::WeightFormat;
use graph::{BoxedError, Storage};
use pretrained::Element;

use super::scaled::Scaled;
use crate::Error;

const SAMPLE_BYTES: usize = 256;

#[derive(Debug)]
pub(crate) enum StoredTensor {
    Safetensors(pretrained::Tensor),
    Scaled(Scaled),
    Gguf { tensor: gguf::Tensor, format: WeightFormat },
}

impl StoredTensor {
    pub fn of_gguf(tensor: gguf::Tensor) -> Result<Self, Error> {
        match Self::format_of(tensor.name(), tensor.kind()) {
            Ok(format) => Ok(Self::Gguf { tensor, format }),
            Err(what) => {
                Err(Error::Unsupported { model: tensor.path().display().to_string(), what })
            }
        }
    }

    /// Of the tensor `name` in a GGUF file, or what is unsupported in it.
    pub fn format_of(name: &str, kind: gguf::TensorType) -> Result<WeightFormat, String> {
        let (kind, names) =
            (kind.to_string(), || WeightFormat::ALL.iter().map(WeightFormat::to_string));
        names().position(|it| it == kind).map(|at| WeightFormat::ALL[at]).ok_or_else(|| {
            format!(
                "type {kind}, in the tensor {name:.64}: only {} can be run",
                Vec::from_iter(names()).join(", ")
            )
        })
    }

    pub fn shape(&self) -> &[usize] {
        match self {
            Self::Safetensors(tensor) => tensor.shape(),
            Self::Scaled(scaled) => &scaled.shape,
            Self::Gguf { tensor, .. } => tensor.shape(),
        }
    }

    /// Converters differ in whether they keep an axis of 1 before the last.
    pub fn check_shape(&self, expected: &[usize]) -> Result<(), Error> {
        let source = if matches!(self, Self::Gguf { .. }) { "the header" } else { "config.json" };
        let lens = |shape: &[usize]| Vec::from_iter(shape.iter().copied().filter(|&len| len != 1));
        match self.shape() {
            actual if actual.last() == expected.last() && lens(actual) == lens(expected) => Ok(()),
            actual => {
                Err(self
                    .error(format!("has the shape {actual:?}, but {source} implies {expected:?}")))
            }
        }
    }

    fn read_rows(&self, rows: Range<usize>, values: &mut [f32]) -> Result<(), Error> {
        let columns = self.shape()[self.shape().len() - 1];
        match self {
            Self::Safetensors(tensor) => {
                return Ok(tensor.read(rows.start * columns, values, &mut Vec::new())?);
            }
            Self::Scaled(scaled) => scaled.read_rows(rows, values)?,
            Self::Gguf { format, .. } => {
                let stored = rows.map_while(|row| self.stored_row(row));
                values
                    .chunks_mut(columns)
                    .zip(stored)
                    .for_each(|(values, stored)| format.decode(stored, values));
            }
        }
        // `fold`, unlike `all`, vectorises.
        let finite = values.iter().fold(true, |finite, value| finite & value.is_finite());
        if finite { Ok(()) } else { Err(self.error("holds a NaN or an infinity")) }
    }

    /// Of a tensor with one axis.
    pub fn vector(&self) -> Result<Vec<f32>, Error> {
        let mut values = vec![0.0; self.shape()[0]];
        self.read_rows(0..1, &mut values).map(|()| values)
    }

    pub fn hash_samples(&self, hasher: &mut impl Hasher) -> Result<(), Error> {
        self.format().hash(hasher);
        let len = match self {
            Self::Safetensors(tensor) | Self::Scaled(Scaled { codes: tensor, .. }) => {
                tensor.byte_len()
            }
            Self::Gguf { tensor, .. } => tensor.bytes().len(),
        };
        let sample = &mut [0; SAMPLE_BYTES][..len.min(SAMPLE_BYTES)];
        let last = len - sample.len();
        for offset in [0, last / 2, last] {
            match self {
                Self::Safetensors(tensor) | Self::Scaled(Scaled { codes: tensor, .. }) => {
                    tensor.read_bytes(offset, sample)?;
                }
                Self::Gguf { tensor, .. } => (tensor.read_at(offset, sample))
                    .map_err(|error| self.error(format!("cannot be read: {error}")))?,
            }
            hasher.write(sample);
        }
        Ok(())
    }

    pub fn error(&self, problem: impl Display) -> Error {
        match self {
            Self::Safetensors(tensor) | Self::Scaled(Scaled { codes: tensor, .. }) => {
                tensor.error(problem).into()
            }
            Self::Gguf { tensor, .. } => {
                Error::file(tensor.path(), format!("the tensor {} {problem}", tensor.name()))
            }
        }
    }
}

impl Storage for StoredTensor {
    fn read(&self, rows: Range<usize>, values: &mut [f32]) -> Result<(), BoxedError> {
        Ok(self.read_rows(rows, values)?)
    }

    fn format(&self) -> WeightFormat {
        match self {
            Self::Gguf { format, .. } => *format,
            Self::Scaled(scaled) => scaled.format(),
            Self::Safetensors(tensor) => match tensor.element() {
                Element::F16 => WeightFormat::F16,
                Element::Bf16 => WeightFormat::Bf16,
                _ => WeightFormat::F32,
            },
        }
    }

    fn stored_row(&self, row: usize) -> Option<&[u8]> {
        let Self::Gguf { tensor, .. } = self else { return None };
        let len = tensor.bytes().len() / tensor.shape().iter().rev().skip(1).product::<usize>();
        Some(&tensor.bytes()[row * len..][..len])
    }

    /// Once it is packed, its mapped pages would count against the rank's memory a second time.
    fn release(&self) {
        if let Self::Gguf { tensor, .. } = self {
            tensor.release();
        }
    }
}

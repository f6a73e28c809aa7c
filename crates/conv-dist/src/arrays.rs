//! A convolution from `.npy` files, checked against each other, to another.

use std::fs::File;
use std::path::{Path, PathBuf};

use comm::Room;
use conv::{Geometry, Layer, Shape, TensorShape};
use npy::{Reader, Writer, shape_text};

use crate::{BoxedError, Error, Leader, Report};

/// What is wrong with the arrays of a convolution.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ArrayError {
    /// One cannot be read, or does not fit the memory.
    #[error("cannot read {}: {cause}", path.display())]
    Unreadable {
        /// Its file.
        path: PathBuf,
        /// Why.
        cause: BoxedError,
    },
    /// One has the wrong axes for its part.
    #[error("{array}, but the {part} takes {takes}")]
    Axes {
        /// Its file and its shape.
        array: String,
        /// `input`, `filter` or `bias`.
        part: &'static str,
        /// What would fit.
        takes: String,
    },
    /// The images and the filters do not fit each other, or the geometry.
    #[error("{images}, and {filters}: {cause}")]
    Misfit {
        /// Their file and their shape.
        images: String,
        /// Likewise.
        filters: String,
        /// What does not fit.
        cause: Box<conv::Error>,
    },
    /// The results cannot be written.
    #[error(transparent)]
    Unwritable(std::io::Error),
}

/// The filters and the bias of an [`ImageFile`], in memory. They can be dropped once they are planned.
#[derive(Debug)]
pub struct Weights {
    shape: Shape,
    filters: Vec<f32>,
    bias: Option<Vec<f32>>,
}

impl Weights {
    /// For [`Leader::new`].
    pub fn layer(&self) -> Result<Layer<'_>, conv::Error> {
        let layer = Layer::new(self.shape, &self.filters)?;
        self.bias.as_ref().map_or(Ok(layer), |bias| layer.with_bias(bias))
    }
}

/// Images that are still to be read.
pub struct ImageFile {
    array: Array,
    results: TensorShape,
}

impl ImageFile {
    /// Checks the arrays' headers, and reads the weights. `on_converted` is told of each file that
    /// holds another type than `float32`, with that type.
    pub fn open(
        [input, filter]: [&Path; 2],
        bias: Option<&Path>,
        geometry: Geometry,
        on_converted: impl Fn(&Path, &str),
    ) -> Result<(Self, Weights), ArrayError> {
        let open = |path: &Path| {
            let reader = Reader::open(path).map_err(|cause| unreadable(path, cause))?;
            if reader.element() != "float32" {
                on_converted(path, reader.element());
            }
            Ok(Array { path: path.into(), reader })
        };
        let (images, filters) = (open(input)?, open(filter)?);
        let input = match *images.reader.shape() {
            [channels, height, width] => [1, channels, height, width],
            [batch, channels, height, width] => [batch, channels, height, width],
            _ => return Err(images.wrong_axes("input", "(N, C, H, W) or (C, H, W)")),
        };
        let filter = <[usize; 4]>::try_from(filters.reader.shape())
            .map_err(|_| filters.wrong_axes("filter", "(K, C, R, S)"))?;
        let shape = Shape::new(input, filter, geometry).map_err(|cause| ArrayError::Misfit {
            images: images.describe(),
            filters: filters.describe(),
            cause: cause.into(),
        })?;
        let bias = bias.map(|path| open(path)?.into_bias(filter[0])).transpose()?;
        let weights = Weights { shape, filters: filters.read_all()?, bias };
        Ok((Self { array: images, results: shape.output() }, weights))
    }

    /// That of the results. One image with no batch axis gives the same.
    pub fn output_shape(&self) -> Vec<usize> {
        <[usize; 4]>::from(self.results)[4 - self.array.reader.shape().len()..].to_vec()
    }

    /// Streams the images through a leader that has their [`Weights`], and writes the results to
    /// `output` as an array. `progress` is told how many are written, on a thread of its own.
    pub fn convolve(
        self,
        leader: &mut Leader,
        output: &File,
        mut progress: impl FnMut(usize) + Send,
    ) -> Result<Report, Error> {
        let mut writer =
            Writer::new(output, &self.output_shape()).map_err(ArrayError::Unwritable)?;
        let (Array { path, mut reader }, image_len, mut done) =
            (self.array, self.results.image_values(), 0);
        let outcome = leader.run(
            |_, values| Ok(reader.read(values).map_err(|cause| unreadable(&path, cause))?),
            |chunk, values| {
                writer.write_at(chunk.start * image_len, values).map_err(ArrayError::Unwritable)?;
                done += chunk.len();
                progress(done);
                Ok(())
            },
        );
        outcome.map_err(|error| match error {
            Error::Stream(cause) => {
                cause.downcast().map_or_else(Error::Stream, |own| Error::Array(*own))
            }
            other => other,
        })
    }
}

struct Array {
    path: PathBuf,
    reader: Reader,
}

impl Array {
    fn describe(&self) -> String {
        format!("{} has the shape {}", self.path.display(), shape_text(self.reader.shape()))
    }

    fn wrong_axes(&self, part: &'static str, takes: impl Into<String>) -> ArrayError {
        ArrayError::Axes { array: self.describe(), part, takes: takes.into() }
    }

    /// Axes of one entry, as in (1, K, 1, 1), change nothing.
    fn into_bias(self, filters: usize) -> Result<Vec<f32>, ArrayError> {
        let shape = self.reader.shape();
        if shape.iter().product::<usize>() != filters
            || shape.iter().any(|&len| len != 1 && len != filters)
        {
            return Err(
                self.wrong_axes("bias", format!("one number for each of the {filters} filter(s)"))
            );
        }
        self.read_all()
    }

    fn read_all(self) -> Result<Vec<f32>, ArrayError> {
        let bytes = self.reader.shape().iter().product::<usize>() * size_of::<f32>();
        Room::now().check(bytes as u64).map_err(|cause| unreadable(&self.path, cause))?;
        self.reader.read_all().map_err(|cause| unreadable(&self.path, cause))
    }
}

fn unreadable(path: &Path, cause: impl Into<BoxedError>) -> ArrayError {
    ArrayError::Unreadable { path: path.into(), cause: cause.into() }
}

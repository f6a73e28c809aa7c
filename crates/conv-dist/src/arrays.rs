//! A convolution from `.npy` files, checked against each other, to another.

use std::fs::File;
use std::path::{Path, PathBuf};

use comm::{Comm, Room};
use conv::{Geometry, Layer, Shape};
use npy::{Reader, shape_text};

use crate::chunks::Chunks;
use crate::files::{Files, Frame, Own};
use crate::party::Party;
use crate::{BoxedError, Device, Error, Padding, Report};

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

/// Rank 0's end of a convolution whose images are still to be read.
#[derive(Debug)]
pub struct FileJob {
    images: Array,
    frame: Frame,
    filters: Vec<f32>,
    bias: Option<Vec<f32>>,
}

impl FileJob {
    /// Checks the arrays' headers, and reads the weights. The `padding` replaces the geometry's own.
    /// `on_converted` is told of each file that holds another type than `float32`, with that type.
    pub fn open(
        [input, filter]: [&Path; 2],
        bias: Option<&Path>,
        (geometry, padding): (Geometry, Padding),
        on_converted: impl Fn(&Path, &str),
    ) -> Result<Self, ArrayError> {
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
        let shape = padding.shape(input, filter, geometry).map_err(|cause| ArrayError::Misfit {
            images: images.describe(),
            filters: filters.describe(),
            cause: cause.into(),
        })?;
        let bias = bias.map(|path| open(path)?.into_bias(filter[0])).transpose()?;
        let frame = Frame { shape, sides: [input[2], input[3]], axes: images.reader.shape().len() };
        Ok(Self { images, frame, filters: filters.read_all()?, bias })
    }

    /// What is computed.
    pub fn shape(&self) -> Shape {
        self.frame.shape
    }

    /// That of the results. One image with no batch axis gives the same.
    pub fn output_shape(&self) -> Vec<usize> {
        self.frame.output_shape()
    }

    /// Writes the results to `output` as an array, while every other rank is a [`Follower`](crate::Follower).
    /// If that file is new and empty, its `path` lets them write to it too. `progress` is told the share that is done.
    pub fn run(
        self,
        comm: &Comm,
        devices: Vec<Device>,
        (output, path): (&File, Option<&Path>),
        mut progress: impl FnMut(f64),
    ) -> Result<Report, Error> {
        let Self { images: Array { path: input, mut reader }, frame, filters, bias } = self;
        let chunks = Chunks::in_bands(frame.shape, comm.size());
        if chunks.bands() > 1 {
            let image = frame.shape.input().image_values() * size_of::<f32>();
            let to_turn = if reader.is_fortran() { image.saturating_mul(3) } else { 0 };
            Room::now().check(to_turn as u64).map_err(|cause| unreadable(&input, cause))?;
            reader = reader.into_seekable().map_err(|cause| unreadable(&input, cause))?;
        }
        let layer = Layer::new(frame.shape, &filters)?;
        let layer = bias.as_ref().map_or(Ok(layer), |bias| layer.with_bias(bias))?;
        let party = Party::gather(comm, Some((&layer, chunks, Some(frame))), devices)?;
        drop(filters);

        let files = Files::share(comm, frame, Some(Own { input, reader, output, path }))?;
        let mut seated = party.seat(files.access())?;
        let (mut report, mut done) = (seated.report(), 0);
        seated.run_on(files, |rank, chunk| {
            report.count(&chunks, rank, chunk);
            done += 1;
            progress(done as f64 / chunks.count() as f64);
        })?;
        Ok(report)
    }
}

#[derive(Debug)]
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

pub(crate) fn unreadable(path: &Path, cause: impl Into<BoxedError>) -> ArrayError {
    ArrayError::Unreadable { path: path.into(), cause: cause.into() }
}

//! The arrays that `conv` reads, checked against each other.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use comm::Room;
use conv::{Layer, Shape, TensorShape};
use npy::{Reader, shape_text};

use crate::cli::ConvArgs;
use crate::launch::RankContext;

pub struct Weights {
    shape: Shape,
    filters: Vec<f32>,
    bias: Option<Vec<f32>>,
}

impl Weights {
    pub fn layer(&self) -> Result<Layer<'_>> {
        let layer = Layer::new(self.shape, &self.filters)?;
        Ok(self.bias.as_ref().map_or(Ok(layer), |bias| layer.with_bias(bias))?)
    }
}

/// The images, which are still to be read, and the rest.
pub fn open(args: &ConvArgs, rank: &RankContext) -> Result<(Reader, Weights)> {
    let (images, filters) = (array(&args.input, rank)?, array(&args.filter, rank)?);
    let input = match *images.shape() {
        [channels, height, width] => [1, channels, height, width],
        [batch, channels, height, width] => [batch, channels, height, width],
        _ => {
            bail!("{}, but --input takes (N, C, H, W) or (C, H, W)", describe(&args.input, &images))
        }
    };
    let Ok(filter) = <[usize; 4]>::try_from(filters.shape()) else {
        bail!("{}, but --filter takes (K, C, R, S)", describe(&args.filter, &filters));
    };
    let shape = Shape::new(input, filter, args.flags.geometry()).with_context(|| {
        format!("{}, and {}", describe(&args.input, &images), describe(&args.filter, &filters))
    })?;

    let bias = args.bias.as_deref().map(|path| bias(path, filter[0], rank)).transpose()?;
    let filter_bytes = TensorShape::from(filter).values() as u64 * size_of::<f32>() as u64;
    Room::now().check(filter_bytes).with_context(|| cannot_read(&args.filter))?;
    let filters = filters.read_all().with_context(|| cannot_read(&args.filter))?;
    Ok((images, Weights { shape, filters, bias }))
}

fn bias(path: &Path, filters: usize, rank: &RankContext) -> Result<Vec<f32>> {
    let bias = array(path, rank)?;
    // Axes of one entry, as in (1, K, 1, 1), change nothing.
    let (len, longest) = (bias.shape().iter().product::<usize>(), bias.shape().iter().max());
    ensure!(
        len == filters && longest.is_none_or(|&longest| longest == len),
        "{}, but --bias takes one number for each of the {filters} filter(s)",
        describe(path, &bias),
    );
    bias.read_all().with_context(|| cannot_read(path))
}

fn array(path: &Path, rank: &RankContext) -> Result<Reader> {
    let reader = Reader::open(path).with_context(|| cannot_read(path))?;
    if reader.element() != "float32" {
        let (path, element) = (path.display(), reader.element());
        rank.note(format_args!("note: {path} holds {element}, which is converted to float32"));
    }
    Ok(reader)
}

fn describe(path: &Path, array: &Reader) -> String {
    format!("{} has the shape {}", path.display(), shape_text(array.shape()))
}

pub fn cannot_read(path: &Path) -> String {
    format!("cannot read {}", path.display())
}

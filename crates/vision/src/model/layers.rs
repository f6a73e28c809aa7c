//! A ResNet's layers, from its tensors.

use conv::{Activation, Geometry, Pooling, Shape, TensorShape};
use graph::Parameter;
use pretrained::Tensors;

use super::naming::{Names, Naming};
use super::stored;
use crate::Error;

/// PyTorch's default, which neither library changes or stores.
const NORM_EPSILON: f64 = 1e-5;

/// All shapes are those of one image, and fit together.
#[derive(Debug)]
pub(crate) struct Layers {
    pub stem: Vec<Unit>,
    pub pooling: Pooling,
    pub blocks: Vec<Block>,
    /// A 1×1 convolution of the pooled features.
    pub classifier: Unit,
}

#[derive(Debug)]
pub(crate) struct Block {
    /// With none, the input is added as it is.
    pub shortcut: Vec<Unit>,
    /// The shortcut joins the last, before its activation.
    pub units: Vec<Unit>,
}

/// A convolution, and the batch norm after it.
#[derive(Debug)]
pub(crate) struct Unit {
    pub shape: Shape,
    /// One row.
    pub filters: Parameter,
    pub factors: Vec<f32>,
    pub bias: Vec<f32>,
    pub activation: Activation,
}

impl Layers {
    pub(super) fn read(
        model: &str,
        tensors: Tensors,
        naming: Naming,
        image: TensorShape,
    ) -> Result<Self, Error> {
        let mut reader = Reader { model, tensors, naming };
        let names = naming.stem(&reader.tensors);
        let stem = reader.chain(&names, image, 0, 2)?;
        let pooling = Pooling::new([3; 2], [2; 2], [1; 2])?;
        let mut shape = pooling.output(output(&stem, image))?;

        let (mut blocks, mut stage, mut index) = (Vec::new(), 0, 0);
        loop {
            match reader.block(stage, index, shape)? {
                Some(block) => {
                    (shape, index) = (output(&block.units, shape), index + 1);
                    blocks.push(block);
                }
                None if index > 0 => (stage, index) = (stage + 1, 0),
                None => break,
            }
        }
        // Such as those of squeeze-and-excitation. Without them the results would be wrong.
        let is_known = |name: &&str| {
            name.ends_with(".num_batches_tracked") || name.starts_with(naming.classifier())
        };
        if let Some(name) = reader.tensors.names().find(|name| !is_known(name)) {
            let what = format!("tensor {name}, for which a ResNet has no place");
            return Err(Error::Unsupported { model: model.into(), what });
        }
        Ok(Self { stem, pooling, blocks, classifier: reader.classifier(shape.channels)? })
    }
}

fn output(units: &[Unit], input: TensorShape) -> TensorShape {
    units.last().map_or(input, |unit| unit.shape.output())
}

struct Reader<'a> {
    model: &'a str,
    tensors: Tensors,
    naming: Naming,
}

impl Reader<'_> {
    fn block(
        &mut self,
        stage: usize,
        index: usize,
        input: TensorShape,
    ) -> Result<Option<Block>, Error> {
        let naming = self.naming;
        let names = (0..3).map(|unit| naming.unit(stage, index, unit));
        let names = Vec::from_iter(names.take_while(|names| names.are_in(&self.tensors)));
        let Some(last) = names.last() else { return Ok(None) };
        let stride = naming.stride(stage, index);
        let units = self.chain(&names, input, naming.striding_unit(names.len()), stride)?;
        let shortcut = match naming.shortcut(stage, index, &self.tensors) {
            None => Vec::new(),
            Some((names, true)) if stride > 1 => {
                let pooling =
                    average_pooling(input, stride).map_err(self.misfit(&names.convolution))?;
                let unit = self.unit(&names, pooling.shape.output(), 1, Activation::Identity)?;
                vec![pooling, unit]
            }
            Some((names, _)) => vec![self.unit(&names, input, stride, Activation::Identity)?],
        };
        let (expected, actual) = (output(&units, input), output(&shortcut, input));
        if expected != actual {
            let mismatch = conv::Error::Mismatch { what: "shortcut", expected, actual };
            return Err(self.misfit(&last.convolution)(mismatch));
        }
        Ok(Some(Block { shortcut, units }))
    }

    /// Units that feed each other. Number `striding` has the `stride`.
    fn chain(
        &mut self,
        names: &[Names],
        input: TensorShape,
        striding: usize,
        stride: usize,
    ) -> Result<Vec<Unit>, Error> {
        let mut units = Vec::new();
        for (index, names) in names.iter().enumerate() {
            let stride = if index == striding { stride } else { 1 };
            units.push(self.unit(names, output(&units, input), stride, Activation::Relu)?);
        }
        Ok(units)
    }

    fn unit(
        &mut self,
        Names { convolution, norm }: &Names,
        input: TensorShape,
        stride: usize,
        activation: Activation,
    ) -> Result<Unit, Error> {
        let tensor = self.tensors.take(&format!("{convolution}.weight"))?;
        let Ok(filter @ [count, channels, rows, columns]) = <[usize; 4]>::try_from(tensor.shape())
        else {
            return Err(tensor
                .error(format!("has the shape {:?}, not four axes", tensor.shape()))
                .into());
        };
        let geometry = (Geometry::default().with_stride([stride; 2]))
            .with_padding([rows / 2, columns / 2])
            .with_groups((input.channels / channels.max(1)).max(1));
        let shape = Shape::new(input, filter, geometry).map_err(self.misfit(convolution))?;

        let mut part = |name| self.tensor(&format!("{norm}.{name}"), &[count]);
        let (scale, mut bias) = (part("weight")?, part("bias")?);
        let (mean, variance) = (part("running_mean")?, part("running_var")?);
        let mut factors = Vec::new();
        for index in 0..count {
            let factor =
                f64::from(scale[index]) / (f64::from(variance[index]) + NORM_EPSILON).sqrt();
            if !factor.is_finite() {
                return Err(tensor
                    .error(format!("is followed by a negative variance in {norm}"))
                    .into());
            }
            factors.push(factor as f32);
            bias[index] = (f64::from(bias[index]) - f64::from(mean[index]) * factor) as f32;
        }
        // Damage is to show now, though they are not kept.
        tensor.read_all()?;
        Ok(Unit {
            shape,
            filters: stored::parameter(convolution, tensor),
            factors,
            bias,
            activation,
        })
    }

    fn classifier(&mut self, features: usize) -> Result<Unit, Error> {
        let name = self.naming.classifier();
        let bias = self.tensors.take(&format!("{name}.bias"))?.read_all()?;
        let filters = self.tensor(&format!("{name}.weight"), &[bias.len(), features])?;
        let shape =
            Shape::new([1, features, 1, 1], [bias.len(), features, 1, 1], Geometry::default());
        Ok(Unit {
            shape: shape.map_err(self.misfit(name))?,
            filters: Parameter::vector(name, filters),
            factors: vec![1.0; bias.len()],
            bias,
            activation: Activation::Identity,
        })
    }

    fn tensor(&mut self, name: &str, shape: &[usize]) -> Result<Vec<f32>, Error> {
        let tensor = self.tensors.take(name)?;
        match tensor.shape() {
            actual if actual == shape => Ok(tensor.read_all()?),
            actual => Err(tensor
                .error(format!("has the shape {actual:?}, where {shape:?} is needed"))
                .into()),
        }
    }

    fn misfit(&self, layer: &str) -> impl FnOnce(conv::Error) -> Error + use<> {
        let (model, layer) = (self.model.to_owned(), layer.to_owned());
        |error| Error::Misfit { model, layer, error: error.into() }
    }
}

/// As a convolution of each channel with equal weights, which every backend has.
fn average_pooling(input: TensorShape, side: usize) -> Result<Unit, conv::Error> {
    let (channels, taps) = (input.channels, side * side);
    let geometry = Geometry::default().with_stride([side; 2]).with_groups(channels);
    Ok(Unit {
        shape: Shape::new(input, [channels, 1, side, side], geometry)?,
        filters: Parameter::vector("average", vec![1.0; channels * taps]),
        factors: vec![1.0 / taps as f32; channels],
        bias: vec![0.0; channels],
        activation: Activation::Identity,
    })
}

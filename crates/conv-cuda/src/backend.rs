//! The backend trait, on one GPU.
#![expect(unsafe_code)]

use std::sync::Arc;

use conv::{Backend, Layer, Pooling, TensorShape};

use crate::kernels::{Kernel, LANES, Launcher, Problem};
use crate::plan::{CudaPlan, choose};
use crate::tiles::{F32_TILES, TF32_TILES};
use crate::transfer::Direction;
use crate::{Error, Gpu, Precision, self_check};
use cuda::{Buffer, Context, Stream};

/// In floats of input and output together.
const LONGEST_CHUNK: usize = 16 << 20;

/// The matrix products that are compiled.
fn kernels(precision: Precision) -> Vec<Kernel> {
    match precision {
        Precision::Tf32 => TF32_TILES.map(Kernel::Tf32).into(),
        _ => F32_TILES.map(Kernel::F32).into(),
    }
}

/// Convolves on one GPU.
///
/// On its first use, each kernel runs a small case. If that differs from the reference, the kernel
/// is refused.
#[derive(Debug)]
pub struct CudaBackend {
    launcher: Launcher,
    precision: Precision,
    uploads: Direction,
    downloads: Direction,
    /// For the input and the output of a chunk.
    chunk: [Option<Buffer>; 2],
    /// The most floats in both together.
    pub(crate) longest_chunk: usize,
    trusted: Vec<Kernel>,
    /// Used for every matrix product, whatever the best tile would be.
    forced: Option<Kernel>,
}

/// A tensor of [`CudaBackend`].
#[derive(Debug)]
pub struct CudaTensor {
    shape: TensorShape,
    quads: Arc<Buffer>,
}

impl CudaTensor {
    /// At the start of a buffer that other kernels use too: as image, quad, row and column, where a
    /// quad has four channels. The lanes past the last channel must be zero.
    ///
    /// # Panics
    ///
    /// If the buffer is too small.
    pub fn within(quads: &Arc<Buffer>, shape: TensorShape) -> Self {
        assert!(floats(shape) <= quads.capacity());
        Self { shape, quads: Arc::clone(quads) }
    }
}

/// With the channels filled up to whole quads.
fn floats(shape: TensorShape) -> usize {
    TensorShape { channels: shape.channels.next_multiple_of(LANES), ..shape }.values()
}

impl CudaBackend {
    /// Fails if the GPU is too old for `precision`.
    pub fn new(gpu: &Gpu, precision: Precision) -> Result<Self, Error> {
        gpu.supports(precision)?;
        let context = Context::new(gpu)?;
        Ok(Self {
            precision,
            uploads: Direction::new(&context)?,
            downloads: Direction::new(&context)?,
            chunk: [None, None],
            // A chunk lies on the GPU three times, and other ranks may share that.
            longest_chunk: LONGEST_CHUNK.min(context.free_bytes()? / size_of::<f32>() / 16),
            trusted: Vec::new(),
            forced: None,
            launcher: Launcher::new(context)?,
        })
    }

    /// Where its kernels run, for others that go between them.
    pub fn queue(&self) -> (&Arc<Context>, &Arc<Stream>) {
        (&self.launcher.context, &self.launcher.stream)
    }

    /// For tuning: the names of the matrix products' tiles, as pixels by filters.
    pub fn tiles(&self) -> Vec<String> {
        let tiles = kernels(self.precision).into_iter().filter_map(Kernel::tile);
        tiles.map(|tile| tile.to_string()).collect()
    }

    /// For tuning: later plans take this one of the [tiles](Self::tiles), whichever would be best.
    pub fn force_tile(&mut self, name: &str) -> Result<(), Error> {
        let tiles = self.tiles();
        let Some(index) = tiles.iter().position(|tile| tile == name) else {
            return Err(Error::NoSuchTile { name: name.into(), known: tiles.join(", ") });
        };
        self.forced = Some(kernels(self.precision)[index]);
        Ok(())
    }

    fn trust(&mut self, kernel: Kernel) -> Result<(), conv::Error> {
        if self.trusted.contains(&kernel) {
            return Ok(());
        }
        let case = self_check::case(kernel)?;
        let case = if matches!(kernel, Kernel::Tf32(_)) {
            case.within(self.precision.tolerance())
        } else {
            case
        };
        // The case comes back here, and must then be let through.
        self.trusted.push(kernel);
        let forced = self.forced.replace(kernel);
        let outcome = case.check(self);
        self.forced = forced;
        outcome.map(drop).map_err(|failure| {
            self.trusted.retain(|&trusted| trusted != kernel);
            match failure {
                conv::conformance::Failure::Backend(error) => error,
                other => Error::SelfCheck {
                    gpu: self.name(),
                    kernel: kernel.name(),
                    problem: other.to_string(),
                }
                .into(),
            }
        })
    }

    fn pool(
        &mut self,
        kernel: Kernel,
        mut problem: Problem,
        input: &CudaTensor,
        output: &CudaTensor,
    ) -> Result<(), conv::Error> {
        self.trust(kernel)?;
        let context = &self.launcher.context;
        (problem.input, problem.output) =
            (input.quads.address(context)?, output.quads.address(context)?);
        // SAFETY: the problem has the sizes of these tensors.
        Ok(unsafe { self.launcher.launch(kernel, problem) }?)
    }
}

impl Backend for CudaBackend {
    type Tensor = CudaTensor;
    type Plan = CudaPlan;

    fn name(&self) -> String {
        self.launcher.context.gpu().to_string()
    }

    fn allocate(&mut self, shape: TensorShape) -> Result<CudaTensor, conv::Error> {
        shape.check("tensor")?;
        Ok(CudaTensor { shape, quads: Buffer::new(&self.launcher.context, floats(shape))?.into() })
    }

    fn upload(&mut self, values: &[f32], tensor: &mut CudaTensor) -> Result<(), conv::Error> {
        tensor.shape.check_len(values.len())?;
        if !values.is_empty() {
            // SAFETY: the lengths agree.
            unsafe {
                self.uploads.upload(&mut self.launcher, values, tensor.shape, &tensor.quads)?;
            }
        }
        Ok(())
    }

    fn download(&mut self, tensor: &CudaTensor, values: &mut [f32]) -> Result<(), conv::Error> {
        tensor.shape.check_len(values.len())?;
        if !values.is_empty() {
            // SAFETY: the buffer was made for this shape.
            let ticket = unsafe {
                self.downloads.start_download(&mut self.launcher, &tensor.quads, tensor.shape)?
            };
            self.downloads.end_download(ticket, values)?;
        }
        Ok(())
    }

    fn plan(&mut self, layer: &Layer) -> Result<CudaPlan, conv::Error> {
        let best =
            choose(layer.shape(), self.precision, self.launcher.context.gpu().multiprocessors());
        let kernel =
            self.forced.filter(|forced| forced.tile().and(best.tile()).is_some()).unwrap_or(best);
        self.trust(kernel)?;
        Ok(CudaPlan::new(layer, kernel, &self.launcher)?)
    }

    fn describe(&self, plan: &CudaPlan) -> String {
        match plan.splits {
            1 => plan.kernel.name(),
            splits => format!("{} in {splits} splits", plan.kernel.name()),
        }
    }

    fn convolve(
        &mut self,
        plan: &CudaPlan,
        input: &CudaTensor,
        residual: Option<&CudaTensor>,
        output: &mut CudaTensor,
    ) -> Result<(), conv::Error> {
        plan.shape.check_tensors(input.shape, residual.map(|tensor| tensor.shape), output.shape)?;
        let buffers = (&*input.quads, residual.map(|tensor| &*tensor.quads), &*output.quads);
        // SAFETY: the tensors' shapes are the plan's.
        Ok(unsafe { plan.launch(&mut self.launcher, buffers, input.shape.batch) }?)
    }

    fn convolve_host(
        &mut self,
        plan: &CudaPlan,
        input: &[f32],
        output: &mut [f32],
    ) -> Result<(), conv::Error> {
        let batch = plan.shape.batch_of(input.len(), output.len())?;
        let images = plan.shape.chunk_images(batch, LANES, self.longest_chunk);
        let shapes =
            [plan.shape.input(), plan.shape.output()].map(|shape| shape.with_batch(images));
        for (buffer, len) in self.chunk.iter_mut().zip(shapes.map(floats)) {
            // The old one goes first, to leave its memory to the new.
            buffer.take_if(|buffer| buffer.capacity() < len);
            if buffer.is_none() {
                *buffer = Some(Buffer::new(&self.launcher.context, len)?);
            }
        }
        let Self { launcher, uploads, downloads, chunk, .. } = self;
        let [from, to] =
            chunk.each_ref().map(|buffer| buffer.as_ref().expect("both were just made"));
        let mut under_way = None;
        for (values, results) in
            input.chunks(shapes[0].values()).zip(output.chunks_mut(shapes[1].values()))
        {
            let images = values.len() / shapes[0].image_values();
            // SAFETY: the buffers have room for a whole chunk.
            let ticket = unsafe {
                uploads.upload(launcher, values, shapes[0].with_batch(images), from)?;
                plan.launch(launcher, (from, None, to), images)?;
                downloads.start_download(launcher, to, shapes[1].with_batch(images))?
            };
            if let Some((earlier, results)) = under_way.replace((ticket, results)) {
                downloads.end_download(earlier, results)?;
            }
        }
        Ok(under_way.map_or(Ok(()), |(last, results)| downloads.end_download(last, results))?)
    }

    fn max_pool(
        &mut self,
        pooling: &Pooling,
        input: &CudaTensor,
        output: &mut CudaTensor,
    ) -> Result<(), conv::Error> {
        let axes = pooling.check_tensors(input.shape, output.shape)?;
        self.pool(
            Kernel::MaxPool,
            Problem::new(input.shape, output.shape)?.with_window(axes),
            input,
            output,
        )
    }

    fn global_average_pool(
        &mut self,
        input: &CudaTensor,
        output: &mut CudaTensor,
    ) -> Result<(), conv::Error> {
        input.shape.check_global_pooling(output.shape)?;
        self.pool(Kernel::AveragePool, Problem::new(input.shape, output.shape)?, input, output)
    }
}

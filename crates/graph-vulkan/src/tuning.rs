//! Which shader does what on a device, and in groups of what size.

use graph::cpu_kernels::WeightFormat;
use graph_gpu::{Form, Kernel, Limits, Product};
use vulkan::{Adapter, DeviceKind, Features};

/// Every device takes groups of this size.
const GPU_THREADS: usize = 128;
/// Vulkan does not say how large a GPU is. This fills all but the largest.
const GPU_BUSY_GROUPS: usize = 256;
const SOFTWARE_BUSY_GROUPS: usize = 4;
/// With more, the tiled product wins.
const MOST_GEMV_TOKENS: usize = 16;
/// Lavapipe silently ends an invocation's loops after 65,535 iterations together. It counts up to
/// twice as many as the source has.
const SOFTWARE_ITERATIONS: usize = 25_000;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Tuning {
    /// Those that are used.
    pub features: Features,
    pub limits: Limits,
    /// Of a group's shared memory: at least 16 KiB.
    pub shared_bytes: usize,
    /// The most groups on the first axis.
    pub axis_len: usize,
    /// A driver on the CPU runs a subgroup as one vector. Barriers and shared memory cost it dearly.
    pub is_software: bool,
}

impl Tuning {
    pub fn new(adapter: &Adapter) -> Self {
        let (is_software, features) = (adapter.kind() == DeviceKind::Software, adapter.features());
        let mut limits =
            Limits::new(if is_software { SOFTWARE_BUSY_GROUPS } else { GPU_BUSY_GROUPS });
        limits.largest_buffer = limits.largest_buffer.min(adapter.limits().tensor_len / 4 * 4);
        if is_software {
            limits.most_iterations = SOFTWARE_ITERATIONS;
        }
        let (shared_bytes, axis_len) =
            (adapter.limits().shared_bytes as usize, adapter.limits().workgroups[0] as usize);
        Self { features, limits, shared_bytes, axis_len, is_software }
    }

    pub fn threads(&self, kernel: Kernel) -> usize {
        match kernel {
            Kernel::Gemm(..) => 128,
            Kernel::ArrayProduct => 64,
            // Each quad of a head needs a thread.
            Kernel::Attention { head_dim, .. } if self.is_software => {
                head_dim.div_ceil(4).next_power_of_two().max(16)
            }
            Kernel::Gemv(..) if self.is_software => self.gemv_rows(),
            _ if self.is_software => 32,
            Kernel::StoreKv | Kernel::DeltaRule => 64,
            _ => GPU_THREADS,
        }
    }

    /// How many of a kernel's threads reduce among themselves, if its shader can.
    pub fn lanes(&self, kernel: Kernel) -> Option<usize> {
        self.features.subgroup_size.map(|size| self.threads(kernel).min(size as usize))
    }

    /// In shared memory, a query has its head and up to two floats for each thread.
    pub fn attention_queries(&self, head_dim: usize) -> [usize; 2] {
        let [few, many] = [4, 16];
        let threads = self.threads(Kernel::Attention { queries: many, head_dim });
        let words = many * (head_dim.next_multiple_of(8) + 2 * threads + 2) + threads;
        [few, if words * size_of::<u32>() <= self.shared_bytes { many } else { few }]
    }

    /// How many slabs a thread of a GEMV has on their way. Those of floats are several loads each.
    pub fn gemv_slabs_ahead(&self, format: WeightFormat, tokens: usize) -> usize {
        let is_quantized = Form::for_integer_dots(format) == Form::Bytes;
        if is_quantized && tokens == 1 && !self.is_software { 2 } else { 1 }
    }

    /// Of weights, in a group of a GEMV. In software each thread has a whole row.
    pub fn gemv_rows(&self) -> usize {
        if self.is_software { 8 } else { 4 }
    }

    pub fn product(&self, format: WeightFormat, tokens: usize) -> Product {
        if tokens > MOST_GEMV_TOKENS && !self.is_software {
            return Product::new(Kernel::Gemm(format, 64), self.gemm_form(format), [64, 64]);
        }
        let together = match tokens {
            1 => 1,
            5.. if self.is_software => 8,
            _ => 4,
        };
        Product::new(
            Kernel::Gemv(format, together),
            self.gemv_form(format),
            [together, self.gemv_rows()],
        )
    }

    pub fn gemv_form(&self, format: WeightFormat) -> Form {
        if self.features.byte_dot { Form::for_integer_dots(format) } else { Form::Floats }
    }

    pub fn gemm_form(&self, format: WeightFormat) -> Form {
        match self.gemv_form(format) {
            Form::Floats if self.features.half_floats && format != WeightFormat::F32 => {
                Form::Halves
            }
            form => form,
        }
    }
}

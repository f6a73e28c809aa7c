//! Finds the driver, and its GPUs.
#![expect(unsafe_code)]

use std::fmt;

use cudarc::driver::sys::{self, CUdevice_attribute as Attribute};
use cudarc::driver::{DriverError, result};

use crate::Error;

/// The driver's number for CUDA 12.0, which is the first to read the kernels' PTX.
const OLDEST_DRIVER: i32 = 12_000;

/// A GPU, as the driver lists it.
#[derive(Clone, Debug)]
pub struct Gpu {
    pub(crate) handle: sys::CUdevice,
    ordinal: i32,
    name: String,
    /// Ten times its compute capability.
    pub(crate) capability: u32,
    pub(crate) multiprocessors: usize,
    driver_version: i32,
}

pub(crate) fn failed(gpu: &impl fmt::Display, call: &'static str, error: DriverError) -> Error {
    let name = error.error_name().map(|name| name.to_string_lossy().into_owned());
    Error::Call {
        gpu: gpu.to_string(),
        call,
        name: name.unwrap_or_else(|_| format!("{:?}", error.0)),
    }
}

impl Gpu {
    /// Those that `CUDA_VISIBLE_DEVICES` leaves, in its order. There is at least one.
    pub fn all() -> Result<Vec<Self>, Error> {
        // SAFETY: loading NVIDIA's library has no precondition. Without one, cudarc would panic.
        if !unsafe { sys::is_culib_present() } {
            return Err(Error::NoDriver);
        }
        let of_driver = |call| move |error| failed(&"NVIDIA's driver", call, error);
        let mut version = 0;
        // SAFETY: it writes one integer.
        unsafe { sys::cuDriverGetVersion(&mut version) }
            .result()
            .map_err(of_driver("cuDriverGetVersion"))?;
        if version < OLDEST_DRIVER {
            return Err(Error::OldDriver(version / 1000, version % 1000 / 10));
        }
        let count = match result::init() {
            Err(DriverError(sys::CUresult::CUDA_ERROR_NO_DEVICE)) => 0,
            outcome => {
                outcome.and_then(|()| result::device::get_count()).map_err(of_driver("cuInit"))?
            }
        };
        let gpus: Result<Vec<_>, _> =
            (0..count).map(|ordinal| Self::get(ordinal, version)).collect();
        Some(gpus.map_err(of_driver("cuDeviceGet"))?)
            .filter(|all| !all.is_empty())
            .ok_or(Error::NoGpu)
    }

    fn get(ordinal: i32, driver_version: i32) -> Result<Self, DriverError> {
        let handle = result::device::get(ordinal)?;
        let get = |which| {
            // SAFETY: the handle is the driver's.
            unsafe { result::device::get_attribute(handle, which) }.map(|value| value as u32)
        };
        let major = get(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?;
        Ok(Self {
            handle,
            ordinal,
            name: result::device::get_name(handle)?,
            capability: 10 * major + get(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?,
            multiprocessors: get(Attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)? as usize,
            driver_version,
        })
    }

    /// Whether it can multiply in [`Precision::Tf32`](crate::Precision::Tf32).
    pub fn has_tf32(&self) -> bool {
        self.capability >= 10 * crate::Precision::Tf32.least_capability()
    }

    /// The driver's version of CUDA, and the GPU's compute capability.
    pub fn driver(&self) -> String {
        let (major, minor) = (self.driver_version / 1000, self.driver_version % 1000 / 10);
        format!("CUDA {major}.{minor}, sm_{}", self.capability)
    }
}

/// Its number and its name.
impl fmt::Display for Gpu {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "GPU {} ({})", self.ordinal, self.name)
    }
}

//! The driver's GPUs.
#![expect(unsafe_code)]

use std::ffi::CStr;
use std::fmt;
use std::sync::Arc;

use crate::api::{Api, Attribute, Device, Status};
use crate::{Error, Precision};

const DRIVER: &str = "NVIDIA's driver";

/// A GPU, as the driver lists it.
#[derive(Clone, Debug)]
pub struct Gpu {
    pub(crate) api: Arc<Api>,
    pub(crate) handle: Device,
    ordinal: i32,
    name: String,
    uuid: [u8; 16],
    /// Ten times its compute capability.
    capability: u32,
    multiprocessors: usize,
    clock_kilohertz: u32,
    driver_version: [i32; 2],
}

impl Gpu {
    /// Those that `CUDA_VISIBLE_DEVICES` leaves, in its order. There is at least one.
    pub fn all() -> Result<Vec<Self>, Error> {
        let (api, version) = Api::load()?;
        // SAFETY: it takes no pointer.
        match unsafe { (api.cuInit)(0) } {
            Status::NO_DEVICE => return Err(Error::NoGpu),
            Status::STUB_LIBRARY => return Err(Error::StubDriver),
            status => api.check(&DRIVER, "cuInit", status)?,
        }
        let (api, mut count) = (Arc::new(api), 0);
        // SAFETY: it writes one integer.
        api.check(&DRIVER, "cuDeviceGetCount", unsafe { (api.cuDeviceGetCount)(&mut count) })?;
        if count == 0 {
            return Err(Error::NoGpu);
        }
        (0..count).map(|ordinal| Self::get(&api, ordinal, version)).collect()
    }

    fn get(api: &Arc<Api>, ordinal: i32, driver_version: [i32; 2]) -> Result<Self, Error> {
        let check = |call, status| api.check(&DRIVER, call, status);
        let (mut handle, mut name, mut uuid) = (0, [0_u8; 256], [0; 16]);
        // SAFETY: each writes no more than it is given room for.
        unsafe {
            check("cuDeviceGet", (api.cuDeviceGet)(&mut handle, ordinal))?;
            check("cuDeviceGetName", (api.cuDeviceGetName)(name.as_mut_ptr().cast(), 255, handle))?;
            // The first version gives all MIG instances of a card the card's own.
            check("cuDeviceGetUuid", (api.cuDeviceGetUuid_v2)(&mut uuid, handle))?;
        }
        let get = |attribute| {
            let mut value = 0;
            // SAFETY: it writes one integer.
            let status = unsafe { (api.cuDeviceGetAttribute)(&mut value, attribute, handle) };
            check("cuDeviceGetAttribute", status).map(|()| value.cast_unsigned())
        };
        Ok(Self {
            api: Arc::clone(api),
            handle,
            ordinal,
            name: CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into(),
            uuid,
            capability: 10 * get(Attribute::CapabilityMajor)? + get(Attribute::CapabilityMinor)?,
            multiprocessors: get(Attribute::Multiprocessors)? as usize,
            // Only the peak needs it, so a GPU is not refused for its lack.
            clock_kilohertz: get(Attribute::ClockKilohertz).unwrap_or(0),
            driver_version,
        })
    }

    /// The same in every process, and in Vulkan. Its number depends on `CUDA_VISIBLE_DEVICES`.
    pub fn uuid(&self) -> [u8; 16] {
        self.uuid
    }

    /// How many streaming multiprocessors it has.
    pub fn multiprocessors(&self) -> usize {
        self.multiprocessors
    }

    /// Fails if it is too old for `precision`.
    pub fn supports(&self, precision: Precision) -> Result<(), Error> {
        let (what, needed) = match precision {
            Precision::F32 => ("Convoy", 7),
            Precision::Tf32 => ("tf32", 8),
        };
        if self.capability < 10 * needed {
            return Err(Error::OldGpu {
                gpu: self.to_string(),
                has: self.capability,
                what,
                needed,
            });
        }
        Ok(())
    }

    /// Whether it can multiply in [`Precision::Tf32`].
    pub fn has_tf32(&self) -> bool {
        self.supports(Precision::Tf32).is_ok()
    }

    /// Whether it has the products of four warps together, which only the H100's generation has.
    pub fn has_warpgroups(&self) -> bool {
        self.capability == 90
    }

    pub(crate) fn overlaps_kernels(&self) -> bool {
        self.capability >= 90 && self.api.cuGraphAddDependencies_v2.is_some()
    }

    /// The most that it can compute on dense matrices at its highest clock, where that is known.
    pub fn peak_gflops(&self, precision: Precision) -> Option<f64> {
        let multiply_adds_in_a_cycle = match (precision, self.capability) {
            (Precision::F32, 70..=80) => 64,
            (Precision::F32, 81..) => 128,
            (Precision::Tf32, 80) => 512,
            (Precision::Tf32, 90) => 1024,
            // The other generations' rates differ between cards of one capability.
            (Precision::Tf32, 86 | 89 | 120) if self.name.contains("GeForce") => 128,
            _ => return None,
        };
        let operations = (2 * multiply_adds_in_a_cycle * self.multiprocessors) as f64;
        (self.clock_kilohertz > 0).then(|| operations * f64::from(self.clock_kilohertz) / 1e6)
    }

    /// The driver's version of CUDA, and the GPU's compute capability.
    pub fn driver(&self) -> String {
        let [major, minor] = self.driver_version;
        format!("CUDA {major}.{minor}, sm_{}", self.capability)
    }
}

/// Its number and its name.
impl fmt::Display for Gpu {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "GPU {} ({})", self.ordinal, self.name)
    }
}

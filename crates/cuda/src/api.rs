//! The functions of NVIDIA's driver, looked up at run time.
//!
//! The crates that bind them try `libcuda.so` first. That name is for linkers, and where a toolkit's
//! `stubs` folder is on the library path it finds a stub, whose every call fails.
#![expect(unsafe_code)]

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::fmt::Display;
use std::ptr;

use libloading::Library;

use crate::Error;

/// The name that the driver installs, and that NVIDIA's own runtime asks for.
const LIBRARY: &str = if cfg!(windows) { "nvcuda.dll" } else { "libcuda.so.1" };

/// `CUdevice`.
pub(crate) type Device = c_int;
/// `CUdeviceptr`.
pub(crate) type Address = u64;
/// A context, a stream, an event, a module, a function, a graph or one of its nodes.
pub(crate) type Handle = *mut c_void;

/// `CUresult`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(transparent)]
#[must_use]
pub(crate) struct Status(c_int);

impl Status {
    pub const SUCCESS: Self = Self(0);
    pub const STUB_LIBRARY: Self = Self(34);
    pub const NO_DEVICE: Self = Self(100);
    pub const NOT_READY: Self = Self(600);
}

/// `CUDA_KERNEL_NODE_PARAMS_v1`, which the function with no version in its name takes.
#[repr(C)]
pub(crate) struct KernelNode {
    pub function: Handle,
    pub grid: [c_uint; 3],
    pub block: [c_uint; 3],
    pub shared_bytes: c_uint,
    pub arguments: *mut *mut c_void,
    pub extra: *mut *mut c_void,
}

/// `CUlaunchConfig`.
#[repr(C)]
pub(crate) struct LaunchConfig {
    pub grid: [c_uint; 3],
    pub block: [c_uint; 3],
    pub shared_bytes: c_uint,
    pub stream: Handle,
    pub attributes: *const LaunchAttribute,
    pub attribute_count: c_uint,
}

/// `CUlaunchAttribute`.
#[repr(C, align(8))]
pub(crate) struct LaunchAttribute {
    id: c_int,
    padding: c_int,
    value: [c_int; 16],
}

impl LaunchAttribute {
    pub fn switched_on(id: c_int) -> Self {
        Self { id, padding: 0, value: std::array::from_fn(|at| (at == 0).into()) }
    }
}

/// `CUgraphEdgeData`.
#[repr(C)]
pub(crate) struct Edge([u8; 8]);

impl Edge {
    /// Its port and its type are both the programmatic ones.
    pub const OVERLAPPING: Self = Self([1, 0, 1, 0, 0, 0, 0, 0]);
}

type AddEdges =
    unsafe extern "C" fn(Handle, *const Handle, *const Handle, *const Edge, usize) -> Status;

/// Those of `CUdevice_attribute` that are asked for.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) enum Attribute {
    ClockKilohertz = 13,
    Multiprocessors = 16,
    CapabilityMajor = 75,
    CapabilityMinor = 76,
}

pub(crate) const STREAM_NON_BLOCKING: c_uint = 1;
pub(crate) const EVENT_DISABLE_TIMING: c_uint = 2;
/// `CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES`.
pub(crate) const FUNCTION_MOST_SHARED_BYTES: c_int = 8;
/// `CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION`.
pub(crate) const LAUNCH_MAY_OVERLAP: c_int = 6;

macro_rules! functions {
    ($($name:ident($($argument:ty),*);)*) => {
        /// Under the names and with the arguments of `cuda.h`. Drivers from CUDA 11.8 on have all.
        #[derive(Debug)]
        #[expect(non_snake_case)]
        pub(crate) struct Api {
            $(pub $name: unsafe extern "C" fn($($argument),*) -> Status,)*
            /// From CUDA 12.3 on.
            pub cuGraphAddDependencies_v2: Option<AddEdges>,
        }

        impl Api {
            fn look_up(library: &Library) -> Result<Self, libloading::Error> {
                // SAFETY: each field has the type that `cuda.h` gives its function.
                unsafe {
                    let add_edges = library.get(b"cuGraphAddDependencies_v2").ok();
                    Ok(Self {
                        $($name: *library.get(stringify!($name).as_bytes())?,)*
                        cuGraphAddDependencies_v2: add_edges.map(|function| *function),
                    })
                }
            }
        }
    };
}

functions! {
    cuGetErrorName(Status, *mut *const c_char);
    cuInit(c_uint);
    cuDeviceGetCount(*mut c_int);
    cuDeviceGet(*mut Device, c_int);
    cuDeviceGetName(*mut c_char, c_int, Device);
    cuDeviceGetUuid_v2(*mut [u8; 16], Device);
    cuDeviceGetAttribute(*mut c_int, Attribute, Device);
    cuDevicePrimaryCtxRetain(*mut Handle, Device);
    cuDevicePrimaryCtxRelease_v2(Device);
    cuCtxSetCurrent(Handle);
    cuCtxSynchronize();
    cuMemGetInfo_v2(*mut usize, *mut usize);
    cuMemAlloc_v2(*mut Address, usize);
    cuMemFree_v2(Address);
    cuMemHostAlloc(*mut *mut c_void, usize, c_uint);
    cuMemFreeHost(*mut c_void);
    cuMemcpyHtoDAsync_v2(Address, *const c_void, usize, Handle);
    cuMemcpyDtoHAsync_v2(*mut c_void, Address, usize, Handle);
    cuStreamCreate(*mut Handle, c_uint);
    cuStreamDestroy_v2(Handle);
    cuStreamWaitEvent(Handle, Handle, c_uint);
    cuStreamQuery(Handle);
    cuEventCreate(*mut Handle, c_uint);
    cuEventDestroy_v2(Handle);
    cuEventRecord(Handle, Handle);
    cuEventSynchronize(Handle);
    cuModuleLoadData(*mut Handle, *const c_void);
    cuModuleUnload(Handle);
    cuModuleGetFunction(*mut Handle, Handle, *const c_char);
    cuFuncSetAttribute(Handle, c_int, c_int);
    cuLaunchKernelEx(*const LaunchConfig, Handle, *mut *mut c_void, *mut *mut c_void);
    cuGraphCreate(*mut Handle, c_uint);
    cuGraphAddKernelNode(*mut Handle, Handle, *const Handle, usize, *const KernelNode);
    cuGraphInstantiateWithFlags(*mut Handle, Handle, u64);
    cuGraphLaunch(Handle, Handle);
    cuGraphDestroy(Handle);
    cuGraphExecDestroy(Handle);
}

/// The driver's number for CUDA 12.0, which is the first to read the kernels' PTX.
const OLDEST_DRIVER: c_int = 12_000;

impl Api {
    /// With the driver's major and minor version of CUDA.
    pub fn load() -> Result<(Self, [i32; 2]), Error> {
        // SAFETY: loading NVIDIA's library has no precondition.
        let library = unsafe { Library::new(LIBRARY) }.map_err(|_| Error::NoDriver)?;
        // It starts threads of its own, so it must never be unloaded.
        let library = std::mem::ManuallyDrop::new(library);
        let mut number = 0;
        // SAFETY: every driver has it with this type, and it writes one integer.
        let status = unsafe {
            let get =
                library.get::<unsafe extern "C" fn(*mut c_int) -> Status>(b"cuDriverGetVersion");
            get.map_err(|_| Error::NoDriver)?(&mut number)
        };
        let version @ [major, minor] = [number / 1000, number % 1000 / 10];
        match status {
            Status::STUB_LIBRARY => return Err(Error::StubDriver),
            Status::SUCCESS if number < OLDEST_DRIVER => {
                return Err(Error::OldDriver(major, minor));
            }
            _ => {}
        }
        let api = Self::look_up(&library).map_err(|_| Error::OldDriver(major, minor))?;
        api.check(&"NVIDIA's driver", "cuDriverGetVersion", status)?;
        Ok((api, version))
    }

    /// Turns the `status` of a `call` on a `gpu` into a result.
    pub fn check(
        &self,
        gpu: &impl Display,
        call: &'static str,
        status: Status,
    ) -> Result<(), Error> {
        if status == Status::SUCCESS {
            return Ok(());
        }
        let mut name = ptr::null();
        // SAFETY: where it succeeds, it points `name` at a string that lives as long as the driver.
        let name = unsafe {
            match (self.cuGetErrorName)(status, &mut name) {
                Status::SUCCESS => CStr::from_ptr(name).to_string_lossy().into_owned(),
                _ => format!("error {}", status.0),
            }
        };
        Err(Error::Call { gpu: gpu.to_string(), call, name })
    }
}

//! Kernels, which the driver compiles one at a time, and their launches.
#![expect(unsafe_code)]

use std::ffi::CString;
use std::ptr;
use std::sync::Arc;

use crate::api::{
    Api, FUNCTION_MOST_SHARED_BYTES, Handle, LAUNCH_MAY_OVERLAP, LaunchAttribute, LaunchConfig,
};
use crate::driver::Owned;
use crate::{Context, Error, Stream};

const ENTRY: &str = ".visible .entry ";
/// Makes a comment of an instruction that only GPUs from the H100 on have.
const OVERLAP_MARK: &str = "//overlap: ";

/// A kernel that has been compiled for a GPU.
#[derive(Debug)]
pub struct Kernel {
    _module: Owned<Handle>,
    pub(crate) function: Handle,
    pub(crate) threads: u32,
    pub(crate) shared_bytes: u32,
    /// Whether it may begin before the kernel ahead of it has ended.
    pub(crate) overlaps: bool,
}

// SAFETY: the function is its module's, which may be sent.
unsafe impl Send for Kernel {}

impl Kernel {
    /// Has the driver compile the kernel `name` of `ptx`, and none of its others. A block will have
    /// so many `threads`, and `shared_bytes` beyond those that the kernel declares.
    ///
    /// A kernel can have `griddepcontrol` instructions behind `//overlap: `. Where GPU and driver
    /// allow it, those are switched on, and the kernel begins before the one ahead of it has ended.
    ///
    /// # Panics
    ///
    /// If `ptx` lacks the kernel, or holds a zero byte.
    pub fn load(
        context: &Arc<Context>,
        ptx: &str,
        name: &str,
        [threads, shared_bytes]: [u32; 2],
    ) -> Result<Self, Error> {
        let mut text = with_one_entry(ptx, name).expect("the PTX has the kernel");
        let overlaps = context.gpu().overlaps_kernels() && text.contains(OVERLAP_MARK);
        if overlaps {
            text = ["sm_70", "sm_80"].iter().fold(text.replace(OVERLAP_MARK, ""), |text, older| {
                text.replace(&format!(".target {older}"), ".target sm_90")
            });
        }
        let [text, name] = [&*text, name].map(|it| CString::new(it).expect("PTX is text"));
        // SAFETY: the text ends with a zero.
        let load =
            |api: &Api, at: &mut _| unsafe { (api.cuModuleLoadData)(at, text.as_ptr().cast()) };
        let unload = context.gpu().api.cuModuleUnload;
        let module = Owned::create(context, "cuModuleLoadData", load, unload)?;

        let mut function = ptr::null_mut();
        // SAFETY: the module is alive.
        context.call("cuModuleGetFunction", |api| unsafe {
            (api.cuModuleGetFunction)(&mut function, module.handle, name.as_ptr())
        })?;
        // SAFETY: so is its function.
        context.call("cuFuncSetAttribute", |api| unsafe {
            (api.cuFuncSetAttribute)(
                function,
                FUNCTION_MOST_SHARED_BYTES,
                shared_bytes.cast_signed(),
            )
        })?;
        Ok(Self { _module: module, function, threads, shared_bytes, overlaps })
    }
}

/// What all kernels share, and this one. Compiling every kernel of a file would take many seconds.
fn with_one_entry(ptx: &str, name: &str) -> Option<String> {
    let mut parts = ptx.split(ENTRY);
    let declarations = parts.next()?;
    let own = parts.find(|part| part.split_once('(').is_some_and(|(own, _)| own == name))?;
    Some([declarations, own].join(ENTRY))
}

impl Stream {
    /// Queues `kernel` with so many `blocks`.
    ///
    /// # Safety
    ///
    /// The kernel takes one `T`, and with this one and this grid stays within its buffers.
    pub unsafe fn launch<T>(
        &self,
        kernel: &Kernel,
        blocks: u32,
        mut argument: T,
    ) -> Result<(), Error> {
        let arguments = &mut (&raw mut argument).cast();
        let overlap = LaunchAttribute::switched_on(LAUNCH_MAY_OVERLAP);
        self.call("cuLaunchKernelEx", |api, stream| {
            let config = LaunchConfig {
                grid: [blocks, 1, 1],
                block: [kernel.threads, 1, 1],
                shared_bytes: kernel.shared_bytes,
                stream,
                attributes: &raw const overlap,
                attribute_count: kernel.overlaps.into(),
            };
            // SAFETY: the caller's duty.
            unsafe { (api.cuLaunchKernelEx)(&config, kernel.function, arguments, ptr::null_mut()) }
        })
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_kernel_is_not_taken_for_one_whose_name_is_longer() {
        let ptx = ".target sm_70\n.visible .entry gemv_10(a) {}\n.visible .entry gemv_1(b) {}\n";
        let own = super::with_one_entry(ptx, "gemv_1");
        assert_eq!(own.unwrap(), ".target sm_70\n.visible .entry gemv_1(b) {}\n");
        assert_eq!(super::with_one_entry(ptx, "gemv"), None);
    }
}

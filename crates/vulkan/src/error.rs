//! What goes wrong, in terms that a caller can act on.

use vulkano::buffer::AllocateBufferError;
use vulkano::memory::allocator::MemoryAllocatorError;
use vulkano::sync::HostAccessError;
use vulkano::{Validated, ValidationError, VulkanError};

/// An error of the compute layer.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The system has no Vulkan library.
    #[error(
        "the Vulkan loader was not found: install libvulkan1 (Debian, Ubuntu) or vulkan-loader \
         (Fedora), and your GPU's Vulkan driver"
    )]
    NoLoader,
    /// No driver offers a device that can compute.
    #[error(
        "there is no Vulkan 1.1 device: install your GPU's Vulkan driver, which for AMD, Intel and \
         a software device is mesa-vulkan-drivers"
    )]
    NoDevice,
    /// Validation was asked for, and is not installed.
    #[error("Vulkan's validation layer was not found: install vulkan-validationlayers")]
    NoValidationLayer,
    /// The module is no compute shader that the layer can run.
    #[error("the shader cannot be used: {0}")]
    Shader(String),
    /// Too many or too few tensors are bound.
    #[error("the shader takes {expected} tensor(s), but has been given {given}")]
    Bindings {
        /// One more than the shader's last binding.
        expected: usize,
        /// The tensors that are bound.
        given: usize,
    },
    /// The shader has no such specialization constant, or it has another type. An optimiser
    /// removes those that are not used.
    #[error("the shader has no specialization constant {0} of the type given")]
    Constant(u32),
    /// The push constants are not as long as the shader's.
    #[error("the shader takes {expected} bytes of push constants, but has been given {given}")]
    PushConstants {
        /// Up to the end of the shader's last.
        expected: usize,
        /// The bytes that are set.
        given: usize,
    },
    /// A transfer is longer than its tensor, or not made of whole words.
    #[error("{bytes} bytes cannot be moved to or from a tensor of {len} words")]
    Transfer {
        /// The transfer's length.
        bytes: usize,
        /// The tensor's.
        len: usize,
    },
    /// The objects belong to different devices, or a download to another sequence.
    #[error("the {0} belongs to another device or sequence")]
    Foreign(&'static str),
    /// Something is past a limit of the device.
    #[error("{asked} {what} are outside the device's limit, which is 1 to {most}")]
    Limit {
        /// What is counted.
        what: &'static str,
        /// How many there would be.
        asked: u64,
        /// How many there may be.
        most: u64,
    },
    /// A tile that was asked for by its name cannot be used.
    #[error("Vulkan cannot use the tile {name}: {problem}")]
    Tile {
        /// What was asked for.
        name: String,
        /// What is wrong with it.
        problem: &'static str,
    },
    /// The device or the host has no memory left.
    #[error("the Vulkan device is out of memory")]
    OutOfMemory,
    /// The device has hung or been reset. Nothing that was made on it can be used.
    #[error("the Vulkan device was lost")]
    DeviceLost,
    /// Anything else that the driver or vulkano refuses.
    #[error("Vulkan failed: {0}")]
    Driver(String),
}

impl Error {
    pub(crate) fn check_limit(what: &'static str, asked: u64, most: u64) -> Result<(), Self> {
        if (1..=most).contains(&asked) { Ok(()) } else { Err(Self::Limit { what, asked, most }) }
    }
}

/// Converts vulkano's errors. With `From`, its types would be part of this crate's interface.
pub(crate) trait Cause {
    fn into_error(self) -> Error;
}

pub(crate) trait Typed<T> {
    fn typed(self) -> Result<T, Error>;
}

impl<T, E: Cause> Typed<T> for Result<T, E> {
    fn typed(self) -> Result<T, Error> {
        self.map_err(Cause::into_error)
    }
}

impl Cause for VulkanError {
    fn into_error(self) -> Error {
        match self {
            Self::OutOfHostMemory | Self::OutOfDeviceMemory | Self::TooManyObjects => {
                Error::OutOfMemory
            }
            Self::DeviceLost => Error::DeviceLost,
            Self::IncompatibleDriver => Error::NoDevice,
            other => Error::Driver(other.to_string()),
        }
    }
}

impl Cause for Box<ValidationError> {
    fn into_error(self) -> Error {
        Error::Driver(self.to_string())
    }
}

impl<E: Cause> Cause for Validated<E> {
    fn into_error(self) -> Error {
        match self {
            Self::Error(error) => error.into_error(),
            Self::ValidationError(error) => error.into_error(),
        }
    }
}

impl Cause for AllocateBufferError {
    fn into_error(self) -> Error {
        match self {
            Self::CreateBuffer(error) | Self::BindMemory(error) => error.into_error(),
            Self::AllocateMemory(MemoryAllocatorError::AllocateDeviceMemory(error)) => {
                error.into_error()
            }
            Self::AllocateMemory(_) => Error::OutOfMemory,
        }
    }
}

impl Cause for HostAccessError {
    fn into_error(self) -> Error {
        match self {
            Self::Invalidate(error) => error.into_error(),
            other => Error::Driver(other.to_string()),
        }
    }
}

#[cfg(feature = "conv")]
impl From<Error> for conv::Error {
    fn from(error: Error) -> Self {
        Self::Device(error.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A software driver cannot be made to do either.
    #[test]
    fn a_lost_device_and_a_full_one_keep_their_types_through_vulkanos_wrappers() {
        let lost = Validated::Error(VulkanError::from(ash::vk::Result::ERROR_DEVICE_LOST));
        assert!(matches!(lost.into_error(), Error::DeviceLost));
        let full =
            MemoryAllocatorError::AllocateDeviceMemory(VulkanError::OutOfDeviceMemory.into());
        let full = Validated::Error(AllocateBufferError::AllocateMemory(full));
        assert!(matches!(full.into_error(), Error::OutOfMemory));
    }
}

//! The connection to the system's Vulkan drivers.
#![expect(unsafe_code)]

use std::sync::{Arc, Mutex, PoisonError};

use vulkano::instance::debug::{
    DebugUtilsMessageSeverity, DebugUtilsMessageType, DebugUtilsMessenger,
    DebugUtilsMessengerCallback, DebugUtilsMessengerCreateInfo, ValidationFeatureEnable,
};
use vulkano::instance::{Instance, InstanceCreateFlags, InstanceCreateInfo};
use vulkano::{LoadingError, VulkanLibrary};

use crate::error::{Cause, Typed};
use crate::{Adapter, Error};

const VALIDATION_LAYER: &str = "VK_LAYER_KHRONOS_validation";

/// The Vulkan loader, with the drivers that it has found.
#[derive(Clone, Debug)]
pub struct Vulkan {
    instance: Arc<Instance>,
    /// Every device holds on to it, so that no message is missed.
    _messenger: Option<Arc<DebugUtilsMessenger>>,
}

/// What the validation layer checks, beyond its usual rules.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Validation {
    /// That no barrier is missing.
    Synchronization,
    /// That shaders stay within their tensors. This rewrites them, and is slow.
    Bounds,
}

/// What the validation layer has reported.
#[derive(Clone, Debug, Default)]
pub struct Messages(Arc<Mutex<Vec<String>>>);

impl Messages {
    /// The errors and warnings since the last call.
    pub fn take(&self) -> Vec<String> {
        std::mem::take(&mut self.0.lock().unwrap_or_else(PoisonError::into_inner))
    }
}

impl Vulkan {
    /// Fails if there is no loader, or no driver.
    pub fn load() -> Result<Self, Error> {
        Ok(Self { instance: Instance::new(library()?, plain()).typed()?, _messenger: None })
    }

    /// Likewise, with Khronos's validation layer.
    pub fn load_validated(validation: Validation) -> Result<(Self, Messages), Error> {
        let (library, messages) = (library()?, Messages::default());
        if !library.layer_properties().typed()?.any(|layer| layer.name() == VALIDATION_LAYER) {
            return Err(Error::NoValidationLayer);
        }
        let list = Arc::clone(&messages.0);
        // SAFETY: the callback does not call Vulkan.
        let callback = unsafe {
            DebugUtilsMessengerCallback::new(move |_, _, data| {
                list.lock().unwrap_or_else(PoisonError::into_inner).push(data.message.to_owned());
            })
        };
        // vulkano's default leaves the validation messages out.
        let listener = DebugUtilsMessengerCreateInfo {
            message_severity: DebugUtilsMessageSeverity::ERROR | DebugUtilsMessageSeverity::WARNING,
            message_type: DebugUtilsMessageType::VALIDATION | DebugUtilsMessageType::PERFORMANCE,
            ..DebugUtilsMessengerCreateInfo::user_callback(callback)
        };
        let mut info = plain();
        info.enabled_layers.push(VALIDATION_LAYER.into());
        info.enabled_extensions.ext_debug_utils = true;
        info.enabled_extensions.ext_validation_features = true;
        info.debug_utils_messengers.push(listener.clone());
        info.enabled_validation_features.push(match validation {
            Validation::Synchronization => ValidationFeatureEnable::SynchronizationValidation,
            Validation::Bounds => ValidationFeatureEnable::GpuAssisted,
        });
        let instance = Instance::new(library, info).typed()?;
        let messenger = DebugUtilsMessenger::new(Arc::clone(&instance), listener).typed()?;
        Ok((Self { instance, _messenger: Some(Arc::new(messenger)) }, messages))
    }

    /// The devices that can compute with Vulkan 1.1, the most capable kind first. There is at least
    /// one.
    pub fn adapters(&self) -> Result<Vec<Adapter>, Error> {
        let devices = match self.instance.enumerate_physical_devices() {
            // Drivers that are installed for hardware that is not there.
            Err(vulkano::VulkanError::InitializationFailed) => return Err(Error::NoDevice),
            devices => devices.typed()?,
        };
        let mut adapters = Vec::from_iter(devices.filter_map(|device| Adapter::new(self, device)));
        adapters.sort_by_key(Adapter::kind);
        if adapters.is_empty() { Err(Error::NoDevice) } else { Ok(adapters) }
    }
}

fn library() -> Result<Arc<VulkanLibrary>, Error> {
    VulkanLibrary::new().map_err(|error| match error {
        LoadingError::LibraryLoadFailure(_) => Error::NoLoader,
        LoadingError::VulkanError(error) => error.into_error(),
    })
}

fn plain() -> InstanceCreateInfo {
    InstanceCreateInfo { flags: InstanceCreateFlags::ENUMERATE_PORTABILITY, ..Default::default() }
}

//! A device's compiled pipelines, kept on disk.
//!
//! Drivers trust what they are given, and some crash on damaged data. So the file starts with
//! [`MAGIC`] and a checksum of the rest, and its name tells the device and the driver.
#![expect(unsafe_code)]

use std::hash::Hasher;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{env, fs};

use vulkano::device::Device;
use vulkano::pipeline::cache::{PipelineCache, PipelineCacheCreateInfo};

use crate::Error;
use crate::error::Typed;

/// The last byte is the format's version.
const MAGIC: &[u8; 8] = b"convoyP\x01";

#[derive(Debug)]
pub(crate) struct Cache {
    pub pipelines: Arc<PipelineCache>,
    path: Option<PathBuf>,
    /// The checksum of what was read.
    pub loaded: Option<[u8; 8]>,
}

pub(crate) fn usual_folder() -> Option<PathBuf> {
    let named = env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    Some(named.or_else(|| Some(env::home_dir()?.join(".cache")))?.join("convoy/vulkan"))
}

impl Cache {
    pub fn open(device: &Arc<Device>, folder: Option<&Path>) -> Result<Self, Error> {
        let properties = device.physical_device().properties();
        let (vendor, model, driver) =
            (properties.vendor_id, properties.device_id, properties.driver_version);
        let uuid = u128::from_be_bytes(properties.pipeline_cache_uuid);
        let path = folder
            .map(|folder| folder.join(format!("{vendor:x}-{model:x}-{driver:x}-{uuid:032x}")));
        let (loaded, initial_data) = path.as_deref().and_then(read).unzip();
        let info = PipelineCacheCreateInfo {
            initial_data: initial_data.unwrap_or_default(),
            ..Default::default()
        };
        // SAFETY: the data is empty, or is unchanged since this driver gave it for such a device.
        let pipelines = unsafe { PipelineCache::new(Arc::clone(device), info) }.typed()?;
        Ok(Self { pipelines, path, loaded })
    }
}

impl Drop for Cache {
    fn drop(&mut self) {
        if let (Some(path), Ok(data)) = (&self.path, self.pipelines.get_data())
            && self.loaded != Some(checksum(&data))
        {
            // Without it, the next run only starts more slowly.
            let _ = write(path, &data);
        }
    }
}

fn read(path: &Path) -> Option<([u8; 8], Vec<u8>)> {
    let bytes = fs::read(path).ok()?;
    let (&sum, data) = bytes.strip_prefix(MAGIC)?.split_first_chunk()?;
    (sum == checksum(data)).then(|| (sum, data.to_vec()))
}

/// By a rename, because the ranks of a job share the file.
fn write(path: &Path, data: &[u8]) -> io::Result<()> {
    fs::create_dir_all(draft::folder(path))?;
    draft::write(path, &[&MAGIC[..], &checksum(data), data].concat())
}

fn checksum(data: &[u8]) -> [u8; 8] {
    let mut hasher = fnv::FnvHasher::default();
    hasher.write(data);
    hasher.finish().to_le_bytes()
}

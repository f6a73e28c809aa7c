//! Finds the backends that this machine can run.

use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use conv::conformance::TOLERANCE;
use serde::Deserialize;

use crate::journal::{Absent, Journal, Step};

/// Where container platforms mount NVIDIA's driver, which the loaders do not search by themselves.
const MOUNTED_DRIVER: &str = "/usr/local/nvidia/share";

/// One backend in one precision. Timings take its first device, and all else every one.
pub struct Target {
    pub name: String,
    pub backend: &'static str,
    pub precision: &'static str,
    pub device: Device,
    pub is_card: bool,
    variables: Variables,
}

/// As `convoy devices` gives it.
#[derive(Default, Deserialize)]
pub struct Device {
    pub name: String,
    pub driver: String,
    pub tiles: Vec<String>,
    kind: String,
}

type Variables = Vec<(&'static str, OsString)>;

impl Target {
    pub fn apply_to(&self, command: &mut Command) {
        self.apply_backend_to(command).args(["--precision", self.precision]);
    }

    pub fn apply_backend_to<'a>(&self, command: &'a mut Command) -> &'a mut Command {
        command.args(["--backend", self.backend]).envs(self.variables.iter().cloned())
    }

    pub fn step(&self, name: impl Into<String>, command: Command, seconds: u64) -> Step<'_> {
        Step { on: &self.name, name: name.into(), command, seconds }
    }

    /// Of one layer's relative error.
    pub fn tolerance(&self) -> f64 {
        if self.precision == "tf32" { 2e-3 } else { TOLERANCE }
    }
}

/// Software stands in only where there is no card at all.
pub fn find(folder: &Path, backends: &[String], journal: &Journal) -> Result<Vec<Target>> {
    let list = |backend: &'static str, precision, how: &str, variables: &Variables| {
        if !backends.iter().any(|wanted| wanted == backend) {
            return Ok(None);
        }
        let (name, device) = (format!("{backend} {precision}"), Device::default());
        let target = Target {
            name,
            backend,
            precision,
            device,
            is_card: false,
            variables: variables.clone(),
        };
        let (mut command, mut found) = (crate::convoy(folder, "devices"), None);
        target.apply_to(&mut command);
        journal.run(target.step(format!("listing{how}"), command, 30), |output| {
            if output.code() == Some(1) {
                return Err(Absent(output.last_words().into()).into());
            }
            output.succeeded()?;
            let report = output.json_lines().pop().context("it printed no report")?;
            let device = found.insert(Device::deserialize(&report["devices"][0])?);
            Ok(format!("{}, {}", device.name, device.driver))
        })?;
        anyhow::Ok(found.map(|device| {
            let is_card = device.kind != "software" && !device.name.contains("Stand-in");
            Target { device, is_card, ..target }
        }))
    };
    let cuda = |how, variables| {
        let Some(plain) = list("cuda", "f32", how, &variables)? else { return Ok(Vec::new()) };
        anyhow::Ok([plain].into_iter().chain(list("cuda", "tf32", how, &variables)?).collect())
    };

    let mut targets = cuda("", Vec::new())?;
    let mut vulkan = list("vulkan", "f32", "", &Vec::new())?;
    if !vulkan.as_ref().is_some_and(|target| target.is_card) {
        let carried = list("vulkan", "f32", " with the kit's loader", &carried_loader(folder)?)?;
        vulkan = carried.into_iter().chain(vulkan).max_by_key(|target| target.is_card);
    }
    if targets.iter().chain(&vulkan).any(|target| target.is_card) {
        vulkan.take_if(|target| !target.is_card);
    } else if targets.is_empty() {
        let library = ahead_of("LD_LIBRARY_PATH", "", folder.join("stand-in"))?;
        targets =
            cuda(" on the stand-in driver", vec![library, ("CUDA_VISIBLE_DEVICES", "0".into())])?;
    }
    targets.extend(vulkan);
    Ok(targets)
}

/// Servers and containers tend to have a Vulkan driver, and no loader.
fn carried_loader(folder: &Path) -> Result<Variables> {
    let (mounted, egl) =
        (Path::new(MOUNTED_DRIVER), "/etc/glvnd/egl_vendor.d:/usr/share/glvnd/egl_vendor.d");
    Ok(vec![
        ahead_of("LD_LIBRARY_PATH", "", folder.join("loader"))?,
        ahead_of("XDG_DATA_DIRS", "/usr/local/share:/usr/share", mounted.into())?,
        ahead_of("__EGL_VENDOR_LIBRARY_DIRS", egl, mounted.join("glvnd/egl_vendor.d"))?,
    ])
}

/// The list of folders in `variable`, or else its `usual` one, with `first` before them.
fn ahead_of(
    variable: &'static str,
    usual: &str,
    first: PathBuf,
) -> Result<(&'static str, OsString)> {
    let others = env::var_os(variable).unwrap_or(usual.into());
    let others = env::split_paths(&others).filter(|path| !path.as_os_str().is_empty());
    Ok((variable, env::join_paths([first].into_iter().chain(others))?))
}

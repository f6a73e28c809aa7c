//! Finds the system packages that are missing, and installs them.

use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, bail, ensure};

use crate::process::{Run, is_on_path, is_root, spell};

/// Something needed. It is looked for by what it does, so a cluster's own modules count too.
pub struct Need {
    is_met: fn() -> bool,
    /// Its packages on Debian, Fedora and Arch.
    packages: [&'static str; 3],
}

const CC: Need = Need { is_met: || is_on_path("cc"), packages: ["build-essential", "gcc", "gcc"] };

pub const BUILDING: &[Need] = &[
    CC,
    Need { is_met: || is_on_path("pkg-config"), packages: ["pkg-config", "pkgconf", "pkgconf"] },
    Need {
        is_met: || has_mpi_headers("mpicc"),
        packages: ["libopenmpi-dev", "openmpi-devel", "openmpi"],
    },
    Need { is_met: || is_on_path("mpirun"), packages: ["openmpi-bin", "openmpi", "openmpi"] },
    // mpirun does not start without ssh, even on one host.
    Need {
        is_met: || is_on_path("ssh"),
        packages: ["openssh-client", "openssh-clients", "openssh"],
    },
    Need { is_met: has_libclang, packages: ["libclang-dev", "clang-devel", "clang"] },
];

pub const PYTHON: &[Need] = &[Need {
    is_met: || Command::new("python3").args(["-c", "import ensurepip, venv"]).text().is_ok(),
    packages: ["python3-venv", "python3", "python"],
}];

pub const CMAKE: &[Need] = &[
    Need { is_met: || is_on_path("cmake"), packages: ["cmake"; 3] },
    Need { is_met: || is_on_path("make"), packages: ["make"; 3] },
    CXX,
];

const CXX: Need = Need { is_met: || is_on_path("c++"), packages: ["g++", "gcc-c++", "gcc"] };

const CHROMIUM: Need = Need { is_met: || is_on_path("chromium"), packages: ["chromium"; 3] };

pub const IPROUTE: Need = Need {
    is_met: || is_on_path("ip") && is_on_path("tc"),
    packages: ["iproute2", "iproute-tc", "iproute2"],
};

/// Under Debian's names, which leave `mpicc` and `mpirun` to Open MPI.
pub const MPICH: Need = Need {
    is_met: || is_on_path("mpiexec.mpich") && has_mpi_headers("mpicc.mpich"),
    packages: ["libmpich-dev", "mpich-devel", "mpich"],
};

pub const ARM: &[Need] = &[
    Need {
        is_met: || is_on_path("aarch64-linux-gnu-gcc"),
        packages: ["gcc-aarch64-linux-gnu", "gcc-aarch64-linux-gnu", "aarch64-linux-gnu-gcc"],
    },
    Need {
        is_met: || Path::new("/usr/aarch64-linux-gnu/lib/libc.so").exists(),
        packages: ["libc6-dev-arm64-cross", "glibc-aarch64-linux-gnu", "aarch64-linux-gnu-glibc"],
    },
    Need { is_met: || is_on_path("qemu-aarch64"), packages: ["qemu-user"; 3] },
];

pub const DEBOOTSTRAP: Need =
    Need { is_met: || is_on_path("debootstrap"), packages: ["debootstrap"; 3] };

pub const SHADERS: &[Need] = &[
    Need { is_met: || is_on_path("glslc"), packages: ["glslc", "glslc", "shaderc"] },
    Need { is_met: || is_on_path("spirv-val"), packages: ["spirv-tools"; 3] },
];

/// The loader, Mesa's software driver lavapipe, and the validation layer.
pub const VULKAN: &[Need] = &[
    Need {
        is_met: || find_library("libvulkan.so.1").is_some(),
        packages: ["libvulkan1", "vulkan-loader", "vulkan-icd-loader"],
    },
    Need {
        is_met: || has_vulkan_manifest("icd.d", "lvp_icd"),
        packages: ["mesa-vulkan-drivers", "mesa-vulkan-drivers", "vulkan-swrast"],
    },
    Need {
        is_met: || has_vulkan_manifest("explicit_layer.d", "VkLayer_khronos_validation"),
        packages: [
            "vulkan-validationlayers",
            "vulkan-validation-layers",
            "vulkan-validation-layers",
        ],
    },
];

const VULKAN_HEADERS: Need = Need {
    is_met: || has_header("cc", "vulkan/vulkan.h"),
    packages: ["libvulkan-dev", "vulkan-headers", "vulkan-headers"],
};

pub fn for_tests() -> impl Iterator<Item = &'static Need> {
    BUILDING.iter().chain(VULKAN).chain([&CXX, &CHROMIUM, &VULKAN_HEADERS])
}

pub fn for_vulkan_peers() -> impl Iterator<Item = &'static Need> {
    const SPIRV_HEADERS: Need = Need {
        is_met: || has_header("cc", "spirv/unified1/spirv.h"),
        packages: ["spirv-headers", "spirv-headers-devel", "spirv-headers"],
    };
    VULKAN.iter().chain(SHADERS).chain([&VULKAN_HEADERS, &SPIRV_HEADERS])
}

pub fn for_gpu_kit() -> impl Iterator<Item = &'static Need> {
    const EGL: Need = Need {
        is_met: || find_library("libEGL.so.1").is_some(),
        packages: ["libegl1", "libglvnd-egl", "libglvnd"],
    };
    [&CC, &CXX, &EGL].into_iter().chain(VULKAN)
}

pub fn ensure(needs: impl IntoIterator<Item = &'static Need>) -> Result<()> {
    let missing: Vec<_> = needs.into_iter().filter(|need| !(need.is_met)()).collect();
    if missing.is_empty() {
        return Ok(());
    }
    let [debian, fedora, arch] = [0, 1, 2].map(|system| {
        let mut packages = Vec::from_iter(missing.iter().map(|need| need.packages[system]));
        packages.dedup();
        packages
    });
    if !is_on_path("apt-get") {
        bail!(
            "system packages are missing. Install them, and run this again:\n  \
             Debian, Ubuntu:  sudo apt-get install {}\n  \
             Fedora:          sudo dnf install {}  (then: module load mpi)\n  \
             Arch:            sudo pacman -S {}",
            debian.join(" "),
            fedora.join(" "),
            arch.join(" "),
        );
    }
    let mut install = apt_get("install");
    install.args(["--yes", "--no-install-recommends"]).args(debian);
    ensure!(
        is_root() || user_agrees(&install)?,
        "system packages are missing. Run: {}",
        spell(&install)
    );
    // One broken source need not keep these packages from installing.
    if let Err(error) = apt_get("update").run() {
        eprintln!("warning: {error:#}");
    }
    install.run()
}

fn apt_get(action: &str) -> Command {
    let mut command = Command::new(if is_root() { "apt-get" } else { "sudo" });
    command
        .args((!is_root()).then_some("apt-get"))
        .arg(action)
        .env("DEBIAN_FRONTEND", "noninteractive");
    command
}

fn user_agrees(command: &Command) -> Result<bool> {
    let mut answer = String::new();
    if io::stdin().is_terminal() {
        eprint!("System packages are missing. Run `{}`? [y/N] ", spell(command));
        io::stdin().read_line(&mut answer)?;
    }
    Ok(["y", "yes"].contains(&answer.trim().to_lowercase().as_str()))
}

/// Debian ships `mpicc` with `mpirun`, and the headers apart from them.
fn has_mpi_headers(mpicc: &str) -> bool {
    has_header(mpicc, "mpi.h")
}

fn has_header(compiler: &str, name: &str) -> bool {
    Command::new(compiler).args(["-E", "-include", name, "-x", "c", "/dev/null"]).text().is_ok()
}

/// The `mpi` crate generates its bindings with it.
fn has_libclang() -> bool {
    let versioned = Path::new("/usr/lib").read_dir().into_iter().flatten().flatten();
    let mut folders = (versioned.map(|entry| entry.path().join("lib")))
        .chain(["/usr/lib", "/usr/lib64", "/usr/local/lib"].map(PathBuf::from));
    // macOS has it with its compiler.
    cfg!(target_os = "macos")
        || std::env::var_os("LIBCLANG_PATH").is_some()
        || folders.any(|folder| folder.join("libclang.so").exists())
}

/// The loader lists a system's own architecture first.
pub fn find_library(name: &str) -> Option<PathBuf> {
    let list = Command::new("/sbin/ldconfig").arg("-p").text().ok()?;
    let mut paths = list.lines().filter_map(|line| Some(PathBuf::from(line.split_once(" => ")?.1)));
    paths.find(|path| path.ends_with(name))
}

fn has_vulkan_manifest(folder: &str, name: &str) -> bool {
    let entries = Path::new("/usr/share/vulkan").join(folder).read_dir().into_iter().flatten();
    entries.flatten().any(|entry| entry.file_name().to_string_lossy().starts_with(name))
}

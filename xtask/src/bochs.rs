//! The kernels' tests on an emulated Sapphire Rapids, which has all of our levels for x86.
//!
//! qemu has neither AVX-512 nor AVX-VNNI. Bochs has both, but emulates a whole PC. So the tests go into
//! the initrd of a Linux on a CD, and report through a serial port.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

use crate::process::{Run, cargo, is_root};
use crate::{setup, target};

/// The first release whose Bochs has that processor.
const DEBIAN: &str = "trixie";
const PACKAGES: &str =
    "bochs bochs-term seabios vgabios busybox-static isolinux syslinux-common xorriso cpio";

const FETCH_LINUX: &str = r"
    cd /tmp
    apt-get download $(apt-cache depends linux-image-cloud-amd64 | sed -n 's/.*Depends: //p')
    dpkg --fsys-tarfile linux-image-*.deb | tar -xO --wildcards './boot/vmlinuz-*' > linux
    mv linux /linux";

const MAKE_CD: &str = r"
    cd /guest
    cp /bin/busybox initrd
    cp /linux /usr/lib/ISOLINUX/isolinux.bin /usr/lib/syslinux/modules/bios/ldlinux.c32 cd
    (cd initrd && find . | cpio --quiet -o -H newc) > cd/initrd
    xorriso -as mkisofs -quiet -o cd.iso -b isolinux.bin -no-emul-boot -boot-info-table cd";

/// Bochs announces half of AMX, which Linux dies of. A panic becomes a triple fault, which ends Bochs.
const ISOLINUX: &str = "default /linux initrd=/initrd console=ttyS0 quiet mitigations=off \
                        clearcpuid=amx_tile panic=-1 reboot=t cryptomgr.notests \
                        rdinit=/busybox -- sh /init\n";

/// Its own BIOS cannot read the CD.
const BOCHSRC: &str = "
cpu: model=sapphire_rapids, ips=200000000, reset_on_triple_fault=0
memory: guest=1024, host=1024
ata0-master: type=cdrom, path=/guest/cd.iso, status=inserted
boot: cdrom
romimage: file=/usr/share/seabios/bios.bin
vgaromimage: file=/usr/share/vgabios/vgabios.bin
com1: enabled=1, mode=file, dev=/guest/serial
display_library: term
sound: driver=dummy
panic: action=fatal
error: action=ignore
log: /guest/log
";

/// Linux leaves out a feature that it cannot use, and the tests would then pass without it.
const PREPARE: &str = "
/busybox mkdir /proc /tmp
/busybox mount -t proc proc /proc
export CONVOY_TEST_THINLY=1
verdict=passed
for flag in avx_vnni avx512_vnni; do /busybox grep -q $flag /proc/cpuinfo || verdict=\"lacked $flag\"; done
";
const REPORT: &str = "echo the tests $verdict; /busybox sleep 1; /busybox poweroff -f\n";

/// `packages` are arguments of `cargo test`.
pub fn test(packages: &[&str]) -> Result<()> {
    ensure!(is_root(), "it needs root, for a newer Debian in a folder");
    let debian = debian()?;
    let guest = debian.join("guest");
    let _ = fs::remove_dir_all(&guest);
    fs::create_dir_all(guest.join("cd"))?;

    let mut init = String::from(PREPARE);
    for program in programs(packages)? {
        copy_with_libraries(&program, &guest.join("initrd"))?;
        init += &format!("'{}' --color never || verdict=failed\n", program.display());
    }
    fs::write(guest.join("initrd/init"), init + REPORT)?;
    fs::write(guest.join("cd/isolinux.cfg"), ISOLINUX)?;
    fs::write(guest.join("bochsrc"), BOCHSRC)?;
    inside(&debian, MAKE_CD).text()?;

    let serial = guest.join("serial");
    eprintln!("the tests write to {}", serial.display());
    // Bochs ignores Ctrl-C, and ends with an error even when the guest powers off.
    let mut bochs =
        inside(&debian, "exec setpriv --pdeathsig KILL bochs -f /guest/bochsrc 2> /guest/errors");
    bochs.env("TERM", "vt100").stdin(Stdio::null()).stdout(Stdio::null()).status()?;
    let report = fs::read_to_string(&serial)
        .with_context(|| format!("Linux did not start; see {}", guest.display()))?;
    print!("{report}");
    ensure!(report.contains("the tests passed"), "the tests did not pass under Bochs");
    Ok(())
}

fn debian() -> Result<PathBuf> {
    let folder = target()?.join("bochs");
    if !folder.join("linux").exists() {
        setup::ensure([&setup::DEBOOTSTRAP])?;
        Command::new("debootstrap").args(["--variant=minbase", DEBIAN]).arg(&folder).run()?;
        inside(&folder, &format!("apt-get install -y --no-install-recommends {PACKAGES}")).run()?;
        inside(&folder, FETCH_LINUX).text()?;
    }
    Ok(folder)
}

fn inside(debian: &Path, script: &str) -> Command {
    let mut command = Command::new("chroot");
    command.arg(debian).args(["sh", "-ec", script]);
    command
}

fn programs(packages: &[&str]) -> Result<Vec<PathBuf>> {
    let mut build =
        cargo("test --locked --no-run --tests --message-format json-render-diagnostics");
    build.args(if packages.is_empty() { &["-p", "convoy-cpu-kernels"] } else { packages });
    let mut programs = Vec::new();
    for line in build.stderr(Stdio::inherit()).text()?.lines() {
        let message: serde_json::Value = serde_json::from_str(line)?;
        let program = message["executable"].as_str().filter(|_| message["profile"]["test"] == true);
        programs.extend(program.map(PathBuf::from));
    }
    ensure!(!programs.is_empty(), "those packages have no tests");
    Ok(programs)
}

/// Each keeps its path, below `root`.
fn copy_with_libraries(program: &Path, root: &Path) -> Result<()> {
    let linked = Command::new("ldd").arg(program).text()?;
    let libraries = linked.split_whitespace().filter(|word| word.starts_with('/')).map(Path::new);
    for file in libraries.chain([program]) {
        let copy = root.join(file.strip_prefix("/")?);
        fs::create_dir_all(copy.parent().context("a file is in a folder")?)?;
        fs::copy(file, copy)?;
    }
    Ok(())
}

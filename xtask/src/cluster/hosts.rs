//! Hosts made of network namespaces, joined by a switch in one more. The machine's own network is
//! not touched.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use crate::process::Run;

pub const HOSTS: usize = 4;
const PREFIX: &str = "convoy-cluster";
/// Set aside for benchmarks.
const NETWORK: &str = "198.18.0";

/// Stands in for ssh: `enter ADDRESS COMMAND...`. A host has its name, one core, and its own
/// folder at `local`.
const ENTER: &str = r#"#!/bin/sh
number=${1##*.}; shift
exec ip netns exec PREFIX-$number unshare --uts taskset -c CORE sh -c "
    hostname host$number && mount --bind 'FOLDER/host$number' 'FOLDER/local' && $*"
"#;

/// They are removed when this is dropped.
pub struct Hosts {
    folder: PathBuf,
}

impl Hosts {
    pub fn build(folder: &Path) -> Result<Self> {
        let hosts = Self { folder: folder.into() };
        // A run that was interrupted has left them.
        remove_namespaces();
        ip(&format!("netns add {PREFIX}-0"))?;
        ip(&format!("-n {PREFIX}-0 link add switch up type bridge"))?;
        for host in 1..=HOSTS {
            ip(&format!("netns add {PREFIX}-{host}"))?;
            ip(&format!(
                "-n {PREFIX}-0 link add port{host} type veth peer eth0 netns {PREFIX}-{host}"
            ))?;
            ip(&format!("-n {PREFIX}-0 link set port{host} master switch up"))?;
            ip(&format!("-n {PREFIX}-{host} address add {NETWORK}.{host}/24 dev eth0"))?;
            ip(&format!("-n {PREFIX}-{host} link set eth0 up"))?;
            ip(&format!("-n {PREFIX}-{host} link set lo up"))?;
            let _ = fs::remove_dir_all(hosts.own_folder(host));
            fs::create_dir_all(hosts.own_folder(host))?;
        }
        fs::create_dir_all(hosts.local())?;
        let core = format!("$(((number - 1) % {}))", std::thread::available_parallelism()?);
        let script = ENTER.replace("PREFIX", PREFIX).replace("CORE", &core);
        fs::write(hosts.enter(), script.replace("FOLDER", &folder.to_string_lossy()))?;
        fs::set_permissions(hosts.enter(), fs::Permissions::from_mode(0o755))?;
        Ok(hosts)
    }

    /// Where each host sees its own folder.
    pub fn local(&self) -> PathBuf {
        self.folder.join("local")
    }

    /// Hosts count from 1.
    pub fn own_folder(&self, host: usize) -> PathBuf {
        self.folder.join(format!("host{host}"))
    }

    /// Limits each host's link in both directions, or lifts that limit.
    pub fn limit_to_one_gigabit(&self, is_limited: bool) -> Result<()> {
        let queue = if is_limited {
            "tbf rate 1gbit burst 128kb latency 50ms"
        } else {
            "pfifo limit 10000"
        };
        (1..=HOSTS).try_for_each(|host| {
            ip(&format!("netns exec {PREFIX}-{host} tc qdisc replace dev eth0 root {queue}"))?;
            ip(&format!("netns exec {PREFIX}-0 tc qdisc replace dev port{host} root {queue}"))
                .map(drop)
        })
    }

    pub fn unplug(&self, host: usize) -> Result<()> {
        ip(&format!("-n {PREFIX}-0 link set port{host} down")).map(drop)
    }

    pub fn run_any(&self, program: &Path) -> bool {
        let runs = |id| fs::read_link(format!("/proc/{id}/exe")).is_ok_and(|its| its == program);
        (1..=HOSTS).flat_map(processes).any(runs)
    }

    /// By all hosts so far, with the packets' headers.
    pub fn bytes_sent(&self) -> Result<u64> {
        let of = |host| {
            let counter = "/sys/class/net/eth0/statistics/tx_bytes";
            Ok(ip(&format!("netns exec {PREFIX}-{host} cat {counter}"))?.trim().parse::<u64>()?)
        };
        (1..=HOSTS).map(of).sum()
    }

    /// With one rank on each of the first `count` hosts. It lacks the program and its arguments.
    pub fn mpirun(&self, count: usize) -> Command {
        let addresses = Vec::from_iter((1..=count).map(|host| format!("{NETWORK}.{host}")));
        let mut command = Command::new("ip");
        command.args(["netns", "exec", &format!("{PREFIX}-1"), "unshare", "--uts", "sh", "-c"]);
        command.arg(r#"hostname host1 && mount --bind "$0/host1" "$0/local" && exec "$@""#);
        command.arg(&self.folder).args(["taskset", "-c", "0", "mpirun", "--allow-run-as-root"]);
        command.args("--bind-to none --timeout 600 --mca pml ob1 --mca btl tcp,self".split(' '));
        command
            .args(["--mca", "plm_rsh_no_tree_spawn", "1", "--mca", "plm_rsh_agent"])
            .arg(self.enter());
        command.args(["--host", &addresses.join(","), "-n", &count.to_string()]);
        command
    }

    fn enter(&self) -> PathBuf {
        self.folder.join("enter")
    }
}

impl Drop for Hosts {
    fn drop(&mut self) {
        remove_namespaces();
    }
}

fn remove_namespaces() {
    for number in 0..=HOSTS {
        // What runs on a host that was unplugged is out of the launcher's reach.
        let mut kill = Command::new("sh");
        let _ = kill.args(["-c", r#"kill -KILL "$@""#, "kill"]).args(processes(number)).text();
        let _ = ip(&format!("netns delete {PREFIX}-{number}"));
    }
}

fn processes(host: usize) -> Vec<String> {
    let ids = ip(&format!("netns pids {PREFIX}-{host}")).unwrap_or_default();
    ids.lines().map(String::from).collect()
}

fn ip(arguments: &str) -> Result<String> {
    Command::new("ip").args(arguments.split(' ')).text()
}

//! Smooths two rough edges of Open MPI.
#![expect(unsafe_code)]

use std::io::{self, IsTerminal};
use std::sync::LazyLock;
use std::{env, fs};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fd::OwnedFd;
use rustix::fs::{FileType, Mode, OFlags, open, stat};

/// Spares a job on one host the 0.2 s in which Open MPI looks for network cards, unless the user
/// has chosen how messages travel.
///
/// # Safety
///
/// No other thread is running.
pub unsafe fn use_shared_memory_on_one_host() {
    let [here, all] = ["OMPI_COMM_WORLD_LOCAL_SIZE", "OMPI_COMM_WORLD_SIZE"].map(env::var_os);
    let chosen = ["OMPI_MCA_pml", "OMPI_MCA_btl", "OMPI_MCA_mtl"].map(env::var_os);
    if all.is_some() && here == all && chosen.iter().all(Option::is_none) {
        // SAFETY: no other thread can be reading the environment.
        unsafe {
            env::set_var("OMPI_MCA_pml", "ob1");
            // A site's own settings may count on another layer, and have shared memory off.
            env::set_var("OMPI_MCA_btl", "self,vader");
        }
    }
}

/// Whether nobody reads the pipe behind `mpirun` any more, as after `| head`. Ranks get no error
/// for writing on, and `mpirun` aborts noisily at the tenth write that it cannot pass on.
pub fn has_lost_its_reader() -> bool {
    static PIPE: LazyLock<Option<OwnedFd>> = LazyLock::new(pipe_behind_mpirun);
    PIPE.as_ref().is_some_and(|pipe| {
        let mut events = [PollFd::new(pipe, PollFlags::empty())];
        poll(&mut events, Some(&Timespec::default())).is_ok()
            && events[0].revents().contains(PollFlags::ERR)
    })
}

/// Only a rank on `mpirun`'s own host is its child. Nothing is ever written to the result.
fn pipe_behind_mpirun() -> Option<OwnedFd> {
    let parent = format!("/proc/{}", std::os::unix::process::parent_id());
    let program = fs::read_link(format!("{parent}/exe")).ok()?;
    let output = format!("{parent}/fd/1");
    let is_mpirun = ["orterun", "prterun", "prte"].iter().any(|name| program.ends_with(name));
    let is_pipe = FileType::from_raw_mode(stat(&output).ok()?.st_mode) == FileType::Fifo;
    // A rank whose own output was redirected does not write through mpirun.
    let is_relayed = io::stdout().is_terminal();
    let flags = OFlags::WRONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
    (is_mpirun && is_pipe && is_relayed).then(|| open(&output, flags, Mode::empty()).ok())?
}

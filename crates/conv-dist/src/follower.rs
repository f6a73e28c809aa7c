//! A rank that convolves whatever it is dealt.

use comm::Comm;
use dealer::Access;

use crate::files::Files;
use crate::party::{Party, Seated};
use crate::{Device, Error};

/// Any rank but 0.
#[derive(Debug)]
pub struct Follower<'c> {
    seated: Seated<'c>,
    /// Until they have been used, if rank 0 has a [`FileJob`](crate::FileJob).
    files: Option<Files>,
}

impl<'c> Follower<'c> {
    /// Receives the layer, and plans it. Collective, with [`Leader::new`](crate::Leader::new) or
    /// [`FileJob::run`](crate::FileJob::run).
    pub fn new(comm: &'c Comm, devices: Vec<Device>) -> Result<Self, Error> {
        let party = Party::gather(comm, None, devices)?;
        let files = party.frame.map(|frame| Files::share(comm, frame, None)).transpose()?;
        Ok(Self {
            seated: party.seat(files.as_ref().map_or(Access::default(), Files::access))?,
            files,
        })
    }

    /// Serves one of rank 0's runs.
    pub fn run(&mut self) -> Result<(), Error> {
        match self.files.take() {
            Some(files) => self.seated.run_on(files, |_, _| ()),
            None => self.seated.run(|_, _| Ok(()), |_, _| Ok(()), |_, _| ()),
        }
    }
}

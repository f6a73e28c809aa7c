//! Where a job's rows go. `mpirun` drops what it cannot write and still succeeds, so on a full disk
//! only a file of the job's own is safe.

use std::fmt::Display;
use std::fs::File;
use std::io::Write;

use anyhow::{Context, Result};
use serde::Serialize;

use super::Output;
use crate::console;

pub enum Results<'a> {
    StandardOutput,
    File(&'a mut File, &'a Output<'a>),
}

impl Results<'_> {
    /// The `output`, if there is one, appears once `job` has succeeded.
    pub fn during<T>(
        output: Option<&Output>,
        job: impl FnOnce(&mut Results) -> Result<T>,
    ) -> Result<T> {
        match output {
            Some(output) => output.write_during(|file| job(&mut Results::File(file, output))),
            None => job(&mut Results::StandardOutput),
        }
    }

    pub fn print(&mut self, text: impl Display) -> Result<()> {
        match self {
            Self::StandardOutput => console::print(text),
            Self::File(file, output) => {
                file.write_all(text.to_string().as_bytes()).with_context(|| output.cannot_write())
            }
        }
    }

    pub fn print_json(&mut self, value: &impl Serialize) -> Result<()> {
        self.print(serde_json::to_string(value)? + "\n")
    }
}

//! A device's buffers, while a graph is loaded.

use crate::error::failed_to;
use crate::{Driver, Error};

/// Each goes by its index. `what` names it in an error.
pub(crate) struct Buffers<'a, D: Driver> {
    pub driver: &'a mut D,
    pub all: &'a mut Vec<D::Buffer>,
}

impl<D: Driver> Buffers<'_, D> {
    pub fn upload(&mut self, what: &'static str, words: &[u32]) -> Result<usize, graph::Error> {
        let buffer = self.allocate(what, words.len())?;
        let outcome = self.driver.upload(words, &self.all[buffer]);
        outcome.map(|()| buffer).map_err(|cause| failed_to("take weights", self.driver, cause))
    }

    pub fn allocate(&mut self, what: &'static str, words: usize) -> Result<usize, graph::Error> {
        let most = self.driver.limits().largest_buffer;
        if words > most {
            let [bytes, most] = [words, most].map(|words| words.saturating_mul(size_of::<u32>()));
            return Err(Error::TooLarge { gpu: self.driver.name(), what, bytes, most }.into());
        }
        // Whole lines, as kernels may read them.
        let buffer = self.driver.allocate(words.max(1).next_multiple_of(4));
        self.all.push(buffer.map_err(|cause| failed_to("find memory", self.driver, cause))?);
        Ok(self.all.len() - 1)
    }
}

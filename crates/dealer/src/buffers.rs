//! The buffers that carry chunks, which are kept from run to run.

use crate::Error;

#[derive(Debug)]
pub(crate) struct Buffers(Vec<Vec<f32>>);

impl Buffers {
    /// They take no memory until they are used.
    pub fn new(count: usize) -> Self {
        Self(vec![Vec::new(); count])
    }

    pub fn has_free(&self) -> bool {
        !self.0.is_empty()
    }

    /// One must be free. What it holds is left from an earlier chunk.
    pub fn take(&mut self, len: usize) -> Result<Vec<f32>, Error> {
        let mut buffer = self.0.pop().expect("the caller has seen that one is free");
        if buffer.capacity() < len {
            drop(buffer);
            return bytemuck::try_zeroed_vec(len).map_err(|()| Error::OutOfMemory(len));
        }
        buffer.resize(len, 0.0);
        Ok(buffer)
    }

    pub fn give_back(&mut self, buffer: Vec<f32>) {
        self.0.push(buffer);
    }
}

/// For inputs, and for outputs.
#[derive(Debug)]
pub(crate) struct Stock {
    pub inputs: Buffers,
    pub outputs: Buffers,
}

impl Stock {
    pub fn new(count: usize) -> Self {
        Self { inputs: Buffers::new(count), outputs: Buffers::new(count) }
    }
}

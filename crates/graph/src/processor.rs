//! Where one copy of a network runs.

use std::fmt;

use conv::{Backend, CpuOptions};
use cpu_kernels::Isa;
use sched::Pool;

use crate::{Device, Error, Graph, Program};

/// A CPU's threads, alone or behind a device, for whatever that lacks.
pub struct Processor {
    name: String,
    pool: Pool,
    isa: Isa,
    options: CpuOptions,
    device: Option<Box<dyn Device>>,
}

impl Processor {
    /// Takes the threads and the settings of `cpu`.
    pub fn new(cpu: conv::Cpu, device: Option<Box<dyn Device>>) -> Self {
        let name = device.as_ref().map_or_else(|| cpu.name(), |device| device.name());
        let (pool, isa, options) = cpu.into_parts();
        Self { name, pool, isa, options, device }
    }

    /// The device's, or else the CPU's. It is for people.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// An empty graph with its settings.
    pub fn graph(&self) -> Graph {
        let mut graph = Graph::new(self.isa);
        (graph.convolution, graph.is_network) = (self.options, true);
        graph.convolution.is_precise = true;
        graph
    }

    /// Gives the program, and the pool to run it on.
    pub fn load(mut self, graph: Graph) -> Result<(Program, Pool), Error> {
        let program = Program::new(graph, Vec::from_iter(self.device), &mut self.pool)?;
        Ok((program, self.pool))
    }
}

impl fmt::Debug for Processor {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_tuple("Processor").field(&self.name).finish()
    }
}

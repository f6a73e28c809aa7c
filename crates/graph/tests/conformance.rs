//! The devices of this crate pass the suite, and the suite can fail.

use std::collections::BTreeSet;

use convoy_graph::conformance::{Case, Failure, cases, network_cases};
use convoy_graph::op::Op;
use convoy_graph::{ConvDevice, Cpu, Device, Error, Node, NodeId};
use cpu_kernels::Isa;
use sched::Pool;

fn isa() -> Isa {
    Isa::from_env().unwrap()
}

fn all_cases(isa: Isa) -> Vec<Case> {
    cases(isa).into_iter().chain(network_cases(isa)).collect()
}

#[test]
fn the_cpu_passes_every_case_on_every_instruction_set() {
    for isa in Isa::available() {
        for case in all_cases(isa) {
            let outcome = case.check(&mut Cpu::new(isa), 0.0);
            assert!(matches!(outcome, Ok(Some(_))), "{case} on {isa}: {outcome:?}");
        }
    }
}

#[test]
fn a_backend_for_convolution_passes_the_cases_on_images() {
    let backend = conv::Cpu::new(Pool::new(2.try_into().unwrap()).unwrap(), isa());
    let mut device = ConvDevice::new(conv::erase(backend));
    let passed = cases(isa()).into_iter().filter_map(|case| case.check(&mut device, 0.0).unwrap());
    assert_eq!(passed.count(), 9);
}

/// Only there does a pass choose the images' layouts.
#[test]
fn the_host_passes_the_cases_on_images_by_itself() {
    for isa in Isa::available() {
        let has_layers =
            |case: &Case| case.operations().iter().any(|op| op.name() == "convolution");
        for case in all_cases(isa).into_iter().filter(has_layers) {
            case.check_host().unwrap_or_else(|failure| panic!("{case} on {isa}: {failure}"));
        }
    }
}

/// The CPU, with one kind of operation left undone.
struct Forgetful {
    cpu: Cpu,
    forgets: &'static str,
    forgotten: Vec<NodeId>,
}

impl Device for Forgetful {
    fn name(&self) -> String {
        self.cpu.name()
    }

    fn supports(&self, _: &Op) -> bool {
        true
    }

    fn can_reuse(&self, first: &Node, node: &Node) -> bool {
        self.cpu.can_reuse(first, node)
    }

    fn load(&mut self, nodes: &[Node], own: &[NodeId], pool: &mut Pool) -> Result<(), Error> {
        self.forgotten =
            own.iter().copied().filter(|&id| nodes[id].op.name() == self.forgets).collect();
        self.cpu.load(nodes, own, pool)
    }

    fn set_rows(&mut self, counts: &[usize]) -> Result<(), Error> {
        self.cpu.set_rows(counts)
    }

    fn write(&mut self, node: NodeId, words: &[u32]) -> Result<(), Error> {
        self.cpu.write(node, words)
    }

    fn run(
        &mut self,
        nodes: &[NodeId],
        pool: &mut Pool,
        meanwhile: &mut dyn FnMut(),
    ) -> Result<(), Error> {
        let rest = Vec::from_iter(nodes.iter().copied().filter(|id| !self.forgotten.contains(id)));
        self.cpu.run(&rest, pool, meanwhile)
    }

    fn read(&mut self, node: NodeId, words: &mut [u32]) -> Result<(), Error> {
        self.cpu.read(node, words)
    }
}

#[test]
fn a_fault_in_any_operation_is_caught() {
    let cases = all_cases(isa());
    let names =
        BTreeSet::from_iter(cases.iter().flat_map(|case| case.operations()).map(|op| op.name()));
    assert_eq!(
        Vec::from_iter(names.iter().copied()).join(" "),
        "add array_product attention bias causal_convolution columns convolution delta_rule elementwise \
         embed experts gated gather global_average_pool join last_rows layer_norm matmul max_pool \
         rearrange reduce relu rms_norm rope rope_angles route scale self_attention shuffle soft_cap \
         softmax store_kv take"
    );
    for forgets in names {
        let mut device = Forgetful { cpu: Cpu::new(isa()), forgets, forgotten: Vec::new() };
        let mut own =
            cases.iter().filter(|case| case.operations().iter().any(|op| op.name() == forgets));
        let outcome = own.next().unwrap().check(&mut device, 0.0);
        assert!(matches!(outcome, Err(Failure::Differs(_))), "{forgets}: {outcome:?}");
    }
}

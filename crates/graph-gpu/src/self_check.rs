//! Before a graph is loaded, its kernels must pass their cases of the conformance suite.

use cpu_kernels::{Isa, WeightFormat};
use graph::conformance::{Case, F16_SLACK, Failure, cases};
use graph::op::Op;
use graph::{Device, Node};

use crate::Error;

/// What decides an operation's kernels. A cache's two are checked together.
fn kind(op: &Op) -> (&'static str, Option<WeightFormat>) {
    match op {
        Op::Embed(weights) => ("matrix", Some(weights.format())),
        Op::MatMul(matmul) => ("matrix", Some(matmul.weights.format())),
        Op::Experts(experts) => ("experts", Some(experts.format())),
        other => (other.name(), None),
    }
}

/// Those that have any of these nodes' kernels. Each case's numbers of rows reach all of a kind.
pub(crate) fn cases_for<'a>(nodes: impl Iterator<Item = &'a Node>, isa: Isa) -> Vec<Case> {
    let wanted = Vec::from_iter(nodes.map(|node| kind(&node.op)));
    let is_wanted = |case: &Case| {
        let kinds = Vec::from_iter(case.operations().iter().map(kind));
        // Where a case has weights that are not in f32, it is there for those.
        let formats =
            kinds.iter().filter(|(_, format)| format.is_some_and(|it| it != WeightFormat::F32));
        match formats.clone().next() {
            Some(own) => wanted.contains(own),
            None => kinds.iter().any(|own| wanted.contains(own)),
        }
    };
    cases(isa).into_iter().filter(is_wanted).collect()
}

pub(crate) fn check(case: &Case, device: &mut dyn Device) -> Result<(), graph::Error> {
    match case.check(device, F16_SLACK) {
        Ok(_) => Ok(()),
        Err(Failure::Device(error)) => Err(error),
        Err(other) => {
            let (case, problem) = (case.to_string(), other.to_string());
            Err(Error::SelfCheck { gpu: device.name(), case, problem }.into())
        }
    }
}

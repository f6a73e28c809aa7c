//! Before a graph is loaded, its kernels must pass their cases of the conformance suite.

use cpu_kernels::{Isa, WeightFormat};
use graph::conformance::{Case, F16_SLACK, Failure, cases};
use graph::op::{Attention, Op};
use graph::{Device, Node};

use crate::Error;

/// What decides an operation's kernels. A cache's two are checked together.
#[derive(PartialEq, Eq)]
enum Kind {
    Matrix(WeightFormat),
    Experts(WeightFormat),
    /// With its heads' length, filled up to a power of two.
    WideAttention(usize),
    Plain(&'static str),
}

fn kind(op: &Op) -> Kind {
    match op {
        Op::Embed(weights) => Kind::Matrix(weights.format()),
        Op::MatMul(matmul) => Kind::Matrix(matmul.weights.format()),
        Op::Experts(experts) => Kind::Experts(experts.format()),
        Op::Attention(Attention { cache, .. }) if cache.head_dim > 64 => {
            Kind::WideAttention(cache.head_dim.next_power_of_two())
        }
        other => Kind::Plain(other.name()),
    }
}

/// Those that have any of these nodes' kernels. Each case's numbers of rows reach all of a kind.
pub(crate) fn cases_for<'a>(nodes: impl Iterator<Item = &'a Node>, isa: Isa) -> Vec<Case> {
    let wanted = Vec::from_iter(nodes.map(|node| kind(&node.op)));
    let is_usual = |kind: &&Kind| {
        use WeightFormat::F32;
        matches!(kind, Kind::Matrix(F32) | Kind::Experts(F32) | Kind::Plain(_))
    };
    let is_wanted = |case: &Case| {
        let kinds = Vec::from_iter(case.operations().iter().map(kind));
        // Where a case has anything unusual, it is there for that.
        match kinds.iter().find(|kind| !is_usual(kind)) {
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

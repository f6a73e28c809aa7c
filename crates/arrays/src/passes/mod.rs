//! Rewrites of a trace. A pass changes nodes in place, and what it leaves unread is dead.

mod affine;
mod chains;
mod patterns;

use graph::array::{Function, Step};

pub use self::patterns::Squashing;
use crate::error::Result;
use crate::trace::{Kind, Node};
use crate::{Binary, Trace, Unary, Value};

impl Trace {
    pub(crate) fn fuse(&mut self, roots: &[Value]) -> Result<()> {
        patterns::fuse(self)?;
        affine::fold(self, &self.readers(roots))?;
        chains::fuse(self, &self.readers(roots));
        Ok(())
    }

    /// For each node, how often live nodes read it or it is among the `roots`.
    pub(crate) fn readers(&self, roots: &[Value]) -> Vec<usize> {
        let mut readers = vec![0; self.nodes.len()];
        roots.iter().for_each(|root| readers[root.node] += 1);
        for (id, node) in self.nodes.iter().enumerate().rev() {
            if readers[id] > 0 {
                node.inputs.iter().for_each(|input| readers[input.node] += 1);
            }
        }
        readers
    }

    /// The node whose result it is, with no change of view.
    pub(crate) fn maker(&self, value: &Value) -> Option<&Node> {
        let node = &self.nodes[value.node];
        (self.is_whole(value) && value.shape() == node.shape).then_some(node)
    }

    /// The float that a constant repeats.
    fn repeated(&self, value: &Value) -> Option<f32> {
        let is_one = self.is_constant(value) && value.view.axes().iter().all(|axis| axis.1 == 0);
        let view = graph::array::ArrayView::new([], value.view.offset());
        (is_one && !value.is_empty())
            .then(|| self.read(&Value { view, ..*value }).ok())?
            .map(|all| all[0])
    }
}

impl Node {
    /// Its operands, if it is this function.
    pub fn as_function(&self, function: &Function) -> Option<&[Value]> {
        matches!(&self.kind, Kind::Array(own) if own == function).then_some(&self.inputs)
    }

    pub fn as_step(&self, step: Step) -> Option<&[Value]> {
        matches!(&self.kind, Kind::Array(Function::Map(steps)) if steps[..] == [step])
            .then_some(&self.inputs)
    }

    pub fn as_unary(&self, function: Unary) -> Option<&Value> {
        self.as_step(Step::Unary(function))?.first()
    }

    pub fn as_binary(&self, function: Binary) -> Option<[&Value; 2]> {
        Some(self.as_step(Step::Floats(function))?.first_chunk()?.each_ref())
    }
}

//! Every operator that can be run, as ONNX defines it.

mod elementwise;
mod indexing;
mod layers;
mod reductions;
mod resize;
mod shapes;
mod windows;

use arrays::{Binary, Curve, Unary, Value};

use self::elementwise::{binary, flipped, unary};
use crate::call::Call;
use crate::error::Outcome;

/// `If`, whose condition must be a constant. The lowering takes its branch.
pub(crate) const BRANCH: &str = "If";

enum Operator {
    One(fn(&mut Call) -> Outcome<Value>),
    Several(fn(&mut Call) -> Outcome<Vec<Value>>),
}

use Operator::{One, Several};

const OPERATORS: &[(&str, Operator)] = &[
    ("Abs", One(elementwise::abs)),
    ("Add", One(|call| binary(call, Binary::Add))),
    ("And", One(|call| binary(call, Binary::Min))),
    ("ArgMax", One(|call| reductions::position(call, Binary::Max))),
    ("ArgMin", One(|call| reductions::position(call, Binary::Min))),
    ("Attention", One(layers::attention)),
    ("AveragePool", One(windows::average_pool)),
    ("BatchNormalization", One(layers::batch_norm)),
    ("Cast", One(elementwise::cast)),
    ("CastLike", One(elementwise::cast_like)),
    ("Ceil", One(|call| unary(call, Unary::Ceil))),
    ("Clip", One(elementwise::clip)),
    ("Concat", One(shapes::concat)),
    ("Constant", One(shapes::constant)),
    ("ConstantOfShape", One(shapes::constant_of_shape)),
    ("Conv", One(windows::convolve)),
    ("Cos", One(|call| unary(call, Unary::Cos))),
    ("CumSum", One(reductions::cumulative_sum)),
    ("Div", One(|call| binary(call, Binary::Divide))),
    ("Dropout", Several(layers::dropout)),
    ("Equal", One(|call| binary(call, Binary::Equal))),
    ("Erf", One(|call| unary(call, Unary::Curve(Curve::Erf)))),
    ("Exp", One(|call| unary(call, Unary::Exp))),
    ("Expand", One(shapes::expand)),
    ("Flatten", One(shapes::flatten)),
    ("Floor", One(|call| unary(call, Unary::Floor))),
    ("Gather", One(indexing::gather)),
    ("GatherElements", One(indexing::gather_elements)),
    ("GatherND", One(indexing::gather_tuples)),
    ("Gelu", One(elementwise::gelu)),
    ("Gemm", One(layers::gemm)),
    ("GlobalAveragePool", One(reductions::global_average)),
    ("GlobalMaxPool", One(reductions::global_max)),
    ("Greater", One(|call| flipped(call, Binary::Less))),
    ("GreaterOrEqual", One(|call| flipped(call, Binary::LessOrEqual))),
    ("HardSigmoid", One(elementwise::hard_sigmoid)),
    ("HardSwish", One(|call| unary(call, Unary::Curve(Curve::HardSwish([1.0 / 6.0, 0.5]))))),
    ("Identity", One(|call| call.input(0))),
    ("IsNaN", One(elementwise::is_nan)),
    ("LayerNormalization", Several(layers::layer_norm)),
    (
        "LeakyRelu",
        One(|call| unary(call, Unary::Curve(Curve::LeakyRelu(call.float("alpha", 0.01))))),
    ),
    ("Less", One(|call| binary(call, Binary::Less))),
    ("LessOrEqual", One(|call| binary(call, Binary::LessOrEqual))),
    ("Log", One(|call| unary(call, Unary::Log))),
    ("LogSoftmax", One(reductions::log_softmax)),
    ("MatMul", One(layers::matmul)),
    ("Max", One(|call| binary(call, Binary::Max))),
    ("MaxPool", One(windows::max_pool)),
    ("Min", One(|call| binary(call, Binary::Min))),
    ("Mod", One(elementwise::modulo)),
    ("Mul", One(|call| binary(call, Binary::Multiply))),
    ("Neg", One(elementwise::negate)),
    ("Not", One(elementwise::not)),
    ("Or", One(|call| binary(call, Binary::Max))),
    ("PRelu", One(elementwise::prelu)),
    ("Pad", One(indexing::pad)),
    ("Pow", One(elementwise::power)),
    ("Range", One(shapes::range)),
    ("Reciprocal", One(elementwise::reciprocal)),
    ("ReduceL2", One(reductions::length)),
    ("ReduceMax", One(|call| reductions::joined(call, Binary::Max))),
    ("ReduceMean", One(reductions::mean)),
    ("ReduceMin", One(|call| reductions::joined(call, Binary::Min))),
    ("ReduceProd", One(|call| reductions::joined(call, Binary::Multiply))),
    ("ReduceSum", One(|call| reductions::joined(call, Binary::Add))),
    ("Relu", One(elementwise::relu)),
    ("Reshape", One(shapes::reshape)),
    ("Resize", One(resize::resize)),
    ("Shape", One(shapes::shape)),
    ("Sigmoid", One(|call| unary(call, Unary::Curve(Curve::Sigmoid)))),
    ("Sin", One(|call| unary(call, Unary::Sin))),
    ("Size", One(shapes::size)),
    ("Slice", One(indexing::slice)),
    ("Softmax", One(reductions::softmax)),
    ("Split", Several(indexing::split)),
    ("Sqrt", One(|call| unary(call, Unary::Sqrt))),
    ("Squeeze", One(shapes::squeeze)),
    ("Sub", One(|call| binary(call, Binary::Subtract))),
    ("Sum", One(|call| binary(call, Binary::Add))),
    ("Swish", One(elementwise::swish)),
    ("Tanh", One(|call| unary(call, Unary::Curve(Curve::Tanh)))),
    ("Tile", One(shapes::tile)),
    ("Transpose", One(shapes::transpose)),
    ("Unsqueeze", One(shapes::unsqueeze)),
    ("Upsample", One(resize::resize)),
    ("Where", One(elementwise::choose)),
    ("Xor", One(elementwise::differ)),
];

/// The names of the operators that can be run.
pub fn operators() -> impl Iterator<Item = &'static str> {
    OPERATORS.iter().map(|operator| operator.0).chain([BRANCH])
}

pub(crate) fn is_known(name: &str) -> bool {
    operators().any(|known| known == name)
}

pub(crate) fn apply(call: &mut Call) -> Outcome<Vec<Value>> {
    match OPERATORS
        .iter()
        .find(|known| known.0 == call.node.operator)
        .expect("opening has checked it")
        .1
    {
        One(operator) => Ok(vec![operator(call)?]),
        Several(operator) => operator(call),
    }
}

//! Functions of single values. An integer is the bits of an `i32`, and a truth is the integer 0 or 1.

pub use cpu_kernels::Curve;
use cpu_kernels::Isa;

/// What one step makes of each value.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Step {
    /// Of the value alone.
    Unary(Unary),
    /// Of the value and the next operand's, both floats.
    Floats(Binary),
    /// Likewise for integers. A result that does not fit is the nearest that does, and one of a
    /// division by zero is 0.
    Integers(Binary),
    /// The value is a truth. It chooses the next operand's, or else that of the one after.
    Choose,
}

/// Of a float, unless it says otherwise.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Unary {
    /// An activation function.
    Curve(Curve),
    /// The size.
    Abs,
    /// The square root.
    Sqrt,
    /// `eˣ`.
    Exp,
    /// The natural logarithm.
    Log,
    /// The sine.
    Sin,
    /// The cosine.
    Cos,
    /// Rounds down.
    Floor,
    /// Rounds up.
    Ceil,
    /// Rounds towards zero, to an integer.
    ToInteger,
    /// From an integer.
    ToFloat,
    /// Keeps so many of an integer's lowest bits, of which the highest may be a sign.
    Wrap {
        /// From 1 to 32.
        bits: u32,
        /// Whether it is.
        is_signed: bool,
    },
}

/// The comparisons give truths.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Binary {
    /// The sum.
    Add,
    /// The difference.
    Subtract,
    /// The product.
    Multiply,
    /// The quotient, of integers rounded towards zero.
    Divide,
    /// The remainder, with the sign of the dividend.
    Remainder,
    /// The first to the power of the second.
    Power,
    /// The larger, or any NaN.
    Max,
    /// The smaller, likewise.
    Min,
    /// Whether they are equal.
    Equal,
    /// Whether the first is smaller.
    Less,
    /// Whether it is no larger.
    LessOrEqual,
}

/// As an array holds it.
pub fn from_integer(integer: i32) -> f32 {
    f32::from_bits(integer.cast_unsigned())
}

/// The reverse.
pub fn to_integer(value: f32) -> i32 {
    value.to_bits().cast_signed()
}

impl Step {
    /// How many further operands it takes.
    pub fn operands(self) -> usize {
        match self {
            Self::Unary(_) => 0,
            Self::Floats(_) | Self::Integers(_) => 1,
            Self::Choose => 2,
        }
    }
}

impl Unary {
    pub(crate) fn apply(self, isa: Isa, values: &mut [f32]) {
        fn each(values: &mut [f32], function: impl Fn(f32) -> f32) {
            values.iter_mut().for_each(|value| *value = function(*value));
        }
        match self {
            Self::Curve(curve) => curve.apply(isa, values),
            Self::Abs => each(values, f32::abs),
            Self::Sqrt => each(values, f32::sqrt),
            Self::Exp => each(values, f32::exp),
            Self::Log => each(values, f32::ln),
            Self::Sin => each(values, f32::sin),
            Self::Cos => each(values, f32::cos),
            Self::Floor => each(values, f32::floor),
            Self::Ceil => each(values, f32::ceil),
            Self::ToInteger => each(values, |x| from_integer(x as i32)),
            Self::ToFloat => each(values, |x| to_integer(x) as f32),
            Self::Wrap { bits, is_signed } => each(values, |x| {
                let (spare, raised) = (32 - bits, x.to_bits() << (32 - bits));
                if is_signed {
                    from_integer(raised.cast_signed() >> spare)
                } else {
                    f32::from_bits(raised >> spare)
                }
            }),
        }
    }
}

#[inline(always)]
fn pairwise(values: &mut [f32], others: &[f32], function: impl Fn(f32, f32) -> f32) {
    values.iter_mut().zip(others).for_each(|(value, &other)| *value = function(*value, other));
}

impl Binary {
    pub(super) fn of_floats(self, isa: Isa, values: &mut [f32], others: &[f32]) {
        isa.vectorised(
            #[inline(always)]
            || self.in_floats(values, others),
        );
    }

    #[inline(always)]
    fn in_floats(self, values: &mut [f32], others: &[f32]) {
        let truth = |holds: bool| from_integer(holds.into());
        match self {
            Self::Add => pairwise(values, others, |a, b| a + b),
            Self::Subtract => pairwise(values, others, |a, b| a - b),
            Self::Multiply => pairwise(values, others, |a, b| a * b),
            Self::Divide => pairwise(values, others, |a, b| a / b),
            Self::Remainder => pairwise(values, others, |a, b| a % b),
            Self::Power => pairwise(values, others, f32::powf),
            Self::Max => pairwise(values, others, |a, b| if a.is_nan() || a > b { a } else { b }),
            Self::Min => pairwise(values, others, |a, b| if a.is_nan() || a < b { a } else { b }),
            Self::Equal => pairwise(values, others, |a, b| truth(a == b)),
            Self::Less => pairwise(values, others, |a, b| truth(a < b)),
            Self::LessOrEqual => pairwise(values, others, |a, b| truth(a <= b)),
        }
    }

    pub(super) fn of_integers(self, values: &mut [f32], others: &[f32]) {
        let function: fn(i32, i32) -> i32 = match self {
            Self::Add => i32::saturating_add,
            Self::Subtract => i32::saturating_sub,
            Self::Multiply => i32::saturating_mul,
            Self::Divide => |a, b| if b == 0 { 0 } else { a.saturating_div(b) },
            Self::Remainder => |a, b| a.checked_rem(b).unwrap_or(0),
            Self::Power => |a, b| f64::from(a).powf(b.into()) as i32,
            Self::Max => i32::max,
            Self::Min => i32::min,
            Self::Equal => |a, b| (a == b).into(),
            Self::Less => |a, b| (a < b).into(),
            Self::LessOrEqual => |a, b| (a <= b).into(),
        };
        pairwise(values, others, |a, b| from_integer(function(to_integer(a), to_integer(b))));
    }
}

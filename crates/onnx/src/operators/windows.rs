//! Convolution and pooling.

use arrays::{Binary, Element, Value};
use conv::{Geometry, Pooling};

use super::indexing::padded;
use crate::call::{Call, sizes};
use crate::error::{Outcome, require};

/// How a window slides along one axis.
#[derive(Clone, Copy)]
struct Slide {
    len: usize,
    taps: usize,
    stride: usize,
    dilation: usize,
    pads: [usize; 2],
    /// Of its places.
    count: usize,
}

impl Slide {
    fn reach(self) -> usize {
        (self.taps - 1) * self.dilation + 1
    }

    /// With what the last window overhangs, which `ceil_mode` allows.
    fn all_pads(self) -> [usize; 2] {
        let end = (self.count - 1) * self.stride + self.reach();
        [self.pads[0], end.saturating_sub(self.pads[0] + self.len)]
    }

    /// Without the taps that a lone window has past the values. Some models pool a whole image by a
    /// window that is far larger.
    fn trimmed(self) -> Self {
        let end = self.pads[0] + self.len;
        let (taps, stride) = (self.taps.min(end.div_ceil(self.dilation)), self.stride.min(end));
        if self.count == 1 { Self { taps, stride, ..self } } else { self }
    }

    /// Whether the first pad on both sides gives the same windows.
    fn is_even(self) -> bool {
        let spare = (self.len + 2 * self.pads[0]).checked_sub(self.reach());
        spare.is_some_and(|spare| spare / self.stride + 1 == self.count)
    }
}

/// For each axis of `x` after its channels.
fn slides(call: &Call, x: &Value, taps: &[usize]) -> Outcome<Vec<Slide>> {
    let (shape, axes) = (x.shape(), taps.len());
    require!(
        axes > 0 && x.rank() == axes + 2,
        "a window of {taps:?} does not fit the shape {shape:?}"
    );
    let list = |name, usual: usize, len| {
        let own = call.attribute(name).map_or(Ok(vec![usual; len]), |it| sizes(&it.integers))?;
        require!(
            own.len() == len && own.iter().all(|&it| it >= usual),
            "{own:?} cannot be its {name}"
        );
        Outcome::Ok(own)
    };
    let (strides, dilations, pads) =
        (list("strides", 1, axes)?, list("dilations", 1, axes)?, list("pads", 0, 2 * axes)?);
    let (automatic, rounds_up) = (
        call.word("auto_pad", &["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"])?,
        call.flag("ceil_mode"),
    );
    let slide = |at: usize| {
        let (len, stride) = (shape[at + 2], strides[at]);
        require!(len > 0 && taps[at] > 0, "a window of {taps:?} does not fit the shape {shape:?}");
        let mut own = Slide {
            len,
            taps: taps[at],
            stride,
            dilation: dilations[at],
            pads: [pads[at], pads[at + axes]],
            count: 0,
        };
        if automatic.starts_with("SAME") {
            let both = ((len.div_ceil(stride) - 1) * stride + own.reach()).saturating_sub(len);
            let before = if automatic == "SAME_UPPER" { both / 2 } else { both.div_ceil(2) };
            own.pads = [before, both - before];
        }
        let slack = if rounds_up && automatic == "NOTSET" { stride - 1 } else { 0 };
        let spare = (len + own.pads[0] + own.pads[1] + slack).checked_sub(own.reach());
        own.count = spare
            .ok_or_else(|| format!("a window of {taps:?} is larger than the shape {shape:?}"))?
            / stride
            + 1;
        // Rounding up adds no window that would begin past the values.
        own.count -= usize::from(slack > 0 && (own.count - 1) * stride >= len + own.pads[0]);
        Ok(own)
    };
    (0..axes).map(slide).collect()
}

fn pooling_slides(call: &Call, x: &Value) -> Outcome<Vec<Slide>> {
    slides(
        call,
        x,
        &sizes(&call.attribute("kernel_shape").ok_or("it lacks its kernel_shape")?.integers)?,
    )
}

/// Adds the pads that a layer cannot add by itself, and leaves the others.
fn evened(
    call: &mut Call,
    mut x: Value,
    slides: &mut [Slide],
    filler: f64,
    most: fn(Slide) -> usize,
) -> Outcome<Value> {
    let filler = call.scalar(filler, x.element())?;
    for (axis, slide) in
        (2..).zip(slides).filter(|it| !it.1.is_even() || it.1.pads[0] > most(*it.1))
    {
        x = padded(call, &x, axis, slide.all_pads(), &filler)?;
        slide.pads = [0; 2];
    }
    Ok(x)
}

/// Along one axis or two.
fn convolved(
    call: &mut Call,
    x: Value,
    filters: &Value,
    mut slides: Vec<Slide>,
    groups: usize,
) -> Outcome<Value> {
    require!(slides.len() <= 2, "convolution along {} axes is not supported", slides.len());
    let shape = Vec::from_iter(
        [x.shape()[0], filters.shape()[0]].into_iter().chain(slides.iter().map(|it| it.count)),
    );
    let x = evened(call, x, &mut slides, 0.0, |_| usize::MAX)?;
    let [images, filters] = [&x, filters].map(|it| {
        let mut shape = it.shape();
        shape.resize(4, 1);
        shape[2..].rotate_left(2 - slides.len());
        call.reshape(it, &shape)
    });
    let both = |usual, own: fn(&Slide) -> usize| {
        [slides.iter().rev().nth(1), slides.last()].map(|it| it.map_or(usual, own))
    };
    let geometry = Geometry::default()
        .with_stride(both(1, |it| it.stride))
        .with_dilation(both(1, |it| it.dilation));
    let sums = call.convolve(
        &images?,
        &filters?,
        geometry.with_padding(both(0, |it| it.pads[0])).with_groups(groups),
    )?;
    Ok(call.reshape(&sums, &shape)?)
}

pub(super) fn convolve(call: &mut Call) -> Outcome<Value> {
    let (x, filters, groups) =
        (call.input(0)?, call.constant_input(1)?, sizes(&[call.integer("group", 1)])?[0]);
    // The filters have it too.
    _ = call.attribute("kernel_shape");
    let slides = slides(call, &x, filters.shape().get(2..).unwrap_or_default())?;
    let ones = vec![1; slides.len()];
    let sums = convolved(call, x, &filters, slides, groups)?;
    let Some(bias) = call.optional(2) else { return Ok(sums) };
    let bias = call.reshape(&bias, &[vec![bias.len()], ones].concat())?;
    Ok(call.binary(Binary::Add, &sums, &bias)?)
}

/// One axis after another.
fn pooled(
    call: &mut Call,
    mut x: Value,
    slides: &[Slide],
    function: Binary,
    filler: f64,
) -> Outcome<Value> {
    let filler = call.scalar(filler, x.element())?;
    for (axis, slide) in (2..).zip(slides) {
        let whole = padded(call, &x, axis, slide.all_pads(), &filler)?;
        let windows =
            whole.windows(axis, [slide.count, slide.stride], [slide.taps, slide.dilation])?;
        let joined = call.reduce(function, &windows, &[0])?;
        x = call.reshape(&joined, &joined.shape()[1..])?;
    }
    Ok(x)
}

pub(super) fn max_pool(call: &mut Call) -> Outcome<Value> {
    let x = call.input(0)?;
    let mut slides = Vec::from_iter(pooling_slides(call, &x)?.into_iter().map(Slide::trimmed));
    // It is of the indices, which are refused.
    _ = call.attribute("storage_order");
    if slides.len() != 2 || x.element() != Element::Float || slides.iter().any(|it| it.dilation > 1)
    {
        return pooled(call, x, &slides, Binary::Max, f64::NEG_INFINITY);
    }
    let x = evened(call, x, &mut slides, f64::NEG_INFINITY, |slide| slide.taps / 2)?;
    let both = |own: fn(&Slide) -> usize| [own(&slides[0]), own(&slides[1])];
    Ok(call.max_pool(
        &x,
        Pooling::new(both(|it| it.taps), both(|it| it.stride), both(|it| it.pads[0]))?,
    )?)
}

/// Of images, as a convolution of each channel with ones, which every device has.
pub(super) fn average_pool(call: &mut Call) -> Outcome<Value> {
    let x = call.input(0)?;
    let (slides, channels) = (pooling_slides(call, &x)?, x.shape()[1]);
    let trimmed = Vec::from_iter(slides.iter().copied().map(Slide::trimmed));
    let sums = if let [rows, columns] = trimmed[..] {
        let ones =
            call.scalar(1.0, Element::Float)?.broadcast(&[channels, 1, rows.taps, columns.taps])?;
        convolved(call, x, &ones, trimmed, channels)?
    } else {
        pooled(call, x, &trimmed, Binary::Add, 0.0)?
    };
    let (counts_pads, mut divisors) =
        (call.flag("count_include_pad"), call.scalar(1.0, Element::INDEX)?);
    for (at, &Slide { len, taps, stride, dilation, pads, count }) in slides.iter().enumerate() {
        let counted = if counts_pads { 0..pads[0] + len + pads[1] } else { pads[0]..pads[0] + len };
        let taps_before = |end: usize, place: usize| {
            end.saturating_sub(place * stride).div_ceil(dilation).min(taps)
        };
        let taps_at =
            |place| (taps_before(counted.end, place) - taps_before(counted.start, place)) as i64;
        // One number for all places can be folded into the filters.
        let places = if [0, count - 1].map(taps_at) == [taps as i64; 2] { 1 } else { count };
        let own = call.integers(
            &[vec![places], vec![1; slides.len() - 1 - at]].concat(),
            (0..places).map(taps_at),
        )?;
        divisors = call.binary(Binary::Multiply, &divisors, &own)?;
    }
    let divisors = call.cast(&divisors, Element::Float)?;
    Ok(call.binary(Binary::Divide, &sums, &divisors)?)
}

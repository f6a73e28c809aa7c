//! `Resize`, as a choice of entries or a product with weights, along one axis after another.

use arrays::{Filter, Value};

use crate::call::{Call, axes_of, sizes};
use crate::error::{Outcome, require};

#[derive(Clone, Copy)]
struct Stretch {
    axis: usize,
    from: usize,
    to: usize,
    scale: f64,
}

impl Stretch {
    /// Where an entry of the result lies among those of the input.
    fn source(self, transformation: &str, entry: usize) -> f64 {
        let (entry, from) = (entry as f64, self.from as f64);
        let (unrounded, centred) = (self.scale * from, (entry + 0.5) / self.scale - 0.5);
        match transformation {
            "align_corners" | "pytorch_half_pixel" if self.to == 1 => 0.0,
            "align_corners" => entry * (from - 1.0) / (self.to as f64 - 1.0),
            "asymmetric" => entry / self.scale,
            "half_pixel_symmetric" => centred + from / 2.0 * (1.0 - self.to as f64 / unrounded),
            _ => centred,
        }
    }
}

fn stretches(call: &Call, x: &Value) -> Outcome<Vec<Stretch>> {
    let axes = call
        .attribute("axes")
        .map_or(Ok((0..x.rank()).collect()), |it| axes_of(x, &it.integers))?;
    let lens = Vec::from_iter(axes.iter().map(|&axis| x.shape()[axis]));
    let policy =
        call.word("keep_aspect_ratio_policy", &["stretch", "not_larger", "not_smaller"])?;
    let scales = call.numbers(if call.model.opset < 11 { 1 } else { 2 })?.unwrap_or_default();
    let both: Vec<(usize, f64)> = if scales.is_empty() {
        let wanted = sizes(&call.needed_list(3, "sizes")?)?;
        let scales = wanted.iter().zip(&lens).map(|(&to, &from)| to as f64 / from as f64);
        match scales.clone().reduce(if policy == "not_larger" { f64::min } else { f64::max }) {
            Some(scale) if policy != "stretch" => {
                lens.iter().map(|&it| ((it as f64 * scale).round() as usize, scale)).collect()
            }
            _ => wanted.iter().copied().zip(scales).collect(),
        }
    } else {
        require!(
            scales.len() == axes.len(),
            "it has {} scales for {} axes",
            scales.len(),
            axes.len()
        );
        scales
            .into_iter()
            .zip(&lens)
            .map(|(scale, &from)| ((from as f64 * scale) as usize, scale))
            .collect()
    };
    require!(
        both.len() == axes.len() && !x.is_empty(),
        "its sizes do not fit the shape {:?}",
        x.shape()
    );
    let all = axes.into_iter().zip(lens).zip(both).map(|((axis, from), (to, scale))| Stretch {
        axis,
        from,
        to,
        scale,
    });
    Ok(all.filter(|stretch| stretch.scale != 1.0).collect())
}

pub(super) fn resize(call: &mut Call) -> Outcome<Value> {
    const TRANSFORMATIONS: [&str; 5] =
        ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"];
    let (mut x, is_early, context) = (call.input(0)?, call.model.opset < 11, call.context);
    let mode = call.word("mode", &["nearest", "linear", "cubic"])?;
    let transformation = if is_early {
        "asymmetric"
    } else {
        call.word("coordinate_transformation_mode", &TRANSFORMATIONS)?
    };
    let rounding = if is_early {
        "floor"
    } else {
        call.word("nearest_mode", &["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"])?
    };
    let mut filter = Filter::default();
    filter.cubic = Some(f64::from(call.float("cubic_coeff_a", -0.75))).filter(|_| mode == "cubic");
    (filter.antialiases, filter.excludes_outside) =
        (call.flag("antialias"), call.flag("exclude_outside"));
    // It is only for cropping, which is refused.
    _ = call.attribute("extrapolation_value");

    for stretch @ Stretch { axis, from, to, scale } in stretches(call, &x)? {
        let sources = (0..to).map(|entry| stretch.source(transformation, entry));
        if mode == "nearest" {
            let nearest = |source: f64| match rounding {
                "floor" => source.floor(),
                "ceil" => source.ceil(),
                "round_prefer_ceil" => (source + 0.5).floor(),
                _ => (source - 0.5).ceil(),
            };
            let indices = call.integers(
                &[to],
                sources.map(|it| (nearest(it) as i64).clamp(0, from as i64 - 1)),
            )?;
            x = call.take(&x, axis, &indices, context)?;
        } else {
            x = call.interpolate(&x, axis, (sources, scale), filter)?;
        }
    }
    Ok(x)
}

//! The kernels that make one pass over a row.

use cpu_kernels::{Isa, PANEL_ROWS};

use crate::host::{Kernel, Tiling};
use crate::op::{Gate, Norm};
use crate::{Error, Node, Rows};

pub(super) fn rms_norm(isa: Isa, node: &Node, norm: &Norm) -> Result<Kernel, Error> {
    let (x, gains, epsilon) = (node.inputs[0], norm.gains.read_all()?, norm.epsilon);
    Ok(Kernel::by_rows(move |inputs, row, output| {
        let len = gains.len().max(1);
        for (output, input) in output.chunks_mut(len).zip(inputs.of(x).row(row).chunks(len)) {
            cpu_kernels::rms_norm(isa, input, &gains, epsilon, output);
        }
    }))
}

pub(super) fn add(node: &Node) -> Kernel {
    let (x, y) = (node.inputs[0], node.inputs[1]);
    Kernel::by_rows(move |inputs, row, output| {
        output.copy_from_slice(inputs.of(x).row(row));
        add_to(output, inputs.of(y).row(row));
    })
}

pub(super) fn bias(node: &Node, bias: Vec<f32>) -> Kernel {
    let (x, pixels) = (node.inputs[0], (node.shape.height * node.shape.width).max(1));
    Kernel::by_rows::<f32>(move |inputs, row, output| {
        output.copy_from_slice(inputs.of(x).row(row));
        for (channel, bias) in output.chunks_mut(pixels).zip(&bias) {
            channel.iter_mut().for_each(|value| *value += bias);
        }
    })
}

pub(super) fn relu(node: &Node) -> Kernel {
    let x = node.inputs[0];
    Kernel::by_rows(move |inputs, row, output| {
        output.copy_from_slice(inputs.of(x).row(row));
        raise_to(output, 0.0);
    })
}

/// Through panels, so that the bits are those of a gated product.
pub(super) fn gated(isa: Isa, node: &Node, gate: Gate) -> Kernel {
    const HALF: usize = PANEL_ROWS / 2;
    let (gates, values, panels) = (node.inputs[0], node.inputs[1], node.columns().div_ceil(HALF));
    let tiling = Tiling { scratch_len: panels * PANEL_ROWS, ..Tiling::BY_ROWS };
    Kernel::new(tiling, move |inputs, mut tile, scratch| {
        let pairs = &mut scratch.as_chunks_mut::<PANEL_ROWS>().0[..panels];
        for (row, output) in tile.rows_mut() {
            for (first, tensor) in [(0, gates), (HALF, values)] {
                match inputs.of(tensor).row(row) {
                    &[only] => pairs.iter_mut().for_each(|pair| pair[first..][..HALF].fill(only)),
                    row => {
                        for (pair, part) in pairs.iter_mut().zip(row.chunks(HALF)) {
                            pair[first..][..part.len()].copy_from_slice(part);
                        }
                    }
                }
            }
            gate.apply(isa, pairs);
            for (part, pair) in output.chunks_mut(HALF).zip(&*pairs) {
                part.copy_from_slice(&pair[..part.len()]);
            }
        }
    })
}

pub(super) fn scale(node: &Node, factor: f32) -> Kernel {
    let x = node.inputs[0];
    Kernel::by_rows::<f32>(move |inputs, row, output| {
        let pairs = output.iter_mut().zip(inputs.of::<f32>(x).row(row));
        pairs.for_each(|(output, value)| *output = value * factor);
    })
}

pub(super) fn soft_cap(isa: Isa, node: &Node, cap: f32) -> Kernel {
    // A row of logits is long enough for all threads.
    let (x, tiling) = (node.inputs[0], Tiling { columns: 4096, ..Tiling::BY_ROWS });
    Kernel::new(tiling, move |inputs, mut tile, _| {
        let own = tile.columns();
        for (row, output) in tile.rows_mut() {
            output.copy_from_slice(&inputs.of(x).row(row)[own.clone()]);
            cpu_kernels::soft_cap(isa, cap, output);
        }
    })
}

pub(super) fn shuffle(node: &Node, [groups, heads]: [usize; 2]) -> Kernel {
    let (x, len) = (node.inputs[0], node.columns() / (groups * heads));
    Kernel::by_rows::<f32>(move |inputs, row, output| {
        for (at, head) in output.chunks_mut(len).enumerate() {
            head.copy_from_slice(
                &inputs.of(x).row(row)[(at % groups * heads + at / groups) * len..][..len],
            );
        }
    })
}

pub(super) fn columns(node: &Node, first: usize) -> Kernel {
    let x = node.inputs[0];
    Kernel::by_rows::<u32>(move |inputs, row, output| {
        output.copy_from_slice(&inputs.of(x).row(row)[first..][..output.len()]);
    })
}

pub(super) fn concat(node: &Node) -> Kernel {
    let parts = node.inputs.clone();
    Kernel::by_rows::<u32>(move |inputs, row, mut output| {
        for part in parts.iter().map(|&part| inputs.of(part).row(row)) {
            output.split_off_mut(..part.len()).expect("the parts fill a row").copy_from_slice(part);
        }
    })
}

pub(super) fn gather(node: &Node) -> Kernel {
    let (x, indices) = (node.inputs[0], node.inputs[1]);
    Kernel::by_rows::<u32>(move |inputs, row, output| {
        output.copy_from_slice(inputs.of(x).row(inputs.of::<u32>(indices).row(row)[0] as usize));
    })
}

pub(super) fn last_rows(node: &Node, all: Rows) -> Kernel {
    let (x, last) = (node.inputs[0], node.rows);
    Kernel::by_rows::<u32>(move |inputs, row, output| {
        output.copy_from_slice(inputs.of(x).row(inputs.count(all) - inputs.count(last) + row));
    })
}

#[inline]
pub(super) fn add_to(sums: &mut [f32], terms: &[f32]) {
    sums.iter_mut().zip(terms).for_each(|(sum, term)| *sum += term);
}

/// A NaN stays.
#[inline]
pub(super) fn raise_to(values: &mut [f32], floor: f32) {
    values.iter_mut().for_each(|value| *value = if *value < floor { floor } else { *value });
}

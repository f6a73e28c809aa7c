//! Multiplies one row of weights by a vector, as floats and quantized.
#![expect(clippy::print_stdout)]

use convoy_cpu_kernels::{Arena, Isa, PANEL_ROWS, WeightFormat, Weights};

const COLUMNS: usize = 256;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let (isa, mut arena) = (Isa::from_env()?, Arena::new());
    let row = Vec::from_iter((0..COLUMNS).map(|column| (column as f32).sin()));
    for format in [WeightFormat::F32, WeightFormat::Q8_0, WeightFormat::Q4_0] {
        let mut weights = Weights::zeroed(&mut arena, format, 1, COLUMNS)?;
        weights.panels_mut().for_each(|mut panel| panel.fill(isa, &row));

        let mut input = vec![0; format.packed_input_len(COLUMNS)];
        format.pack_inputs(isa, &row, COLUMNS, &mut input);
        let mut sums = [[0.0; PANEL_ROWS]];
        weights.multiply_panel(isa, 0, &input, &mut sums);
        println!("{format:?} with {isa}: {}", sums[0][0]);
    }
    Ok(())
}

//! Lists a model's inputs and outputs, or with no file the operators that can be run:
//! `cargo run -p convoy-onnx --example describe_model [FILE.onnx]`.
#![expect(clippy::print_stdout)]

fn main() -> Result<(), convoy_onnx::Error> {
    let Some(path) = std::env::args_os().nth(1) else {
        convoy_onnx::operators().for_each(|name| println!("{name}"));
        return Ok(());
    };
    let model = convoy_onnx::Model::open(path.as_ref())?;
    model.inputs().iter().for_each(|input| println!("takes {input}"));
    model.outputs().iter().for_each(|output| println!("gives {output}"));
    Ok(())
}

//! Lists a GGUF file's texts and tensors.
#![expect(clippy::print_stdout)]

use convoy_gguf::Gguf;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let model = Gguf::open(std::env::args_os().nth(1).ok_or("name a GGUF file")?)?;
    for key in model.keys() {
        if let Some(text) = model.get(key).and_then(|value| value.as_str()) {
            println!("{key} = {text:?}");
        }
    }
    for tensor in model.tensors() {
        println!("{}: {:?} of {}", tensor.name(), tensor.shape(), tensor.kind());
    }
    Ok(())
}

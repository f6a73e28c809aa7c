//! Lists a model's tensors, after downloading it if need be.
#![expect(clippy::print_stdout)]

use convoy_pretrained::hub::Hub;
use convoy_pretrained::{Error, Tensors};

fn main() -> Result<(), Error> {
    let name = std::env::args().nth(1).unwrap_or("timm/resnet18.a1_in1k".into());
    let mut tensors = Tensors::of_model(&Hub::from_env().model(&name)?)?;
    let mut names = Vec::from_iter(tensors.names().map(String::from));
    names.retain(|name| name.ends_with("weight"));
    for name in names {
        println!("{name}: {:?}", tensors.take(&name)?.shape());
    }
    Ok(())
}

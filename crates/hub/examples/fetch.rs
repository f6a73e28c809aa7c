//! Prints where a model's configuration lies, after downloading it if need be.
#![expect(clippy::print_stdout)]

use convoy_hub::{Error, Hub};

fn main() -> Result<(), Error> {
    let name = std::env::args().nth(1).unwrap_or("timm/resnet18.a1_in1k".into());
    let hub =
        Hub::from_env().on_progress(|it| println!("{}: {} of {}", it.file, it.done, it.total));
    println!("{}", hub.model(&name)?.require("config.json")?.display());
    Ok(())
}

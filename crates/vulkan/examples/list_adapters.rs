//! Lists the devices: `cargo run -p convoy-vulkan --example list_adapters`.
#![expect(clippy::print_stdout)]

use convoy_vulkan::{Error, Vulkan};

fn main() -> Result<(), Error> {
    for adapter in Vulkan::load()?.adapters()? {
        println!("{}, {:?}, {}", adapter.name(), adapter.kind(), adapter.driver());
    }
    Ok(())
}

//! Runs a shader of one's own: `shaders/scale_and_add.comp`, which computes `y = a·x + y`.
#![expect(clippy::print_stdout, unsafe_code)]

use convoy_conv_vulkan::compute::{Algorithm, Error, Vulkan};

fn main() -> Result<(), Error> {
    let device = Vulkan::load()?.adapters()?[0].open()?;
    let (x, y) = (device.tensor(3)?, device.tensor(3)?);

    // SAFETY: the module is valid, and its shader stays within its tensors.
    let mut algorithm =
        unsafe { Algorithm::new(&device, include_bytes!("../spirv/scale_and_add.spv"), &[])? };
    algorithm.bind(&[&x, &y])?;
    algorithm.set_push_constants(&10.0_f32)?;

    let mut sequence = device.sequence();
    sequence.upload(&[1.0_f32, 2.0, 3.0], &x)?;
    sequence.upload(&[0.5_f32; 3], &y)?;
    sequence.dispatch(&algorithm)?;
    let result = sequence.download(&y, 3)?;
    println!("{:?} on {}", sequence.run()?.to_vec::<f32>(&result)?, device.adapter().name());
    Ok(())
}

//! Measures the most that a device can compute, which Vulkan does not tell.
#![expect(unsafe_code)]

use std::time::{Duration, Instant};

use vulkan::{Algorithm, Constant, Device, Error};

/// The threads of a workgroup, and the rounds, chains and steps of each, as `shaders/peak.comp`
/// numbers them.
const SIZES: [u32; 4] = [128, 1024, 12, 16];
/// Long enough to dwarf a submission, and far too short for a driver's watchdog.
const ENOUGH: Duration = Duration::from_millis(40);
const REPEATS: usize = 5;

pub(super) fn gflops(device: &Device) -> Result<f64, Error> {
    let constants = Vec::from_iter((0..).zip(SIZES.map(Constant::U32)));
    // SAFETY: `cargo xtask build` has validated the module, and it touches three words.
    let mut algorithm =
        unsafe { Algorithm::new(device, include_bytes!("../../spirv/peak.spv"), &constants) }?;
    let (numbers, mut sequence) = (device.tensor(3)?, device.sequence());
    sequence.upload(&[0.75_f32, 0.3, 0.0], &numbers)?;
    algorithm.bind(&[&numbers])?;
    algorithm.set_workgroups([1; 3])?;
    // A driver may compile on first use.
    sequence.dispatch(&algorithm)?;
    sequence.run()?;

    let mut time = |workgroups| {
        let mut sequence = device.sequence();
        algorithm.set_workgroups([workgroups, 1, 1])?;
        sequence.dispatch(&algorithm)?;
        let start = Instant::now();
        sequence.run().map(|_| start.elapsed())
    };
    let mut workgroups = 1;
    while 2 * workgroups <= device.adapter().limits().workgroups[0] && time(workgroups)? < ENOUGH {
        workgroups *= 2;
    }
    let best = (0..REPEATS)
        .try_fold(Duration::MAX, |best, _| time(workgroups).map(|new| new.min(best)))?;
    let operations = 2.0 * f64::from(workgroups) * SIZES.map(f64::from).iter().product::<f64>();
    Ok(operations / best.as_secs_f64() / 1e9)
}

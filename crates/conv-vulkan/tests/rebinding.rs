//! Rebinding leaks nothing. The test is alone in its process, because it watches that one's memory.
#![expect(unsafe_code)]

use convoy_conv_vulkan::compute::{Algorithm, Vulkan};

fn resident_kibibytes() -> usize {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:")).unwrap();
    line.trim().trim_end_matches(" kB").parse().unwrap()
}

#[test]
fn a_hundred_thousand_rebinds_run_in_constant_memory() {
    let device = Vulkan::load().unwrap().adapters().unwrap()[0].open_with_cache(None).unwrap();
    let [one, even, odd] = [1.0_f32, 0.0, 0.0].map(|value| {
        let (tensor, mut sequence) = (device.tensor(1).unwrap(), device.sequence());
        sequence.upload(&[value], &tensor).unwrap();
        sequence.run().map(|_| tensor).unwrap()
    });
    // SAFETY: the module is the build's own, and checks its bounds.
    let mut algorithm =
        unsafe { Algorithm::new(&device, include_bytes!("../spirv/scale_and_add.spv"), &[]) }
            .unwrap();
    let mut rebind = |hundreds| {
        for _ in 0..hundreds {
            let mut sequence = device.sequence();
            for (y, a) in [(&even, 1.0_f32), (&odd, 2.0)].repeat(50) {
                algorithm.bind(&[&one, y]).unwrap();
                algorithm.set_push_constants(&a).unwrap();
                sequence.dispatch(&algorithm).unwrap();
            }
            sequence.run().unwrap();
        }
        resident_kibibytes()
    };
    let (before, after) = (rebind(100), rebind(1000));
    // A leak of eleven bytes for each would show.
    assert!(after < before + 1024, "from {before} KiB to {after}");

    let mut sequence = device.sequence();
    let downloads = [&even, &odd].map(|tensor| sequence.download(tensor, 1).unwrap());
    let finished = sequence.run().unwrap();
    assert_eq!(
        downloads.map(|download| finished.to_vec::<f32>(&download).unwrap()),
        [[55e3], [110e3]]
    );
}

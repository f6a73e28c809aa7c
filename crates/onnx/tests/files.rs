//! Whole files. `cargo xtask compare onnx` checks each operator against ONNX's own tests.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use convoy_onnx::Model;
use convoy_onnx::arrays::Network;
use convoy_onnx::arrays::graph::{Processor, conv, cpu_kernels::Isa, sched::Pool};
use proptest::prelude::*;
use tempfile::TempDir;
use test_support::made_up_onnx::{ANY, FLOAT, MadeUpOnnx};

const WEIGHTS: [f32; 4] = [1.0, 2.0, 3.0, 4.0];

fn pairs() -> MadeUpOnnx {
    MadeUpOnnx::default().input("x", FLOAT, &[ANY, 2]).output("y", FLOAT)
}

fn product() -> MadeUpOnnx {
    pairs().node("y = MatMul x w")
}

/// For the pairs `[1, 0]` and `[1, 1]`, with the size of the model's groups.
fn run(path: &Path) -> Result<(Vec<f32>, Option<usize>), Box<dyn std::error::Error>> {
    let batched = Model::open(path)?.plan(&[vec![2, 2]], &[0])?;
    let items = batched.group.map_or(1, |group| 2 / group);
    let cpu = conv::Cpu::new(Pool::new(1.try_into()?)?, Isa::from_env()?);
    let mut network = Network::new(&batched.plan, Processor::new(cpu, None), items)?;
    network.run(items, &[&[1.0, 0.0, 1.0, 1.0]])?;
    Ok((network.output(0).into(), batched.group))
}

#[track_caller]
fn assert_refused(path: &Path, expected: &str) {
    let message = run(path).unwrap_err().to_string();
    assert!(message.contains("model.onnx: ") && message.contains(expected), "{message}");
}

#[test]
fn weights_are_the_same_however_they_are_stored() {
    let folder = TempDir::new().unwrap();
    let data = [&[0; 3], WEIGHTS.map(f32::to_le_bytes).as_flattened()].concat();
    fs::write(folder.path().join("data"), data).unwrap();
    for model in [
        product().floats("w", &[2, 2], &WEIGHTS),
        product().halves("w", &[2, 2], &WEIGHTS),
        product().external("w", &[2, 2], "data", 3),
    ] {
        assert_eq!(run(&model.save(folder.path())).unwrap().0, [1.0, 2.0, 4.0, 6.0]);
    }
}

#[test]
fn external_data_must_be_whole_and_in_the_models_folder() {
    let outer = TempDir::new().unwrap();
    let (folder, outside) = (outer.path().join("model"), outer.path().join("outside"));
    fs::create_dir(&folder).unwrap();
    fs::write(&outside, [0; 16]).and_then(|()| fs::write(folder.join("short"), [0; 15])).unwrap();
    symlink(&outside, folder.join("link")).unwrap();
    for (location, expected) in [
        ("../outside", "it lies outside the model's folder"),
        (outside.to_str().unwrap(), "it lies outside the model's folder"),
        ("link", "it links to outside the model's folder"),
        ("absent", "the external data absent: No such file"),
        ("short", "is cut off: it has 15 bytes"),
    ] {
        assert_refused(&product().external("w", &[2, 2], location, 0).save(&folder), expected);
    }
}

#[test]
fn what_cannot_run_is_refused_with_its_cause() {
    let folder = TempDir::new().unwrap();
    let huge = pairs().list("sides", &[1 << 30, 1 << 30, 2]);
    for (model, expected) in [
        (
            pairs().node("a = Tan x").node("b = Det a").node("y = Tan b"),
            "unsupported operator(s): Det, Tan",
        ),
        (huge.node("y = Expand x sides"), "has over 2147483648 values"),
        (product().floats("w", &[1 << 40, 2], &WEIGHTS), "it has 16 bytes for the shape"),
        (product().floats("w", &[-2, -2], &WEIGHTS), "it has the shape [-2, -2]"),
        (product().floats("w", &[1, 4], &WEIGHTS), "the node y (MatMul): the shapes"),
        (pairs().node("a = Relu y").node("y = Relu a"), "nothing before it makes y"),
        (pairs().node("y = Relu x slope=2"), "the attribute slope is not supported"),
    ] {
        assert_refused(&model.save(folder.path()), expected);
    }
    let path = folder.path().join("model.onnx");
    for (bytes, expected) in [
        (product().to_bytes(8), "it has opset 8"),
        (Vec::new(), "this is no ONNX file"),
        (b"version https://git-lfs.github.com/spec/v1\n".into(), "git lfs pull"),
    ] {
        fs::write(&path, bytes).unwrap();
        assert_refused(&path, expected);
    }
}

#[test]
fn only_a_model_that_keeps_items_apart_is_cut() {
    let folder = TempDir::new().unwrap();
    let flattened = pairs().node("sides = Shape x").node("y = Reshape x sides");
    assert_eq!(run(&flattened.save(folder.path())).unwrap(), (vec![1.0, 0.0, 1.0, 1.0], Some(1)));
    let centred = pairs().node("mean = ReduceMean x axes=0,").node("y = Sub x mean");
    assert_eq!(run(&centred.save(folder.path())).unwrap(), (vec![0.0, -0.5, 0.0, 0.5], None));
    let shares = pairs().node("y = Softmax x axis=0");
    assert_eq!(run(&shares.save(folder.path())).unwrap().1, None);
}

#[test]
fn a_window_may_be_far_larger_than_its_image() {
    let folder = TempDir::new().unwrap();
    let images = pairs().list("sides", &[-1, 1, 1, 2]).node("a = Reshape x sides");
    for (operator, expected) in [("AveragePool", [0.5, 1.0]), ("MaxPool", [1.0, 1.0])] {
        let node =
            format!("y = {operator} a ceil_mode=1 kernel_shape=99999,99999 strides=99999,99999");
        assert_eq!(run(&images.clone().node(&node).save(folder.path())).unwrap().0, expected);
    }
}

proptest! {
    #![proptest_config(test_support::seeded(1000))]

    #[test]
    fn a_damaged_file_runs_or_is_refused(at: prop::sample::Index, byte: u8, is_cut: bool) {
        let model = pairs()
            .floats("w", &[2, 1, 1, 1], &WEIGHTS[..2])
            .list("sides", &[-1, 1, 2, 1])
            .list("picks", &[1, 0])
            .node("a = Reshape x sides")
            .node("b = Conv a w pads=1,1,1,1 strides=1,2")
            .node("c = MaxPool b kernel_shape=2,2")
            .node("d = Transpose c perm=0,3,1,2")
            .node("y = Gather d picks axis=2");
        let (folder, mut bytes) = (TempDir::new().unwrap(), model.to_bytes(17));
        let (path, at) = (model.save(folder.path()), at.index(bytes.len()));
        prop_assert_eq!(run(&path).unwrap().0.len(), 12);
        bytes[at] = byte;
        fs::write(&path, if is_cut { &bytes[..at] } else { &bytes }).unwrap();
        prop_assert!(run(&path).is_err() || !is_cut);
    }
}

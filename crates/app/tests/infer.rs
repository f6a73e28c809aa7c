//! `convoy infer`, and `classify` with an ONNX model, as a plain process and under a real `mpirun`.

mod common;
mod in_folder;

use std::fs::{self, File};
use std::path::Path;

use arrays::{from_integer, to_integer};
use common::{assert_fails, json_lines, stderr};
use conv::conformance::random_values;
use conv::reference::relative_error;
use in_folder::{PLAIN, listing, run_in};
use tempfile::TempDir;
use test_support::made_up_onnx::{ANY, FLOAT, INT64, MadeUpOnnx};
use test_support::made_up_resnet::save_picture;

const ITEMS: usize = 23;
/// A float cannot hold it.
const LARGE: i32 = (1 << 24) + 1;

fn save_integers(path: &Path, integers: impl IntoIterator<Item = i32>) {
    let values = Vec::from_iter(integers.into_iter().map(from_integer));
    let writer = npy::Writer::of_integers(File::create(path).unwrap(), &[values.len()], "int64");
    writer.unwrap().write_at(0, &values).unwrap();
}

/// With a model that adds a table's entry to each item, and a large number to the entry's index.
fn folder(batch: i64) -> TempDir {
    let folder = TempDir::new().unwrap();
    MadeUpOnnx::default()
        .input("x", FLOAT, &[batch, 2])
        .input("ids", INT64, &[batch])
        .floats("table", &[3, 2], &[0.0, 10.0, 20.0, 30.0, 40.0, 50.0])
        .list("large", &[LARGE.into()])
        .node("entries = Gather table ids")
        .node("y = Add x entries")
        .node("raised = Add ids large")
        .output("y", FLOAT)
        .output("raised", INT64)
        .save(folder.path());
    let mut writer =
        npy::Writer::new(File::create(folder.path().join("x.npy")).unwrap(), &[ITEMS, 2]).unwrap();
    writer.write_at(0, &random_values(2 * ITEMS, 0)).unwrap();
    save_integers(&folder.path().join("ids.npy"), (0..3).cycle().take(ITEMS));
    folder
}

#[test]
fn any_ranks_and_any_batch_give_the_same_arrays() {
    for (ranks, batch) in [(PLAIN, ANY), (3, ANY), (2, 4)] {
        let folder = folder(batch);
        let arguments =
            "infer --model . --input ids=ids.npy x.npy --output y.npy r.npy --batch 3 --json";
        assert_eq!(json_lines(&run_in(folder.path(), ranks, arguments))[0]["items"], ITEMS);

        let [y, mut raised] =
            ["y.npy", "r.npy"].map(|it| npy::Reader::open(folder.path().join(it)).unwrap());
        assert_eq!([y.shape(), raised.shape()], [&[ITEMS, 2][..], &[ITEMS]]);
        let entries = (0..6).cycle().map(|at| 10.0 * at as f32);
        let sums = random_values(2 * ITEMS, 0).into_iter().zip(entries).map(|(x, entry)| x + entry);
        assert_eq!(y.read_all().unwrap(), Vec::from_iter(sums));
        assert!(raised.keep_integers() && raised.element() == "int64");
        let raised = raised.read_all().unwrap().into_iter().map(to_integer);
        assert!(raised.eq((LARGE..LARGE + 3).cycle().take(ITEMS)));
    }
}

#[test]
fn wrong_arrays_leave_no_output() {
    let folder = folder(ANY);
    save_integers(&folder.path().join("far.npy"), (0..ITEMS as i32).map(|at| at / 22 * 3));
    let before = listing(folder.path());
    for (ranks, arguments, expected) in [
        (PLAIN, "x.npy --output y.npy", "--input: the model also needs ids"),
        (PLAIN, "x.npy x.npy --output y.npy", "x.npy has float32, and the model takes ids: int64"),
        (
            2,
            "ids.npy ids.npy --output y.npy",
            "it takes x: float32 [?, 2], and was given the shape [23]",
        ),
        (
            PLAIN,
            "x.npy ids.npy --output z=y.npy",
            "--output: z is not among the model's (y, raised)",
        ),
        (PLAIN, "x.npy ids.npy --output x.npy", "it is one of the input files"),
        (2, "x.npy far.npy --output y.npy", "(Gather): an index is not among the 3 entries"),
    ] {
        let output =
            run_in(folder.path(), ranks, &format!("infer --model model.onnx --input {arguments}"));
        assert_fails(&output, 1, expected);
        assert_eq!(listing(folder.path()), before);
    }
}

/// With 5 classes, 8 features, and this `last` node.
fn classifier(last: &str) -> TempDir {
    let folder = TempDir::new().unwrap();
    MadeUpOnnx::default()
        .input("x", FLOAT, &[ANY, 3, 16, 16])
        .floats("filters", &[8, 3, 3, 3], &random_values(216, 0))
        .floats("weights", &[8, 5], &random_values(40, 1))
        .node("a = Conv x filters")
        .node("b = HardSwish a")
        .node("c = GlobalAveragePool b")
        .node("d = Flatten c")
        .node("e = MatMul d weights")
        .node(last)
        .output("y", FLOAT)
        .save(&folder.path().join("model"));
    (0..5).for_each(|at| save_picture(&folder.path().join(format!("photos/{at}.png")), at));
    folder
}

/// Of all classes of all photos.
fn probabilities(folder: &TempDir, ranks: usize, flags: &str) -> Vec<f64> {
    let lines =
        json_lines(&run_in(folder.path(), ranks, &format!("classify photos --json {flags}")));
    let classes = lines.iter().flat_map(|line| line["top"].as_array().unwrap());
    classes.map(|class| class["probability"].as_f64().unwrap()).collect()
}

#[track_caller]
fn assert_near(found: &[f64], expected: &[f64]) {
    assert_eq!(found.len(), 25);
    assert!(relative_error(&Vec::from_iter(found.iter().map(|&it| it as f32)), expected) < 1e-4);
}

#[test]
fn softmax_is_applied_once_wherever_the_model_runs() {
    let plain = classifier("y = Identity e");
    let expected = probabilities(&plain, PLAIN, "--backend cpu --model model/model.onnx");
    let own = classifier("y = Softmax e");
    assert_near(&probabilities(&own, 2, "--backend cpu --model model --features f.npy"), &expected);
    assert_eq!(npy::Reader::open(own.path().join("f.npy")).unwrap().shape(), [5, 8]);

    let output = run_in(own.path(), PLAIN, "classify photos --backend vulkan --model model");
    assert!(output.status.success() && !stderr(&output).contains("lacks"), "{}", stderr(&output));
    assert_near(&probabilities(&own, PLAIN, "--backend vulkan --model model"), &expected);
}

#[test]
fn preprocessing_is_printed_and_can_be_changed() {
    let folder = classifier("y = Identity e");
    let run = |flags| {
        run_in(
            folder.path(),
            PLAIN,
            &format!("classify photos --backend cpu --model model {flags}"),
        )
    };
    let (usual, changed) = (run("--top 1"), run("--top 1 --mean 0.25 --interpolation nearest"));
    assert!(
        stderr(&changed).contains("0.25") && stderr(&changed).contains("nearest"),
        "{}",
        stderr(&changed)
    );
    assert!(stderr(&usual).contains("images are") && usual.stdout != changed.stdout);
    assert_fails(&run("--size 32"), 1, "--size");
    fs::copy(folder.path().join("model/model.onnx"), folder.path().join("model/a.onnx")).unwrap();
    fs::rename(folder.path().join("model/model.onnx"), folder.path().join("model/b.onnx")).unwrap();
    assert_fails(&run("--top 1"), 1, "it has several .onnx files: name one");
}

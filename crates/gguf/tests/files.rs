//! Whole, split and damaged files.

use std::fs;

use convoy_gguf::{Gguf, part_names};
use serde_json::json;
use tempfile::TempDir;
use test_support::gguf_file::{Contents, Tensor};

fn contents() -> Contents {
    let tensor = |(name, shape, kind, len): (&str, &[usize], u32, u8)| Tensor {
        name: name.into(),
        shape: shape.into(),
        kind,
        bytes: (0..len).collect(),
    };
    let metadata = json!({
        "general.alignment": 64, "count": 7, "below": -2, "share": 0.5, "flag": true, "name": "é",
        "nested": [["a"], ["b", "c"]],
    });
    let tensors =
        [("vector", &[3][..], 0, 12), ("strange", &[5], 99, 0), ("matrix", &[2, 64], 8, 136)];
    Contents { metadata, tensors: tensors.map(tensor).into() }
}

fn open(bytes: &[u8]) -> Result<Gguf, String> {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, bytes).unwrap();
    Gguf::open(&file).map_err(|error| error.problem.to_string())
}

#[test]
fn both_versions_give_what_was_written() {
    for version in [2, 3] {
        let mut bytes = contents().bytes();
        bytes[4] = version;
        let file = open(&bytes).unwrap();
        let get = |key| file.get(key).unwrap();
        assert_eq!((file.keys().count(), file.get("absent").is_none()), (7, true));
        assert_eq!((get("count").as_integer(), get("below").as_integer()), (Some(7_u8), Some(-2)));
        assert_eq!((get("below").as_integer::<u64>(), get("share").as_f64()), (None, Some(0.5)));
        assert_eq!((get("flag").as_bool(), get("name").as_str()), (Some(true), Some("é")));
        let inner = get("nested").as_array().unwrap().flat_map(|inner| inner.as_array().unwrap());
        assert!(inner.map(|text| text.as_str().unwrap()).eq(["a", "b", "c"]));

        assert!(file.tensors().map(|tensor| tensor.kind().to_string()).eq([
            "F32",
            "number 99",
            "Q8_0"
        ]));
        for (read, written) in file.tensors().zip(contents().tensors) {
            read.release();
            assert_eq!(
                (read.name(), read.shape(), read.bytes()),
                (&*written.name, &*written.shape, &*written.bytes)
            );
        }
    }
}

#[test]
fn any_part_opens_the_whole() {
    let folder = TempDir::new().unwrap();
    let paths = contents().save(folder.path(), 3);
    assert!(
        part_names("model-00002-of-00003.gguf")
            .map(|name| folder.path().join(name))
            .eq(paths.clone())
    );
    for path in &paths {
        let file = Gguf::open(path).unwrap();
        assert_eq!((file.tensors().count(), file.get("count").is_some()), (3, true));
    }
    let problem = |path| Gguf::open(path).unwrap_err().to_string();
    fs::copy(&paths[2], &paths[1]).unwrap();
    assert!(problem(&paths[0]).ends_with("00002-of-00003.gguf: this is not part 2 of 3"));
    let renamed = folder.path().join("renamed.gguf");
    fs::rename(&paths[1], &renamed).unwrap();
    assert!(problem(&paths[0]).ends_with("00002-of-00003.gguf: part 2 of 3 is missing"));
    assert!(problem(&renamed).contains("one of 3 parts"));
}

#[test]
fn each_fault_is_named() {
    let whole = contents().bytes();
    for len in 4..whole.len() {
        assert!(open(&whole[..len]).unwrap_err().contains("cut off"), "at {len}");
    }
    let with = |at: usize, bytes: &[u8]| [&whole[..at], bytes, &whole[at + bytes.len()..]].concat();
    let nested = (0..20).fold(json!(1), |inner, _| json!([inner]));
    let mut ragged = contents();
    ragged.tensors[2].shape[1] = 63;
    for (bytes, expected) in [
        (Vec::new(), "not a GGUF file"),
        (with(4, &[1]), "GGUF version 1"),
        (with(4, &[0, 0, 0, 3]), "big-endian"),
        (with(16, &[0xff; 8]), "cut off or damaged"),
        (Contents { metadata: json!({ "a": nested }), ..contents() }.bytes(), "nested too deeply"),
        (
            Contents { metadata: json!({ "general.alignment": 3 }), ..contents() }.bytes(),
            "power of two",
        ),
        (ragged.bytes(), "matrix has rows that are no whole number of blocks"),
    ] {
        assert!(open(&bytes).unwrap_err().contains(expected), "{expected}");
    }
}

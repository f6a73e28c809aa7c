//! Labels, and models that cannot be run.

use std::fs;

use tempfile::TempDir;
use test_support::made_up_resnet::{self, Tensors};

use crate::{open, tiny_model};

#[test]
fn labels_come_in_any_usual_form() {
    let (folder, mut model) = (TempDir::new().unwrap(), tiny_model());
    assert_eq!((model.has_labels(), &*model.label(2)), (false, "class 2"));
    let path = folder.path().join("labels");
    let by_index = r#"{"2":["n2","café"],"0":"a","1":"b","3":"d","4":"e","5":"f","6":"g"}"#;
    for saved in [
        "a\nb\ncafé\nd\ne\nf\ng".as_bytes(),
        b"a\r\nb\r\ncaf\xe9 \r\nd\r\ne\r\nf\r\ng\r\n\r\n",
        "\u{feff}[\"a\", \"b\",\n\"café\", \"d\", \"e\", \"f\", \"g\"]".as_bytes(),
        by_index.as_bytes(),
        format!(r#"{{"id2label": {by_index}}}"#).as_bytes(),
    ] {
        let mut model = tiny_model();
        fs::write(&path, saved).unwrap();
        model.read_labels(&path).unwrap();
        assert_eq!([model.label(0), model.label(2), model.label(6)], ["a", "café", "g"]);
    }
    fs::write(&path, "a\nb\n").unwrap();
    let error = model.read_labels(&path).unwrap_err().to_string();
    assert!(error.ends_with("labels: it has 2 label(s), but the model has 7 classes"), "{error}");
}

#[test]
fn wrong_tensors_are_named() {
    let put = |name: &'static str, shape: &'static [usize], value: f32| {
        move |tensors: &mut Tensors| {
            tensors.insert(name.into(), (shape.to_vec(), vec![value; shape.iter().product()]));
        }
    };
    type Spoil<'a> = &'a dyn Fn(&mut Tensors);
    let cases: [(Spoil, &str); 8] = [
        (&|tensors| _ = tensors.remove("fc.bias"), "there is no tensor fc.bias"),
        (&|tensors| _ = tensors.remove("layer1.0.conv1.weight"), "unsupported tensor layer1.0.bn1"),
        (&put("layer1.0.se.fc1.bias", &[8], 0.0), "unsupported tensor layer1.0.se.fc1.bias"),
        (&put("bn1.bias", &[9], 0.0), "bn1.bias has the shape [9], where [8] is needed"),
        (&put("bn1.running_var", &[8], -1.0), "negative variance in bn1"),
        (&put("conv1.weight", &[8, 3, 7, 7], f32::NAN), "conv1.weight holds a NaN"),
        (&put("conv1.weight", &[8, 0, 7, 7], 0.0), "the layer conv1 does not fit"),
        (&put("layer2.1.conv2.weight", &[8, 8, 2, 2], 0.0), "the shortcut has the shape"),
    ];
    for (spoil, expected) in cases {
        let (folder, mut tensors) = (TempDir::new().unwrap(), made_up_resnet::tensors());
        spoil(&mut tensors);
        made_up_resnet::save_as_timm(folder.path(), &tensors);
        let error = open(folder.path()).unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn wrong_configurations_are_named() {
    let folder = TempDir::new().unwrap();
    made_up_resnet::save_as_timm(folder.path(), &made_up_resnet::tensors());
    for (config, expected) in [
        (r#""model_type": "llama", "hidden_act": "silu""#, "unsupported architecture llama"),
        (r#""architecture": "resnetblur50""#, "unsupported architecture resnetblur50"),
        (r#""model_type": "resnet", "hidden_act": "gelu""#, "unsupported activation gelu"),
        (r#""model_type": "resnet""#, "has no preprocessor_config.json"),
        (r#""architecture": "resnet18", "model_args": {"output_stride": 8}"#, "output_stride"),
        (r#""architecture": "resnet18", "crop_pct": 0"#, "config.json: crop_pct (0) must be"),
        (r#""architecture": "resnet18", "std": [1, 0, 1]"#, "must be positive"),
        (r#""architecture": "resnet18", "input_size": [3, 9, 60000]"#, "9×60000"),
        (r#""architecture": "resnet18", "label_names": ["a"]"#, "it has 1 label(s)"),
    ] {
        fs::write(folder.path().join("config.json"), format!("{{{config}}}")).unwrap();
        let error = open(folder.path()).unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
}

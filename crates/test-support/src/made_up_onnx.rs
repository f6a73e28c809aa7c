//! Writes ONNX files, by the field numbers of the format's `onnx.proto`.

use std::path::{Path, PathBuf};

use half::f16;

/// ONNX's number for f32.
pub const FLOAT: i64 = 1;
/// For i64.
pub const INT64: i64 = 7;
/// For f16.
pub const FLOAT16: i64 = 10;
/// In a shape, a side that can vary.
pub const ANY: i64 = -1;

/// A message of protobuf.
#[derive(Clone, Default)]
struct Message(Vec<u8>);

impl Message {
    fn varint(mut self, mut number: u64) -> Self {
        while number > 127 {
            self.0.push(number as u8 | 128);
            number >>= 7;
        }
        self.0.push(number as u8);
        self
    }

    fn numbers(self, field: u64, numbers: &[i64]) -> Self {
        numbers.iter().fold(self, |all, number| all.varint(field << 3).varint(*number as u64))
    }

    fn part(self, field: u64, bytes: impl AsRef<[u8]>) -> Self {
        let mut all = self.varint(field << 3 | 2).varint(bytes.as_ref().len() as u64);
        all.0.extend(bytes.as_ref());
        all
    }
}

impl AsRef<[u8]> for Message {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

fn part(field: u64, bytes: impl AsRef<[u8]>) -> Message {
    Message::default().part(field, bytes)
}

fn tensor(name: &str, data_type: i64, shape: &[i64]) -> Message {
    part(8, name).numbers(1, shape).numbers(2, &[data_type])
}

fn port(name: &str, data_type: i64, shape: Option<&[i64]>) -> Message {
    let side = |&len: &i64| match len {
        ANY => part(2, "any"),
        _ => Message::default().numbers(1, &[len]),
    };
    let sides =
        |shape: &[i64]| shape.iter().fold(Message::default(), |all, it| all.part(1, side(it)));
    let kind = Message::default().numbers(1, &[data_type]);
    part(1, name).part(2, part(1, shape.iter().fold(kind, |kind, it| kind.part(2, sides(it)))))
}

/// A model's graph.
#[derive(Clone, Default)]
pub struct MadeUpOnnx(Message);

impl MadeUpOnnx {
    /// Its next.
    pub fn input(self, name: &str, data_type: i64, shape: &[i64]) -> Self {
        Self(self.0.part(11, port(name, data_type, Some(shape))))
    }

    /// Its next, with no shape.
    pub fn output(self, name: &str, data_type: i64) -> Self {
        Self(self.0.part(12, port(name, data_type, None)))
    }

    /// A constant, as raw bytes.
    pub fn floats(self, name: &str, shape: &[i64], values: &[f32]) -> Self {
        Self(self.0.part(5, tensor(name, FLOAT, shape).part(9, bytemuck::cast_slice(values))))
    }

    /// Likewise, in f16.
    pub fn halves(self, name: &str, shape: &[i64], values: &[f32]) -> Self {
        let bytes = Vec::from_iter(values.iter().flat_map(|&it| f16::from_f32(it).to_le_bytes()));
        Self(self.0.part(5, tensor(name, FLOAT16, shape).part(9, bytes)))
    }

    /// A constant of i64, as numbers.
    pub fn list(self, name: &str, values: &[i64]) -> Self {
        Self(self.0.part(5, tensor(name, INT64, &[values.len() as i64]).numbers(7, values)))
    }

    /// Floats in another file, from this `offset` on.
    pub fn external(self, name: &str, shape: &[i64], location: &str, offset: usize) -> Self {
        let entry = |key: &str, value: &str| part(1, key).part(2, value);
        let tensor = tensor(name, FLOAT, shape).numbers(14, &[1]);
        let tensor = tensor.part(13, entry("location", location));
        Self(self.0.part(5, tensor.part(13, entry("offset", &offset.to_string()))))
    }

    /// From text such as `y = Softmax x axis=1`. An attribute with a comma is a list.
    pub fn node(self, text: &str) -> Self {
        let [output, "=", operator, rest @ ..] = &Vec::from_iter(text.split(' '))[..] else {
            panic!("{text} is no node");
        };
        let node = rest.iter().fold(part(2, output).part(4, operator), |node, word| {
            let Some((name, value)) = word.split_once('=') else { return node.part(1, word) };
            let numbers = Vec::from_iter(value.split_terminator(',').map(|it| it.parse().unwrap()));
            node.part(5, part(1, name).numbers(if value.contains(',') { 8 } else { 3 }, &numbers))
        });
        Self(self.0.part(1, node))
    }

    /// The whole file.
    pub fn to_bytes(&self, opset: i64) -> Vec<u8> {
        part(7, &self.0).part(8, Message::default().numbers(2, &[opset])).0
    }

    /// As `model.onnx`, of opset 17.
    pub fn save(&self, folder: &Path) -> PathBuf {
        let path = folder.join("model.onnx");
        std::fs::create_dir_all(folder).unwrap();
        std::fs::write(&path, self.to_bytes(17)).unwrap();
        path
    }
}

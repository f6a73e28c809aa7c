//! Writes GGUF files.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

/// A tensor as a file has it.
#[derive(Clone)]
pub struct Tensor {
    /// In GGUF's naming.
    pub name: String,
    /// From the outermost axis in.
    pub shape: Vec<usize>,
    /// The id of its type.
    pub kind: u32,
    /// Its blocks. With none, it shares those of the first tensor of its shape and type.
    pub bytes: Vec<u8>,
}

/// What a file holds.
#[derive(Clone)]
pub struct Contents {
    /// An object. Its numbers get 32 bits, and a null is left out.
    pub metadata: Value,
    /// In the file's order.
    pub tensors: Vec<Tensor>,
}

impl Contents {
    /// As one file of version 3.
    pub fn bytes(&self) -> Vec<u8> {
        let pairs = self.metadata.as_object().unwrap().iter().filter(|(_, value)| !value.is_null());
        let alignment = self.metadata["general.alignment"].as_u64().unwrap_or(32) as usize;
        let mut file =
            [&b"GGUF\x03\0\0\0"[..], &long(self.tensors.len()), &long(pairs.clone().count())]
                .concat();
        for (key, value) in pairs {
            let (kind, bytes) = encode(value);
            file.extend([&text(key)[..], &kind.to_le_bytes(), &bytes].concat());
        }
        let (mut data, mut firsts) = (Vec::new(), HashMap::new());
        for Tensor { name, shape, kind, bytes } in &self.tensors {
            data.resize(data.len().next_multiple_of(alignment), 0);
            file.extend(text(name).into_iter().chain((shape.len() as u32).to_le_bytes()));
            file.extend(shape.iter().rev().flat_map(|&len| long(len)));
            let first = *firsts.entry((shape, kind)).or_insert(data.len());
            let offset = if bytes.is_empty() { first } else { data.len() };
            file.extend(kind.to_le_bytes().into_iter().chain(long(offset)));
            data.extend(bytes);
        }
        file.resize(file.len().next_multiple_of(alignment), 0);
        [file, data].concat()
    }

    /// Writes `model.gguf`, or so many numbered `parts` of it, and returns their paths.
    pub fn save(&self, folder: &Path, parts: usize) -> Vec<PathBuf> {
        let save = |index: usize| {
            let mut metadata = if index == 0 { self.metadata.clone() } else { json!({}) };
            let mut path = folder.join("model.gguf");
            if parts > 1 {
                (metadata["split.no"], metadata["split.count"]) = (index.into(), parts.into());
                metadata["split.tensors.count"] = self.tensors.len().into();
                path.set_file_name(format!("model-{:05}-of-{parts:05}.gguf", index + 1));
            }
            let tensors = self.tensors.iter().skip(index).step_by(parts).cloned().collect();
            fs::write(&path, Self { metadata, tensors }.bytes()).unwrap();
            path
        };
        (0..parts).map(save).collect()
    }
}

fn long(number: usize) -> [u8; 8] {
    (number as u64).to_le_bytes()
}

fn text(text: &str) -> Vec<u8> {
    [&long(text.len()), text.as_bytes()].concat()
}

/// The id of its type, and its bytes.
fn encode(value: &Value) -> (u32, Vec<u8>) {
    match value {
        Value::Bool(truth) => (7, vec![(*truth).into()]),
        Value::String(string) => (8, text(string)),
        Value::Array(items) => {
            let kind = items.first().map_or(8, |item| encode(item).0);
            let items = [long(items.len()).into()]
                .into_iter()
                .chain(items.iter().map(|item| encode(item).1));
            (9, kind.to_le_bytes().into_iter().chain(items.flatten()).collect())
        }
        number => match number.as_i64() {
            Some(whole) => (if whole < 0 { 5 } else { 4 }, (whole as u32).to_le_bytes().into()),
            None => (6, (number.as_f64().unwrap() as f32).to_le_bytes().into()),
        },
    }
}

//! All tensors of a model, by name.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use hub::ModelFiles;
use safetensors::Dtype;
use serde::Deserialize;

use crate::{Error, Tensor, read_json, tensor_file};

const WHOLE: &str = "model.safetensors";
const INDEX: &str = "model.safetensors.index.json";

/// The tensors of a model that have not been taken yet. Only the files' headers have been read.
#[derive(Debug)]
pub struct Tensors {
    /// The file that lists them.
    listing: PathBuf,
    by_name: BTreeMap<String, Tensor>,
}

impl Tensors {
    /// Those of one safetensors file.
    pub fn in_file(path: &Path) -> Result<Self, Error> {
        Ok(Self { listing: path.to_owned(), by_name: tensor_file::open(path)? })
    }

    /// Those of `model.safetensors`, or of the shards that stand in its place.
    pub fn of_model(files: &ModelFiles) -> Result<Self, Error> {
        #[derive(Deserialize)]
        struct Index {
            weight_map: BTreeMap<String, String>,
        }

        // What is on disk comes first, so that a cached model needs no network.
        let index = if files.local(WHOLE).is_some() { None } else { files.find(INDEX)? };
        let Some(listing) = index else { return Self::in_file(&files.require(WHOLE)?) };
        let mut by_name = BTreeMap::new();
        for shard in BTreeSet::from_iter(read_json::<Index>(&listing)?.weight_map.into_values()) {
            by_name.append(&mut tensor_file::open(&files.require(&shard)?)?);
        }
        Ok(Self { listing, by_name })
    }

    /// In alphabetical order.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.by_name.keys().map(String::as_str)
    }

    /// Whether a tensor has this name.
    pub fn contains(&self, name: &str) -> bool {
        self.by_name.contains_key(name)
    }

    /// Removes a tensor. Fails if there is none of that name, or its type cannot be read.
    pub fn take(&mut self, name: &str) -> Result<Tensor, Error> {
        self.remove(name)?.checked(&[Dtype::F32, Dtype::F16, Dtype::BF16], "F32, F16 or BF16")
    }

    /// Likewise, for one of bytes or of FP8, which means little without its scales.
    pub fn take_codes(&mut self, name: &str) -> Result<Tensor, Error> {
        self.remove(name)?.checked(&[Dtype::U8, Dtype::F8_E4M3], "U8 or F8_E4M3 beside scales")
    }

    fn remove(&mut self, name: &str) -> Result<Tensor, Error> {
        let missing = || Error::file(&self.listing, format!("there is no tensor {name}"));
        self.by_name.remove(name).ok_or_else(missing)
    }
}

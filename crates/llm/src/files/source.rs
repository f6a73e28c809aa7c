//! From what the user names to a model's files.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use gguf::{Gguf, Outline};
use hub::{Hub, ModelFiles};

use crate::Error;

/// More than the header of a GGUF file takes, with the largest vocabularies.
const PREVIEW_BYTES: u64 = 32 << 20;

/// Says what is unsupported in a GGUF file that is about to be downloaded.
pub(crate) type Vetting = fn(&Outline) -> Result<(), String>;

#[derive(Debug)]
pub(crate) enum Source {
    /// Hugging Face's layout, with the file of weights if one was named.
    Folder(ModelFiles, Option<PathBuf>),
    Gguf(Gguf),
}

impl Source {
    pub fn find(hub: &Hub, model: &Path, vet: Vetting) -> Result<Self, Error> {
        if model.is_file() {
            Self::of_file(model)
        } else if let Some(file) = only_gguf_in(model)? {
            Self::of_file(&file)
        } else if is_named_gguf(model) && !model.is_dir() {
            Self::of_file(&download(hub, model, vet)?)
        } else {
            Ok(Self::Folder(hub.model(model)?, None))
        }
    }

    fn of_file(path: &Path) -> Result<Self, Error> {
        let mut start = Vec::new();
        let read = File::open(path).and_then(|file| file.take(64).read_to_end(&mut start));
        read.map_err(|error| Error::file(path, error))?;
        if let Some(impostor) = pretrained::recognise_impostor(&start) {
            Err(Error::file(path, impostor))
        } else if start.starts_with(b"GGUF") || is_named_gguf(path) {
            Gguf::open(path)
                .map(Self::Gguf)
                .map_err(|error| Error::file(&error.path, error.problem))
        } else {
            let folder = Path::new(".").join(path.parent().unwrap_or(path));
            Ok(Self::Folder(ModelFiles::in_folder(folder), Some(path.to_owned())))
        }
    }

    pub fn name(&self) -> String {
        match self {
            Self::Folder(files, _) => files.to_string(),
            Self::Gguf(file) => file.path().display().to_string(),
        }
    }
}

fn is_named_gguf(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "gguf")
}

/// For a folder that has no model in Hugging Face's layout.
fn only_gguf_in(folder: &Path) -> Result<Option<PathBuf>, Error> {
    let Ok(entries) = fs::read_dir(folder) else { return Ok(None) };
    let names =
        Vec::from_iter(entries.filter_map(|entry| entry.ok()?.file_name().into_string().ok()));
    if names.iter().any(|name| name.ends_with(".safetensors")) {
        return Ok(None);
    }
    let files = names.iter().filter(|name| is_named_gguf(name.as_ref()) && !name.starts_with('.'));
    let models = BTreeSet::from_iter(files.filter_map(|name| gguf::part_names(name).next()));
    match &Vec::from_iter(models)[..] {
        [] => Ok(None),
        [only] => Ok(Some(folder.join(only))),
        many => {
            Err(Error::file(folder, format!("name one of its GGUF files: {}", many.join(", "))))
        }
    }
}

/// `model` is `owner/name/file.gguf`. Returns the first part's path.
fn download(hub: &Hub, model: &Path, vet: Vetting) -> Result<PathBuf, Error> {
    let text = model.to_string_lossy();
    let (name, file) = match Vec::from_iter(text.splitn(3, '/'))[..] {
        [owner, name, file]
            if model.is_relative()
                && !Path::new(owner).join(name).exists()
                && !owner.starts_with('.') =>
        {
            (format!("{owner}/{name}"), file)
        }
        _ => {
            return Err(Error::file(
                model,
                "no such file (one on Hugging Face is owner/name/file.gguf)",
            ));
        }
    };
    let files = hub.model(name)?;
    if let Some(start) =
        gguf::part_names(file).next().and_then(|first| files.preview(&first, PREVIEW_BYTES))
    {
        vet(&Outline::of(&start))
            .map_err(|what| Error::Unsupported { model: text.to_string(), what })?;
    }
    let paths = gguf::part_names(file).map(|part| files.require(&part));
    Ok(paths.collect::<Result<Vec<_>, _>>()?.swap_remove(0))
}

//! Where models come from, and where they are kept.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::environment::Environment;
use crate::{Error, ModelFiles, Retry};

/// How far a download has come.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Progress<'a> {
    /// The file's name in the model.
    pub file: &'a str,
    /// The bytes on disk. The last report has `done == total`.
    pub done: u64,
    /// The file's size in bytes.
    pub total: u64,
}

/// A Hugging Face server and the cache of its files.
#[derive(Clone)]
pub struct Hub {
    pub(crate) endpoint: String,
    pub(crate) cache: PathBuf,
    pub(crate) token: Option<String>,
    pub(crate) offline: bool,
    pub(crate) progress: Arc<dyn Fn(Progress) + Send + Sync>,
    pub(crate) retry: Arc<dyn Fn(Retry) + Send + Sync>,
}

impl Hub {
    /// A hub at `endpoint`, used without a token.
    pub fn new(endpoint: &str, cache: impl Into<PathBuf>) -> Self {
        let endpoint = endpoint.trim_end_matches('/').to_owned();
        Self {
            endpoint,
            cache: cache.into(),
            token: None,
            offline: false,
            progress: Arc::new(|_| ()),
            retry: Arc::new(|_| ()),
        }
    }

    /// The hub that Hugging Face's own tools would use: see `HF_ENDPOINT`, `HF_HOME`,
    /// `HF_HUB_CACHE`, `HF_TOKEN`, `HF_TOKEN_PATH` and `HF_HUB_OFFLINE`.
    pub fn from_env() -> Self {
        let environment = Environment::of_process();
        let hub = Self::new(&environment.endpoint(), environment.cache());
        Self { token: environment.token(), offline: environment.is_offline(), ..hub }
    }

    /// Calls `report` whenever a request has failed or stalled, and will be tried again.
    pub fn on_retry(self, report: impl Fn(Retry) + Send + Sync + 'static) -> Self {
        Self { retry: Arc::new(report), ..self }
    }

    /// Calls `report` as downloads advance.
    pub fn on_progress(self, report: impl Fn(Progress) + Send + Sync + 'static) -> Self {
        Self { progress: Arc::new(report), ..self }
    }

    /// The folder `model` if there is one, or else the hub's model of that name (`owner/name`).
    pub fn model(&self, model: impl AsRef<Path>) -> Result<ModelFiles, Error> {
        let model = model.as_ref();
        if model.is_dir() {
            return Ok(ModelFiles::in_folder(model));
        }
        let is_word = |part: &str| {
            part.starts_with(|c: char| c.is_ascii_alphanumeric())
                && part.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
        };
        let is_name =
            |name: &&str| name.split_once('/').is_some_and(|(a, b)| is_word(a) && is_word(b));
        let name =
            model.to_str().filter(is_name).ok_or_else(|| Error::NoSuchModel(model.into()))?;
        Ok(ModelFiles::on_hub(self.clone(), name))
    }
}

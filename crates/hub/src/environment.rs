//! The variables that Hugging Face's tools read, read as they do.

use std::ffi::OsString;
use std::path::PathBuf;
use std::{env, fs};

use ureq::Proxy;

pub(crate) struct Environment<F>(F);

impl Environment<fn(&str) -> Option<OsString>> {
    pub fn of_process() -> Self {
        Self(|name| match name {
            "HOME" => env::home_dir().map(Into::into),
            name => env::var_os(name),
        })
    }
}

impl<F: Fn(&str) -> Option<OsString>> Environment<F> {
    pub fn endpoint(&self) -> String {
        self.text(&["HF_ENDPOINT"]).unwrap_or("https://huggingface.co".into())
    }

    pub fn cache(&self) -> PathBuf {
        self.path(&["HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"])
            .unwrap_or_else(|| self.home().join("hub"))
    }

    pub fn token(&self) -> Option<String> {
        let file = || self.path(&["HF_TOKEN_PATH"]).unwrap_or_else(|| self.home().join("token"));
        let token = self.text(&["HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"]);
        let token = token.or_else(|| fs::read_to_string(file()).ok())?;
        Some(token.trim().to_owned()).filter(|token| !token.is_empty())
    }

    pub fn is_offline(&self) -> bool {
        let is_true = |value: String| ["1", "on", "yes", "true"].contains(&&*value.to_lowercase());
        self.text(&["HF_HUB_OFFLINE"]).is_some_and(is_true)
    }

    /// The scheme's own variable goes before `ALL_PROXY`, which ureq would put first.
    pub fn proxy(&self, endpoint: &str) -> Result<Option<Proxy>, ureq::Error> {
        let [lower, upper] = match endpoint.starts_with("https:") {
            true => ["https_proxy", "HTTPS_PROXY"],
            false => ["http_proxy", "HTTP_PROXY"],
        };
        let Some(address) = self.text(&[lower, upper, "all_proxy", "ALL_PROXY"]) else {
            return Ok(None);
        };
        let given = Proxy::new(&address)?;
        let mut proxy = Proxy::builder(given.protocol()).host(given.host()).port(given.port());
        proxy = given.username().into_iter().fold(proxy, |proxy, name| proxy.username(name));
        proxy = given.password().into_iter().fold(proxy, |proxy, word| proxy.password(word));
        for host in self.text(&["no_proxy", "NO_PROXY"]).unwrap_or_default().split(',') {
            // A name stands for its whole domain.
            let host = host.trim().trim_start_matches('.');
            proxy = proxy.no_proxy(host).no_proxy(&format!(".{host}"));
        }
        proxy.build().map(Some)
    }

    fn home(&self) -> PathBuf {
        let caches =
            || self.path(&["XDG_CACHE_HOME"]).or(self.path(&["HOME"]).map(|it| it.join(".cache")));
        self.path(&["HF_HOME"]).unwrap_or_else(|| caches().unwrap_or_default().join("huggingface"))
    }

    /// A batch script's quotes, and a container's settings, leave `~` as it is.
    fn path(&self, names: &[&str]) -> Option<PathBuf> {
        let path = PathBuf::from(self.first(names)?);
        Some(match (path.strip_prefix("~"), self.first(&["HOME"])) {
            (Ok(rest), Some(home)) => PathBuf::from(home).join(rest),
            _ => path,
        })
    }

    fn text(&self, names: &[&str]) -> Option<String> {
        self.first(names)?.into_string().ok()
    }

    fn first(&self, names: &[&str]) -> Option<OsString> {
        names.iter().filter_map(|name| self.0(name)).find(|value| !value.is_empty())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with(variables: &str) -> Environment<impl Fn(&str) -> Option<OsString>> {
        Environment(move |name: &str| {
            let mut pairs = variables.split(' ').filter_map(|pair| pair.split_once('='));
            pairs.find(|pair| pair.0 == name).map(|pair| pair.1.into())
        })
    }

    #[test]
    fn paths_may_begin_at_home() {
        for (variables, expected) in [
            ("HOME=/h", "/h/.cache/huggingface/hub"),
            ("HOME=/h HF_HOME=~/hf", "/h/hf/hub"),
            ("HOME=/h HF_HOME=/x HF_HUB_CACHE=~/c", "/h/c"),
            ("HOME=/h XDG_CACHE_HOME=~", "/h/huggingface/hub"),
        ] {
            assert_eq!(with(variables).cache(), PathBuf::from(expected));
        }
        let home = tempfile::tempdir().unwrap();
        fs::write(home.path().join("key"), "secret\n").unwrap();
        let variables = format!("HOME={} HF_TOKEN_PATH=~/key", home.path().display());
        assert_eq!(with(&variables).token().unwrap(), "secret");
        assert_eq!(with(&format!("{variables} HF_TOKEN=other")).token().unwrap(), "other");
    }

    #[test]
    fn the_schemes_proxy_goes_first() {
        let proxy = |variables| with(variables).proxy("https://hub.test").unwrap();
        let host = |variables| proxy(variables).map(|proxy| proxy.host().to_owned());
        assert_eq!(host("ALL_PROXY=socks5://all:1 HTTPS_PROXY=http://own:2").unwrap(), "own");
        assert_eq!(host("ALL_PROXY=socks5h://all:1 HTTP_PROXY=http://plain:2").unwrap(), "all");
        assert_eq!(host("HTTP_PROXY=http://plain:2"), None);

        let proxy = proxy("https_proxy=http://me:word@own:2 no_proxy=a.test,hub.test").unwrap();
        assert_eq!(
            (proxy.username(), proxy.password(), proxy.port()),
            (Some("me"), Some("word"), 2)
        );
        let is_direct = |url: &str| proxy.is_no_proxy(&url.parse().unwrap());
        assert!(is_direct("https://hub.test") && is_direct("https://cdn.hub.test"));
        assert!(!is_direct("https://other-hub.test"));
    }
}

//! Takes a request's fields one by one, so that an error names its field, and those left over are known.

use std::collections::BTreeMap;

use llm::GenerateOptions;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use crate::Refusal;

const MOST_STOP_TEXTS: usize = 64;
const LONGEST_STOP_TEXT: usize = 1024;
const MOST_LOGPROBS: usize = 20;

pub(crate) struct Fields(Map<String, Value>);

impl Fields {
    pub fn new(body: Value) -> Result<Self, Refusal> {
        match body {
            Value::Object(mut all) => {
                all.retain(|_, value| !value.is_null());
                Ok(Self(all))
            }
            _ => Err(Refusal::new(400, "the request must be a JSON object")),
        }
    }

    pub fn optional<T: DeserializeOwned>(&mut self, name: &str) -> Result<Option<T>, Refusal> {
        let value = self.0.shift_remove(name).map(serde_json::from_value);
        value.transpose().map_err(|error| Refusal::of_field(name, error))
    }

    pub fn required<T: DeserializeOwned>(&mut self, name: &str) -> Result<T, Refusal> {
        self.optional(name)?.ok_or_else(|| Refusal::of_field(name, "this field is required"))
    }

    pub fn or_default<T: DeserializeOwned + Default>(&mut self, name: &str) -> Result<T, Refusal> {
        self.optional(name).map(Option::unwrap_or_default)
    }

    /// What `read` makes of a field. Its error is what is wrong with that.
    pub fn read<T: DeserializeOwned, U>(
        &mut self,
        name: &str,
        read: impl FnOnce(T) -> Result<U, String>,
    ) -> Result<Option<U>, Refusal> {
        self.optional(name)?
            .map(read)
            .transpose()
            .map_err(|problem| Refusal::of_field(name, problem))
    }

    /// These are about accounts and storage, and no answer depends on them.
    pub fn pass_over(&mut self, names: &[&str]) {
        self.0.retain(|name, _| !names.contains(&name.as_str()));
    }

    /// An answer without these would be a wrong one.
    pub fn refuse(&self, names: &[&str]) -> Result<(), Refusal> {
        let is_set =
            |name: &&&str| self.0.get(**name).is_some_and(|value| *value != false && *value != "");
        names
            .iter()
            .find(is_set)
            .map_or(Ok(()), |name| Err(Refusal::of_field(name, "this is not supported")))
    }

    pub fn has_number(&self, name: &str) -> bool {
        self.0.get(name).is_some_and(Value::is_number)
    }

    pub fn left_over(self) -> impl Iterator<Item = String> {
        self.0.into_iter().map(|(name, _)| name)
    }

    /// Changes the `options` that the request has. Of the `lengths`, the last that it has counts.
    pub fn sampling(
        &mut self,
        options: &mut GenerateOptions,
        lengths: &[&str],
    ) -> Result<(), Refusal> {
        for name in lengths {
            options.max_tokens = self.optional(name)?.unwrap_or(options.max_tokens);
        }
        for (name, option) in [
            ("temperature", &mut options.temperature),
            ("top_p", &mut options.top_p),
            ("min_p", &mut options.min_p),
            ("repeat_penalty", &mut options.repeat_penalty),
            ("presence_penalty", &mut options.presence_penalty),
            ("frequency_penalty", &mut options.frequency_penalty),
        ] {
            *option = self.optional(name)?.unwrap_or(*option);
        }
        // Some clients write -1 for no limit.
        let top_k = |count: i64| {
            usize::try_from(if count == -1 { 0 } else { count })
                .map_err(|_| format!("{count} is not -1 or more"))
        };
        options.top_k = self.read("top_k", top_k)?.unwrap_or(options.top_k);
        let seed = |seed: Value| {
            seed.as_u64()
                .or(seed.as_i64().map(i64::cast_unsigned))
                .ok_or("expected a whole number".into())
        };
        options.seed = self.read("seed", seed)?.or(options.seed);
        if let Some(biases) = self.optional::<BTreeMap<u32, f32>>("logit_bias")? {
            options.logit_bias = biases.into_iter().collect();
        }
        Ok(options.check()?)
    }

    /// A text, or a list of them.
    pub fn stop_texts(&mut self, name: &str) -> Result<Option<Vec<String>>, Refusal> {
        self.read(name, |stop| {
            let texts: Vec<String> = match stop {
                Value::String(text) => vec![text],
                list => serde_json::from_value(list)
                    .map_err(|_| "expected a text, or a list of them")?,
            };
            let fits = |text: &String| (1..=LONGEST_STOP_TEXT).contains(&text.len());
            if texts.len() > MOST_STOP_TEXTS || !texts.iter().all(fits) {
                return Err(format!(
                    "there may be {MOST_STOP_TEXTS}, of 1 to {LONGEST_STOP_TEXT} bytes each"
                ));
            }
            Ok(texts)
        })
    }

    /// How many of the likeliest tokens to list.
    pub fn top_logprobs(&mut self, name: &str) -> Result<Option<usize>, Refusal> {
        self.read(name, |count| match count {
            ..=MOST_LOGPROBS => Ok(count),
            _ => Err(format!("the limit is {MOST_LOGPROBS}")),
        })
    }
}

/// A message's content: none, a text, or parts of text, which are joined by the `gap`.
pub(crate) fn text_of(content: &Value, gap: &str) -> Result<String, String> {
    match content {
        Value::Null => Ok(String::new()),
        Value::String(text) => Ok(text.clone()),
        Value::Array(parts) => {
            let texts = parts.iter().map(|part| {
                part["text"].as_str().ok_or_else(|| {
                    format!("only text can be read, and a part has the type {}", part["type"])
                })
            });
            Ok(texts.collect::<Result<Vec<_>, _>>()?.join(gap))
        }
        _ => Err(r#"a message needs text as its "content""#.into()),
    }
}

/// A text that an object within a field must have.
pub(crate) fn text_at(object: &Value, name: &str) -> Result<String, String> {
    object[name].as_str().map(String::from).ok_or_else(|| format!("expected a text {name:?}"))
}

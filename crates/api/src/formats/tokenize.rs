//! `/tokenize`, which takes the fields of llama.cpp's server and of vLLM.

use serde_json::{Value, json};

use super::Endpoint;
use crate::fields::Fields;
use crate::{Refusal, Service};

/// Encoding takes up to a hundred times a text's size.
const LONGEST_TEXT: usize = 1 << 20;

impl Service {
    /// The ids of a `content` alone, of a raw `prompt` as the model gets it, or of `messages`.
    pub fn tokenize(&self, body: Value) -> Result<Value, Refusal> {
        let tokens = if body.get("messages").is_some() {
            self.accept(Endpoint::ChatCompletions, body)?.requests[0].prompt().to_vec()
        } else {
            let mut fields = Fields::new(body)?;
            let (text, starts): (String, _) = match fields.optional("content")? {
                Some(text) => (text, fields.or_default("add_special")?),
                None => (
                    fields.required("prompt")?,
                    fields.optional("add_special_tokens")?.unwrap_or(true),
                ),
            };
            match starts {
                true => self.tokenizer().encode(&text)?,
                false if text.len() <= LONGEST_TEXT => self.tokenizer().encode_plain(&text)?,
                false => {
                    return Err(Refusal::new(
                        413,
                        format_args!("the limit for a text is {LONGEST_TEXT} bytes"),
                    ));
                }
            }
        };
        Ok(json!({ "count": tokens.len(), "max_model_len": self.context(), "tokens": tokens }))
    }
}

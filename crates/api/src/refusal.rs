//! Why a request gets no answer.

use std::fmt::Display;

use serde_json::{Value, json};

/// A message can quote a request, which can be long.
const LONGEST_MESSAGE: usize = 600;

/// What is wrong with one request. It harms no other.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{}{message}", field.as_ref().map_or(String::new(), |field| format!("{field}: ")))]
pub struct Refusal {
    status: u16,
    field: Option<String>,
    code: Option<&'static str>,
    message: String,
}

impl Refusal {
    /// With an HTTP `status`.
    pub fn new(status: u16, message: impl Display) -> Self {
        let message = message.to_string().chars().take(LONGEST_MESSAGE).collect();
        Self { status, field: None, code: None, message }
    }

    /// The HTTP status that suits it.
    pub fn status(&self) -> u16 {
        self.status
    }

    /// In OpenAI's shape, which with the outer `type` is Anthropic's too.
    pub fn to_json(&self) -> Value {
        let kind = match self.status {
            401 => "authentication_error",
            403 => "permission_error",
            404 => "not_found_error",
            429 => "rate_limit_error",
            500.. => "api_error",
            _ => "invalid_request_error",
        };
        let error = json!({ "message": self.to_string(), "type": kind, "param": self.field, "code": self.code });
        json!({ "type": "error", "error": error })
    }

    pub(crate) fn of_field(field: &str, message: impl Display) -> Self {
        Self { field: Some(field.into()), ..Self::new(400, message) }
    }
}

impl From<llm::Error> for Refusal {
    fn from(error: llm::Error) -> Self {
        use llm::Error::*;
        match error {
            Option { name, problem } => Self::of_field(name, problem),
            PromptTooLong { .. } | PromptFarTooLong { .. } => Self {
                code: Some("context_length_exceeded"),
                ..Self::new(400, format_args!("{error} (--ctx)"))
            },
            Grammar(_) => Self::new(400, format_args!("the schema cannot be enforced: {error}")),
            // The file is a chat template, which has refused the conversation.
            File { .. } | Unsupported { .. } | BadPrompt(_) | EmptyPrompt | UnknownToken { .. } => {
                Self::new(400, error)
            }
            _ => Self::new(500, error),
        }
    }
}

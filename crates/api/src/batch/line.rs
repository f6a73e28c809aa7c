//! One line of a batch, from its text to its row.

use llm::{Engine, Event, Prompt, PromptLine, RequestId};
use serde_json::{Map, Value, json};

use super::Tally;
use crate::answer::Stamp;
use crate::fields::Fields;
use crate::formats::{merged, read_line};
use crate::{Answer, Endpoint, Job, Refusal, Service};

pub(super) struct Line {
    pub number: usize,
    /// Its [`checksum`].
    pub input: u32,
    label: Label,
    outcome: Result<Answer, Refusal>,
}

enum Label {
    /// The line's `id`.
    Own(Option<Value>),
    /// Its `custom_id`.
    OpenAi(Value),
}

/// Journals have this, so it must stay as it is.
pub(super) fn checksum(line: &PromptLine) -> u32 {
    let text = match (&line.fields, &line.prompt) {
        (Some(fields), _) => json!(fields),
        (None, Ok(Prompt::Text(text))) => json!(text),
        (None, _) => Value::Null,
    };
    crc32fast::hash(text.to_string().as_bytes())
}

impl Line {
    pub fn submit(
        line: PromptLine,
        service: &Service,
        engine: &mut Engine,
    ) -> (Self, Vec<RequestId>) {
        let (number, input) = (line.number, checksum(&line));
        // Not the time, so that a resumed job writes the same rows.
        let stamp = Stamp { id: u64::from(input) << 32 | number as u64, created: 0 };
        let (label, job) = match (line.fields, line.prompt) {
            (Some(mut fields), _) if is_openai(&fields) => (
                Label::OpenAi(fields.shift_remove("custom_id").into()),
                openai_job(fields, service, stamp),
            ),
            (Some(mut fields), _) => (
                Label::Own(fields.shift_remove("id")),
                service.job(read_line, fields.into(), stamp),
            ),
            (None, Ok(Prompt::Text(text))) => {
                (Label::Own(None), service.accept_prompt(text, false))
            }
            (None, Err(error)) => (Label::Own(None), Err(error.into())),
            (None, Ok(_)) => unreachable!("only an object holds a conversation"),
        };
        let mut ids = Vec::new();
        let outcome = job.and_then(|job| {
            ids = engine.submit_all(job.requests)?;
            Ok(job.answer)
        });
        (Self { number, input, label, outcome }, ids)
    }

    pub fn take(&mut self, choice: usize, event: Event) {
        if let Ok(Err(refusal)) = self.outcome.as_mut().map(|answer| answer.take(choice, event)) {
            self.outcome = Err(refusal);
        }
    }

    pub fn is_done(&self) -> bool {
        self.outcome.as_ref().map_or(true, Answer::is_done)
    }

    pub fn has_failed(&self) -> bool {
        self.outcome.is_err()
    }

    pub fn count(&self, tally: &mut Tally, is_json: bool) {
        let usage = self.outcome.as_ref().map(|answer| answer.state.usage()).unwrap_or_default();
        tally.lines += 1;
        tally.failed += usize::from(self.has_failed());
        tally.in_text += usize::from(!is_json && matches!(self.label, Label::Own(_)));
        tally.prompt_tokens += usage.prompt;
        tally.new_tokens += usage.new;
    }

    /// With its line end.
    pub fn row(&self, is_json: bool) -> String {
        let number = self.number;
        match (&self.label, &self.outcome) {
            (Label::OpenAi(custom_id), outcome) => {
                let (status, body) = outcome
                    .as_ref()
                    .map_or_else(|it| (it.status(), it.to_json()), |it| (200, it.whole()));
                let response = json!({ "status_code": status, "request_id": format!("req_{number}"), "body": body });
                let id = format!("batch_req_{number}");
                format!(
                    "{}\n",
                    json!({ "id": id, "custom_id": custom_id, "response": response, "error": null })
                )
            }
            (Label::Own(id), outcome) if is_json => {
                let head =
                    [("line", json!(number))].into_iter().chain(id.clone().map(|id| ("id", id)));
                let body = outcome
                    .as_ref()
                    .map_or_else(|it| json!({ "error": it.to_string() }), Answer::whole);
                format!("{}\n", merged(head.collect(), body))
            }
            (Label::Own(id), outcome) => {
                let id = id.as_ref().map_or(String::new(), |id| format!(", id {id}"));
                match outcome {
                    Ok(answer) => {
                        let choice = &answer.state.choices[0];
                        let calls = String::from_iter(
                            choice.calls().map(|it| format!("\n{}({})", it.name, it.arguments)),
                        );
                        format!("--- line {number}{id}\n{}{calls}\n", choice.text())
                    }
                    Err(refusal) => format!("--- line {number}{id} failed: {refusal}\n"),
                }
            }
        }
    }
}

fn is_openai(fields: &Map<String, Value>) -> bool {
    let has = |name| fields.contains_key(name);
    (has("custom_id") || has("body")) && !has("prompt") && !has("messages")
}

fn openai_job(fields: Map<String, Value>, service: &Service, stamp: Stamp) -> Result<Job, Refusal> {
    let mut fields = Fields::new(fields.into())?;
    let body: Value = fields.required("body")?;
    let endpoint = fields.read("url", |url: String| {
        let known = Endpoint::ALL.iter().find(|(path, _)| *path == url);
        known.map(|it| it.1).ok_or_else(|| format!("{url:?} is not supported"))
    })?;
    fields.pass_over(&["method"]);
    fields.left_over().for_each(|name| service.warn_of_field(&name));
    if body["stream"] == true {
        return Err(Refusal::of_field("stream", "a batch cannot stream"));
    }
    service.job(endpoint.unwrap_or(Endpoint::ChatCompletions).reader(), body, stamp)
}

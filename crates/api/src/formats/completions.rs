//! OpenAI's `/v1/completions`, with the scoring of prompts that evaluation harnesses need.

use serde_json::{Map, Value, json};

use super::chat::{self, Chunks};
use super::{Ask, Format, Input, News, Raw};
use crate::answer::State;
use crate::fields::Fields;
use crate::{Frame, Refusal, Service};

const OBJECT: &str = "text_completion";

pub(super) fn read(
    fields: &mut Fields,
    service: &Service,
) -> Result<(Ask, Box<dyn Format>), Refusal> {
    fields.refuse(&["suffix"])?;
    let prompts = prompts(fields.required("prompt")?).ok_or_else(|| {
        Refusal::of_field("prompt", "expected a text, a list of token ids, or a list of either")
    })?;
    let texts = Vec::from_iter(
        prompts.iter().map(|it| if let Raw::Text(text) = it { Some(text.clone()) } else { None }),
    );
    let mut ask = Ask::served(Input::Raw(prompts), fields, service, &["max_tokens"])?;
    ask.stop = fields.stop_texts("stop")?.unwrap_or_default();
    ask.schema = fields.read("response_format", chat::schema)?.flatten();
    ask.choices = fields.optional("n")?.unwrap_or(1);
    ask.logprobs = fields.top_logprobs("logprobs")?;
    ask.echoes = fields.or_default("echo")?;
    if fields.optional::<usize>("best_of")?.is_some_and(|it| it > ask.choices) {
        return Err(Refusal::of_field("best_of", "this is not supported"));
    }
    let chunks = Chunks::new(fields, &ask, ["cmpl-", OBJECT])?;
    let format = Completions { chunks, echoed: ask.echoes.then_some(texts), offsets: Vec::new() };
    Ok((ask, Box::new(format)))
}

fn prompts(given: Value) -> Option<Vec<Raw>> {
    let one = |prompt| match prompt {
        Value::String(text) => Some(Raw::Text(text)),
        ids => serde_json::from_value(ids).ok().map(Raw::Tokens),
    };
    match given {
        Value::Array(all) if all.first().is_some_and(|it| !it.is_number()) => {
            all.into_iter().map(one).collect()
        }
        prompt => one(prompt).map(|it| vec![it]),
    }
}

struct Completions {
    chunks: Chunks,
    /// With `echo`: each prompt that came as a text.
    echoed: Option<Vec<Option<String>>>,
    /// For each choice that has had a chunk: the characters of the tokens listed so far.
    offsets: Vec<Option<usize>>,
}

impl Completions {
    /// With the log-probabilities from the `first` on. With no `offset` yet, the choice begins here.
    fn choice(
        &self,
        state: &State,
        index: usize,
        text: &str,
        first: usize,
        offset: &mut Option<usize>,
    ) -> Value {
        let choice = &state.choices[index];
        let echoed = self.echoed.as_ref().filter(|_| offset.is_none()).map(|texts| {
            let given = texts[index / state.choices_of_prompt].clone();
            given.unwrap_or_else(|| state.tokenizer.decode(&choice.prompt).unwrap_or_default())
        });
        let offset = offset.get_or_insert(0);
        let spell = |id| {
            let bytes = state.tokenizer.token_bytes(id).unwrap_or_default();
            str::from_utf8(bytes)
                .map_or_else(|_| format!("bytes:{}", bytes.escape_ascii()), String::from)
        };

        // Nothing predicts the first token. A stop token is listed, as harnesses cut one entry off the end.
        let unscored = echoed.as_ref().map(|_| (choice.prompt[0], None));
        let listed = unscored
            .into_iter()
            .chain(choice.logprobs[first..].iter().map(|it| (it.token, Some(it))));
        let [mut tokens, mut logprobs, mut tops, mut offsets]: [Vec<Value>; 4] = Default::default();
        for (token, scored) in listed.filter(|_| self.chunks.has_logprobs) {
            let top = scored.map(|it| {
                let mut top = Map::new();
                for &(id, logprob) in it.top.iter().chain([&(it.token, it.logprob)]) {
                    top.entry(spell(id)).or_insert(logprob.into());
                }
                top
            });
            tokens.push(spell(token).into());
            logprobs.push(scored.map(|it| it.logprob).into());
            tops.push(top.into());
            offsets.push((*offset).into());
            // A character counts where it begins.
            let bytes = state.tokenizer.token_bytes(token).unwrap_or_default();
            let is_hidden = state.tokenizer.decode(&[token, token]).is_ok_and(|it| it.is_empty());
            *offset += bytes.iter().filter(|&byte| !is_hidden && byte & 0xc0 != 0x80).count();
        }
        let lists = [
            ("tokens", tokens),
            ("token_logprobs", logprobs),
            ("top_logprobs", tops),
            ("text_offset", offsets),
        ];
        let mut all = json!({ "index": index, "text": echoed.unwrap_or_default() + text, "finish_reason": chat::finish_reason(choice) });
        all["logprobs"] = self.chunks.has_logprobs.then(|| Value::from_iter(lists)).into();
        all
    }
}

impl Format for Completions {
    fn whole(&self, state: &State) -> Value {
        let choices = state
            .choices
            .iter()
            .enumerate()
            .map(|(index, it)| self.choice(state, index, &it.text(), 0, &mut None));
        self.chunks.whole(state, OBJECT, choices)
    }

    fn frames(&mut self, state: &State, index: usize, news: News) -> Vec<Frame> {
        let text = match news {
            News::Grow(piece) => piece,
            News::Finish => "",
            News::End => return self.chunks.end(state),
            News::Begin | News::Open | News::Close => return Vec::new(),
        };
        self.offsets.resize(state.choices.len(), None);
        let (first, mut offset) = (self.chunks.first_unsent(state, index), self.offsets[index]);
        let choice = self.choice(state, index, text, first, &mut offset);
        self.offsets[index] = offset;
        vec![self.chunks.chunk(state, choice)]
    }
}

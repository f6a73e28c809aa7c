"""OpenAI's own client."""

import json
from concurrent.futures import ThreadPoolExecutor
from typing import Literal

import jsonschema
import openai
import pydantic
import pytest
from conftest import KEY, MODEL, STORY

FRANCE = [504, 3575, 282, 4649, 314]
CITY = {
    "type": "object",
    "properties": {"city": {"enum": ["Oslo", "Lima"]}, "metric": {"type": "boolean"}},
    "required": ["city", "metric"],
    "additionalProperties": False,
}
FUNCTIONS = [{"name": name, "parameters": CITY} for name in ["weather", "time"]]
TOOLS = [{"type": "function", "function": function} for function in FUNCTIONS]
QUESTION = [{"role": "user", "content": "What is the weather in Oslo?"}]


class Verdict(pydantic.BaseModel):
    mood: Literal["happy", "sad"]
    stars: int = pydantic.Field(ge=1, le=5)


@pytest.fixture
def client(server):
    return openai.OpenAI(base_url=f"{server.url}/v1", api_key=KEY, max_retries=0)


def chat(client, messages=STORY, **options):
    options = {"max_completion_tokens": 12, **options}
    return client.chat.completions.create(model="any", messages=messages, **options)


def test_a_stream_is_the_whole_answer_in_pieces(client):
    assert [model.id for model in client.models.list()] == [MODEL]
    options = {"n": 2, "seed": 3, "temperature": 1, "logprobs": True, "top_logprobs": 2}
    whole = chat(client, **options)
    parts = [
        {"type": "text", "text": word} for word in STORY[0]["content"].partition(" ")
    ]
    messages = [{"role": "user", "content": parts}]
    *chunks, last = chat(
        client, messages, stream=True, stream_options={"include_usage": True}, **options
    )
    for choice in whole.choices:
        own = [it.choices[0] for it in chunks if it.choices[0].index == choice.index]
        assert "".join(it.delta.content or "" for it in own) == choice.message.content
        assert [it.finish_reason for it in own] == [None] * (len(own) - 1) + ["length"]
        assert [
            one for it in own for one in it.logprobs.content
        ] == choice.logprobs.content
        assert (
            "".join(it.token for it in choice.logprobs.content)
            == choice.message.content
        )
    assert whole.choices[0].message.content != whole.choices[1].message.content
    assert (last.choices, last.usage.completion_tokens) == ([], 24)
    assert (
        last.usage.prompt_tokens_details.cached_tokens == whole.usage.prompt_tokens - 1
    )


def test_a_seeded_answer_is_the_same_under_load(client):
    def answer(number):
        messages = [
            {"role": "user", "content": f"Tell me of {number}. " * (1 + number)}
        ]
        options = {"seed": number, "temperature": 1.2, "presence_penalty": number % 2}
        return (
            chat(client, messages, extra_body={"top_k": 0, "min_p": 0.02}, **options)
            .choices[0]
            .message.content
        )

    with ThreadPoolExecutor(12) as clients:
        together = list(clients.map(answer, range(12)))
    assert together[1::3] == [answer(number) for number in range(1, 12, 3)]


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_completions_score_prompts_of_ids(client, server):
    create = client.completions.create
    stopped = create(
        model="any", prompt="The capital of France is", stop=["."], max_tokens=9
    ).choices[0]
    assert (stopped.text, stopped.finish_reason) == (" Paris", "stop")
    ids = json.loads(
        server.call("/tokenize", {"content": "The capital of France is"})[1]
    )
    assert ids["tokens"] == FRANCE

    options = {"model": "any", "echo": True, "logprobs": 1}
    short, long = create(prompt=[FRANCE[:4], FRANCE], max_tokens=1, **options).choices
    assert (
        long.text == "The capital of France is Paris" == "".join(long.logprobs.tokens)
    )
    assert long.logprobs.text_offset == [0, 3, 11, 14, 21, 24]
    scores = long.logprobs.token_logprobs
    assert scores[0] is None and scores[:4] == short.logprobs.token_logprobs[:4]
    assert long.logprobs.top_logprobs[-1] == {" Paris": scores[-1]}
    only_scored = create(prompt=FRANCE, max_tokens=0, stream=True, **options)
    assert [it.choices[0].logprobs.token_logprobs for it in only_scored] == [
        scores[:-1]
    ]
    # A harness cuts the last entry off, also where that is the stop token.
    ended = create(
        prompt=FRANCE, max_tokens=1, logit_bias={"2": 100}, **options
    ).choices[0]
    assert ended.logprobs.tokens[5:] == ["<|im_end|>"]


def test_tools_are_enforced_streamed_and_answered(client):
    options = {"tools": TOOLS, "max_completion_tokens": 99}
    named = {"type": "function", "function": {"name": "time"}}
    choice = chat(client, QUESTION, tool_choice=named, **options).choices[0]
    [call] = choice.message.tool_calls
    assert (choice.finish_reason, call.function.name) == ("tool_calls", "time")
    jsonschema.validate(json.loads(call.function.arguments), CITY)

    # With its stop tokens out of favour, the model calls again and again.
    chunks = chat(
        client,
        QUESTION,
        tool_choice="required",
        stream=True,
        logit_bias={"0": -50, "2": -50},
        **options,
    )
    calls = {}
    for delta in (
        it for chunk in chunks for it in chunk.choices[0].delta.tool_calls or []
    ):
        calls.setdefault(delta.index, [delta.id, ""])[1] += delta.function.arguments
    assert list(calls)[:2] == [0, 1] and calls[0][0] != calls[1][0]
    jsonschema.validate(json.loads(calls[1][1]), CITY)

    result = {"role": "tool", "tool_call_id": call.id, "content": "noon"}
    assert (
        chat(
            client, [*QUESTION, choice.message, result], tools=TOOLS
        ).usage.completion_tokens
        > 0
    )


def test_a_schema_is_enforced(client):
    parsed = client.chat.completions.parse(
        model="any", messages=STORY, response_format=Verdict, temperature=2, n=4
    )
    assert all(isinstance(choice.message.parsed, Verdict) for choice in parsed.choices)
    assert isinstance(
        client.responses.parse(
            model="any", input="Hi", text_format=Verdict
        ).output_parsed,
        Verdict,
    )


def test_responses_stream_and_go_on_from_their_own_output(client):
    with client.responses.stream(
        model="any", input=STORY, max_output_tokens=12
    ) as stream:
        events = list(stream)
    text = "".join(it.delta for it in events if it.type == "response.output_text.delta")
    assert (
        text
        == events[-1].response.output_text
        == chat(client).choices[0].message.content
    )
    assert events[-1].type == "response.incomplete"
    assert [it.sequence_number for it in events] == list(range(len(events)))

    tools = [{"type": "function", **function} for function in FUNCTIONS]
    options = {"model": "any", "tools": tools, "instructions": "Be brief."}
    with client.responses.stream(
        input=QUESTION, tool_choice={"type": "function", "name": "weather"}, **options
    ) as stream:
        [call] = stream.get_final_response().output
    jsonschema.validate(json.loads(call.arguments), CITY)
    result = {"type": "function_call_output", "call_id": call.call_id, "output": "rain"}
    assert client.responses.create(
        input=[*QUESTION, call, result], max_output_tokens=3, **options
    ).output_text


def test_errors_are_the_clients_own(client):
    image = [{"type": "image_url", "image_url": {"url": "file:///no/such.png"}}]
    for options, param, text in [
        ({"temperature": -1}, "temperature", "0 or more"),
        ({"n": 0}, "n", "1 to 128"),
        ({"stop": [""]}, "stop", "1 to 1024"),
        ({"logit_bias": {"999999": 1}, "stream": True}, "logit_bias", "no token"),
        ({"tool_choice": "required"}, "tool_choice", "no such tool"),
        ({"messages": [{"role": "user", "content": image}]}, "messages", "image_url"),
        (
            {"messages": [{"role": "user", "content": "a " * 2000}]},
            None,
            "holds only 1024",
        ),
    ]:
        with pytest.raises(openai.BadRequestError, match=text) as caught:
            chat(client, **options)
        assert caught.value.param == param
    assert caught.value.code == "context_length_exceeded"
    with pytest.raises(openai.BadRequestError, match="previous_response_id"):
        client.responses.create(model="any", input="Hi", previous_response_id="resp_1")
    with pytest.raises(openai.AuthenticationError):
        client.with_options(api_key=KEY[:-1]).models.list()
    with pytest.raises(openai.NotFoundError):
        client.embeddings.create(model="any", input="Hi")

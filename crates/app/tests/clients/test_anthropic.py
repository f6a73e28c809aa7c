"""Anthropic's own client."""

import anthropic
import jsonschema
import pytest
from conftest import KEY, STORY
from test_openai import CITY, QUESTION


@pytest.fixture
def messages(server):
    return anthropic.Anthropic(base_url=server.url, api_key=KEY, max_retries=0).messages


def test_a_stream_is_the_whole_message(messages):
    options = {"model": "any", "messages": STORY, "system": "Be vivid."}
    whole = messages.create(max_tokens=12, **options)
    with messages.stream(max_tokens=12, **options) as stream:
        assert "".join(stream.text_stream) == whole.content[0].text
        final = stream.get_final_message()
    assert (final.stop_reason, final.usage.output_tokens) == ("max_tokens", 12)
    assert (
        final.usage.cache_read_input_tokens + 1
        == messages.count_tokens(**options).input_tokens
    )


def test_an_answer_goes_on_from_its_opening_to_a_stop_sequence(messages):
    turns = [
        {"role": "user", "content": "What is the capital of France?"},
        {"role": "assistant", "content": "The capital of France is"},
    ]
    message = messages.create(
        model="any", max_tokens=9, messages=turns, stop_sequences=["!", "."]
    )
    assert message.content[0].text == " Paris"
    assert (message.stop_reason, message.stop_sequence) == ("stop_sequence", ".")


def test_tools_and_schemas_are_enforced(messages):
    options = {"model": "any", "tools": [{"name": "weather", "input_schema": CITY}]}
    with messages.stream(
        messages=QUESTION,
        max_tokens=99,
        tool_choice={"type": "tool", "name": "weather"},
        **options,
    ) as stream:
        message = stream.get_final_message()
    [use] = message.content
    assert (message.stop_reason, use.name) == ("tool_use", "weather")
    jsonschema.validate(use.input, CITY)

    result = {"type": "tool_result", "tool_use_id": use.id, "content": "rain"}
    turns = [
        *QUESTION,
        {"role": "assistant", "content": message.content},
        {"role": "user", "content": [result]},
    ]
    assert messages.create(messages=turns, max_tokens=3, **options).content

    config = {"format": {"type": "json_schema", "schema": {"const": {"a": [1]}}}}
    message = messages.create(
        model="any", messages=STORY, max_tokens=99, output_config=config
    )
    assert (message.content[0].text, message.stop_reason) == ('{"a": [1]}', "end_turn")


def test_errors_are_the_clients_own(messages):
    image = {"type": "image", "source": {"type": "url", "url": "file:///no/such.png"}}
    with pytest.raises(anthropic.BadRequestError, match="only text") as caught:
        messages.create(
            model="any", max_tokens=1, messages=[{"role": "user", "content": [image]}]
        )
    assert caught.value.body["error"]["type"] == "invalid_request_error"

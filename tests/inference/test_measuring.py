from dataclasses import replace

from hypothesis import given, settings
from hypothesis import strategies as st

from inference import (
    AssistantMessage,
    ToolResult,
    ToolSpec,
    UserMessage,
    measure_messages,
    measure_request,
)
from tests.support.model_server import build_call_turn, build_text_turn


def test_upper_bound_is_valid_at_one_token_per_byte(model):
    provider = model.endpoint.provider

    @settings(derandomize=True, deadline=None, max_examples=20)
    @given(st.text(min_size=1), st.integers(1, 200))
    def check_upper_bound(substring, repeat_count):
        text = substring * repeat_count
        reply = model.send_request(
            build_call_turn("shell", command=text).replace(text=text), max_output_tokens=10**6
        )
        new_messages = [AssistantMessage(reply.raw), ToolResult(reply.tool_calls[0].id, text, True)]
        changes = {
            "system": text,
            "messages": [UserMessage(text), *new_messages],
            "tools": [ToolSpec("shell", text, {})],
            "schema": {"description": text},
        }
        usage = model.send_request(build_text_turn("Hi", omit_usage=True), **changes).usage
        bound = measure_request(provider, replace(model.request, **changes))
        size = len(text.encode()) if text.strip() else 0
        assert bound >= max(7 * size, model.last_request.input_tokens, usage.input_tokens)
        assert measure_messages(provider, new_messages) >= 3 * size

    check_upper_bound()


def test_upper_bound_is_close_to_byte_length(model):
    text = "line é\n" * 1000
    assert 8000 < measure_messages(model.endpoint.provider, [UserMessage(text)]) < 8100


def test_characters_that_normalization_expands_are_counted_in_full():
    assert measure_messages("anthropic", [UserMessage("\ufdfa" * 100)]) > 3300


def test_invalid_unicode_and_other_providers_messages_are_measurable(model):
    messages = [UserMessage("\ud800\0"), AssistantMessage({"from": "another provider"})]
    assert measure_messages(model.endpoint.provider, messages) > 4

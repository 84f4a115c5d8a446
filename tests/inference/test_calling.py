import json
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from inference import AssistantMessage, ModelError, ToolResult, Usage, UserMessage
from inference.calling import MAX_REPLY_CHARACTERS
from tests.support.model_server import (
    build_bytes_turn,
    build_call_turn,
    build_events_turn,
    build_text_turn,
)

HYPOTHESIS_SETTINGS = settings(
    derandomize=True,
    deadline=None,
    max_examples=60,
    suppress_health_check=list(HealthCheck),
)


def test_importing_the_package_loads_neither_django_nor_the_price_list():
    code = "import sys, inference; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], cwd=Path(__file__).parents[2])
    assert not {b"genai_prices", b"django"} & set(loaded.split())


def test_reply_is_streamed_and_usage_matches_server(model):
    chunks = []
    reply = model.send_request(
        build_text_turn("One two three", thinking="Let me see"), on_text=chunks.append
    )
    assert chunks == ["One", " two", " three"]
    assert (reply.text, reply.stop, reply.tool_calls) == ("One two three", "end", ())
    assert reply.usage == Usage(model.last_request.input_tokens, 0, 0, 6, estimated=False)
    assert model.server.tokens_served == reply.usage.input_tokens + 6
    assert (model.last_request.system, model.last_request.tool_names) == ("Be brief.", ["shell"])
    assert model.last_request.messages == [{"role": "user", "text": "Hello"}]


def test_input_includes_cache_reads_and_writes(model):
    turn = build_text_turn(
        "Hi", input_tokens=1000, cached_tokens=700, cache_write_tokens=200, output_tokens=9
    )
    assert model.send_request(turn).usage == Usage(1000, 700, 200, 9, estimated=False)


def test_reply_without_usage_gets_estimated_usage(model):
    usage = model.send_request(build_text_turn("word " * 50, omit_usage=True)).usage
    assert usage.estimated
    assert usage.input_tokens > 0
    assert 50 <= usage.output_tokens <= 100


def test_max_output_tokens_truncates_reply(model):
    reply = model.send_request(build_text_turn("word " * 50), max_output_tokens=20)
    assert (reply.stop, reply.usage.output_tokens, reply.usage.estimated) == ("length", 20, False)


def test_stream_is_closed_if_server_ignores_max_output_tokens(model):
    reply = model.send_request(
        build_text_turn("word " * 2000, ignore_cap=True, stall_after=1000), max_output_tokens=20
    )
    assert (reply.stop, reply.usage.estimated) == ("length", True)
    assert 20 < reply.text.count("word") < 200
    assert reply.usage.output_tokens >= reply.text.count("word")
    model.server.wait_until(lambda: model.server.disconnects == 1)
    model.continue_conversation(reply)


def test_reply_size_is_limited_regardless_of_max_output_tokens(models):
    chunk = {"choices": [{"delta": {"content": "x" * 2**19}}]}
    reply = models["compatible"].send_request(
        build_events_turn(*[chunk] * 8), max_output_tokens=10**7
    )
    assert reply.stop == "length"
    assert len(reply.text) <= MAX_REPLY_CHARACTERS + 2**19


def test_refusal_sets_stop_reason(model):
    reply = model.send_request(build_text_turn("I can't", refuse=True))
    assert (reply.stop, reply.text) == ("refusal", "I can't")
    model.continue_conversation(reply)


@pytest.mark.parametrize("failure_mode", ["drop_after", "end_after", "error_after"])
def test_an_unfinished_stream_is_retryable_and_charged_an_estimate(model, failure_mode):
    error = model.expect_error(build_text_turn("word " * 100, **{failure_mode: 40}))
    assert error.retryable
    assert error.usage.estimated
    assert error.usage.input_tokens > 0
    assert 40 <= error.usage.output_tokens <= 60


def test_an_estimate_keeps_the_input_count_that_was_reported(models):
    turn = build_text_turn("word " * 9, drop_after=5, input_tokens=900, cached_tokens=800)
    usage = models["anthropic"].expect_error(turn).usage
    assert (usage.input_tokens, usage.cached_tokens, usage.estimated) == (900, 800, True)


@pytest.mark.parametrize(
    "turn",
    [
        build_text_turn(""),
        build_text_turn(" \n"),
        build_text_turn("", thinking="Only this"),
        build_text_turn("Hi", thinking="hm " * 50),
    ],
    ids=["empty", "blank", "only thinking", "thinking cut off"],
)
def test_reply_without_visible_text_round_trips(model, turn):
    reply = model.send_request(turn, max_output_tokens=20)
    assert not reply.text.strip()
    assert not reply.usage.estimated
    model.continue_conversation(reply)


def test_blank_messages_and_results_can_be_sent(model):
    reply = model.send_request(build_call_turn("shell"), system="", messages=[UserMessage("")])
    failure = ToolResult(reply.tool_calls[0].id, "", True)
    model.send_request(
        build_text_turn("Hi"), messages=[UserMessage(" "), AssistantMessage(reply.raw), failure]
    )
    assert model.last_request.messages[-1]["role"] == "tool"


def test_any_text_can_be_sent_and_received(model):
    text = "nul\0 lone\ud800 line\u2028\x85\r\n 🐎 data: [DONE]"
    reply = model.send_request(
        build_call_turn("shell", command=text).replace(text=text),
        messages=[UserMessage(text)],
        system=text,
    )
    assert (reply.text, reply.tool_calls[0].arguments) == (text, {"command": text})
    assert model.last_request.messages[0]["text"] == text.replace("\ud800", "?")
    model.continue_conversation(reply)


def test_conversation_from_other_provider_is_rejected_before_sending(models):
    raw = models["openai"].send_request(build_text_turn("Hi")).raw
    error = models["anthropic"].expect_error(messages=[AssistantMessage(raw)])
    assert "another provider" in error.message
    assert (error.retryable, error.usage) == (False, None)


def test_callback_exception_propagates_and_closes_stream(model):
    with pytest.raises(ZeroDivisionError):
        model.send_request(build_text_turn("a b c", stall_after=1), on_text=lambda text: 1 / 0)
    model.server.wait_until(lambda: model.server.disconnects == 1)


@pytest.mark.parametrize(
    "body",
    [b"", b"\xff\xfe\0", b"data: {\n\n", b"data: 3\n\n", b"data: " + b"[" * 5000 + b"\n\n"],
    ids=["nothing", "binary", "bad json", "not an object", "deep"],
)
@pytest.mark.parametrize("status", [200, 500])
def test_malformed_body_raises_retryable_model_error(model, body, status):
    assert model.expect_error(build_bytes_turn(body, status)).retryable


def iterate_entries(value):
    for key in list(value) if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from iterate_entries(value[key])


def test_corrupted_stream_field_yields_reply_or_model_error(model):
    turn = build_call_turn("shell", command="ls").replace(text="Hi", thinking="Hm")
    model.send_request(turn)
    recorded = json.dumps(model.server.list_events(model.last_request, turn))
    invalid_values = st.sampled_from(
        [None, -1, 10**30, float("nan"), True, "", "x", [], [0], {"a": 1}]
    )

    @HYPOTHESIS_SETTINGS
    @given(st.data())
    def check_corrupted_stream(data):
        events = json.loads(recorded)
        entries = [
            entry for event in events if event != "[DONE]" for entry in iterate_entries(event)
        ]
        for index in data.draw(st.lists(st.integers(0, len(entries) - 1), min_size=1, max_size=4)):
            parent, key = entries[index]
            parent[key] = json.loads(json.dumps(data.draw(invalid_values)))
        try:
            reply = model.send_request(build_events_turn(*events))
        except ModelError as error:
            usage = error.usage
        else:
            usage = reply.usage
            json.dumps([reply.raw, reply.text + ""], allow_nan=False)
        if usage:
            assert usage.input_tokens >= max(1, usage.cached_tokens + usage.cache_write_tokens)

    check_corrupted_stream()

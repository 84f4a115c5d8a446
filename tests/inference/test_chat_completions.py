import pytest

from inference import Usage, UserMessage
from tests.support.model_server import build_events_turn, build_text_turn


@pytest.fixture
def compatible_model(models):
    return models["compatible"]


def build_chunk(finish_reason=None, **delta):
    return {"choices": [{"delta": delta, "finish_reason": finish_reason}]}


def build_tool_call_chunk(name=None, arguments=None, **fields):
    return build_chunk(tool_calls=[{**fields, "function": {"name": name, "arguments": arguments}}])


@pytest.mark.parametrize(
    "fragments",
    [
        [
            build_tool_call_chunk("a", '{"n": 1}', index=0, id="x"),
            build_tool_call_chunk("b", "{}", index=0, id="y"),
        ],
        [
            build_tool_call_chunk("a", '{"n":'),
            build_tool_call_chunk(None, " 1}"),
            build_tool_call_chunk("b", "{}"),
        ],
        [build_tool_call_chunk("a", {"n": 1}, index=0), build_tool_call_chunk("b", {}, index=1)],
        [
            build_tool_call_chunk("a", '{"n":', index=0),
            build_tool_call_chunk("b", index=1),
            build_tool_call_chunk("a", "1}", index=0),
        ],
    ],
    ids=["one index", "no index", "parsed arguments", "interleaved with repeated name"],
)
def test_tool_calls_are_assembled_from_any_fragmentation(compatible_model, fragments):
    reply = compatible_model.send_request(build_events_turn(*fragments, build_chunk("stop")))
    assert reply.stop == "tool_calls"
    assert [(c.name, c.arguments) for c in reply.tool_calls] == [("a", {"n": 1}), ("b", {})]
    compatible_model.continue_conversation(reply)


def test_reasoning_and_unknown_fields_round_trip(compatible_model):
    turn = build_events_turn(
        build_chunk(reasoning_content="Let me", details=[1]),
        build_chunk(reasoning_content=" see", details=[2]),
        build_tool_call_chunk("a", "{}", index=0, id="x", extra_content={"signature": "s"}),
        "[DONE]",
    )
    sent = compatible_model.continue_conversation(compatible_model.send_request(turn)).body[
        "messages"
    ][2]
    assert (sent["reasoning_content"], sent["details"]) == ("Let me see", [1, 2])
    assert sent["tool_calls"][0]["extra_content"] == {"signature": "s"}


@pytest.mark.parametrize(
    ("extra", "usage"),
    [
        ({"prompt_tokens_details": {"cached_tokens": None}}, Usage(10, 0, 0, 3)),
        ({"prompt_cache_hit_tokens": 4}, Usage(10, 4, 0, 3)),
        ({"prompt_tokens_details": {"cached_tokens": 99}}, Usage(10, 10, 0, 3)),
        ({"total_tokens": 50}, Usage(10, 0, 0, 40)),
        ({"completion_tokens": None}, Usage(10, 0, 0, 1, estimated=True)),
    ],
)
def test_usage_is_read_in_each_dialect(compatible_model, extra, usage):
    reported = {"usage": {"prompt_tokens": 10, "completion_tokens": 3, **extra}}
    assert (
        compatible_model.send_request(
            build_events_turn(build_chunk("stop", content="Hi"), reported)
        ).usage
        == usage
    )


def test_zero_usage_is_replaced_by_estimate(compatible_model):
    zeros = {"usage": {"prompt_tokens": 0, "completion_tokens": 0}}
    usage = compatible_model.send_request(
        build_events_turn(build_chunk("stop", content="Hi"), zeros)
    ).usage
    assert usage.estimated
    assert min(usage.input_tokens, usage.output_tokens) > 0


def test_consecutive_user_messages_are_joined(compatible_model):
    compatible_model.send_request(
        build_text_turn("Hi"), messages=[UserMessage("One"), UserMessage("Two")]
    )
    assert compatible_model.last_request.messages == [{"role": "user", "text": "One\n\nTwo"}]

import pytest

from inference import AssistantMessage, ToolResult, UserMessage
from tests.support.model_server import build_call_turn, build_events_turn, build_text_turn


@pytest.fixture
def claude(models):
    return models["anthropic"]


def test_prefix_and_last_messages_have_cache_control(claude):
    messages = [UserMessage("Hello")]
    for _ in range(5):
        reply = claude.send_request(build_call_turn("shell"), messages=messages)
        messages += [AssistantMessage(reply.raw), ToolResult(reply.tool_calls[0].id, "ok")]
    body = claude.last_request.body
    marked = ["cache_control" in turn["content"][-1] for turn in body["messages"]]
    assert marked == [False] * 6 + [True, False, True]
    assert body["system"][-1]["cache_control"] == {"type": "ephemeral"}


def test_tools_have_cache_control_without_system_prompt(claude):
    claude.send_request(build_text_turn("Hi"), system="")
    assert "cache_control" in claude.last_request.body["tools"][-1]


def test_thinking_block_round_trips_with_signature(claude):
    request = claude.continue_conversation(
        claude.send_request(build_call_turn("shell").replace(thinking="Let me see"))
    )
    thinking = {"type": "thinking", "thinking": "Let me see", "signature": "signed:Let me see"}
    assert request.body["messages"][1]["content"][0] == thinking


def test_unknown_blocks_and_fields_round_trip_unchanged(claude):
    blocks = [{"type": "novel", "data": [1]}, {"type": "text", "text": "Hi", "extra": None}]
    starts = [
        {"type": "content_block_start", "index": index, "content_block": block}
        for index, block in enumerate(blocks)
    ]
    reply = claude.send_request(
        build_events_turn({"type": "novel_event"}, *starts, {"type": "message_stop"})
    )
    assert claude.continue_conversation(reply).body["messages"][1]["content"] == blocks


def test_base_url_may_end_with_api_version(claude):
    assert (
        claude.replace_endpoint(url=claude.endpoint.url + "/v1/")
        .send_request(build_text_turn("Hi"))
        .text
        == "Hi"
    )

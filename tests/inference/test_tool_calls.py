import pytest

from tests.support.model_server import build_call_turn, build_multi_call_turn, build_raw_call_turn


def test_tool_calls_preserve_order_and_results_round_trip(model):
    reply = model.send_request(
        build_multi_call_turn(("shell", {"command": "ls -l /tmp"}), ("clock", {}), text="Looking")
    )
    assert (reply.stop, reply.text) == ("tool_calls", "Looking")
    assert [(c.name, c.arguments, c.error) for c in reply.tool_calls] == [
        ("shell", {"command": "ls -l /tmp"}, ""),
        ("clock", {}, ""),
    ]
    roles = [message["role"] for message in model.continue_conversation(reply).messages]
    assert roles == ["user", "assistant", "tool", "tool", "user"]


def test_a_call_with_no_argument_text_has_no_arguments(model):
    reply = model.send_request(build_raw_call_turn("clock", ""))
    assert [(c.arguments, c.error) for c in reply.tool_calls] == [({}, "")]
    model.continue_conversation(reply)


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ("not json", "not valid JSON"),
        ("[1]", "not a JSON object"),
        ('{"n": NaN}', "not a finite number"),
        ('{"n": 1e999}', "not a finite number"),
        ('{"n": ' + "[" * 70 + "]" * 70 + "}", "nest"),
        ("[" * 3000, "nest"),
    ],
    ids=["text", "list", "nan", "infinite", "deep", "bottomless"],
)
def test_malformed_tool_call_has_error_and_round_trips(model, arguments, expected_message):
    reply = model.send_request(build_raw_call_turn("shell", arguments))
    (tool_call,) = reply.tool_calls
    assert tool_call.arguments == {}
    assert expected_message in tool_call.error
    assert expected_message in model.continue_conversation(reply).messages[2]["text"]


def test_only_truncated_tool_call_is_malformed(model):
    turn = build_multi_call_turn(
        ("shell", {"command": "ls"}), ("shell", {"command": "echo " * 100})
    )
    reply = model.send_request(turn, max_output_tokens=20)
    complete_call, truncated_call = reply.tool_calls
    assert (reply.stop, complete_call.error, truncated_call.arguments) == ("length", "", {})
    assert "cut off" in truncated_call.error
    model.continue_conversation(reply)


def test_tool_call_truncated_before_arguments_has_error(model):
    reply = model.send_request(
        build_call_turn("shell", command="ls").replace(text=" word" * 20), max_output_tokens=20
    )
    assert "cut off" in reply.tool_calls[0].error


def test_missing_and_repeated_ids_are_repaired(model):
    reply = model.send_request(
        build_multi_call_turn(*[("shell", {})] * 4, call_ids=("same", "same", "", None))
    )
    ids = [tool_call.id for tool_call in reply.tool_calls]
    assert ids[0] == "same"
    assert len(set(filter(None, ids))) == 4
    assert [
        tool_call["id"] for tool_call in model.continue_conversation(reply).messages[1]["calls"]
    ] == ids


@pytest.mark.parametrize("name", ["", "no such.tool"])
def test_tool_call_with_invalid_name_round_trips(model, name):
    reply = model.send_request(build_call_turn(name))
    assert reply.tool_calls[0].name == name
    assert bool(reply.tool_calls[0].error) == (not name)
    model.continue_conversation(reply)

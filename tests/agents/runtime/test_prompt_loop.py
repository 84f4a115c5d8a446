import json

import pytest

from billing.models import TokenReservation, UsageRecord
from tests.support.model_server import (
    PROVIDERS,
    build_call_turn,
    build_multi_call_turn,
    build_raw_call_turn,
    build_text_turn,
)


@pytest.mark.parametrize("provider", PROVIDERS)
def test_prompt_agent_writes_and_executes_file_and_returns_result(
    provider, connect_model, model_server, run_agent
):
    connect_model(provider)
    model_server.enqueue_turns(
        build_call_turn("write_file", path="sum.py", content="print(40 + 2)"),
        build_call_turn("shell", command="python3 sum.py"),
        build_text_turn("It is 42."),
    )

    run = run_agent(prompt="Add the numbers.", input={"numbers": [40, 2]})

    assert (run.status, run.result, run.tool_calls) == ("succeeded", "It is 42.", 2)
    names = [step.name for step in run.steps.all()]
    assert names == ["model", "write_file", "model", "shell", "model"]
    first, _, last = model_server.requests
    assert first.system.endswith("Add the numbers.")
    assert '{"numbers": [40, 2]}' in first.messages[0]["text"]
    assert json.loads(last.messages[-1]["text"])["stdout"] == "42\n"
    assert run.tokens == UsageRecord.objects.get().tokens == model_server.tokens_served
    assert not TokenReservation.objects.exists()


def test_malformed_tool_calls_return_errors_to_model(connect_model, model_server, run_agent):
    connect_model()
    model_server.enqueue_turns(
        build_raw_call_turn("shell", '{"command": '),
        build_multi_call_turn(
            ("shell", {"cmd": "ls"}), ("teleport", {}), ("ask_person", {"question": 7})
        ),
        build_text_turn("Sorry."),
    )

    run = run_agent(prompt="Try.")

    assert run.status == "succeeded"
    errors = [
        message["text"]
        for message in model_server.requests[-1].messages
        if message["role"] == "tool"
    ]
    assert "JSON" in errors[0]
    assert "Invalid arguments for shell" in errors[1]
    assert "teleport does not exist" in errors[2]
    assert "question: 7 is not of type" in errors[3]


def test_response_exceeding_max_output_tokens_is_continued(connect_model, model_server, run_agent):
    connect_model(max_output_tokens=16)
    model_server.enqueue_turns(build_text_turn(" word" * 20), build_text_turn(" end"))

    assert run_agent(prompt="Talk.").result == " word" * 16 + " end"


def test_ask_person_tool_creates_interrupt(
    connect_model, model_server, run_agent, answer_interrupt, execute_due_runs
):
    connect_model()
    model_server.enqueue_turns(
        build_call_turn("ask_person", question="Ship it?", approval=True),
        build_text_turn("Not shipped."),
    )

    run = run_agent(prompt="Ship.")
    interrupt = run.interrupts.get()
    assert (run.status, interrupt.kind, interrupt.question) == ("waiting", "approval", "Ship it?")
    answer_interrupt(run, False, note="Wait for Monday.")

    assert execute_due_runs(run).result == "Not shipped."
    assert "Wait for Monday." in model_server.requests[-1].messages[-1]["text"]
    assert len(model_server.requests) == 2


def test_journal_size_grows_linearly_with_step_count(connect_model, model_server, run_agent):
    connect_model()

    def measure_journal_bytes(tool_call_count):
        command = build_call_turn("shell", command="head -c 3750 /dev/urandom | base64")
        model_server.enqueue_turns(
            *[command.replace(input_tokens=100)] * tool_call_count, build_text_turn("Done.")
        )
        run = run_agent(prompt="A long prompt. " * 2000)
        assert (run.status, run.tool_calls) == ("succeeded", tool_call_count)
        model_server.requests.clear()
        steps = run.steps.values_list("request", "result", "exchange")
        return sum(len(json.dumps(step)) for step in steps)

    assert 1.9 < measure_journal_bytes(200) / measure_journal_bytes(100) <= 2

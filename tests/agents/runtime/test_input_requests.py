"""Tests of `run.request_input` and the `request_input` tool."""

import json

import pytest
from django.core.exceptions import ValidationError

from agents.runs.forks import fork_run
from agents.runs.interrupts import answer_interrupt
from audit.models import Entry
from tests.support.manual import read_example
from tests.support.model_server import build_multi_call_turn, build_text_turn


@pytest.fixture
def provide_input(actor):
    def provide_input(run, question, approved=True, **response):
        interrupt = run.interrupts.get(question=question, closed_at=None)
        return answer_interrupt(interrupt, approved=approved, **response, actor=actor)

    return provide_input


def test_open_questions_return_values_defaults_and_rejections_in_any_order(
    run_agent, provide_input, execute_due_runs, execute_replay
):
    code = """
        QUESTIONS = {
            "text": {},
            "count": {"schema": {"type": "integer", "minimum": 1}, "default": 3},
            "flag": {"schema": {"type": "boolean"}, "default": False},
            "nullable": {"schema": {"type": ["string", "null"]}, "default": None},
            "rejected": {"default": None, "approval": True},
        }

        def main(run):
            def ask(name):
                try:
                    return run.request_input(name, **QUESTIONS[name])
                except run.Error as error:
                    return [str(error), error.result["note"]]

            return [run.map(ask, QUESTIONS), run.request_input("last", default="Draft")]
        """
    run = run_agent(code)
    assert (run.waiting_for, run.reason) == ("person", "Waiting for responses to 5 requests.")
    assert run.interrupts.get(kind="approval").question == "rejected"
    with pytest.raises(ValidationError, match="0 is less than the minimum of 1"):
        provide_input(run, "count", value=0)
    with pytest.raises(ValidationError, match="no default"):
        provide_input(run, "text")

    rejection = provide_input(run, "rejected", approved=False, note="Not today.")
    provide_input(run, "nullable")
    provide_input(run, "flag")
    provide_input(run, "count", value=7)
    assert execute_due_runs(run).reason == "Waiting for input."
    provide_input(run, "text", value="a\r\n\0é")
    execute_due_runs(run)
    provide_input(run, "last")
    run = execute_due_runs(run)

    error = [f"{rejection.answered_by} rejected the request for input. Not today.", "Not today."]
    assert run.result == [["a\r\n\0é", 7, False, None, error], "Draft"]
    assert execute_replay(run).matched
    entries = Entry.objects.filter(action="interrupt.approved").order_by("number")
    assert [entry.data["edited"] for entry in entries] == [False, False, True, False, False]


def test_invalid_request_raises_error_and_asks_nobody(run_agent):
    requests = [
        ({"schema": {"type": "text"}}, "Invalid schema for request_input: type"),
        ({"schema": "string"}, "schema: 'string' is not of type 'object'"),
        ({"schema": {"pattern": "("}}, "Invalid schema"),
        ({"schema": {"items": {"$ref": "#/$defs/missing"}}}, "$ref '#/$defs/missing'"),
        ({"schema": {"$ref": "other.json"}}, "$ref 'other.json'"),
        ({"schema": {"$ref": "#/required", "required": []}}, "$ref '#/required'"),
        ({"default": 5}, "Invalid default for request_input: 5 is not of type 'string'"),
        ({"question": ""}, "question: '' should be non-empty"),
    ]
    code = """
        def main(run):
            errors = []
            for request in run.input:
                try:
                    run.request_input(**{"question": "Which?", **request})
                except run.Error as error:
                    errors.append(str(error))
            return errors
        """

    run = run_agent(code, [request for request, _ in requests])

    for error, (_, expected) in zip(run.result, requests, strict=True):
        assert expected in error
    assert not run.interrupts.exists()


def test_fork_asks_again_with_original_response_or_renews_it(
    run_agent, provide_input, execute_due_runs, actor
):
    code = """
        def main(run):
            title = run.request_input("Title?", default="Draft", approval=True)
            run.shell("true")
            return run.tool("documents_create", title=title)["title"]
        """
    run = run_agent(code, tools={"documents_create": "allow"})
    provide_input(run, "Title?", value="Final")
    run = execute_due_runs(run)

    before_tool = execute_due_runs(fork_run(run, 0, actor=actor).run)
    assert provide_input(before_tool, "Title?").value == "Final"
    after_tool = execute_due_runs(
        fork_run(run, run.steps.get(name="shell").position, actor=actor).run
    )
    assert provide_input(after_tool, 'Title?\nResponse: "Final"').kind == "approval"

    assert execute_due_runs(before_tool).result == execute_due_runs(after_tool).result == "Final"


def test_prompt_agent_asks_questions_of_one_turn_together(
    connect_model, model_server, run_agent, provide_input, execute_due_runs
):
    connect_model()
    model_server.enqueue_turns(
        build_multi_call_turn(
            ("request_input", {"question": "Size?", "schema": {"enum": ["S", "L"]}}),
            ("request_input", {"question": "Color?"}),
        ),
        build_text_turn("Ordered."),
    )
    run = run_agent(prompt="Order a shirt.")

    provide_input(run, "Color?", approved=False, note="Any.")
    provide_input(run, "Size?", value="L")

    assert execute_due_runs(run).result == "Ordered."
    assert "request_input" in model_server.requests[0].tool_names
    messages = run.steps.filter(kind="model").last().request["messages"]
    size, color = (json.loads(message["content"]) for message in messages)
    assert (size["value"], color["approved"], color["note"]) == ("L", False, "Any.")


def test_documented_example_returns_edited_value(run_agent, provide_input, execute_due_runs):
    run = run_agent(read_example("docs/workflows.md", "Check the reply"))

    provide_input(run, "Check the reply.", value={"reply": "Refunded.", "refund": 20})

    assert execute_due_runs(run).result == {"reply": "Refunded.", "refund": 20}

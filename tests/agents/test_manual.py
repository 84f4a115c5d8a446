"""Tests that the examples in docs/agents.md run unmodified and that its tables are complete."""

import re

import pytest
from ruamel.yaml import YAML

from agents.models import Run
from agents.tools.registry import BUILT_IN_TOOLS
from agents.triggers.subscriptions import consume_events
from content.actions.documents import create_document, publish_document
from content.models import Document
from sandbox.guest.run import Run as GuestRun
from tests.support.manual import ROOT, read_examples
from tests.support.model_server import build_call_turn, build_text_turn

MANUAL = (ROOT / "docs/agents.md").read_text()
(PROOFREADER,) = read_examples("docs/agents.md", "yaml")
MOOD, CONVERSATION, MEMORY, GATE, QUESTION, PRIZE = read_examples("docs/agents.md", "python")


def test_every_run_object_member_is_documented():
    members = {name for name in dir(GuestRun({}, None)) if not name.startswith("_")}

    assert set(re.findall(r"^\| `run\.(\w+)", MANUAL, re.MULTILINE)) == members


@pytest.mark.parametrize("tool", BUILT_IN_TOOLS, ids=lambda tool: tool.name)
def test_every_platform_tool_is_documented_with_arguments(tool):
    required = tool.parameters["required"]
    arguments = (name + "?" * (name not in required) for name in tool.parameters["properties"])

    assert f"`{tool.name}({', '.join(arguments)})`" in MANUAL


def test_proofreader_example_corrects_document_without_retriggering_itself(
    api, project, actor, connect_model, model_server, execute_due_runs, answer_interrupt
):
    connect_model()
    agent = api.post("agents/", {"project": project.id, **YAML().load(PROOFREADER)}).json()
    document = create_document(project, "Hours", "We opne at nine.", actor=actor)
    model_server.enqueue_turns(
        build_call_turn("documents_update", id=str(document.id), old="opne", new="open"),
        build_call_turn("documents_publish", id=str(document.id)),
        build_text_turn("opne: open"),
    )
    publish_document(document, actor=actor)
    consume_events()
    answer_interrupt(execute_due_runs(Run.objects.get()))
    execute_due_runs()
    consume_events()

    assert Document.objects.get().get_published_revision().body == "We open at nine."
    decisions = api.list(f"decisions/?agent={agent['id']}")
    assert [decision["outcome"] for decision in decisions] == ["suppressed", "fired"]


def test_model_call_examples_return_expected_results(connect_model, model_server, run_agent):
    connect_model()
    model_server.enqueue_turns(
        build_text_turn('{"happy": true}'), build_text_turn("Red."), build_text_turn("Blue.")
    )

    assert run_agent(MOOD, {"text": "Thank you all"}).result == {"words": 3, "happy": True}
    assert run_agent(CONVERSATION).result == "Blue."
    assert model_server.requests[-1].messages[1]["text"] == "Red."


def test_memory_example_persists_state_between_runs(
    project, actor, make_agent, submit_job, execute_due_runs
):
    agent = make_agent(MEMORY, tools={"world": "allow"})
    for count in (1, 2):
        publish_document(create_document(project, "News", actor=actor), actor=actor)

        assert execute_due_runs(submit_job(agent)).result == {"published": count, "change": 1}


def test_interrupt_examples_resume_with_response(run_agent, answer_interrupt, execute_due_runs):
    tools = {"documents_create": "allow", "documents_publish": "confirm"}
    gate, question, prize = run_agent(GATE, tools=tools), run_agent(QUESTION), run_agent(PRIZE)
    answer_interrupt(gate, False, "Too soon.")
    answer_interrupt(question, True, "Until Friday.")
    question_text = answer_interrupt(prize).question

    assert execute_due_runs(gate).result == "Left as a draft: Too soon."
    assert execute_due_runs(question).result == {"on": True, "note": "Until Friday."}
    assert f"to the {execute_due_runs(prize).result} shop" in question_text

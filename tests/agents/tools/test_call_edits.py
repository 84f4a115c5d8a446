"""Tests of editing a gated call, or a document's text, before approving it."""

import json
from uuid import uuid4

import pytest

from agents.definitions.agents import set_minimum_gate
from agents.models import Gate, Interrupt
from agents.runs.attempts import claim_run
from agents.tools.base import ToolCall, build_parameters_schema
from agents.tools.registry import get_tools
from audit.models import Entry
from connections.models import HttpEndpoint
from content.actions.documents import (
    create_document,
    delete_document,
    edit_document,
    publish_document,
)
from content.models import Document
from tests.support.api import read_problem
from tests.support.domain import make_project, update_fields
from tests.support.runs import suspend_at_interrupt

CALL_CODE = "def main(run): return run.tool(run.input[0], **run.input[1])"
REPLY_PARAMETERS = build_parameters_schema(
    {"ticket": {"type": "string"}, "text": {"type": "string"}}
)


@pytest.fixture
def document(project, actor):
    return create_document(project, "Preise", "Tee\n\nkostet\n\n3.\n", actor=actor)


@pytest.fixture
def start_gated_run(run_agent):
    def start_gated_run(tool, **arguments):
        run = run_agent(CALL_CODE, [tool, arguments], tools={tool: "confirm"})
        return run, f"interrupts/{run.interrupts.get().id}/approve/"

    return start_gated_run


@pytest.fixture
def create_request(agent, submit_job):
    """Return a function that creates a gate's interrupt with no sandbox, and returns its path."""

    def create_request(tool, **arguments):
        submit_job(agent)
        run = claim_run(uuid4(), "").run
        preview = get_tools(run.project_id)[tool].preview(ToolCall(run, arguments, None, None))
        interrupt = suspend_at_interrupt(run, tool=tool, arguments=arguments, preview=preview)
        return f"interrupts/{interrupt.id}/approve/"

    return create_request


@pytest.fixture
def crm_server(start_http_server, make_connection):
    server = start_http_server()
    make_connection(
        HttpEndpoint, f"{server.url}/tickets/{{ticket}}", method="POST", parameters=REPLY_PARAMETERS
    )
    return server


def get_published_text():
    revision = Document.objects.get(state="published").get_published_revision()
    return revision.title, revision.body


def test_only_edited_arguments_are_sent_once_even_after_second_gate(
    api, crm_server, start_gated_run, project, actor, execute_due_runs, execute_replay
):
    run, path = start_gated_run("http_crm", ticket="1", text="Rude")
    arguments = {"ticket": "2/admin?x", "text": "Polite"}

    response = api.post(path, {"arguments": arguments}).json()
    set_minimum_gate(project, "http_crm", Gate.APPROVE, actor=actor)
    second_request = execute_due_runs(run).interrupts.get(kind="approval")
    api.post(f"interrupts/{second_request.id}/approve/")
    run = execute_due_runs(run)

    assert (response["edited"], response["arguments"]["text"]) == (True, "Rude")
    assert response["edited_arguments"] == second_request.arguments == arguments
    [request] = crm_server.requests
    assert request.path == "/tickets/2%2Fadmin%3Fx"
    assert json.loads(request.body) == {"text": "Polite"}
    assert run.result.items() >= {"status": 200, "edited": True, "arguments": arguments}.items()
    assert run.steps.get(name="http_crm").request == arguments
    assert execute_replay(run).matched
    entry = Entry.objects.filter(action="interrupt.approved").earliest("number")
    assert entry.data["edited"] is True
    assert "Polite" not in str(list(Entry.objects.values()))


def test_invalid_edit_is_refused_and_leaves_request_open(api, crm_server, create_request):
    path = create_request("http_crm", ticket="1", text="Hello")

    for body, expected in [
        ({"arguments": {"ticket": "1"}}, "'text' is a required property"),
        ({"arguments": {"ticket": "1", "text": "", "url": "x"}}, "'url' was unexpected"),
        ({"arguments": {"ticket": "..", "text": ""}}, ". or .. segment"),
        ({"arguments": []}, "Expected a JSON object"),
        ({"value": "Hello"}, "Only the approval of a request for input"),
        ({"document": {"body": ""}}, "Only an approval of documents_publish"),
    ]:
        assert expected in read_problem(api.post(path, body), 400)["detail"]
    update_fields(HttpEndpoint.objects.get(), url=f"{crm_server.url}/other/{{ticket}}")
    response = api.post(path, {"arguments": {"ticket": "1", "text": "Hi"}})
    assert "has changed" in read_problem(response, 409)["detail"]

    response = api.post(path, {"arguments": {"text": "Hello", "ticket": "1"}})
    assert response.json()["edited"] is False


def test_edit_needs_write_scope_and_stays_in_project(
    api, make_api_client, owner, actor, document, crm_server, create_request
):
    publish_path = create_request("documents_publish", id=str(document.id))
    reply_path = create_request("http_crm", ticket="1", text="Hello")
    foreign_document = create_document(make_project(owner), "Other", actor=actor)
    agent_client = make_api_client(owner, ["agent.read", "agent.write"])
    approval_client = make_api_client(owner, ["agent.read", "attention.approve"])

    read_problem(agent_client.post(publish_path, {"document": {"body": "Free"}}), 403)
    read_problem(api.post(publish_path, {"arguments": {"id": foreign_document.id}}), 400)
    Interrupt.objects.filter(tool="http_crm").update(kind="approval")
    read_problem(approval_client.post(reply_path, {"arguments": {"ticket": "2", "text": ""}}), 403)

    assert agent_client.post(publish_path).json()["approved"]
    assert approval_client.post(reply_path).json()["approved"]


def test_draft_that_approver_corrected_is_published(
    api, document, start_gated_run, execute_due_runs
):
    run, path = start_gated_run("documents_publish", id=str(document.id), revision=1)

    api.patch(f"documents/{document.id}/", {"body": "Corrected"})
    assert api.post(path).json()["edited"]
    run = execute_due_runs(run)

    assert (run.status, get_published_text()) == ("succeeded", ("Preise", "Corrected"))
    assert run.result["arguments"] == {"id": str(document.id), "revision": 2}
    assert "text differs" in run.result["message"]


def test_text_sent_with_approval_is_saved_and_published(
    api, owner, document, start_gated_run, execute_due_runs
):
    run, path = start_gated_run("documents_publish", id=str(document.id))
    read_problem(api.post(path, {"document": {"title": "x" * 201}}), 400)

    api.post(path, {"document": {"title": "Prix", "body": " Thé\n"}})

    assert execute_due_runs(run).result["edited"]
    assert get_published_text() == ("Prix", " Thé\n")
    assert document.revisions.get(number=2).author_id == owner.id


@pytest.mark.parametrize("tool", ["documents_publish", "documents_unpublish", "documents_delete"])
def test_revision_by_another_author_must_be_named(
    tool, make_api_client, make_member, actor, document, create_request
):
    approver = make_api_client(make_member("approver"))
    id = str(document.id)
    publish_document(document, actor=actor)
    path = create_request(tool, id=id)
    publish_document(edit_document(document, body="Unseen", actor=actor), actor=actor)
    approver.patch(f"documents/{id}/", {"title": "Own edit"})
    revision = 2 if tool == "documents_unpublish" else 3

    for body in (
        {},
        {"arguments": {"id": id.upper(), "reason": "Edited"}},
        {"arguments": {"id": id, "revision": 1}},
        {"document": {"revision": 9}},
    ):
        assert (
            f"now at revision {revision}" in read_problem(approver.post(path, body), 409)["detail"]
        )

    response = approver.post(path, {"document": {"revision": revision}}).json()
    assert response["edited_arguments"] == {"id": id, "revision": revision}


def test_approval_of_deleted_document_reaches_agent_unless_edited(
    api, actor, document, create_request
):
    path = create_request("documents_publish", id=str(document.id))
    delete_document(document, actor=actor)

    read_problem(api.post(path, {"document": {"body": "New"}}), 400)
    assert api.post(path).json()["approved"]


def test_edited_update_merges_with_changes_made_while_request_was_open(
    api, actor, document, start_gated_run, execute_due_runs
):
    id = str(document.id)
    run, path = start_gated_run("documents_update", id=id, body="Tee\n\nkostet\n\n4.\n")
    edit_document(document, body="Kaffee\n\nkostet\n\n3.\n", actor=actor)

    api.post(path, {"arguments": {"id": id, "body": "Tee\n\nkostet\n\n5.\n"}})

    assert execute_due_runs(run).status == "succeeded"
    assert Document.objects.get().body == "Kaffee\n\nkostet\n\n5.\n"


def test_edited_path_is_previewed_from_saved_workspace(api, project, run_agent, execute_due_runs):
    code = """
        def main(run):
            open("a", "w").write("1")
            open("b", "w").write("22")
            return run.tool("media_save", path="a")
        """
    run = run_agent(code, tools={"media_save": "confirm"})
    path = f"interrupts/{run.interrupts.get().id}/approve/"

    assert (
        "no file at c" in read_problem(api.post(path, {"arguments": {"path": "c"}}), 400)["detail"]
    )
    api.post(path, {"arguments": {"path": "b"}})

    assert execute_due_runs(run).status == "succeeded"
    assert list(project.media.values_list("name", "size")) == [("b", 2)]

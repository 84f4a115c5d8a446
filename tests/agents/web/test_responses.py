"""Tests of the forms that provide input, edit a call and answer several requests."""

import pytest

from agents.models import Interrupt
from agents.runs.interrupts import answer_interrupt
from agents.tools.base import ToolCall
from agents.tools.registry import get_tools
from content.actions.documents import create_document, edit_document
from tests.agents.web.factories import create_open_interrupt
from tests.support.html_forms import fetch_form, get_form
from tests.support.pages import read_text

ORDER_SCHEMA = {
    "type": "object",
    "properties": {"reply": {"type": "string"}, "count": {"type": "integer", "maximum": 5}},
    "required": ["reply", "count"],
}


@pytest.fixture
def create_request(agent, submit_job):
    return lambda *kind, **fields: create_open_interrupt(submit_job(agent), *kind, **fields)


@pytest.fixture
def create_gate(agent, submit_job):
    def create_gate(tool, **arguments):
        run = submit_job(agent)
        preview = get_tools(run.project_id)[tool].preview(ToolCall(run, arguments, None, None))
        return create_open_interrupt(run, tool=tool, arguments=arguments, preview=preview)

    return create_gate


@pytest.fixture
def document(project, actor):
    return create_document(project, "Prices", "Tea\n\nCoffee\n\nMilk\n", actor=actor)


def fetch_response_form(client, interrupt):
    return fetch_form(client, f"/attention/{interrupt.id}/", "note")


def test_typed_input_survives_errors(editor_client, create_request):
    interrupt = create_request(question="Order?", schema=ORDER_SCHEMA)
    typed = {"value.reply": "\r\nDear <b>\r\n", "value.count": "9", "note": "Checked"}

    response = fetch_response_form(editor_client, interrupt).submit(
        editor_client, answer="approve", **typed
    )
    assert "9 is greater than the maximum of 5" in read_text(response)
    response = get_form(response, "note").submit(
        editor_client, answer="approve", follow=True, **{"value.count": "4"}
    )

    assert "Approved." in read_text(response)
    interrupt.refresh_from_db()
    assert (interrupt.value, interrupt.note) == ({"reply": "\nDear <b>\n", "count": 4}, "Checked")


def test_typed_input_is_shown_after_another_user_responds(editor_client, create_request, actor):
    interrupt = create_request(question="Reply?", schema={"type": "string"})
    form = fetch_response_form(editor_client, interrupt)
    answer_interrupt(interrupt, approved=True, value="Theirs", actor=actor)

    text = read_text(form.submit(editor_client, answer="approve", value="A long reply"))

    assert all(part in text for part in ("has already approved", "Theirs", "A long reply"))


def test_rejection_ignores_invalid_input(editor_client, create_request):
    interrupt = create_request(question="Order?", schema=ORDER_SCHEMA)

    fetch_response_form(editor_client, interrupt).submit(editor_client, answer="reject")

    assert Interrupt.objects.values_list("approved", "value").get() == (False, None)


@pytest.mark.parametrize("changes", [{}, {"arguments.title": "Edited"}])
def test_call_counts_as_edited_only_if_argument_changes(changes, editor_client, create_gate):
    interrupt = create_gate("documents_create", title="Notes", body="a\r\nb\n")

    fetch_response_form(editor_client, interrupt).submit(editor_client, answer="approve", **changes)

    interrupt.refresh_from_db()
    expected = {"title": "Edited", "body": "a\r\nb\n"} if changes else None
    assert (interrupt.approved, interrupt.edited_arguments) == (True, expected)
    assert (
        "Edited and approved by" in read_text(editor_client.get(f"/attention/{interrupt.id}/"))
    ) is bool(changes)


@pytest.mark.parametrize("tool", ["documents_publish", "documents_delete"])
def test_page_shows_and_approves_revision_saved_after_request(
    tool, editor_client, document, actor, create_gate
):
    interrupt = create_gate(tool, id=str(document.id), revision=1)
    edit_document(document, body="Corrected", actor=actor)

    response = editor_client.get(f"/attention/{interrupt.id}/")
    get_form(response, "note").submit(editor_client, answer="approve")

    assert "applies to revision 2" in read_text(response)
    interrupt.refresh_from_db()
    assert (interrupt.edited_preview["text"], document.revisions.count()) == ("Corrected", 2)


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, "Tea\n\nCoffee\n\nCream\n"),
        ({"document.body": "Chai\r\n\r\nCoffee\r\n\r\nMilk\r\n"}, "Chai\n\nCoffee\n\nCream\n"),
    ],
)
def test_unseen_revision_must_be_reviewed_and_is_merged_with_typed_text(
    changes, expected, editor_client, document, actor, create_gate
):
    interrupt = create_gate("documents_publish", id=str(document.id))
    form = fetch_response_form(editor_client, interrupt)
    edit_document(document, body="Tea\n\nCoffee\n\nCream\n", actor=actor)

    response = form.submit(editor_client, answer="approve", **changes)
    assert "nothing was approved" in read_text(response)
    assert "-Milk+Cream" in read_text(response)
    assert (Interrupt.objects.get().is_open, document.revisions.count()) == (True, 2)
    get_form(response, "note").submit(editor_client, answer="approve")

    interrupt.refresh_from_db()
    document.refresh_from_db()
    assert interrupt.edited_preview["text"] == document.body == expected
    assert interrupt.edited_arguments["revision"] == document.revision


def test_bulk_response_answers_each_selected_request_independently(
    editor_client, create_request, actor
):
    answered, approval, unselected = create_request(), create_request("approval"), create_request()
    text = {"question": "Reply?", "schema": {"type": "string"}}
    incomplete, typed = create_request(**text), create_request(**text)
    prefilled = create_request(**text, default="Draft", has_default=True)
    answer_interrupt(answered, approved=False, actor=actor)
    selected = [answered, approval, incomplete, typed, prefilled]

    response = editor_client.post(
        "/attention/answer/",
        {
            "answer": "approve",
            "interrupts": [interrupt.id for interrupt in selected],
            f"{typed.id}:value": "Typed",
            f"{unselected.id}:note": "Unsent note",
        },
    )

    approved = Interrupt.objects.filter(approved=True)
    assert dict(approved.values_list("id", "value")) == {typed.id: "Typed", prefilled.id: "Draft"}
    for expected in (
        "Approved 2 requests",
        "has already rejected",
        "Only approvers and owners",
        "a value is required",
        "Unsent note",
    ):
        assert expected in read_text(response)


def test_approval_after_stale_bulk_response_publishes_displayed_revision(
    editor_client, document, actor, create_gate
):
    interrupt = create_gate("documents_publish", id=str(document.id))
    edit_document(document, body="Corrected", actor=actor)
    data = {"answer": "approve", "interrupts": [interrupt.id], f"{interrupt.id}:revision": "1"}

    response = editor_client.post("/attention/answer/", data)
    assert "nothing was approved" in read_text(response)
    get_form(response, "note").submit(editor_client, answer="approve")

    interrupt.refresh_from_db()
    assert (interrupt.edited_preview["text"], document.revisions.count()) == ("Corrected", 2)


def test_bulk_approval_sends_prefilled_property_defaults(editor_client, create_request):
    schema = {"type": "object", "properties": {"count": {"type": "integer", "default": 3}}}
    interrupt = create_request(question="Order?", schema=schema)

    editor_client.post("/attention/answer/", {"answer": "approve", "interrupts": [interrupt.id]})

    assert Interrupt.objects.values_list("approved", "value").get() == (True, {"count": 3})


def test_edited_call_of_unavailable_tool_is_not_approved_unedited(editor_client, create_gate):
    form = fetch_response_form(editor_client, create_gate("documents_create", title="Notes"))
    Interrupt.objects.update(tool="mcp_deleted_tool")

    response = form.submit(editor_client, answer="approve", **{"arguments.title": "Edited"})

    assert Interrupt.objects.get().is_open
    assert "mcp_deleted_tool is deleted or disabled" in read_text(response)

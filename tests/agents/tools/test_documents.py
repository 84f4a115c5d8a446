from datetime import timedelta

import pytest
from django.utils import timezone

from agents.tools.base import ToolError
from agents.tools.registry import BUILT_IN_TOOLS
from audit.models import Entry
from content.actions.documents import (
    StaleRevisionError,
    create_document,
    delete_document,
    edit_document,
    publish_document,
)
from content.models import Document, Event
from tests.support.domain import make_project


@pytest.fixture
def document(project, actor):
    return create_document(project, "Prices", "Tea: 3\n\nCake: 5\n", actor=actor)


@pytest.fixture
def id(document):
    return str(document.id)


def test_tools_that_change_published_content_propose_confirm_gate():
    gated = {tool.name for tool in BUILT_IN_TOOLS if tool.proposed_gate == "confirm"}

    assert gated >= {"documents_publish", "documents_unpublish", "documents_delete"}


def test_changes_are_attributed_to_agent_in_audit_entries_and_events(execute_tool, run):
    run.depth = 2
    id = execute_tool("documents_create", title="Secret plan", body="Secret text")["id"]
    execute_tool("documents_update", id=id, body="More secrets")
    states = [
        execute_tool(f"documents_{verb}", id=id)["state"]
        for verb in ("publish", "unpublish", "delete")
    ]

    assert states == ["published", "draft", "deleted"]
    entries = Entry.objects.filter(action__startswith="document.")
    assert [*entries.values_list("actor_kind", "actor_id", "run_id")] == [
        ("agent", run.agent_id, run.id)
    ] * 5
    assert "secret" not in str([*entries.values()]).lower()
    assert [*Event.objects.values_list("agent_id", "depth")] == [(run.agent_id, 3)] * 3


@pytest.mark.parametrize("verb", ["read", "update", "publish", "unpublish", "delete"])
def test_deleted_and_other_project_documents_are_inaccessible(verb, execute_tool, document, actor):
    foreign = create_document(make_project(), "Prices", actor=actor)
    delete_document(document, actor=actor)

    for id in (str(foreign.id), str(document.id), "Prices", "\0"):
        with pytest.raises(ToolError, match="This project has no document"):
            execute_tool(f"documents_{verb}", id=id)
    assert execute_tool("documents_list")["documents"] == []
    assert execute_tool("documents_search", query="prices")["documents"] == []


def test_pagination_skips_no_documents_when_cursor_row_is_deleted(execute_tool, project):
    now = timezone.now()
    Document.objects.bulk_create(
        Document(project=project, title=f"Tea {n}", created_at=now - timedelta(n // 30))
        for n in range(70)
    )
    search_result = execute_tool("documents_search", query="tea")
    assert (len(search_result["documents"]), search_result["more"]) == (20, True)

    first = execute_tool("documents_list")
    execute_tool("documents_delete", id=first["next"])
    second = execute_tool("documents_list", after=first["next"])

    assert (len(first["documents"]), len(second["documents"]), second["next"]) == (50, 20, None)
    assert len({row["id"] for row in first["documents"] + second["documents"]}) == 70


def test_list_filters_by_state_and_changed_since(execute_tool, document, id, project, actor):
    since = create_document(project, "Old", actor=actor).updated_at.isoformat()
    publish_document(document, actor=actor)

    for filters in ({"state": "published"}, {"changed_since": since}):
        assert [row["id"] for row in execute_tool("documents_list", **filters)["documents"]] == [id]
    with pytest.raises(ToolError, match="changed_since must be an ISO 8601 timestamp"):
        execute_tool("documents_list", changed_since="yesterday")


def test_read_supports_offset_and_revision(execute_tool, document, id, actor):
    edit_document(document, body="a" * 50_000 + "end", actor=actor)

    assert execute_tool("documents_read", id=id)["next_offset"] == 50_000
    last_chunk = execute_tool("documents_read", id=id, offset=50_000.0)
    assert (last_chunk["body"], "next_offset" in last_chunk) == ("end", False)
    assert execute_tool("documents_read", id=id, revision=1)["body"] == document.body


def test_replacement_requires_exactly_one_match(execute_tool, id):
    with pytest.raises(ToolError, match="occurs 2 times"):
        execute_tool("documents_update", id=id, old=": ", new="")
    for arguments in ({}, {"old": "3"}, {"old": "3", "new": "4", "body": ""}):
        with pytest.raises(ToolError, match="Pass"):
            execute_tool("documents_update", id=id, **arguments)

    execute_tool("documents_update", id=id, old="3", new="4")

    assert Document.objects.get().body == "Tea: 4\n\nCake: 5\n"


def test_approved_edit_applies_only_previewed_change(
    execute_tool, preview_tool, document, id, actor
):
    edit = {"id": id, "body": "Tea: 4\n\nCake: 5\n"}
    approved_preview = preview_tool("documents_update", **edit)
    assert "-Tea: 3\n+Tea: 4" in approved_preview["diff"]
    edit_document(document, body="Tea: 3\n\nCake: 6\n", actor=actor)

    execute_tool("documents_update", approved_preview, **edit)

    assert Document.objects.get().body == "Tea: 4\n\nCake: 6\n"


@pytest.mark.parametrize("verb", ["publish", "unpublish", "delete"])
def test_approval_applies_only_to_previewed_revision(
    verb, execute_tool, preview_tool, document, id, actor
):
    publish_document(document, actor=actor)
    approved_preview = preview_tool(f"documents_{verb}", id=id)
    assert (approved_preview["title"], approved_preview["text"]) == (
        f"{verb.title()} “Prices”, revision 1",
        document.body,
    )
    publish_document(edit_document(document, body="Fixed.", actor=actor), actor=actor)

    with pytest.raises(StaleRevisionError):
        execute_tool(f"documents_{verb}", approved_preview, id=id)

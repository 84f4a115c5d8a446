"""Tests for the decision, subscription, schedule, event and webhook pages."""

import pytest

from agents.models import Decision, Run, Webhook
from agents.triggers.webhooks import create_webhook
from tests.support.domain import update_fields
from tests.support.pages import count_queries, read_text
from tests.support.triggers import consume_all_events, send_test_events

MARKUP = "<b>bold</b>"


@pytest.fixture
def add_rows(project, plan, make_agent, actor):
    """Return a function that adds an agent, events and a webhook. Only the first trigger fires."""
    update_fields(plan, max_concurrent_runs=1)

    def add_rows():
        make_agent(name=MARKUP, events=[f"* a!={MARKUP}"], schedule="@daily")
        create_webhook(project, {"name": MARKUP, "event_type": "shop"}, actor=actor)
        send_test_events(project, subject=MARKUP, data={"text": f"{MARKUP}\0\ud800"}, count=2)
        consume_all_events()

    return add_rows


@pytest.fixture
def paths(add_rows, project):
    add_rows()
    suppressed_decision = Decision.objects.get(outcome="suppressed")
    return [
        "/decisions/",
        "/subscriptions/",
        "/subscriptions/schedules/",
        f"/agents/{suppressed_decision.agent_id}/decisions/",
        f"/agents/{suppressed_decision.agent_id}/why/",
        f"/decisions/{suppressed_decision.id}/",
        f"/runs/{suppressed_decision.run_id}/",
        f"/projects/{project.id}/events/",
        f"/projects/{project.id}/events/{suppressed_decision.event_id}/",
        f"/projects/{project.id}/webhooks/",
    ]


def test_user_text_is_escaped_and_hidden_from_non_members(paths, viewer_client, outsider_client):
    for path in paths:
        response = viewer_client.get(path)
        assert MARKUP in read_text(response), path
        assert MARKUP not in response.text, path
        assert "bold" not in outsider_client.get(path).text, path


def test_trigger_pages_use_constant_query_count(paths, add_rows, viewer_client):
    initial_counts = [count_queries(viewer_client, path) for path in paths]
    for _ in range(3):
        add_rows()

    assert [count_queries(viewer_client, path) for path in paths] == initial_counts


def test_decisions_are_filtered_by_outcome(paths, viewer_client):
    text = read_text(viewer_client.get("/decisions/?outcome=suppressed"))

    assert "concurrency limit" in text
    assert "sent ticket.created" not in text


def test_retry_of_skipped_triggers_requires_editor_and_reports_limit(
    paths, viewer_client, editor_client
):
    page = f"/runs/{Run.objects.get(status='skipped').id}/"

    assert "Retry triggers" not in read_text(viewer_client.get(page))
    assert viewer_client.post(f"{page}retry/").status_code == 403
    response = editor_client.post(f"{page}retry/", headers={"Referer": page}, follow=True)
    assert "limit is still reached" in read_text(response)


def test_agent_form_ignores_empty_events_and_rejects_invalid_schedule(editor_client, agent):
    path = f"/agents/{agent.id}/edit/"
    form = editor_client.get(path).context["form"]
    fields = {field.name: field.value() or "" for field in form} | {"version": 1}
    fields |= {"coalesce_seconds": 0, "events": "a.b, , c.* d=e|f,"}

    assert "never fire" in read_text(editor_client.post(path, fields | {"schedule": "0 0 31 2 *"}))
    assert editor_client.post(path, fields).status_code == 302
    assert agent.versions.get(number=2).events == ["a.b", "c.* d=e|f"]


def test_webhook_form_preserves_invalid_input_and_requires_approver(
    project, approver_client, editor_client
):
    path = f"/projects/{project.id}/webhooks/new/"
    fields = {"name": "Shop", "event_type": "document", "scheme": "github", "header": "X"}

    response = approver_client.post(path, fields)

    assert "are reserved" in read_text(response)
    assert 'value="Shop"' in response.text
    assert editor_client.post(path, fields | {"event_type": "shop"}).status_code == 403
    assert not Webhook.objects.exists()

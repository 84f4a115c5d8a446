from datetime import UTC, datetime

import pytest
import time_machine

from accounts.access import Caller
from audit.queries import get_head
from audit.trail import record_entry
from tests.support.domain import make_project, make_user
from tests.support.pages import count_queries, read_text


@pytest.fixture
def url(organization):
    return f"/audit/{organization.id}/"


def list_actions(response):
    return [entry.action for entry in response.context["page"].rows]


def test_owner_can_view_trail_and_head(owner_client, organization, actor):
    record_entry(
        organization.id, "spend.paused", actor=actor, reason="<b>Why</b>", odd="\x00\ud800"
    )
    response = owner_client.get("/audit/", follow=True)
    assert "spend.paused <b>Why</b>" in read_text(response)
    assert str(get_head(organization.id)) in response.text


def test_non_owners_cannot_view_or_export_trail(
    url, approver_client, outsider_client, staff_client
):
    for client in (approver_client, outsider_client, staff_client):
        for suffix in ("", "csv/", "jsonl/"):
            assert client.get(url + suffix).status_code in (403, 404)
    assert approver_client.get("/audit/").status_code == 404


def test_filter_choices_come_from_current_trail(owner_client, url, agent, api, owner):
    api.patch(f"agents/{agent.id}/", {"enabled": False})
    record_entry(make_project().organization_id, "elsewhere", actor=Caller(make_user()).actor)
    response = owner_client.get(url, {"actor": owner.id})
    assert list_actions(response) == ["agent.disabled", "agent.created"]
    fields = response.context["form"].fields
    assert fields["actor"].choices[1:] == [(owner.id, owner.email)]
    action_choices = [action for action, _ in fields["action"].choices[1:]]
    assert sorted(action_choices) == sorted(set(list_actions(owner_client.get(url))))


def test_date_filters_use_viewer_time_zone(owner_client, url, organization, actor):
    with time_machine.travel(datetime(2026, 3, 1, 20, tzinfo=UTC)):
        record_entry(organization.id, "test.evening", actor=actor)
    day = {"since": "2026-03-02", "until": "2026-03-02"}
    assert "No matching entries" in read_text(owner_client.get(url, day))
    owner_client.cookies["zone"] = "Asia/Tokyo"
    assert list_actions(owner_client.get(url, day)) == ["test.evening"]
    assert list_actions(owner_client.get(url, {"since": "0001-01-01", "until": "9999-12-31"}))


def test_export_applies_filters_and_rejects_invalid_filter(owner_client, url):
    response = owner_client.get(f"{url}csv/?action=plan.changed")
    assert b"".join(response.streaming_content).count(b"\r\n") == 2
    assert "Run: Enter a valid UUID" in read_text(owner_client.get(f"{url}csv/?run=7"), 400)


def test_page_query_count_is_constant(owner_client, url, make_agent):
    baseline_count = count_queries(owner_client, url)
    make_agent(), make_agent()
    assert count_queries(owner_client, url) == baseline_count

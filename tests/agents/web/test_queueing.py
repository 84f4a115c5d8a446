"""Tests of queueing through the pages, the API and webhooks."""

import pytest

from agents.models import Run
from agents.triggers.webhooks import create_webhook, receive_delivery
from tests.support.api import read_problem
from tests.support.domain import update_fields
from tests.support.pages import read_text
from tests.support.triggers import consume_all_events

LIMITS = {"max_concurrent_runs": 5, "max_concurrent_runs_per_subject": 1, "overflow": "queue"}


def test_api_versions_queueing_fields(api, agent, owner_client):
    path = f"agents/{agent.id}/"
    assert [api.get(path).json()[name] for name in LIMITS] == [None, None, "skip"]

    assert api.patch(path, LIMITS).json()["version"] == 2

    assert api.get(f"{path}definition/").json().items() >= LIMITS.items()
    assert "No limit" in read_text(owner_client.get(f"/{path}versions/"))
    assert '<option value="queue" selected>' in owner_client.get(f"/{path}edit/").text


@pytest.mark.parametrize(
    ("name", "value"),
    [("max_concurrent_runs", 0), ("max_concurrent_runs_per_subject", 10**10), ("overflow", "drop")],
)
def test_api_rejects_invalid_queueing_field(name, value, api, agent):
    problem = read_problem(api.patch(f"agents/{agent.id}/", {name: value}), 400)

    assert name in problem["detail"]


def test_queued_run_shows_position_and_reason(api, make_agent, submit_job, owner_client):
    agent = make_agent(max_concurrent_runs=1, max_concurrent_runs_per_subject=1)
    first, second, third = (
        api.post(f"agents/{agent.id}/runs/", {"subject": subject}).json() for subject in "aba"
    )
    api.post(f"runs/{second['id']}/cancel/")
    page = owner_client.get(f"/runs/{third['id']}/")
    update = owner_client.get(f"/runs/{third['id']}/news/?{page.context['poll_query']}")
    findings = api.get(f"agents/{agent.id}/why/").text

    assert [(run["queue_position"], run["cause"]) for run in (first, second, third)] == [
        (None, ""),
        (1, "agent_concurrency"),
        (2, "subject_concurrency"),
    ]
    assert api.get(f"runs/{third['id']}/").json()["queue_position"] == 1
    for response in (page, update):
        assert f"Position 1 in the agent's queue. {third['reason']}" in read_text(response)
    assert f"Run {third['id']} is at position 1 in the queue. {third['reason']}" in findings


def test_skipped_run_offers_overflow_setting(plan, agent, submit_job, editor_client):
    update_fields(plan, max_concurrent_runs=1)
    submit_job(agent)

    response = editor_client.get(f"/runs/{submit_job(agent).id}/")

    assert "set the agent's overflow to queue" in read_text(response)
    assert f"/agents/{agent.id}/edit/#queueing" in response.text


def test_webhook_field_supplies_subject_that_limits_and_filters_runs(
    api, project, make_agent, actor, owner_client
):
    make_agent(events=["ticket"], **LIMITS)
    settings = {"name": "Tickets", "event_type": "ticket", "subject_field": "customer.id"}
    webhook, secret = create_webhook(
        project, settings | {"scheme": "header", "header": "Token"}, actor=actor
    )
    for customer in (7, 8, 7):
        receive_delivery(webhook, {"Token": secret}, b'{"customer": {"id": %d}}' % customer)
    consume_all_events()

    runs = list(Run.objects.order_by("created_at"))
    assert [run.has_permit for run in runs] == [True, True, False]
    listed_runs = api.get("runs/?subject=7").json()["results"]
    assert [run["id"] for run in listed_runs] == [str(runs[2].id), str(runs[0].id)]
    assert list(owner_client.get("/runs/?subject=8").context["page"].rows) == [runs[1]]

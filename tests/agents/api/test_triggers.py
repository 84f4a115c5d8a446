"""Events, schedules, subscriptions, decisions and skipped runs."""

from datetime import UTC, datetime

import pytest

from content.models import Event
from tests.support.api import read_problem
from tests.support.domain import make_project, make_user, update_fields
from tests.support.triggers import consume_all_events, send_test_events


@pytest.fixture
def ticket_event(project):
    return {"project": project.id, "type": "ticket.created", "subject": "7", "data": {"n": 1}}


def test_event_is_traceable_from_stream_to_decision_and_run(api, ticket_event, make_agent):
    agent = make_agent(events=["ticket.*"])

    response = api.post("events/", ticket_event)
    assert (response.status_code, response.json()["number"]) == (202, 1)
    (before_consume,) = api.list(f"subscriptions/?agent={agent.id}")
    consume_all_events()

    (after_consume,) = api.list(f"subscriptions/?agent={agent.id}")
    assert [
        (subscription["cursor"], subscription["lag"])
        for subscription in (before_consume, after_consume)
    ] == [(0, 1), (1, 0)]
    assert after_consume["stream"] == f"project:{agent.project_id}"
    (decision,) = api.list(f"decisions/?agent={agent.id}")
    assert (decision["outcome"], decision["event"]) == ("fired", response.json()["id"])
    assert "sent ticket.created" in decision["reason"]
    events_path = f"projects/{agent.project_id}/events/"
    assert [event["id"] for event in api.list(events_path)] == [decision["event"]]
    assert api.get(f"{events_path}{decision['event']}/").json()["data"] == {"n": 1}
    assert api.get(f"decisions/{decision['id']}/").json()["input"] == {"n": 1}
    assert api.get(f"runs/{decision['run']}/").json()["input"] == {"n": 1}


def test_batch_can_span_projects_and_is_idempotent(api, ticket_event, owner):
    other = {"project": make_project(owner).id, "type": "bare"}

    for _ in range(2):
        response = api.post(
            "events/", [ticket_event, other, ticket_event], headers={"Idempotency-Key": "k"}
        )

    assert [event["number"] for event in response.json()] == [1, 1, 2]
    assert Event.objects.count() == 3


@pytest.mark.parametrize(
    "invalid_fields",
    [
        {"type": "document.published"},
        {"type": "Document.anything"},
        {"type": "agent.start"},
        {"type": "has space"},
        {"type": "x" * 201},
        {"subject": "a\0"},
        {"subject": "\ud800"},
        {"data": "x" * 1_100_000},
        {"source": "content"},
    ],
    ids=lambda invalid_fields: next(iter(invalid_fields)),
)
def test_invalid_event_rejects_batch_and_reports_its_index(invalid_fields, api, ticket_event):
    problem = read_problem(api.post("events/", [ticket_event, ticket_event | invalid_fields]), 400)

    assert list(problem["errors"]) == [f"1.{next(iter(invalid_fields))}"]
    assert not Event.objects.exists()


def test_oversized_batch_is_rejected_before_validation(api):
    assert "at most 10,000" in read_problem(api.post("events/", [{}] * 10_001), 400)["detail"]


def test_batch_requires_editor_role_in_every_project(
    api, make_api_client, ticket_event, make_member
):
    read_problem(make_api_client(make_member("viewer")).post("events/", ticket_event), 403)
    read_problem(
        api.post("events/", [ticket_event, ticket_event | {"project": make_project().id}]), 404
    )

    assert not Event.objects.exists()


def test_event_is_rejected_when_runtime_is_disabled(api, ticket_event, organization):
    update_fields(organization, runtime_enabled=False)

    read_problem(api.post("events/", ticket_event), 404)

    assert not Event.objects.exists()


def test_schedule_preview_matches_saved_description_and_fire_times(api, agent, time_machine):
    time_machine.move_to(datetime(2027, 3, 12, 12, tzinfo=UTC))
    raw_fields = {"schedule": " 30  2 * * * ", "timezone": "america/new_york"}

    preview = api.get("schedules/preview/", query_params=raw_fields).json()
    saved = api.patch(f"agents/{agent.id}/", raw_fields).json()
    (schedule,) = api.list(f"schedules/?agent={agent.id}")

    assert (saved["schedule"], saved["timezone"]) == ("30 2 * * *", "America/New_York")
    assert preview["words"] == "At 02:30 every day"
    assert preview["next_slots"][:2] == ["2027-03-13T02:30:00-05:00", "2027-03-14T03:00:00-04:00"]
    assert schedule == schedule | preview | {"missed_count": 0}


@pytest.mark.parametrize(
    "invalid_fields",
    [{"schedule": "0 0 30 2 *"}, {"timezone": "Mars"}, {"events": ["document.saved"]}],
)
def test_invalid_trigger_returns_field_error(invalid_fields, api, agent):
    problem = read_problem(api.patch(f"agents/{agent.id}/", invalid_fields), 400)

    assert list(problem["errors"]) == list(invalid_fields)


def test_skipped_run_can_be_diagnosed_listed_and_retried(api, plan, agent, submit_job):
    update_fields(plan, max_runs_per_hour=1)
    *_, row = (submit_job(agent, number) for number in range(3))

    diagnosis = api.get(f"agents/{agent.id}/why/").json()
    assert (diagnosis["blocked"], diagnosis["findings"][0]["code"]) == (True, "max_runs_per_hour")
    assert len(api.list(f"decisions/?run={row.id}&outcome=suppressed")) == 2
    read_problem(api.post(f"runs/{row.id}/retry/"), 429)

    update_fields(plan, max_runs_per_hour=2)
    result = api.post(f"runs/{row.id}/retry/").json()
    assert ([decision["outcome"] for decision in result["decisions"]], result["remaining"]) == (
        ["fired"],
        1,
    )
    read_problem(api.post(f"runs/{result['decisions'][0]['run']}/retry/"), 409)


def test_non_member_cannot_read_triggers_or_decisions(make_api_client, project, make_agent):
    agent = make_agent(events=["*"], schedule="@daily")
    (event,) = send_test_events(project)
    consume_all_events()
    non_member = make_user()
    other_project = make_project(non_member)
    api = make_api_client(non_member)

    assert [api.list(f"{name}/") for name in ("decisions", "schedules", "subscriptions")] == [
        []
    ] * 3
    for path in (
        f"decisions/{agent.decisions.get().id}/",
        f"agents/{agent.id}/why/",
        f"projects/{project.id}/events/",
        f"projects/{other_project.id}/events/{event.id}/",
    ):
        read_problem(api.get(path), 404)

"""Tests of `diagnose_agent`: one for each reason that an agent did not run."""

from datetime import UTC, datetime, timedelta

import pytest
from django.utils import timezone

from accounts.actions.projects import create_project
from agents.definitions.agents import archive_agent, set_agent_enabled
from agents.models import Agent, AgentVersion, KillSwitch, Process, ProcessKind
from agents.triggers.diagnosis import diagnose_agent
from agents.triggers.webhooks import create_webhook
from content.actions.documents import create_document, edit_document, publish_document
from tests.support.domain import update_fields
from tests.support.triggers import consume_all_events, list_outcomes, run_scheduler

FIRE_TIME = datetime(2027, 1, 4, 9, tzinfo=UTC)


@pytest.fixture
def agent(make_agent, time_machine):
    time_machine.move_to(FIRE_TIME - timedelta(minutes=30))
    for kind in ProcessKind:
        Process.objects.create(kind=kind, host="test", pid=1)
    return make_agent(events=["document.published"], schedule="0 9 * * *")


@pytest.fixture
def publish_new_document(project, actor):
    def publish_new_document(project=project):
        document = publish_document(create_document(project, "News", actor=actor), actor=actor)
        consume_all_events()
        return document

    return publish_new_document


def get_findings(agent, level="blocked"):
    findings = diagnose_agent(Agent.objects.get(id=agent.id))
    return {finding.code: finding.detail for finding in findings if finding.level == level}


def test_healthy_agent_has_no_blockers_or_warnings(agent):
    assert get_findings(agent) == get_findings(agent, "warning") == {}


def test_reports_disabled_agent(agent, publish_new_document, actor):
    set_agent_enabled(agent, False, actor=actor)
    publish_new_document()

    assert (list_outcomes(agent), agent.runs.count()) == (["agent_off"], 0)
    assert list(get_findings(agent)) == ["agent_off"]


def test_reports_archived_agent(agent, publish_new_document, actor):
    archive_agent(agent, actor=actor)
    publish_new_document()

    assert (list_outcomes(agent), list(get_findings(agent))) == ([], ["archived"])


def test_explains_that_draft_edit_emits_no_event(agent, publish_new_document, actor):
    edit_document(publish_new_document(), body="A draft of a published document.", actor=actor)
    consume_all_events()

    assert list_outcomes(agent) == ["fired"]
    assert "Saving a draft does not create an event" in get_findings(agent, "fine")["subscribed"]


def test_explains_that_subscription_is_project_scoped(
    agent, publish_new_document, organization, actor
):
    publish_new_document(create_project(organization, "Other", actor=actor))

    assert list_outcomes(agent) == []
    assert "its own project only" in get_findings(agent, "fine")["subscribed"]


def test_reports_next_fire_time(agent):
    run_scheduler()

    assert list_outcomes(agent) == []
    assert (
        "next run is on Mon, Jan 4, 2027, 09:00:00 UTC" in get_findings(agent, "fine")["next_slot"]
    )


def test_reports_overdue_then_missed_fire_time(agent, time_machine):
    time_machine.move_to(FIRE_TIME + timedelta(minutes=1))
    assert list(get_findings(agent)) == ["slot_overdue"]

    run_scheduler()

    assert (list_outcomes(agent), get_findings(agent)) == ([], {})
    assert (
        "1 missed in total, the last on Mon, Jan 4"
        in get_findings(agent, "warning")["missed_slots"]
    )


@pytest.mark.parametrize("limit", ["max_concurrent_runs", "max_runs_per_hour"])
def test_reports_reached_plan_limit(limit, agent, plan, publish_new_document):
    update_fields(plan, **{limit: 1})
    for _ in range(2):
        publish_new_document()

    assert list_outcomes(agent) == ["fired", limit]
    assert agent.runs.get(status="skipped").cause == limit
    assert list(get_findings(agent)) == [limit]
    assert "limit is reached" in get_findings(agent, "warning")["suppressed"]


def test_reports_exhausted_monthly_quota(agent, account, publish_new_document):
    update_fields(account, monthly_token_quota=0)
    publish_new_document()

    assert agent.runs.get().status == "skipped"
    assert "until Mon, Feb 1" in get_findings(agent)["monthly_token_quota"]


@pytest.mark.parametrize("cause", ["runtime_off", "paused", "kill_switch"])
def test_reports_disabled_runtime_pause_or_kill_switch(
    cause, agent, organization, account, publish_new_document, time_machine
):
    match cause:
        case "runtime_off":
            update_fields(organization, runtime_enabled=False)
        case "paused":
            update_fields(account, paused_at=timezone.now(), pause_reason="Over budget")
        case "kill_switch":
            KillSwitch.objects.create(organization=organization, agent=agent, reason="Looping")
    publish_new_document()
    time_machine.move_to(FIRE_TIME)
    run_scheduler()

    assert (list_outcomes(agent), agent.runs.count()) == ([cause, cause], 0)
    assert list(get_findings(agent)) == [cause]


def test_reports_subscription_lag(agent, project, actor):
    publish_document(create_document(project, "News", actor=actor), actor=actor)

    assert "1 behind" in get_findings(agent, "warning")["lag"]


def test_reports_run_in_coalescing_window(make_agent, submit_job):
    agent = make_agent(coalesce_seconds=60)
    submit_job(agent, subject="a")

    assert list(get_findings(agent, "warning")) == ["no_triggers", "coalescing"]


@pytest.mark.parametrize("kind", ProcessKind.values)
def test_reports_process_without_heartbeat(kind, agent):
    Process.objects.filter(kind=kind).update(last_heartbeat_at=FIRE_TIME - timedelta(days=3650))

    assert list(get_findings(agent)) == [f"no_{kind}"]


def test_reports_redis_outage(agent, services):
    services.redis.kill()

    assert list(get_findings(agent)) == ["no_redis"]


def test_reports_unknown_timezone(agent):
    AgentVersion.objects.update(timezone="Dropped/Zone")

    assert "is not a time zone" in get_findings(agent)["unreadable_trigger"]


@pytest.fixture
def webhook(project, actor):
    fields = {"name": "Tracker", "scheme": "header", "event_type": "ticket", "type_field": "kind"}
    return create_webhook(project, fields, "a-secret-of-sufficient-length", actor=actor)[0]


def post_delivery(api, webhook, secret="a-secret-of-sufficient-length"):
    api.post(f"webhooks/{webhook.id}/deliveries/", {}, headers={"X-Webhook-Secret": secret})


@pytest.mark.parametrize(
    ("entry", "is_related"),
    [
        ("ticket.*", True),
        ("ticket.opened priority=high", True),
        ("*", True),
        ("tick*", True),
        ("*.opened", True),
        ("ticket", False),
        ("tickets.*", False),
    ],
)
def test_reports_disabled_webhook_only_if_filter_matches(
    entry, is_related, agent, make_agent, webhook
):
    update_fields(webhook, enabled=False)

    assert list(get_findings(make_agent(events=[entry]))) == ["webhook_off"] * is_related


def test_reports_webhook_rejections_as_blocking_until_valid_delivery(
    agent, make_agent, webhook, api
):
    subscriber = make_agent(events=["ticket.*"])

    post_delivery(api, webhook, "wrong")
    detail = get_findings(subscriber)["webhook_rejecting"]
    assert all(text in detail for text in ("“Tracker”", "Jan 4, 2027", "X-Webhook-Secret"))

    post_delivery(api, webhook)
    assert get_findings(subscriber) == {}
    assert "X-Webhook-Secret" in get_findings(subscriber, "warning")["webhook_rejected"]


def test_reenabled_webhook_is_not_reported_as_blocking(agent, make_agent, webhook, api):
    subscriber = make_agent(events=["ticket.*"])
    post_delivery(api, update_fields(webhook, enabled=False))
    assert "Last rejection" in get_findings(subscriber)["webhook_off"]

    update_fields(webhook, enabled=True)

    assert get_findings(subscriber) == {}

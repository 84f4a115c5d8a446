import json
from datetime import timedelta
from uuid import uuid4

import pytest
from django.db import transaction
from django.utils import timezone

from accounts.actions.projects import create_project, remove_project_member
from agents.models import Status
from agents.runs.attempts import claim_run
from agents.runs.finalization import TerminalState, cancel_run, finalize_run
from agents.runs.interrupts import escalate_interrupts
from agents.runs.schedule_alerts import send_schedule_alerts
from agents.runs.transitions import lock_run
from audit.actors import SYSTEM
from audit.models import Entry
from billing.charges import truncate_to_month
from billing.invoices import close_invoices
from billing.models import MonthlyTotal
from billing.notices import create_threshold_notices
from notifications.actions import deliveries
from notifications.actions.endpoints import create_endpoint, enqueue_test_delivery, retry_delivery
from notifications.models import Delivery, NotificationEndpoint, Topic
from tests.support.domain import make_project, update_fields
from tests.support.http_server import MockResponse
from tests.support.manual import read_example
from tests.support.runs import suspend_at_interrupt
from tests.support.sql import capture_statements
from tests.support.waiting import wait_for

PRIVATE_TEXT = "the private words"
FAILURE = TerminalState.from_failure("agent", "exception", f"ValueError: {PRIVATE_TEXT}")


@pytest.fixture
def make_endpoint(organization):
    def make_endpoint(url="http://127.0.0.1/", scope=organization, topics=Topic.values, **fields):
        fields |= {"name": "Alerts", "url": url, "topics": topics}
        endpoint, secret = create_endpoint(scope, **fields, actor=SYSTEM)
        endpoint.secret = secret
        return endpoint

    return make_endpoint


@pytest.fixture
def make_finished_run(submit_job):
    def make_finished_run(agent, terminal_state=FAILURE, **options):
        run = submit_job(agent, PRIVATE_TEXT, **options)
        claim_run(uuid4(), "")
        with transaction.atomic():
            finalize_run(lock_run(run.id), terminal_state, result=PRIVATE_TEXT)
        return run

    return make_finished_run


def send_due_deliveries():
    for thread in deliveries.start_deliveries():
        thread.join(30)


def list_topics(endpoint):
    return list(endpoint.deliveries.order_by("created_at").values_list("topic", flat=True))


def test_run_notification_is_signed_and_excludes_run_content(
    transactional_db, make_endpoint, start_http_server, make_agent, make_finished_run
):
    server = start_http_server()
    endpoint = make_endpoint(f"{server.url}/hook")
    run = make_finished_run(make_agent(f"def main(run): return '{PRIVATE_TEXT}'"))
    send_due_deliveries()
    send_due_deliveries()

    [request] = server.requests
    namespace = {"secret": endpoint.secret, "request": request}
    exec(read_example("docs/notifications.md", "verify"), namespace)
    message = namespace["message"]
    assert (message["type"], message["data"]["run"]) == ("run.failed", str(run.id))
    assert PRIVATE_TEXT not in request.body.decode()
    assert Delivery.objects.get().state == "delivered"


def test_delivery_is_created_atomically_with_run_transition(
    make_endpoint, agent, submit_job, actor
):
    endpoint, run = make_endpoint(), submit_job(agent)
    with transaction.atomic():
        cancel_run(run, actor=actor)
        transaction.set_rollback(True)
    assert list_topics(endpoint) == []
    cancel_run(run, actor=actor)
    assert list_topics(endpoint) == ["run.canceled"]


def test_finalization_without_endpoints_adds_one_query(agent, submit_job, actor):
    run = submit_job(agent)
    with capture_statements() as queries:
        cancel_run(run, actor=actor)
    tables = (
        "notifications_notificationendpoint",
        "notifications_delivery",
        "agents_schedulealert",
    )
    assert sum(any(table in query for table in tables) for query in queries) == 1


def test_endpoint_gets_only_its_scope_and_topics(make_endpoint, project, agent, make_finished_run):
    failures = ["run.failed"]
    expected_endpoints = [make_endpoint(), make_endpoint(scope=project, topics=failures)]
    make_endpoint(
        scope=create_project(project.organization, "Other", actor=SYSTEM), topics=failures
    )
    make_endpoint(scope=make_project().organization)
    make_endpoint(topics=["run.succeeded"])
    make_endpoint(enabled=False)
    make_finished_run(agent)
    assert {delivery.endpoint for delivery in Delivery.objects.all()} == set(expected_endpoints)


def test_interrupt_notifies_on_creation_and_once_on_escalation(make_endpoint, agent, submit_job):
    endpoint, run = make_endpoint(), submit_job(agent)
    claim_run(uuid4(), "")
    interrupt = suspend_at_interrupt(run, "approval", question=PRIVATE_TEXT)
    update_fields(interrupt, escalate_at=timezone.now())
    escalate_interrupts()
    escalate_interrupts()
    assert list_topics(endpoint) == ["interrupt.asked", "interrupt.escalated"]
    assert PRIVATE_TEXT not in str([delivery.data for delivery in endpoint.deliveries.all()])


def test_skipped_triggers_in_same_hour_send_one_notification(
    make_endpoint, plan, agent, submit_job, time_machine
):
    time_machine.move_to(timezone.now().replace(minute=5))
    endpoint = make_endpoint()
    update_fields(plan, max_concurrent_runs=1)
    for _ in range(4):
        submit_job(agent)
    assert list_topics(endpoint) == ["run.skipped"]


def test_spend_threshold_and_invoice_send_notifications(
    make_endpoint, plan, organization, time_machine
):
    endpoint, month = make_endpoint(), truncate_to_month(timezone.now())
    update_fields(plan, included_tokens=1000)
    create_threshold_notices(MonthlyTotal(organization=organization, month=month, tokens=850))
    time_machine.move_to(timezone.now() + timedelta(days=33))
    invoice = close_invoices()[0]
    threshold, issued, *_ = endpoint.deliveries.order_by("created_at")
    assert (threshold.data["percent"], issued.data["number"]) == (80, str(invoice))


def test_agent_name_is_escaped_in_slack_message(
    transactional_db, make_endpoint, start_http_server, make_agent, make_finished_run
):
    server = start_http_server()
    make_endpoint(server.url, format="slack")
    make_finished_run(make_agent(name="<!channel> @here *&* <http://example.com|x>"))
    send_due_deliveries()
    message = json.loads(server.requests[0].body)
    assert message["text"].startswith("A run of &lt;!channel&gt; @\u200bhere *&amp;* &lt;http")
    assert message["mrkdwn"] is False
    assert message["blocks"][0]["text"]["type"] == "plain_text"
    assert "channel" not in str(message["blocks"][1])


def test_delivery_retries_with_backoff_and_same_id_then_fails(
    transactional_db, make_endpoint, start_http_server, agent, make_finished_run, time_machine
):
    server = start_http_server(lambda request: MockResponse("", 500))
    make_endpoint(server.url)
    time_machine.move_to(timezone.now(), tick=False)
    make_finished_run(agent)
    for attempt_count, delay_seconds in enumerate(deliveries.BACKOFF_SECONDS, 1):
        send_due_deliveries()
        time_machine.shift(delay_seconds - 1)
        send_due_deliveries()
        assert len(server.requests) == attempt_count
        time_machine.shift(1)
    send_due_deliveries()
    delivery = Delivery.objects.get()
    assert (delivery.state, delivery.status_code, delivery.due_at) == ("failed", 500, None)
    assert {request.headers["webhook-id"] for request in server.requests} == {str(delivery.id)}

    server.respond = lambda request: MockResponse()
    retry_delivery(delivery)
    send_due_deliveries()
    assert Delivery.objects.get().state == "delivered"


def test_slow_endpoint_blocks_neither_tick_nor_other_endpoints(
    transactional_db, make_endpoint, start_http_server, agent, make_finished_run
):
    slow_server, fast_server = (
        start_http_server(lambda request: slow_server.closing.wait() and None),
        start_http_server(),
    )
    make_endpoint(slow_server.url)
    make_endpoint(fast_server.url)
    make_finished_run(agent)
    make_finished_run(agent)
    threads = deliveries.start_deliveries()
    wait_for(
        lambda: slow_server.requests and Delivery.objects.filter(state="delivered").count() == 2
    )
    assert (deliveries.start_deliveries(), len(slow_server.requests)) == ([], 1)
    slow_server.closing.set()
    for thread in threads:
        thread.join(30)


def test_delivery_resumes_after_sender_lease_expires(
    transactional_db, make_endpoint, start_http_server, time_machine
):
    server = start_http_server()
    enqueue_test_delivery(
        update_fields(
            make_endpoint(server.url), available_at=timezone.now() + deliveries.LEASE_DURATION
        )
    )
    assert deliveries.start_deliveries() == []
    time_machine.move_to(timezone.now() + deliveries.LEASE_DURATION)
    send_due_deliveries()
    assert len(server.requests) == 1


def test_http_429_delays_endpoint_and_http_410_disables_it(
    transactional_db, make_endpoint, start_http_server, agent, make_finished_run
):
    throttling_server = start_http_server(
        lambda request: MockResponse("", 429, {"Retry-After": "120"})
    )
    http_410_server = start_http_server(lambda request: MockResponse("", 410))
    throttled_endpoint, disabled_endpoint = (
        make_endpoint(throttling_server.url),
        make_endpoint(http_410_server.url),
    )
    make_finished_run(agent)
    make_finished_run(agent)
    send_due_deliveries()
    assert (len(throttling_server.requests), len(http_410_server.requests)) == (1, 1)
    assert NotificationEndpoint.objects.get(
        id=throttled_endpoint.id
    ).available_at > timezone.now() + timedelta(seconds=60)
    assert not NotificationEndpoint.objects.get(id=disabled_endpoint.id).enabled
    assert Entry.objects.get(action="receiver.changed").actor_kind == "system"


def test_delivery_enforces_outbound_allowlist_and_does_not_follow_redirects(
    transactional_db, make_endpoint, start_http_server, agent, make_finished_run
):
    unlisted, other = start_http_server(host="127.0.0.2"), start_http_server()
    redirecting_server = start_http_server(
        lambda request: MockResponse("", 307, {"Location": other.url})
    )
    blocked, redirected = make_endpoint(unlisted.url), make_endpoint(redirecting_server.url)
    make_finished_run(agent)
    send_due_deliveries()
    assert (unlisted.connections, other.connections) == (0, 0)
    assert [endpoint.deliveries.get().state for endpoint in (blocked, redirected)] == [
        "failed",
        "pending",
    ]


def test_deliveries_older_than_thirty_days_are_deleted(make_endpoint):
    old, new = enqueue_test_delivery(make_endpoint()), enqueue_test_delivery(make_endpoint())
    update_fields(old, created_at=timezone.now() - timedelta(days=31))
    deliveries.delete_old_deliveries()
    assert list(Delivery.objects.all()) == [new]


def test_creator_is_emailed_once_per_schedule_failure_streak(
    settings, make_agent, make_member, make_finished_run, mailoutbox, time_machine, project, owner
):
    settings.HAS_MAIL = True
    agent = make_agent(creator=(creator := make_member("editor")))

    def finish_runs_and_list_recipients(*terminal_states, kind="schedule"):
        mailoutbox.clear()
        for terminal_state in terminal_states:
            make_finished_run(agent, terminal_state, kind=kind)
            send_schedule_alerts()
        return [message.to for message in mailoutbox]

    assert finish_runs_and_list_recipients(FAILURE, kind="job") == []
    assert finish_runs_and_list_recipients(
        FAILURE, FAILURE, TerminalState(Status.SUCCEEDED), FAILURE
    ) == [[creator.email]]
    assert PRIVATE_TEXT not in mailoutbox[0].body
    time_machine.move_to(timezone.now() + timedelta(hours=2))
    assert finish_runs_and_list_recipients(FAILURE) == []
    remove_project_member(project, creator, actor=SYSTEM)
    assert finish_runs_and_list_recipients(TerminalState(Status.SUCCEEDED), FAILURE) == [
        [owner.email]
    ]


def test_creator_is_emailed_once_when_scheduled_run_is_skipped(
    settings, plan, agent, submit_job, mailoutbox
):
    settings.HAS_MAIL = True
    update_fields(plan, max_concurrent_runs=1)
    for kind in ("job", "job", "schedule", "schedule"):
        submit_job(agent, kind=kind)
        send_schedule_alerts()
    assert [message.subject for message in mailoutbox] == [
        f"[Corral] {agent.name} is being skipped"
    ]


def test_delivery_error_names_changed_encryption_key(transactional_db, make_endpoint, settings):
    enqueue_test_delivery(make_endpoint())
    settings.ENCRYPTION_KEY = "another"
    send_due_deliveries()
    assert "CORRAL_ENCRYPTION_KEY" in Delivery.objects.get().last_error

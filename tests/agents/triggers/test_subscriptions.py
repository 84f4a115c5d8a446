import subprocess
import sys
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
from django.db import connection, transaction
from django.test.utils import CaptureQueriesContext

from accounts.actions.projects import create_project
from agents.definitions.agents import archive_agent, edit_agent, set_agent_enabled
from agents.models import AgentVersion, Consumer, Decision, Run, Subscription
from agents.runs.wakeups import MAX_PENDING_WAKEUPS
from agents.triggers import events
from agents.triggers.batches import BATCH_SIZE
from agents.triggers.subscriptions import consume_events
from common.errors import LimitExceededError
from common.redis import build_redis_key, get_redis
from content.actions.documents import (
    create_document,
    delete_document,
    publish_document,
    unpublish_document,
)
from content.actions.events import emit_events
from content.models import Event
from tests.support.concurrency import run_concurrently
from tests.support.domain import make_project, update_fields
from tests.support.triggers import consume_all_events, list_outcomes, send_test_events
from tests.support.waiting import wait_for

CONSUMER_SCRIPT = """
import django
django.setup()
from agents.triggers.subscriptions import consume_events
while True:
    consume_events()
"""


@pytest.fixture
def subscriber(make_agent):
    return make_agent(events=["ticket.created"])


def get_subscription(agent):
    return Subscription.objects.get(agent=agent)


def test_content_events_fire_subscribed_agents(project, make_agent, actor):
    editor, wildcard_agent = (
        make_agent(events=["document.published"]),
        make_agent(events=["document.*"]),
    )
    document = create_document(project, "News", actor=actor)
    for action in (publish_document, unpublish_document, delete_document):
        action(document, actor=actor)

    consume_all_events()

    run = editor.runs.get()
    assert (run.trigger, run.input["document"]) == ("event", str(document.id))
    assert list_outcomes(wildcard_agent) == ["fired"] * 3


def test_subscription_reports_lag_and_advances_past_unmatched_events(project, subscriber):
    send_test_events(project, "ticket.closed", count=3)
    before = get_subscription(subscriber)
    assert (before.cursor, before.lag, before.cursor_updated_at) == (0, 3, None)

    consume_all_events()

    after = get_subscription(subscriber)
    assert (after.cursor, after.lag, list_outcomes(subscriber)) == (3, 0, [])
    assert after.cursor_updated_at


def test_new_subscription_starts_at_latest_event(project, subscriber, agent, make_agent, actor):
    send_test_events(project, data="old")
    new_agent = make_agent(events=["ticket.created"])
    edit_agent(agent, {"events": ["ticket.*"]}, actor=actor)
    edit_agent(subscriber, {"name": "Edited with a backlog"}, actor=actor)
    send_test_events(project, data="new")

    consume_all_events()

    assert [target_agent.runs.get().input for target_agent in (new_agent, agent)] == ["new", "new"]
    assert subscriber.runs.count() == 2


def test_reenabled_agent_starts_at_latest_event(project, subscriber, actor):
    set_agent_enabled(subscriber, False, actor=actor)
    send_test_events(project, data="old")
    set_agent_enabled(subscriber, True, actor=actor)
    assert get_subscription(subscriber).lag == 0
    send_test_events(project, data="new")

    consume_all_events()

    assert subscriber.runs.get().input == "new"


def test_subscription_is_deleted_when_filters_are_cleared_or_agent_is_archived(
    subscriber, make_agent, actor
):
    edit_agent(subscriber, {"events": []}, actor=actor)
    archive_agent(make_agent(events=["a"]), actor=actor)

    assert not Subscription.objects.exists()


def test_filtered_event_is_suppressed_with_unmet_condition(project, make_agent):
    agent = make_agent(events=["ticket.created priority=high|urgent", "ticket.* vip=true"])
    for data in ({"priority": "high", "vip": True}, {"vip": True}, {"priority": "low"}):
        send_test_events(project, data=data)

    consume_all_events()

    assert list_outcomes(agent) == ["fired", "fired", "filtered"]
    assert "priority is high or urgent" in agent.decisions.get(cause="filtered").reason


def test_addressed_event_triggers_only_its_addressee(project, agent, make_agent):
    disabled_agent, wildcard_agent = make_agent(enabled=False), make_agent(events=["*"])
    other_project_agent = make_agent(project=make_project())
    requests = [
        Event(source="agent", type="agent.start", data=7, target_agent_id=target_agent.id)
        for target_agent in (agent, disabled_agent, other_project_agent)
    ]
    emit_events(project.id, requests)

    consume_all_events()

    assert (agent.runs.get().trigger, agent.runs.get().input) == ("agent", 7)
    assert [
        list_outcomes(target_agent)
        for target_agent in (disabled_agent, wildcard_agent, other_project_agent)
    ] == [["agent_off"], [], []]


def test_data_unsupported_by_jsonb_is_preserved(project, subscriber):
    data = {"text": "a\0b\ud800\t\n\\N", "big": 10**40, "b": 1, "a": 2}
    send_test_events(project, data=data, subject="tab\tand \\N")

    consume_all_events()

    assert list(subscriber.runs.get().input.items()) == list(data.items())
    assert subscriber.decisions.get().subject == "tab\tand \\N"


def test_failing_event_does_not_block_other_events(project, subscriber):
    with connection.cursor() as cursor:
        cursor.execute("SET CONSTRAINTS ALL IMMEDIATE")
        cursor.execute("ALTER TABLE agents_run ADD CHECK (subject != 'poison')")
    for subject in ("a", "b", "poison", "c"):
        send_test_events(project, subject=subject)

    consume_all_events()

    assert list_outcomes(subscriber) == ["fired", "fired", "platform_error", "fired"]
    assert get_subscription(subscriber).lag == 0


def test_failing_agent_does_not_block_other_agents(project, subscriber, make_agent):
    unwritable, unreadable = (make_agent(events=["ticket.created"]) for _ in range(2))
    AgentVersion.objects.filter(agent=unreadable).update(events=['a "'])
    with connection.cursor() as cursor:
        cursor.execute("SET CONSTRAINTS ALL IMMEDIATE")
        cursor.execute(f"ALTER TABLE agents_decision ADD CHECK (agent_id != '{unwritable.id}')")
    send_test_events(project, count=2)

    consume_all_events()

    assert list_outcomes(subscriber) == ["fired", "fired"]
    assert Run.objects.count() == 2


def test_a_busy_project_does_not_starve_another(
    project, organization, subscriber, make_agent, actor
):
    other_agent = make_agent(
        events=["*"], project=create_project(organization, "Quiet", actor=actor)
    )
    send_test_events(project, count=BATCH_SIZE + 50)
    send_test_events(other_agent.project)

    assert consume_events()

    assert (get_subscription(subscriber).lag, other_agent.decisions.count()) == (50, 1)


def test_large_events_are_consumed_in_smaller_batches(project, make_agent):
    agent = make_agent(events=["other"])
    send_test_events(project, data="x" * 1_000_000, count=12)

    consume_events()

    assert 0 < get_subscription(agent).lag < 12


def test_query_count_is_independent_of_event_and_agent_count(project, plan, subscriber, make_agent):
    def count_queries(event_count):
        send_test_events(project, count=event_count)
        with CaptureQueriesContext(connection) as queries:
            consume_all_events()
        return len(queries)

    update_fields(plan, max_concurrent_runs=1)
    baseline_count = count_queries(2)
    update_fields(plan, max_concurrent_runs=50)
    for _ in range(3):
        make_agent(events=["ticket.*"])

    assert count_queries(100) <= baseline_count


def test_senders_are_throttled_when_event_backlog_is_full(project, monkeypatch):
    monkeypatch.setattr(events, "MAX_UNDECIDED_EVENTS", 3)
    send_test_events(project, count=3)
    with pytest.raises(LimitExceededError):
        send_test_events(project)

    consume_all_events()

    assert send_test_events(project)[0].number == 4


def test_cursor_does_not_advance_during_redis_outage(project, subscriber, services):
    services.redis.kill()
    send_test_events(project, count=2)

    consume_all_events()
    assert (get_subscription(subscriber).lag, list_outcomes(subscriber)) == (2, [])

    services.start_stopped_servers()
    consume_all_events()
    assert list_outcomes(subscriber) == ["fired", "fired"]


def test_each_event_is_decided_once_with_killed_consumer_and_parallel_publishers(
    transactional_db, project, make_agent, actor, service_env
):
    agents = [make_agent(events=["document.*"]) for _ in range(3)]
    documents = [create_document(project, f"Page {number}", actor=actor) for number in range(6)]
    start_consumer = partial(
        subprocess.Popen, [sys.executable, "-c", CONSUMER_SCRIPT], env=service_env
    )

    def build_out_of_order_publishers(pair):
        """Return two publisher functions. The one whose transaction begins first commits last."""
        first_started, second_committed = threading.Event(), threading.Event()

        def publish_first():
            with transaction.atomic():
                Event.objects.count()
                first_started.set()
                second_committed.wait()
                unpublish_document(publish_document(pair[0], actor=actor), actor=actor)

        def publish_second():
            first_started.wait()
            unpublish_document(publish_document(pair[1], actor=actor), actor=actor)
            second_committed.set()

        return publish_first, publish_second

    def publish_all_documents():
        pairs = zip(documents[::2], documents[1::2], strict=True)
        assert not any(
            run_concurrently(
                *(job for pair in pairs for job in build_out_of_order_publishers(pair))
            )
        )

    def is_consumer_blocked():
        with connection.cursor() as cursor:
            cursor.execute("SELECT count(*) FROM pg_locks WHERE NOT granted")
            return cursor.fetchone()[0]

    consumer = start_consumer()
    try:
        publish_all_documents()
        wait_for(lambda: Decision.objects.count() == 36, 60)
        # Kill the consumer after it writes its decisions and before it updates its cursor.
        with transaction.atomic():
            Consumer.objects.select_for_update().get()
            publish_all_documents()
            wait_for(is_consumer_blocked)
            consumer.kill()
    finally:
        consumer.kill()
        consumer.wait()
    assert Decision.objects.count() == 36
    assert not any(run_concurrently(publish_all_documents, consume_all_events, consume_all_events))
    consume_all_events()

    decision_counts = Counter(Decision.objects.values_list("agent", "event_id"))
    assert decision_counts == {(a.id, event.id): 1 for a in agents for event in Event.objects.all()}
    assert (len(decision_counts), Run.objects.filter(status="queued").count()) == (108, 20)
    assert not Decision.objects.filter(cause="platform_error").exists()


def test_consumer_does_not_skip_uncommitted_event(transactional_db, project, subscriber):
    with ThreadPoolExecutor(1) as executor:
        with transaction.atomic():
            send_test_events(project, data="slow")
            send_future = executor.submit(
                run_concurrently, partial(send_test_events, project, data="quick")
            )
            assert run_concurrently(consume_all_events) == [None]
        send_future.result()

    consume_all_events()

    assert [decision.input for decision in subscriber.decisions.order_by("created_at")] == [
        "slow",
        "quick",
    ]


def test_event_burst_uses_one_redis_call_per_batch_and_caps_wakeups(
    transactional_db, project, plan, subscriber, submit_job
):
    def count_calls():
        return get_redis().info("commandstats")["cmdstat_evalsha"]["calls"]

    update_fields(plan, max_concurrent_runs=2 * BATCH_SIZE + 1, max_runs_per_hour=10_000)
    submit_job(subscriber)
    send_test_events(project, count=2 * BATCH_SIZE)
    before = count_calls()

    consume_all_events()

    assert count_calls() - before == 2
    assert get_redis().llen(build_redis_key("runs")) == MAX_PENDING_WAKEUPS + 1
    assert subscriber.runs.filter(status="queued").count() == 2 * BATCH_SIZE + 1

"""The matching of events to waits, without containers."""

import random
import threading
from datetime import timedelta
from fnmatch import fnmatchcase

import pytest
from django.db import connection, transaction

from agents.models import EventDelivery, Wait
from agents.models.runs import MAX_CHAIN_DEPTH
from agents.runs.finalization import cancel_run
from agents.runs.restore_hold import get_restore_hold, set_restore_hold
from agents.runs.waits import resolve_due_timers
from agents.triggers import event_waits
from audit.actors import SYSTEM
from common.db.bulk import insert_rows
from content.actions.documents import create_document, publish_document
from content.actions.events import build_event, emit_events
from tests.support.concurrency import run_concurrently
from tests.support.domain import make_project
from tests.support.event_waits import (
    get_delivered_numbers,
    is_waiting,
    start_event_wait,
    suspend_at_event_wait,
)
from tests.support.retention import reload_run
from tests.support.sql import count_rows_read
from tests.support.triggers import consume_all_events, send_test_events
from tests.support.waiting import wait_for


@pytest.fixture
def run(agent, submit_job):
    return submit_job(agent)


@pytest.fixture
def send_event(project):
    def send_event(type="ticket.replied", *, project=project, **fields):
        return emit_events(project.id, [build_event(type, actor=SYSTEM, **fields)])[0]

    return send_event


@pytest.mark.parametrize("is_sent_first", [False, True])
@pytest.mark.parametrize(
    ("type", "arguments", "expected_number"),
    [
        ("ticket.replied", {}, 2),
        ("ticket.replied", {"subject": "7"}, 3),
        ("ticket.replied", {"subject": ""}, 4),
        ("ticket.replied", {"subject": "70"}, None),
        ("ticket.*", {}, 1),
        ("*", {"subject": "8"}, 2),
        ("*.rep*d", {"subject": "7"}, 3),
        ("ticket_*", {}, 5),
        ("ticket.* author.role=customer|owner", {}, 4),
        ("ticket.replied author.role!=staff", {"subject": "7"}, None),
        ("Ticket.replied", {}, None),
        ("ticket", {}, None),
    ],
)
def test_wait_receives_the_oldest_matching_event(
    run, send_event, is_sent_first, type, arguments, expected_number
):
    if not is_sent_first:
        start_event_wait(run, type, **arguments)
    send_event("ticket.updated", subject="7")
    send_event(subject="8")
    send_event(subject="7", data={"author": {"role": "staff"}})
    send_event(data={"author": {"role": "customer"}})
    send_event("ticket_note")
    if is_sent_first:
        start_event_wait(run, type, **arguments)
    consume_all_events()

    assert get_delivered_numbers(run).get("0") == expected_number


def test_conditions_are_checked_beyond_the_first_page(run, project, send_event):
    send_test_events(project, "ticket.replied", {"is_final": False}, count=50)
    send_event(data={"is_final": True})
    assert start_event_wait(run, "ticket.* is_final=true")["data"] == {"is_final": True}


def test_event_counts_from_the_creation_of_the_run(agent, submit_job, send_event):
    send_event(data="before")
    run = submit_job(agent)
    send_event(data="while queued")

    assert start_event_wait(run)["data"] == "while queued"
    assert start_event_wait(run, path="1", timeout_seconds=0) is None


def test_triggers_are_not_delivered_but_later_events_of_their_batch_are(make_agent, send_event):
    agent = make_agent(events=["ticket.created"], coalesce_seconds=60)
    for index, type in enumerate(["replied", "created", "replied", "created", "closed"]):
        send_event(f"ticket.{type}", subject="7", data=index)
    consume_all_events()
    run = agent.runs.get()

    events = [start_event_wait(run, "*", path=path, timeout_seconds=0) for path in "012"]

    assert [event and event["data"] for event in events] == [2, 4, None]


def test_one_event_resumes_many_runs_in_batches_and_still_triggers_subscribers(
    agent, make_agent, submit_job, send_event, monkeypatch, client, owner, project
):
    monkeypatch.setattr(event_waits, "WAIT_BATCH_SIZE", 2)
    subscriber, runs = make_agent(events=["ticket.*"]), []
    for _ in range(3):
        runs.append(submit_job(agent))
        suspend_at_event_wait(runs[-1])
        for path in "12":
            start_event_wait(runs[-1], path=path)

    event = send_event()
    consume_all_events()

    assert [get_delivered_numbers(run) for run in runs] == [{"0": 1}] * 3
    assert {reload_run(run).status for run in runs} == {"queued"}
    assert subscriber.runs.count() == 1
    client.force_login(owner)
    page = client.get(f"/projects/{project.id}/events/{event.id}/").text
    assert all(f"/runs/{run.id}/" in page for run in runs)


def test_event_of_another_project_or_for_one_agent_is_not_delivered(run, owner, agent, send_event):
    suspend_at_event_wait(run, "*")
    send_event(project=make_project(owner))
    send_event("agent.start", target_agent_id=agent.id)
    consume_all_events()

    assert is_waiting(run)
    assert start_event_wait(run, "*", path="1", timeout_seconds=0) is None


def test_document_event_is_delivered(run, project, actor):
    document = create_document(project, "Notes", actor=actor)
    suspend_at_event_wait(run, "document.published", subject=str(document.id))
    publish_document(document, actor=actor)
    consume_all_events()
    assert not is_waiting(run)


@pytest.mark.parametrize("first_job", [consume_all_events, resolve_due_timers])
@pytest.mark.parametrize(("delay_seconds", "expected_result"), [(59, 1), (61, None)])
def test_arrival_time_decides_between_event_and_timeout(
    run, send_event, clock, first_job, delay_seconds, expected_result
):
    wait = suspend_at_event_wait(run, timeout_seconds=60)
    send_event(created_at=wait.created_at + timedelta(seconds=delay_seconds))
    clock.shift(timedelta(minutes=5))

    for job in (first_job, consume_all_events, resolve_due_timers):
        job()

    wait.refresh_from_db()
    assert (wait.result, is_waiting(run)) == (expected_result, False)
    late_event = start_event_wait(run, path="1", timeout_seconds=0)
    assert bool(late_event) == (expected_result is None)


def test_restore_hold_delays_delivery_until_it_is_lifted(run, send_event):
    suspend_at_event_wait(run)
    send_event()
    set_restore_hold()
    consume_all_events()
    assert is_waiting(run)

    get_restore_hold().delete()
    consume_all_events()
    assert not is_waiting(run)


def test_event_beyond_the_depth_limit_is_not_delivered(run, send_event):
    suspend_at_event_wait(run)
    send_event(depth=MAX_CHAIN_DEPTH + 1)
    consume_all_events()
    assert is_waiting(run)

    send_event(depth=MAX_CHAIN_DEPTH)
    consume_all_events()
    assert (get_delivered_numbers(run), reload_run(run).depth) == ({"0": 2}, MAX_CHAIN_DEPTH)


def test_reason_names_the_event_and_the_earlier_of_timeout_and_deadline(agent, submit_job):
    run = submit_job(agent)
    wait = suspend_at_event_wait(run, subject="7", timeout_seconds=60)
    assert reload_run(run).reason == (
        "Waiting for the event ticket.replied with subject “7” "
        f"until {wait.wake_at:%Y-%m-%d %H:%M:%S} UTC."
    )
    for arguments in ({}, {"timeout_seconds": 300 * 86400}):
        run = submit_job(agent)
        suspend_at_event_wait(run, "a.*", **arguments)
        assert reload_run(run).reason == (
            "Waiting for the event a.* "
            f"until the run's deadline, {run.deadline:%Y-%m-%d %H:%M:%S} UTC."
        )


def test_retention_keeps_the_events_that_an_unfinished_run_can_receive(
    agent, owner, submit_job, send_event, set_retention, prune_after_days, actor
):
    set_retention(events=1, journals=1)
    send_event(data="before")
    run = submit_job(agent)
    send_event(data="after")
    send_event(project=make_project(owner))
    consume_all_events()

    assert prune_after_days(2) == {"Events": 2}
    assert start_event_wait(run)["data"] == "after"
    cancel_run(run, actor=actor)
    assert prune_after_days(2) == {"Events": 1, "Journals": 1}
    assert not EventDelivery.objects.exists()


def test_event_consumed_while_a_wait_is_uncommitted_is_not_lost(transactional_db, run, send_event):
    has_searched, has_consumed = threading.Event(), threading.Event()

    def is_consumer_blocked():
        with connection.cursor() as cursor:
            cursor.execute("SELECT FROM pg_locks WHERE locktype = 'advisory' AND NOT granted")
            return cursor.rowcount

    @transaction.atomic
    def start_slow_wait():
        start_event_wait(run)
        has_searched.set()
        wait_for(lambda: has_consumed.is_set() or is_consumer_blocked())

    def send_and_consume():
        assert has_searched.wait(30)
        send_event()
        consume_all_events()
        has_consumed.set()

    assert run_concurrently(start_slow_wait, send_and_consume) == [None, None]
    assert get_delivered_numbers(run) == {"0": 1}


@pytest.mark.parametrize("seed", range(5))
def test_deliveries_do_not_depend_on_when_the_consumer_runs(run, send_event, seed):
    generator = random.Random(seed)
    unreceived_events, open_waits, expected_numbers = [], {}, {}
    for index in range(80):
        subject = generator.choice("12")
        if generator.random() < 0.5:
            unreceived_events.append(send_event(generator.choice(["a.x", "a.y"]), subject=subject))
        else:
            pattern = generator.choice(["a.x", "a.y", "a.*"])
            arguments = generator.choice([{}, {"subject": subject}])
            start_event_wait(run, pattern, path=str(index), **arguments)
            open_waits[str(index)] = pattern, arguments.get("subject")
        for path, (pattern, subject) in open_waits.copy().items():
            for event in unreceived_events:
                if fnmatchcase(event.type, pattern) and subject in (None, event.subject):
                    expected_numbers[path] = event.number
                    unreceived_events.remove(event)
                    del open_waits[path]
                    break
        if generator.random() < 0.1:
            consume_all_events()
    consume_all_events()

    assert get_delivered_numbers(run) == expected_numbers
    assert set(run.waits.filter(resolved_at=None).values_list("call_path", flat=True)) == set(
        open_waits
    )


def test_matching_reads_no_unrelated_waits_or_events(agent, project, submit_job, send_event):
    run, other_run = submit_job(agent), submit_job(agent)
    template = start_event_wait(other_run, subject="other")
    fields = {name: getattr(template, name) for name in ("kind", "event_key", "event_filter")}
    insert_rows([Wait(run=other_run, event_subject=str(index), **fields) for index in range(3000)])
    send_test_events(project, "ticket.updated", subject="mine", count=3000)
    send_test_events(project, "ticket.replied", subject="unrelated", count=3000)
    consume_all_events()
    with connection.cursor() as cursor:
        cursor.execute("ANALYZE agents_wait, content_event")
    initial_count = count_rows_read("agents_wait", "content_event")

    start_event_wait(run, "ticket.rep*", subject="mine")
    start_event_wait(run, "ticket.closed", path="1")
    start_event_wait(run, "ticket.replied", path="2", subject="mine")
    send_event("ticket.closed")
    send_event(subject="mine")
    consume_all_events()

    assert get_delivered_numbers(run) == {"0": 6002, "1": 6001}
    assert count_rows_read("agents_wait", "content_event") - initial_count < 200

"""Periodic tasks, admission and pages must not read every waiting run."""

from datetime import timedelta
from functools import partial

import pytest
from django.db import connection
from django.utils import timezone

from agents.controls import enforcement
from agents.controls.kill_switches import set_kill_switch
from agents.models import Status, TriggerKind, Wait, WaitKind
from agents.retention.pruning import prune_expired_data
from agents.runs.admission import build_run
from agents.runs.attempts import claim_run
from agents.tasks import process_tick, run_sweep
from common.db.bulk import insert_rows
from common.redis import get_redis
from tests.support.sql import count_rows_read

RUN_COUNT = 5000


@pytest.fixture
def add_sleeping_runs(organization):
    def add_sleeping_runs(agent, count):
        runs = [build_run(organization.id, agent, TriggerKind.JOB) for _ in range(count)]
        for run in runs:
            run.status, run.waiting_for, run.has_permit = Status.WAITING, WaitKind.TIMER, False
            run.created_at = run.admitted_at = run.created_at - timedelta(hours=2)
            run.attempt_count, run.event_cursor = 1, 0
        wake_at = timezone.now() + timedelta(days=1)
        insert_rows(runs)
        insert_rows([Wait(run=run, kind=WaitKind.TIMER, wake_at=wake_at) for run in runs])

    return add_sleeping_runs


def test_no_task_or_page_reads_every_sleeping_run(
    add_sleeping_runs, agent, make_agent, submit_job, actor, owner, client, api, set_retention
):
    set_retention(journals=1, files=1, decisions=1, events=1)
    add_sleeping_runs(agent, RUN_COUNT)
    set_kill_switch(make_agent(), reason="A test.", actor=actor)
    with connection.cursor() as cursor:
        cursor.execute("ANALYZE agents_run, agents_wait")
    client.force_login(owner)
    get_redis().flushdb()
    page_paths = ["/", "/runs/", "/runs/?status=waiting", "/agents/", "/attention/"]
    page_paths += [f"/agents/{agent.id}/", f"/agents/{agent.id}/why/"]
    operations = {
        "admission, which rebuilds the semaphores": partial(submit_job, agent),
        "tick": process_tick,
        "sweep": run_sweep,
        "claim": partial(claim_run, agent.id, ""),
        "pruning": prune_expired_data,
        **{path: partial(client.get, path) for path in page_paths},
        **{path: partial(api.get, path) for path in ("runs/", "runs/?status=waiting", "agents/")},
    }

    for name, operation in operations.items():
        initial_count = count_rows_read("agents_run", "agents_wait")
        assert getattr(operation(), "status_code", 200) == 200, name
        assert count_rows_read("agents_run", "agents_wait") - initial_count < RUN_COUNT / 2, name


def test_kill_switch_halts_waiting_runs_in_batches(add_sleeping_runs, agent, actor, monkeypatch):
    monkeypatch.setattr(enforcement, "STOP_BATCH_SIZE", 2)
    add_sleeping_runs(agent, 3)
    set_kill_switch(agent, reason="A test.", actor=actor)

    assert [enforcement.halt_blocked_runs() for _ in range(3)] == [2, 1, 0]
    assert set(agent.runs.values_list("status", flat=True)) == {Status.HALTED}

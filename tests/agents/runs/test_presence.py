"""Tests of process heartbeats. After a Postgres outage, even live workers have stale heartbeats."""

import time
from datetime import timedelta
from types import SimpleNamespace
from uuid import uuid4

import pytest
from django.db import DatabaseError, connection
from django.utils import timezone

from agents import tasks
from agents.models import Attempt, Process, ProcessKind
from agents.runs.attempts import claim_run
from agents.runs.presence import ConsumerWatchdog, Presence, count_healthy_processes
from agents.runtime.worker import Worker
from sandbox import Engine, Profile


def simulate_failed_heartbeat(presence, services):
    connection.ensure_connection()
    services.postgres.stop()
    with pytest.raises(DatabaseError):
        presence.send_heartbeat()
    services.start_stopped_servers()


def test_run_is_not_recovered_during_grace_period_after_outage(
    services, agent, submit_job, settings, monkeypatch
):
    control = Presence(ProcessKind.CONTROL)
    monkeypatch.setattr(tasks, "_presence", control)
    submit_job(agent)
    claim_run(uuid4(), "")
    Attempt.objects.update(last_heartbeat_at=timezone.now() - timedelta(hours=1))
    settings.SILENCE_SECONDS = 600
    simulate_failed_heartbeat(control, services)
    control.send_heartbeat()

    tasks.run_sweep()
    assert Attempt.objects.get().ended_at is None

    settings.SILENCE_SECONDS = 0
    tasks.run_sweep()
    assert Attempt.objects.get().outcome == "lost"


def test_disconnected_worker_does_not_remove_other_workers_containers(
    services, sandbox_image, settings
):
    settings.POOL_SIZE = 0
    worker, engine = Worker(), Engine(settings.INSTALLATION)
    settings.SILENCE_SECONDS = 0
    sandbox = engine.start_sandbox(Profile(), "another worker")
    simulate_failed_heartbeat(worker._presence, services)

    worker.sweep_containers()
    assert sandbox.is_responsive()

    worker._presence.send_heartbeat()
    worker.sweep_containers()
    assert not sandbox.is_responsive()


def test_control_worker_that_consumes_no_messages_is_unhealthy(db, monkeypatch, settings):
    clock = SimpleNamespace(monotonic=lambda: 0)
    monkeypatch.setattr("agents.runs.presence.time", clock)
    watchdog = ConsumerWatchdog()
    presence = Presence(ProcessKind.CONTROL, watchdog.get_status)

    def count_live_after_timeout():
        advanced_time = clock.monotonic() + settings.SILENCE_SECONDS + 1
        clock.monotonic = lambda: advanced_time
        presence.send_heartbeat()
        return count_healthy_processes()["control"]

    assert count_live_after_timeout() == 1  # Without Celery beat, no message is expected.
    Presence(ProcessKind.SCHEDULER).send_heartbeat()
    assert count_live_after_timeout() == 0
    assert "No task received" in Process.objects.get(kind="control").last_error

    watchdog.reset_timer()
    presence.send_heartbeat()
    assert count_healthy_processes()["control"] == 1


def test_postgres_freeze_does_not_mark_attempts_lost(
    transactional_db, agent, submit_job, monkeypatch
):
    control = Presence(ProcessKind.CONTROL)
    monkeypatch.setattr(tasks, "_presence", control)
    control.send_heartbeat()
    submit_job(agent)
    claim_run(uuid4(), "")

    # While Postgres is frozen, queries do not fail, but every heartbeat is delayed.
    Attempt.objects.update(last_heartbeat_at=timezone.now() - timedelta(seconds=30))
    clock = SimpleNamespace(monotonic=lambda: time.monotonic() + 30)
    monkeypatch.setattr("agents.runs.presence.time", clock)
    tasks.run_sweep()
    control.send_heartbeat()
    tasks.run_sweep()

    assert Attempt.objects.get().ended_at is None

"""Real run workers, a control worker and beat, with processes killed, suspended and restarted."""

import os
import signal
import threading
import time
from uuid import uuid4

import pytest
from celery import current_app

from agents.models import Process, Run
from agents.runs.finalization import cancel_run
from billing.models import Charge, LostCall, TokenReservation, UsageRecord
from common.redis import build_redis_key, get_redis
from sandbox import Engine, Profile
from tests.support.domain import update_fields
from tests.support.model_server import build_text_turn
from tests.support.relay import EngineRelay
from tests.support.runs import get_activity, list_containers
from tests.support.waiting import wait_for

SHELL_AND_MODEL_PROGRAM = """
    def main(run):
        run.shell("echo one >> log")
        first = run.model("First?")
        run.shell("echo two >> log")
        second = run.model("Second?")
        return [first, second, run.read_file("log")]
"""
SLOW_COUNTER_PROGRAM = """
    def main(run):
        return [int(run.shell("echo x >> f; sleep 0.2; wc -l < f").stdout) for _ in range(20)]
"""


@pytest.fixture
def start_blocked_run(connect_model, model_server, make_agent, submit_job):
    """Return a function that starts a run and returns it once its second model call blocks.

    The retry of that call succeeds.
    """

    def start_blocked_run():
        connect_model()
        model_server.enqueue_turns(
            build_text_turn("a"), build_text_turn("never", stall_after=0), build_text_turn("b")
        )
        run = submit_job(make_agent(SHELL_AND_MODEL_PROGRAM))
        model_server.wait_until(lambda: model_server.stalled_count == 1)
        return run

    return start_blocked_run


@pytest.fixture
def engine_relay(settings):
    relay = EngineRelay(settings.DATA_DIR / "engine.sock")
    relay.start()
    yield relay
    relay.stop()


@pytest.fixture
def foreign_sandbox(sandbox_image):
    """A sandbox container that belongs to another installation."""
    sandbox = Engine(f"other-{uuid4()}").start_sandbox(Profile(), "nobody")
    yield sandbox
    sandbox.destroy()


def wait_for_status(run, status):
    wait_for(Run.objects.filter(id=run.id, status=status).exists, 60, interval=0.05)
    return Run.objects.get(id=run.id)


def assert_finished_once(run, model_server):
    run = wait_for_status(run, "succeeded")
    assert run.result == ["a", "b", "one\ntwo\n"]
    assert len(model_server.requests) == 3
    assert Charge.objects.filter(estimated=False).exclude(model="").count() == 2
    assert UsageRecord.objects.filter(run_id=run.id).count() == 1
    assert not TokenReservation.objects.exists()
    return run


def test_duplicate_message_during_command_has_no_effect(start_worker, make_agent, submit_job):
    start_worker()
    run = submit_job(
        make_agent("def main(run): return run.shell('echo x >> f; sleep 2; cat f').stdout")
    )
    wait_for(lambda: get_activity(run))

    for _ in range(3):
        current_app.send_task("agents.work")

    run = wait_for_status(run, "succeeded")
    assert (run.result, run.attempt_count, UsageRecord.objects.count()) == ("x\n", 1, 1)


def test_lost_message_and_killed_worker_do_not_leak_concurrency_permit(
    plan, start_worker, connect_model, model_server, make_agent, agent, submit_job
):
    update_fields(plan, max_concurrent_runs=1)
    connect_model()
    model_server.enqueue_turns(
        build_text_turn("a"), build_text_turn("never", stall_after=0), build_text_turn("b")
    )
    run = submit_job(make_agent(SHELL_AND_MODEL_PROGRAM))
    assert get_redis().delete(build_redis_key("runs")) == 1

    worker = start_worker()
    model_server.wait_until(lambda: model_server.stalled_count == 1)
    worker.kill()
    start_worker()

    run = assert_finished_once(run, model_server)
    assert run.steps.get(kind="cache").request["after"] == "lost"
    assert (UsageRecord.objects.get().estimated, LostCall.objects.count()) == (False, 1)
    wait_for_status(submit_job(agent), "succeeded")


def test_suspended_worker_commits_nothing_after_run_is_reassigned(
    start_worker, connect_model, model_server, make_agent, submit_job
):
    suspended_worker = start_worker()
    connect_model()
    response_gate = threading.Event()
    model_server.enqueue_turns(
        build_text_turn("a"), build_text_turn("stale", gate=response_gate), build_text_turn("b")
    )
    run = submit_job(make_agent(SHELL_AND_MODEL_PROGRAM))
    model_server.wait_until(lambda: model_server.stalled_count == 1)
    suspended_worker.send_signal(signal.SIGSTOP)
    os.waitid(os.P_PID, suspended_worker.pid, os.WSTOPPED)  # Until all of its threads stop.
    response_gate.set()
    start_worker()
    before = assert_finished_once(run, model_server)
    charges = list(Charge.objects.values())

    suspended_worker.send_signal(signal.SIGCONT)
    suspended_worker.stop()

    after = assert_finished_once(run, model_server)
    assert (after.credits, after.finished_at) == (before.credits, before.finished_at)
    assert list(Charge.objects.values()) == charges


def test_worker_requeues_runs_on_sigterm(
    start_worker, start_blocked_run, model_server, make_agent, submit_job
):
    old_worker = start_worker()
    blocked_run = start_blocked_run()
    active_run = submit_job(make_agent(SLOW_COUNTER_PROGRAM))
    wait_for(active_run.steps.exists)

    old_worker.send_signal(signal.SIGTERM)
    assert old_worker.wait(30) == 0
    start_worker()

    assert_finished_once(blocked_run, model_server)
    assert wait_for_status(active_run, "succeeded").result == list(range(1, 21))
    for run in (blocked_run, active_run):
        assert [attempt.outcome for attempt in run.attempts.all()] == ["handed_over", "ended"]


def test_run_succeeds_after_postgres_and_redis_restarts(
    start_worker, services, make_agent, agent, submit_job
):
    start_worker()
    run = submit_job(make_agent(SLOW_COUNTER_PROGRAM))
    wait_for(run.steps.exists)

    services.restart_redis()
    services.restart_postgres()

    assert wait_for_status(run, "succeeded").result == list(range(1, 21))
    wait_for_status(submit_job(agent), "succeeded")
    assert UsageRecord.objects.count() == 2


def test_worker_keeps_consuming_after_starting_task_during_redis_outage(
    start_worker, services, connect_model, model_server, make_agent, agent, submit_job
):
    connect_model()
    model_server.enqueue_turns(build_text_turn("Yes.", gate=(gate := threading.Event())))
    start_worker(CORRAL_WORKER_THREADS=1)
    first_run = submit_job(make_agent("def main(run): run.model('Well?')"))
    model_server.wait_until(lambda: model_server.stalled_count == 1)
    current_app.send_task("agents.work")
    wait_for(lambda: get_activity(first_run))

    services.redis.kill()
    try:
        gate.set()
        wait_for_status(first_run, "succeeded")
        time.sleep(1.5)  # Keep Redis down for longer than Celery's acknowledgment delay.
    finally:
        services.start_stopped_servers()

    wait_for_status(submit_job(agent), "succeeded")


def test_run_succeeds_after_container_engine_outage(
    start_worker, engine_relay, make_agent, submit_job
):
    start_worker(DOCKER_HOST=engine_relay.url)
    run = submit_job(make_agent(SLOW_COUNTER_PROGRAM))
    wait_for(run.steps.exists)

    engine_relay.stop()
    wait_for(Process.objects.exclude(last_error="").exists)
    engine_relay.start()

    assert wait_for_status(run, "succeeded").result == list(range(1, 21))
    assert run.attempts.first().outcome == "crashed"


def test_files_persist_across_interrupts_resumed_on_different_workers(
    start_worker, make_agent, submit_job, answer_interrupt
):
    run = submit_job(
        make_agent(
            """
            def main(run):
                for name in "abc":
                    run.shell(f"head -c 100000 /dev/urandom > {name}; sha256sum {name} >> sums")
                    run.confirm(f"Keep {name}?")
                return run.shell("sha256sum -c sums").stdout
            """
        )
    )
    for interrupt_count in range(1, 4):
        worker = start_worker()
        wait_for(lambda interrupt_count=interrupt_count: run.interrupts.count() == interrupt_count)
        worker.stop()
        assert not list_containers()
        answer_interrupt(run)
    start_worker()

    assert wait_for_status(run, "succeeded").result == "a: OK\nb: OK\nc: OK\n"
    attempts = list(run.attempts.all())
    assert len({attempt.worker_id for attempt in attempts}) == 4
    active_seconds = sum(
        (attempt.ended_at - attempt.sandbox_started_at).total_seconds() for attempt in attempts
    )
    assert float(UsageRecord.objects.get().sandbox_seconds) == pytest.approx(
        active_seconds, abs=0.005
    )


def test_terminal_statuses_remove_only_this_installations_containers(
    plan, start_worker, foreign_sandbox, make_agent, submit_job, actor
):
    suspended_worker = start_worker(CORRAL_POOL_SIZE=1)
    sleep_program = "def main(run): run.shell('sleep 600')"
    orphans = [
        submit_job(make_agent(sleep_program)),
        submit_job(make_agent(sleep_program, time_limit_seconds=4)),
    ]
    wait_for(lambda: all(map(get_activity, orphans)))
    suspended_worker.send_signal(
        signal.SIGSTOP
    )  # No EOF reaches its containers; a sweep removes them.
    start_worker()
    cancel_run(orphans[0], actor=actor)
    runs = {
        "canceled": orphans[0],
        "timed_out": orphans[1],
        "succeeded": submit_job(make_agent()),
        "failed": submit_job(make_agent("def main(run): 1 / 0")),
        "halted": submit_job(make_agent(sleep_program, max_tool_calls=0)),
        "expired": submit_job(make_agent("def main(run): run.confirm('Go?')", attention_seconds=1)),
    }
    update_fields(plan, max_runs_per_hour=1)
    runs["skipped"] = submit_job(make_agent())

    for status, run in runs.items():
        wait_for_status(run, status)
    wait_for(lambda: not list_containers())
    assert foreign_sandbox.is_responsive()
    assert UsageRecord.objects.count() == 6

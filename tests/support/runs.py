"""Fixtures for a real worker in the test process, with real containers and without Celery."""

import threading
from contextlib import contextmanager

import pytest
from django.conf import settings
from django.db import connection, transaction
from django.utils import timezone

from agents.models import Run, Step
from agents.runs import interrupts
from agents.runs.forks import replay_run
from agents.runs.interrupted_steps import list_unfinished_activities
from agents.runs.permits import grant_all_permits
from agents.runs.transitions import lock_run
from agents.runs.waits import resolve_due_timers, suspend_run
from agents.runtime.worker import Worker
from sandbox import DEFAULT_IMAGE, Engine, ensure_image


def list_containers():
    """Return this installation's containers."""
    return Engine(settings.INSTALLATION).list_containers()


def read_files(workspace):
    files = [entry.path for entry in workspace.list_entries() if entry.kind == "file"]
    return {path: b"".join(workspace.read(path)) for path in files}


def list_activities(run):
    """Return the published progress of the unfinished steps of `run`."""
    return list_unfinished_activities(run.attempts.filter(ended_at=None).first())


def get_activity(run):
    return next(iter(list_activities(run)), {})


@transaction.atomic
def suspend_at_interrupt(run, kind="confirmation", checkpoint=None, **fields):
    """Suspend the running `run` at its first step, as a worker does. Return the interrupt."""
    step = Step.objects.create(
        run=run,
        position=0,
        call=0,
        call_path="0",
        kind="interrupt",
        name=kind,
        request=fields,
        checkpoint=checkpoint,
    )
    run = lock_run(run.id)
    suspend_run(run, [interrupts.create_interrupt(run, step, kind=kind, **fields)])
    return step.interrupt


def fire_next_timer(run):
    """Make the earliest timer of `run` due, and resolve it as the tick does."""
    wait = run.waits.filter(resolved_at=None).earliest("wake_at")
    run.waits.filter(id=wait.id).update(wake_at=timezone.now())
    resolve_due_timers()


@pytest.fixture(scope="session")
def sandbox_image():
    ensure_image(DEFAULT_IMAGE, print)


@pytest.fixture
def worker(transactional_db, sandbox_image, settings):
    settings.POOL_SIZE = 0
    worker = Worker()
    worker.start()
    yield worker
    worker.close()


@pytest.fixture
def execute_due_runs(worker):
    """Return a function that executes every due run until it finishes or suspends.

    If it is given `run`, the function returns that run, reloaded.
    """

    def execute_due_runs(run=None):
        grant_all_permits()
        worker.execute_due_runs()
        return run and Run.with_replays.get(id=run.id)

    return execute_due_runs


@pytest.fixture
def execute_in_background(worker):
    """Return a context manager that runs the worker in threads, and joins them on exit."""

    @contextmanager
    def execute_in_background(thread_count=1):
        worker_threads = [
            threading.Thread(target=worker.execute_due_runs, daemon=True)
            for _ in range(thread_count)
        ]
        for thread in worker_threads:
            thread.start()
        yield
        connection.close()
        for thread in worker_threads:
            thread.join(120)
            assert not thread.is_alive()

    return execute_in_background


@pytest.fixture
def run_agent(make_agent, submit_job, execute_due_runs):
    """Return a function that creates an agent and runs it until it finishes or suspends."""

    def run_agent(code="", input=None, **definition):
        return execute_due_runs(submit_job(make_agent(code, **definition), input))

    return run_agent


@pytest.fixture
def answer_interrupt(actor):
    """Return a function that approves or rejects the latest interrupt of `run`."""

    def answer_interrupt(run, approved=True, note="", **filters):
        interrupt = run.interrupts.filter(**filters).latest("created_at")
        return interrupts.answer_interrupt(interrupt, approved=approved, note=note, actor=actor)

    return answer_interrupt


@pytest.fixture
def execute_replay(execute_due_runs):
    """Return a function that replays `run` to completion and returns the replay."""
    return lambda run: execute_due_runs(replay_run(run))

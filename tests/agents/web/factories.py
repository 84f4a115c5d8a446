"""Factories that put runs in any status without a sandbox."""

from uuid import uuid4

from django.db import transaction
from django.utils import timezone

from agents.models import Run, Status, Step, WaitKind
from agents.runs.finalization import TerminalState, finalize_run
from agents.runs.transitions import lock_run, transition_run
from agents.runs.waits import create_wait, suspend_run
from tests.support.runs import suspend_at_interrupt

TERMINAL_STATES = {
    "succeeded": TerminalState(Status.SUCCEEDED),
    "failed": TerminalState(Status.FAILED, "error", "KeyError: 'title'", "agent"),
    "canceled": TerminalState(Status.CANCELED, "canceled", "owner@example.com canceled it."),
    "halted": TerminalState(Status.HALTED, "max_tokens", "It reached its ceiling of 5,000 tokens."),
    "timed_out": TerminalState(Status.TIMED_OUT, "time_limit", "It used up its 15 minutes."),
    "expired": TerminalState(Status.EXPIRED, "unanswered", "Nobody answered its question in time."),
}


def mark_run_started(run):
    transition_run(run := lock_run(run.id), Status.RUNNING, started_at=timezone.now())
    run.attempts.create(number=1, worker_id=uuid4())
    return run


@transaction.atomic
def finalize_run_as(run, status, **fields):
    finalize_run(mark_run_started(run), TERMINAL_STATES[status])
    Run.objects.filter(id=run.id).update(**fields)
    return Run.objects.get(id=run.id)


@transaction.atomic
def create_open_interrupt(run, kind="confirmation", **fields):
    """Move the queued `run` to the waiting status, and return its interrupt."""
    return suspend_at_interrupt(mark_run_started(run), kind, **fields or {"question": "Go on?"})


@transaction.atomic
def suspend_at_timers(run, *durations):
    """Suspend the queued `run` as `run.map(run.sleep, durations)` does."""
    run = mark_run_started(run)
    steps = [Step(run=run, call_path=f"0.{index}.0") for index in range(len(durations))]
    waits = [
        create_wait(step, WaitKind.TIMER, wake_at=step.started_at + duration)
        for step, duration in zip(steps, durations, strict=True)
    ]
    suspend_run(run, waits)
    return Run.objects.get(id=run.id)


def add_steps(run, count):
    Step.objects.bulk_create(
        Step(
            run=run,
            position=position,
            call=position,
            kind="tool",
            name="shell",
            request={"command": f"echo {position}"},
            result={"stdout": f"{position}\n", "stderr": "", "exit_code": 0},
            duration_ms=10,
        )
        for position in range(run.steps.count(), run.steps.count() + count)
    )


def assert_access(url, *, allowed, forbidden=(), not_found=(), method="get"):
    """Assert that `allowed` clients get 200 or 302, `forbidden` get 403 and `not_found` get 404."""
    __tracebackhide__ = True
    for clients, statuses in ((not_found, {404}), (forbidden, {403}), (allowed, {200, 302})):
        for client in clients:
            assert getattr(client, method)(url).status_code in statuses, (url, client.user)

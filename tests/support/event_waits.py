"""Executes the `wait_for_event` handler for a run, without a worker or a container."""

from types import SimpleNamespace

import pytest
from django.db import transaction

from agents.models import Run, Status, Step
from agents.runs.attempts import claim_run
from agents.runs.transitions import lock_run
from agents.runs.waits import suspend_run
from agents.runtime.blocked_calls import BlockedCalls
from agents.runtime.event_steps import execute_event_wait
from agents.runtime.handlers import Suspended


@transaction.atomic
def start_event_wait(run, type="ticket.replied", *, path="0", **arguments):
    """Return the `Wait` of the call if it blocks, or else its event or None."""
    run = lock_run(run.id)
    step = Step(run=run, call_path=path, name="wait_for_event", request={"type": type, **arguments})
    context = SimpleNamespace(run=run, waits=BlockedCalls(run))
    with pytest.raises(StopIteration) as stop:
        execute_event_wait(context, step, None).send(None)
    outcome = stop.value.value.decide()
    return outcome.create_wait() if isinstance(outcome, Suspended) else outcome.result["event"]


@transaction.atomic
def suspend_at_event_wait(run, type="ticket.replied", **arguments):
    """Claim `run`, which must be the next due run, and suspend it. Return its wait."""
    assert claim_run(run.id, "").run == run
    wait = start_event_wait(run, type, **arguments)
    suspend_run(lock_run(run.id), [wait])
    return wait


def get_delivered_numbers(run):
    """Return the number of the event that each call path of `run` received."""
    return dict(run.event_deliveries.values_list("call_path", "event_number"))


def is_waiting(run):
    return Run.objects.get(id=run.id).status == Status.WAITING

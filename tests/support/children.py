"""Builds run trees as workers do, without containers."""

from uuid import uuid4

from django.db import transaction

from agents.models import Run, Step, WaitKind
from agents.runs.attempts import claim_run
from agents.runs.children import start_child_run
from agents.runs.semaphores import lock_semaphores
from agents.runs.transitions import lock_run
from agents.runs.waits import create_wait, suspend_run


def claim_next_run():
    return claim_run(uuid4(), "")


def start_child(parent, agent, input=None):
    """Start a child of the running `parent`, block a call on it, and return the child."""
    with lock_semaphores(parent.organization_id):
        parent = lock_run(parent.id)
        step = Step(run=parent, call_path=f"0.{parent.child_count}.0")
        child = start_child_run(parent, agent, input).run
        create_wait(step, WaitKind.CHILD, child=child)
    return child


@transaction.atomic
def suspend_parent(parent):
    suspend_run(lock_run(parent.id), list(parent.waits.all()))


def build_chain(run, length):
    """Make the queued `run` the root of `length` runs. All wait, except the last, which runs."""
    runs = [run]
    while claim_next_run() and len(runs) < length:
        runs.append(start_child(runs[-1], run.agent))
        suspend_parent(runs[-2])
    return [Run.objects.get(id=each.id) for each in runs]

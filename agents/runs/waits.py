"""Creates and resolves waits, and suspends and resumes the runs that they block.

A wait is created and resolved only under its run's row lock.
"""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any
from uuid import UUID

from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone

from agents.models import AttemptOutcome, Run, Status, Step, Wait, WaitKind
from agents.runs.event_matching import deliver_to_waits
from agents.runs.finalization import close_attempt
from agents.runs.permits import grant_permits, release_permit_on_commit
from agents.runs.transitions import lock_runs, requeue_waiting_runs, transition_run
from agents.runs.wakeups import send_after_commit
from common.db.bulk import update_rows

TIMER_BATCH_SIZE = 1000


def create_wait(step: Step, kind: WaitKind, **fields: Any) -> Wait:
    """Block the call of `step`. The run must be locked."""
    return Wait.objects.create(
        run_id=step.run_id,
        call_path=step.call_path,
        digest=step.digest,
        kind=kind,
        created_at=step.started_at,
        **fields,
    )


def suspend_run(run: Run, waits: Sequence[Wait]) -> None:
    """Move the locked, running `run` to `waiting`, until any of its unresolved `waits` resolves.

    The run releases its fencing token, sandbox and concurrency permit.
    """
    kind = min((WaitKind(wait.kind) for wait in waits), key=list(WaitKind).index)
    release_permit_on_commit(run)
    transition_run(
        run,
        Status.WAITING,
        waiting_for=kind,
        reason=_describe_waits(run, [wait for wait in waits if wait.kind == kind]),
        wait_count=run.wait_count + 1,
        **close_attempt(run, AttemptOutcome.SUSPENDED),
    )


@transaction.atomic
def resolve_waits(results: Mapping[Wait, Any]) -> None:
    """Resolve each wait with its result, and queue its run if that is waiting.

    A wait that is already resolved keeps its first result.
    """
    lock_runs({wait.run_id for wait in results})
    unresolved_waits = Wait.objects.filter(id__in=[wait.id for wait in results], resolved_at=None)
    now, waits = timezone.now(), list(unresolved_waits.only("id", "run"))
    for wait in waits:
        wait.resolved_at, wait.result = now, results[wait]
    update_rows(waits, "resolved_at", "result")
    resume_runs({wait.run_id for wait in waits})


def resume_runs(run_ids: set[UUID]) -> None:
    """Queue those of the locked runs that are waiting. A running run finds out by polling."""
    for organization_id in requeue_waiting_runs(run_ids):
        send_after_commit(partial(grant_permits, organization_id))


def resolve_due_timers(waits: QuerySet[Wait] | None = None) -> bool:
    """Resolve a batch of `waits` whose `wake_at` has passed. Return True if more may remain."""
    candidates = Wait.objects.all() if waits is None else waits
    due_waits = candidates.filter(resolved_at=None, wake_at__lte=timezone.now())
    if batch := list(due_waits.order_by("wake_at").only("id", "run", "kind")[:TIMER_BATCH_SIZE]):
        with transaction.atomic():
            lock_runs({wait.run_id for wait in batch})
            # An event that preceded the timeout has priority, even if the consumer is lagging.
            deliveries = deliver_to_waits([wait for wait in batch if wait.kind == WaitKind.EVENT])
            resolve_waits(dict.fromkeys(batch) | deliveries)
    return len(batch) == TIMER_BATCH_SIZE


def _describe_waits(run: Run, waits: list[Wait]) -> str:
    """Return the `reason` of a run that is blocked on `waits`, which are all of one kind."""
    match waits[0].kind:
        case WaitKind.PERSON if len(waits) == 1:
            interrupt = run.interrupts.filter(closed_at=None).only("run", "kind", "schema")[0]
            article = {"approval": "an ", "confirmation": "a "}.get(interrupt.response_type, "")
            return f"Waiting for {article}{interrupt.response_type}."
        case WaitKind.PERSON:
            return f"Waiting for responses to {len(waits)} requests."
        case WaitKind.CHILD:
            children = "a child run" if len(waits) == 1 else f"{len(waits)} child runs"
            return f"Waiting for {children}."
        case WaitKind.EVENT:
            return _describe_event_waits(run, waits)
        case _:
            wake_at = min(wait.wake_at for wait in waits if wait.wake_at)
            return f"Sleeping until {wake_at:%Y-%m-%d %H:%M:%S} UTC."


def _describe_event_waits(run: Run, waits: list[Wait]) -> str:
    """Describe the wait that times out first, and count the others."""
    wait = min(waits, key=lambda wait: (wait.wake_at is None, wait.wake_at or wait.created_at))
    text = f"Waiting for the event {wait.event_filter}"
    if wait.event_subject is not None:
        text += f" with subject “{wait.event_subject}”"
    if wait.wake_at and not (run.deadline and run.deadline < wait.wake_at):
        text += f" until {wait.wake_at:%Y-%m-%d %H:%M:%S} UTC"
    elif run.deadline:
        text += f" until the run's deadline, {run.deadline:%Y-%m-%d %H:%M:%S} UTC"
    return f"{text}, and for {len(waits) - 1} more." if len(waits) > 1 else f"{text}."

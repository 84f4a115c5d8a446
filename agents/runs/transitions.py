"""The only module that changes a run's status."""

from typing import Any
from uuid import UUID

from django.utils import timezone

from agents import queries
from agents.models import Run, Status
from agents.models.runs import ACTIVE_STATUSES

_STOPPED_STATUSES = {Status.CANCELED, Status.HALTED, Status.EXPIRED}
ALLOWED_TRANSITIONS: dict[str, set[Status]] = {
    Status.QUEUED: {Status.RUNNING, *_STOPPED_STATUSES},
    Status.RUNNING: {
        Status.QUEUED,
        Status.WAITING,
        Status.SUCCEEDED,
        Status.FAILED,
        Status.TIMED_OUT,
        *_STOPPED_STATUSES,
    },
    Status.WAITING: {Status.QUEUED, *_STOPPED_STATUSES},
}


class InvalidTransitionError(Exception):
    pass


def lock_run(run_id: UUID) -> Run:
    """Return the run's current row, locked until the transaction ends."""
    rows: list[tuple[Run, Any, Any]] = queries.LOCK_RUN.fetch_rows(run_id=run_id)
    [(run, agent, version)] = rows
    run.agent, run.version = agent, version
    return run


def lock_runs(run_ids: set[UUID]) -> None:
    runs = Run.with_replays.filter(id__in=run_ids).select_for_update(no_key=True)
    list(runs.order_by("id").values_list("id"))


def read_input(run: Run) -> Any:
    """Return the `input` of `run`, which `lock_run` defers."""
    return Run.with_replays.values_list("input", flat=True).get(id=run.id)


def transition_run(run: Run, status: Status, **changes: Any) -> None:
    """Set the `status` of a locked `run` and save `changes`.

    A transition from `running` revokes the run's fencing token.
    """
    if status not in ALLOWED_TRANSITIONS.get(run.status, ()):
        raise InvalidTransitionError(
            f"Invalid run status transition from {run.status} to {status}."
        )
    changes = {"fencing_token_hash": "", "cause": "", "reason": "", **changes, "status": status}
    if run.status == Status.WAITING:
        changes["waiting_for"] = ""
    if status not in ACTIVE_STATUSES:
        changes["has_permit"] = False
    if status not in ALLOWED_TRANSITIONS:
        changes["finished_at"] = timezone.now()
    for name, value in changes.items():
        setattr(run, name, value)
    run.save(update_fields=changes)


def requeue_waiting_runs(run_ids: set[UUID]) -> set[UUID]:
    """Move those of the locked runs that are waiting to `queued`. Return their organization ids."""
    runs = Run.objects.filter(id__in=run_ids, status=Status.WAITING)
    if organization_ids := set(runs.values_list("organization", flat=True)):
        reason = "The wait has ended. The run will resume."
        runs.update(status=Status.QUEUED, waiting_for="", due_at=timezone.now(), reason=reason)
    return organization_ids

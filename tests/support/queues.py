"""Status transitions that a worker would make, for tests of queueing without containers."""

from django.db import transaction
from django.utils import timezone

from agents.models import Run, Status
from agents.runs.permits import release_permit_on_commit, request_permits
from agents.runs.transitions import lock_run, transition_run


def list_active_inputs():
    """Return the inputs of the runs that hold a concurrency permit, oldest first."""
    runs = Run.objects.filter(has_permit=True).order_by("created_at")
    return list(runs.values_list("input", flat=True))


def finish_run(run):
    _execute_attempt(run, Status.SUCCEEDED)


def suspend_run(run):
    _execute_attempt(run, Status.WAITING)


@transaction.atomic
def resume_run(run):
    transition_run(lock_run(run.id), Status.QUEUED, due_at=timezone.now())
    request_permits(run.organization_id)


@transaction.atomic
def _execute_attempt(run, status):
    run = lock_run(run.id)
    assert run.has_permit
    transition_run(run, Status.RUNNING, started_at=run.started_at or timezone.now())
    release_permit_on_commit(run)
    transition_run(run, status, wait_count=run.wait_count + (status == Status.WAITING))

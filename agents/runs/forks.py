"""Creates forks and replays from an existing run's journal."""

from datetime import timedelta
from math import ceil

from django.core.exceptions import ValidationError
from django.db import connection, transaction
from django.db.models import Max, Min
from django.utils import timezone

from agents.models import Decision, Outcome, Run, Status, Step, StepKind, TriggerKind
from agents.models.runs import ACTIVE_STATUSES
from agents.runs.admission import build_run, lock_admission, submit_job
from agents.runs.event_matching import copy_event_deliveries
from agents.runs.limits import Limiter
from agents.runs.policy import RunPolicy
from agents.runs.removals import build_removed_error, describe_removal, pin_run
from agents.runs.wakeups import wake_workers
from audit.actors import Actor
from billing.accounts import get_exhausted_hours_limit
from common.errors import ConflictError, LimitExceededError
from common.storage.blobs import copy_blob_references


@transaction.atomic
def fork_run(run: Run, position: int | None = None, *, actor: Actor) -> Decision:
    """Submit a fork that copies the steps of `run` through `position` and resumes from there.

    If `position` is None, this is Continue: a fork at the end of a run that did not succeed.
    """
    _require_journal(run)
    step_count = run.steps.count()
    if position is None:
        if run.is_nonterminal or run.status == Status.SUCCEEDED:
            raise ConflictError(
                f"This run is {run.status}, so it cannot be continued. Fork it at a step instead."
            )
    elif not 0 <= position < step_count:
        range_text = f"steps 0 to {step_count - 1}" if step_count else "no steps"
        raise ValidationError(
            {"position": f"Position {position} is out of range. This run has {range_text}."}
        )

    request = {"run": str(run.id), "position": position}
    decision = submit_job(
        run.agent, request, kind=TriggerKind.FORK, subject=run.subject, actor=actor
    )
    if decision.outcome == Outcome.FIRED:
        assert decision.run
        fork = _copy_run_inputs(decision.run, run)
        end_position = _get_fork_end_position(run, step_count if position is None else position + 1)
        fork.forked_from, fork.fork_position = run, end_position - 1 if end_position else None
        fork.ancestor_ids = run.ancestor_ids  # Their ceilings apply, but no parent awaits a fork.
        if run.event_cursor is not None:
            fork.event_cursor = run.event_cursor
        fork.save()
        _copy_steps(run, fork, end_position)
        copy_event_deliveries(run, fork)
        # Copy references after the steps: a nonterminal run references a blob before any step does.
        copy_blob_references(run.id, fork.id)
    return decision


@transaction.atomic
def replay_run(run: Run) -> Run:
    """Queue and return a replay of `run`. Its `matched` is None until it finishes."""
    _require_journal(run)
    if run.is_nonterminal:
        raise ConflictError("This run is still active. Replay it after it has ended.")
    with lock_admission(run.organization_id) as semaphores:
        policy = RunPolicy(run.organization_id)
        if block_reason := policy.get_admission_block_reason(run.agent_id):
            raise ConflictError(block_reason.reason)
        if active_replay := Run.with_replays.filter(
            replay_of=run, status__in=ACTIVE_STATUSES
        ).first():
            return active_replay
        assert policy.account
        if exhausted_limit := get_exhausted_hours_limit(policy.account):
            raise LimitExceededError(
                exhausted_limit.reason,
                ceil((exhausted_limit.until - timezone.now()).total_seconds()),
            )
        replay = _copy_run_inputs(
            build_run(run.organization_id, run.agent, TriggerKind.REPLAY), run
        )
        replay.replay_of = run
        limiter = Limiter(semaphores, policy.account.plan, [replay])
        if rejection := limiter.check_replay(replay):
            raise LimitExceededError(rejection.reason, rejection.retry_after)
        limiter.save_admissions()
        replay.save(force_insert=True)
        wake_workers()
    return replay


def _require_journal(run: Run) -> None:
    if run.status == Status.SKIPPED:
        raise ConflictError("A skipped run has no journal, because it never started.")
    pin_run(run)
    if describe_removal(run):
        raise build_removed_error(run, "It cannot be replayed, forked or continued.")


def _copy_run_inputs(derived_run: Run, run: Run) -> Run:
    """Copy the version, program, model, image, input, depth and origin of `run`."""
    derived_run.version_id, derived_run.program_id, derived_run.model_id = (
        run.version_id,
        run.program_id,
        run.model_id,
    )
    derived_run.input, derived_run.depth, derived_run.origin_id = (
        run.input,
        run.depth,
        run.origin_id or run.id,
    )
    derived_run.sandbox_image = run.sandbox_image
    derived_run.deadline = derived_run.due_at + timedelta(seconds=run.version.deadline_seconds)
    return derived_run


def _get_fork_end_position(run: Run, end_position: int) -> int:
    """Return `end_position`, lowered to the first interrupt after the last tool call, if any.

    The action that such an interrupt approves is still pending. An earlier interrupt's action may
    be too, so the worker repeats those interrupts before the fork's first tool call.
    """
    steps = run.steps.filter(position__lt=end_position)
    tool_calls = steps.filter(kind=StepKind.TOOL, call__isnull=False)
    last_tool_position = tool_calls.aggregate(at=Max("position", default=-1))["at"]
    pending_interrupts = steps.filter(kind=StepKind.INTERRUPT, position__gt=last_tool_position)
    return int(pending_interrupts.aggregate(at=Min("position", default=end_position))["at"])


def _copy_steps(run: Run, fork: Run, end_position: int) -> None:
    columns = ", ".join(
        connection.ops.quote_name(field.attname)
        for field in Step._meta.concrete_fields
        if field.name not in ("id", "run", "reused")
    )
    with connection.cursor() as cursor:
        cursor.execute(
            f"""
            INSERT INTO agents_step (run_id, reused, {columns})
            SELECT %s, true, {columns} FROM agents_step WHERE run_id = %s AND position < %s
            """,
            [fork.id, run.id, end_position],
        )

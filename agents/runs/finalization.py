"""Closes attempts and finalizes runs. `finalize_run` and `close_attempt` need a locked run."""

from dataclasses import dataclass
from datetime import timedelta
from typing import Any, Self
from uuid import UUID

from django.conf import settings
from django.db import transaction
from django.db.models import QuerySet
from django.dispatch import Signal
from django.utils import timezone

from agents.models import Attempt, AttemptOutcome, Fault, InterruptState, Run, Status, TriggerKind
from agents.models.interrupts import OPEN_INTERRUPT_STATES
from agents.models.runs import NONTERMINAL_STATUSES
from agents.runs.interrupted_steps import record_interrupted_steps
from agents.runs.metrics import record_run_metrics
from agents.runs.notifications import enqueue_run_notifications
from agents.runs.permits import release_permit_on_commit
from agents.runs.policy import BlockReason
from agents.runs.schedule_alerts import update_schedule_alerts
from agents.runs.transitions import lock_run, read_input, transition_run
from agents.runs.wakeups import publish_attempt_closed
from audit.actors import SYSTEM, Actor
from audit.trail import compute_hmac, record_entry
from billing.accounts import record_quota_halt
from billing.charges import charge_sandbox_time, record_replay_time
from billing.interrupted_calls import settle_stopped_call, write_off_call
from billing.models import Charge, LostCall, TokenReservation, UsageRecord
from billing.reservations import TokenCeiling, list_open_reservations
from billing.usage import create_usage_record
from common.errors import ConflictError
from common.text import truncate_text

MAX_REASON_LENGTH = 2000

propagation_needed = Signal()
"""Sent with `run_id`, in the transaction that ends a run that has a parent or children."""


@dataclass(frozen=True)
class TerminalState:
    status: Status
    cause: str = ""
    reason: str = ""
    fault: str = ""

    @classmethod
    def from_failure(cls, fault: Fault, cause: str, reason: str) -> Self:
        return cls(Status.FAILED, cause, reason, fault)

    @classmethod
    def from_block_reason(cls, block_reason: BlockReason) -> Self:
        return cls(Status.HALTED, block_reason.cause, block_reason.reason)


DEADLINE_EXCEEDED_STATE = TerminalState(
    Status.EXPIRED, "deadline", "The run's deadline passed before it finished."
)


@transaction.atomic
def cancel_run(run: Run, *, reason: str = "", actor: Actor) -> Run:
    """Cancel a nonterminal `run`, even if its worker is dead, and return the updated run."""
    run = lock_run(run.id)
    if not run.is_nonterminal:
        raise ConflictError(f"This run has already ended: its status is {run.status}.")
    message = f"Canceled by {actor.name}" + (f": {reason}" if reason else ".")
    finalize_run(run, TerminalState(Status.CANCELED, "canceled", message))
    record_entry(run.organization_id, "run.canceled", actor=actor, run_id=run.id, reason=reason)
    return run


def finalize_runs(runs: QuerySet[Run], terminal_state: TerminalState) -> int:
    """Finalize each nonterminal run in `runs` in its own transaction, and return the count."""
    nonterminal_runs = runs.filter(status__in=NONTERMINAL_STATUSES)
    return sum(
        _finalize_if_matching(nonterminal_runs, id, terminal_state)
        for id in nonterminal_runs.values_list("id", flat=True)
    )


@transaction.atomic
def _finalize_if_matching(runs: QuerySet[Run], run_id: UUID, terminal_state: TerminalState) -> bool:
    run = lock_run(run_id)
    if not runs.filter(id=run_id).exists():
        return False
    finalize_run(run, terminal_state)
    return True


def finalize_run(
    run: Run,
    terminal_state: TerminalState,
    outcome: AttemptOutcome = AttemptOutcome.ENDED,
    **output: Any,
) -> None:
    """Move `run` to `terminal_state` and write its usage record and audit entry.

    `output` contains additional field values to save on the run.
    """
    changes = {}
    if run.status == Status.RUNNING:
        is_stopped = outcome == AttemptOutcome.ENDED and terminal_state.fault != Fault.PLATFORM
        changes = close_attempt(run, outcome, is_stopped=is_stopped)
    reason = truncate_text(terminal_state.reason, MAX_REASON_LENGTH)
    if (run.attempt_count and run.waits.all().delete()[0]) or run.status == Status.WAITING:
        run.interrupts.filter(state__in=OPEN_INTERRUPT_STATES).update(
            state=InterruptState.EXPIRED, note=reason, closed_at=timezone.now(), email_due_at=None
        )
    if terminal_state.cause == TokenCeiling.MONTH:
        record_quota_halt(run.organization_id)
    release_permit_on_commit(run)
    usage_record = None if run.replay_of_id else _write_usage_record(run)
    if usage_record:
        changes |= {"tokens": usage_record.tokens, "credits": usage_record.credits}
    changes |= {"cause": terminal_state.cause, "reason": reason, "fault": terminal_state.fault}
    if run.parent_id or run.child_count:
        changes["needs_propagation"] = True
        propagation_needed.send(Run, run_id=run.id)
    transition_run(run, terminal_state.status, **changes, **output)
    if run.trigger == TriggerKind.SCHEDULE:
        update_schedule_alerts([run])
    if usage_record:
        enqueue_run_notifications(run.organization_id, [run])
        record_run_metrics(run)
        _record_billing(run, usage_record)


def close_attempt(run: Run, outcome: AttemptOutcome, *, is_stopped: bool = False) -> dict[str, Any]:
    """Close and charge the open attempt of `run`. Return the fields for its next transition.

    In-flight model calls are billed only if `is_stopped` and the worker was still alive.
    """
    now = timezone.now()
    attempt = Attempt.objects.get(run=run.id, ended_at=None)
    is_stalled = now - attempt.last_heartbeat_at > timedelta(seconds=settings.SILENCE_SECONDS / 2)
    active_duration = timedelta()
    if attempt.sandbox_started_at:
        active_duration = max(
            (attempt.last_heartbeat_at if is_stalled else now) - attempt.sandbox_started_at,
            active_duration,
        )

    charges = []
    if run.replay_of_id:
        record_replay_time(run.organization_id, active_duration)
    else:
        reservations, is_billed = list_open_reservations(run.id), is_stopped and not is_stalled
        for reservation in reservations:
            if charge := _settle_reservation(reservation, outcome, is_billed=is_billed):
                charges.append(charge)
        if active_duration:
            profile = run.version.sandbox_profile
            rate = profile.hour_rate if profile else settings.SANDBOX_HOUR_RATE
            charges.append(charge_sandbox_time(run.organization_id, run.id, active_duration, rate))
        record_interrupted_steps(run, attempt, reservations)

    attempt.ended_at, attempt.outcome, attempt.activities = now, outcome, None
    attempt.save(update_fields=["ended_at", "outcome", "activities"])
    publish_attempt_closed(attempt.id)
    return {
        "active_duration": run.active_duration + active_duration,
        "tokens": run.tokens + sum(charge.tokens for charge in charges),
        "credits": run.credits + sum(charge.credits for charge in charges),
    }


def _settle_reservation(
    reservation: TokenReservation, outcome: AttemptOutcome, *, is_billed: bool
) -> Charge | None:
    if is_billed:
        return settle_stopped_call(reservation)
    was_shutdown = outcome == AttemptOutcome.WORKER_SHUTDOWN
    causes = LostCall.Cause
    write_off_call(reservation, causes.WORKER_SHUTDOWN if was_shutdown else causes.WORKER_FAILURE)
    return None


def _write_usage_record(run: Run) -> UsageRecord:
    return create_usage_record(
        organization_id=run.organization_id,
        project_id=run.project_id,
        run_id=run.id,
        agent_id=run.agent_id,
        agent_name=run.agent.name,
        attributed_to_id=run.agent.created_by_id,
    )


def _record_billing(run: Run, usage_record: UsageRecord) -> None:
    record_entry(
        run.organization_id,
        "run.billed",
        actor=SYSTEM,
        run_id=run.id,
        agent=run.agent_id,
        agent_name=run.agent.name,
        attributed_to=usage_record.attributed_to_id,
        status=run.status,
        cause=run.cause,
        model=usage_record.model,
        input_tokens=usage_record.input_tokens,
        cached_tokens=usage_record.cached_tokens,
        output_tokens=usage_record.output_tokens,
        sandbox_seconds=usage_record.sandbox_seconds,
        credits=usage_record.credits,
        estimated=usage_record.estimated,
        request_hash=compute_hmac([run.version.prompt, run.version.code, read_input(run)]),
    )

"""Claims queued runs for workers, and requeues runs whose attempt cannot continue."""

import hashlib
import secrets
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from uuid import UUID

from django.conf import settings
from django.db import transaction
from django.db.models import Count, Max, Q, Sum
from django.db.models.functions import Now
from django.utils import timezone

from agents import queries
from agents.models import (
    Attempt,
    AttemptOutcome,
    Fault,
    ProcessKind,
    Program,
    Run,
    Status,
    Step,
    StepKind,
)
from agents.models.journal import WAIT_STEP_KINDS
from agents.runs.finalization import (
    DEADLINE_EXCEEDED_STATE,
    TerminalState,
    close_attempt,
    finalize_run,
)
from agents.runs.policy import RunPolicy
from agents.runs.presence import list_live_processes
from agents.runs.transitions import lock_run, transition_run
from agents.runs.wakeups import wake_workers
from billing.models import LanguageModel
from common.db.statements import execute_statement
from common.secrets import hash_token

MAX_CONSECUTIVE_CRASHES = 5
ARCHIVED_STATE = TerminalState(Status.CANCELED, "archived", "The agent was archived.")


@dataclass(frozen=True)
class Claim:
    run: Run
    attempt: Attempt
    fencing_token: str


def claim_run(worker_id: UUID, prompt_loop: str, *, is_near_capacity: bool = False) -> Claim | None:
    """Start an attempt for the next due run. A prompt agent's new run uses `prompt_loop`.

    If `is_near_capacity`, claim only a run whose organization has no running runs or is the only
    organization with the runtime enabled.
    """
    while True:
        with transaction.atomic():
            rows = execute_statement(
                queries.LOCK_NEXT_DUE_RUN, now=timezone.now(), is_near_capacity=is_near_capacity
            )
            if not rows:
                return None
            run = lock_run(rows[0][0])
            if block_reason := RunPolicy(run.organization_id).get_block_reason(run.agent_id):
                finalize_run(run, TerminalState.from_block_reason(block_reason))
            elif run.agent.archived_at and not run.replay_of_id:
                finalize_run(run, ARCHIVED_STATE)  # Its admission raced with the archiving.
            elif run.deadline and run.deadline <= timezone.now():
                finalize_run(run, DEADLINE_EXCEEDED_STATE)
            else:
                return _open_attempt(run, worker_id, prompt_loop)


def requeue_run(run: Run) -> None:
    """Requeue a locked, running `run` for another worker."""
    changes = close_attempt(run, AttemptOutcome.WORKER_SHUTDOWN)
    transition_run(
        run, Status.QUEUED, reason="The worker shut down. The run will resume.", **changes
    )
    wake_workers()


def recover_run(run: Run, outcome: AttemptOutcome, error_message: str) -> None:
    """Requeue a locked `run` whose attempt failed, or finalize it if it is unrecoverable."""
    time_limit = timedelta(seconds=run.version.time_limit_seconds)
    attempt_started_at = run.attempts.get(ended_at=None).created_at
    crash_count = run.crash_count + 1
    if run.active_duration + (timezone.now() - attempt_started_at) >= time_limit:
        reason = f"{error_message} The run could not be recovered within its time limit."
        finalize_run(run, TerminalState(Status.TIMED_OUT, "not_recovered", reason), outcome)
    elif crash_count >= MAX_CONSECUTIVE_CRASHES:
        reason = f"{error_message} {crash_count} consecutive attempts completed no new step."
        finalize_run(run, TerminalState.from_failure(Fault.PLATFORM, "crashes", reason), outcome)
    else:
        transition_run(
            run,
            Status.QUEUED,
            reason=f"{error_message} The run will resume.",
            crash_count=crash_count,
            due_at=timezone.now() + timedelta(seconds=2 ** (crash_count - 1) - 1),
            **close_attempt(run, outcome),
        )
        wake_workers()


def recover_stalled_runs(can_detect_stalls: Callable[[], bool] = lambda: True) -> None:
    """Recover the runs whose open attempt has exceeded the heartbeat timeout.

    `can_detect_stalls` is called after the query, because an outage may have delayed the query.
    """
    heartbeat_timeout = timedelta(seconds=settings.SILENCE_SECONDS)
    stalled_attempts = Attempt.objects.filter(
        ended_at=None, last_heartbeat_at__lt=Now() - heartbeat_timeout
    )
    for attempt_id, run_id in stalled_attempts.values_list("id", "run"):
        if not can_detect_stalls():
            return
        with transaction.atomic():
            run = lock_run(run_id)
            if stalled_attempts.filter(id=attempt_id).exists():
                recover_run(run, AttemptOutcome.LOST, "The worker stopped sending heartbeats.")


def wake_idle_workers() -> None:
    """Resend wake-up messages that were lost or were received by a worker with no idle thread."""
    permit_holders = Run.with_replays.filter(has_permit=True, due_at__lte=timezone.now())
    due_runs = permit_holders.exclude(status=Status.RUNNING)
    if due_count := due_runs.count():
        workers = list_live_processes().filter(kind=ProcessKind.WORKER, last_error="")
        wake_workers(
            min(
                due_count, sum(worker.thread_count - worker.busy_thread_count for worker in workers)
            )
        )


def _open_attempt(run: Run, worker_id: UUID, prompt_loop: str) -> Claim:
    fencing_token = secrets.token_urlsafe(32)
    if (run.attempt_count or run.forked_from_id) and not run.replay_of_id:
        _write_cache_step(run)
    model = run.model if run.model_id else LanguageModel.objects.filter(is_default=True).first()
    transition_run(
        run,
        Status.RUNNING,
        fencing_token_hash=hash_token(fencing_token),
        started_at=run.started_at or timezone.now(),
        attempt_count=run.attempt_count + 1,
        model=model,
        program=run.program or (None if run.version.code else _store_program(prompt_loop)),
    )
    attempt = Attempt.objects.create(run=run, number=run.attempt_count, worker_id=worker_id)
    return Claim(run, attempt, fencing_token)


def _store_program(source: str) -> Program:
    program = Program(hashlib.sha256(source.encode()).hexdigest(), source)
    Program.objects.bulk_create([program], ignore_conflicts=True)
    return program


def _write_cache_step(run: Run) -> None:
    """Append a cache step that records the reused steps and the tokens, credits and time saved."""
    recorded_steps = run.steps.filter(call__isnull=False)
    recorded_steps.filter(reused=False).update(reused=True)
    savings = recorded_steps.aggregate(
        steps=Count("id"),
        through_position=Max("position"),
        tokens=Sum("tokens", default=0),
        credits=Sum("credits", default=0),
        duration_ms=Sum("duration_ms", filter=~Q(kind__in=WAIT_STEP_KINDS), default=0),
    )
    last_attempt = run.attempts.filter(number=run.attempt_count).first()
    Step.objects.create(
        run=run,
        position=run.steps.count(),
        kind=StepKind.CACHE,
        name="resume",
        request={
            "attempt": run.attempt_count + 1,
            "after": last_attempt.outcome if last_attempt else "fork",
        },
        result={
            "reused_steps": savings["steps"],
            "through_position": savings["through_position"],
            "saved_tokens": int(savings["tokens"]),
            "saved_credits": str(savings["credits"]),
            "saved_ms": int(savings["duration_ms"]),
        },
    )

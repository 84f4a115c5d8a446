"""Admission: decides whether each trigger of an agent is fired, coalesced or suppressed."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime, timedelta
from math import ceil
from typing import Any
from uuid import UUID

from django.core.exceptions import ValidationError
from django.utils import timezone
from redis import RedisError

from agents import queries
from agents.models import Agent, Decision, Outcome, Run, Status, TriggerKind
from agents.models.runs import MAX_CHAIN_DEPTH
from agents.runs.event_matching import get_stream_heads
from agents.runs.limits import AdmissionRejection, Limiter
from agents.runs.notifications import enqueue_run_notifications
from agents.runs.policy import BlockReason, RunPolicy
from agents.runs.schedule_alerts import update_schedule_alerts
from agents.runs.semaphores import Semaphores, lock_semaphores
from agents.runs.wakeups import wake_workers
from audit.actors import Actor
from billing.accounts import get_exhausted_limit
from common.db.bulk import insert_rows, update_rows
from common.db.jsontext import dump_json, validate_json
from common.errors import ServiceUnavailableError

MAX_COALESCED_BYTES = 4 * 1024 * 1024
"""Maximum total size of a run's triggers. A trigger that would exceed it starts a new run."""
TRIGGER_OVERHEAD_BYTES = 400
COALESCED_REASON = "Coalesced into a queued run."

CoalescingKey = tuple[UUID, bool, str]


@dataclass(frozen=True)
class Trigger:
    agent: Agent
    """The target agent, with its current version loaded."""
    kind: TriggerKind
    sender: str
    input: Any = None
    subject: str = ""
    event_type: str = ""
    event_id: UUID | None = None
    event_number: int | None = None
    fire_time: datetime | None = None
    source_agent_id: UUID | None = None
    """The id of the agent that made the change which caused this trigger."""
    depth: int = 0
    block_reason: BlockReason | None = None
    """The reason to suppress the trigger, if the caller has already determined one."""
    retry_of: UUID | None = None
    """The id of the skipped decision that a user retried. A retry is never delayed."""
    parent: Run | None = None
    """The run that calls the agent, and whose child the new run becomes."""
    always_queue: bool = False
    """Give the trigger its own run, which queues at any limit and whatever the queue's length.

    An exhausted monthly limit suppresses the trigger, without a skipped run.
    """

    @property
    def has_coalescing_window(self) -> bool:
        needs_own_run = self.always_queue or self.kind == TriggerKind.FORK
        return bool(self.subject and self.agent.version.coalesce_seconds and not needs_own_run)

    @property
    def delay_seconds(self) -> int:
        return (
            self.agent.version.coalesce_seconds
            if self.has_coalescing_window and not self.retry_of
            else 0
        )

    @property
    def coalescing_key(self) -> CoalescingKey | None:
        """The key shared by triggers that coalesce, or None if this trigger cannot coalesce."""
        is_scheduled = self.kind == TriggerKind.SCHEDULE
        return (
            (self.agent.id, is_scheduled, self.subject)
            if is_scheduled or self.has_coalescing_window
            else None
        )


def submit_job(
    agent: Agent,
    input: Any = None,
    *,
    kind: TriggerKind = TriggerKind.JOB,
    subject: str = "",
    actor: Actor,
) -> Decision:
    """Submit a trigger for `agent` and return the admission decision."""
    try:
        validate_json(input)
    except ValidationError as error:
        raise ValidationError({"input": error}) from None
    trigger = Trigger(agent, kind, actor.name, input, subject)
    return decide_triggers(agent.project.organization_id, [trigger])[0]


def decide_triggers(organization_id: UUID, triggers: Sequence[Trigger]) -> list[Decision]:
    """Decide one organization's `triggers` in order, in a single transaction.

    A retry that exceeds a limit gets no decision and remains on its skipped run.
    """
    with lock_admission(organization_id) as semaphores:
        decisions = AdmissionBatch(semaphores, triggers).decide_triggers()
        insert_rows(decisions)
        return decisions


@contextmanager
def lock_admission(organization_id: UUID) -> Iterator[Semaphores]:
    try:
        with lock_semaphores(organization_id) as semaphores:
            yield semaphores
    except RedisError as error:
        raise ServiceUnavailableError(
            "Redis is unavailable, so runs cannot start. Try again shortly."
        ) from error


def build_run(
    organization_id: UUID, agent: Agent, kind: TriggerKind, delay_seconds: int = 0
) -> Run:
    now = timezone.now()
    due_at = now + timedelta(seconds=delay_seconds)
    return Run(
        organization_id=organization_id,
        project_id=agent.project_id,
        agent=agent,
        version=agent.version,
        model_id=agent.version.model_id,
        trigger=kind,
        created_at=now,
        due_at=due_at,
        deadline=due_at + timedelta(seconds=agent.version.deadline_seconds),
        has_permit=not delay_seconds,
    )


class AdmissionBatch:
    """Decides triggers in memory, so any batch size costs a few queries and one Redis call."""

    def __init__(self, semaphores: Semaphores, triggers: Sequence[Trigger]) -> None:
        self._semaphores, self._triggers = semaphores, triggers
        self._organization_id = semaphores.organization_id
        self._policy = RunPolicy(self._organization_id)
        self._unstarted_runs = _lock_unstarted_runs(triggers)
        self._new_runs: dict[Run, Trigger] = {}
        self._modified_runs: set[Run] = set()

    def decide_triggers(self) -> list[Decision]:
        targets = [
            self._get_block_reason(trigger) or self._assign_run(trigger)
            for trigger in self._triggers
        ]
        rejections = self._check_limits()
        decisions, skipped_decisions = [], []
        for trigger, target in zip(self._triggers, targets, strict=True):
            if isinstance(target, BlockReason):
                decision = _build_decision(trigger, Outcome.SUPPRESSED, target.reason, target.cause)
            elif rejection := rejections.get(target):
                if trigger.retry_of:
                    continue
                decision = _build_decision(
                    trigger, Outcome.SUPPRESSED, rejection.reason, rejection.cause
                )
                decision.retry_after = rejection.retry_after
                if not trigger.always_queue:
                    skipped_decisions.append(decision)
            elif self._new_runs.get(target) is trigger:
                reason = f"{_format_fired_reason(trigger)} {target.reason}".rstrip()
                decision = _build_decision(trigger, Outcome.FIRED, reason)
                decision.run = target
            else:
                decision = _build_decision(trigger, Outcome.COALESCED, COALESCED_REASON)
                decision.run = target
            decisions.append(decision)
        fired_runs = [run for run in self._new_runs if run not in rejections]
        update_rows(list(self._modified_runs - self._new_runs.keys()), "trigger_bytes", "depth")
        self._set_event_cursors(fired_runs)
        insert_rows(fired_runs)
        if skipped_decisions:
            _record_skipped_runs(self._organization_id, skipped_decisions)
        wake_workers(sum(run.has_permit for run in fired_runs))
        return decisions

    def _get_block_reason(self, trigger: Trigger) -> BlockReason | None:
        agent = trigger.agent
        if trigger.block_reason:
            return trigger.block_reason
        if agent.archived_at:
            return BlockReason("archived", "The agent is archived.")
        if not agent.enabled:
            return BlockReason("agent_off", "The agent is disabled.")
        if trigger.source_agent_id == agent.id:
            return BlockReason("own_change", "An agent is not triggered by its own changes.")
        if trigger.depth > MAX_CHAIN_DEPTH:
            reason = f"The trigger exceeds the maximum agent chain depth of {MAX_CHAIN_DEPTH}."
            return BlockReason("chain_too_deep", reason)
        return self._policy.get_admission_block_reason(agent.id)

    def _assign_run(self, trigger: Trigger) -> Run:
        """Return the queued run that `trigger` coalesces into, or a new unsaved run.

        A new run has not passed the limit checks, whose result applies to all of its triggers.
        """
        size = len(dump_json([trigger.input, trigger.subject])) + TRIGGER_OVERHEAD_BYTES
        key = trigger.coalescing_key
        run = self._unstarted_runs.get(key) if key else None
        if run and run.trigger_bytes + size <= MAX_COALESCED_BYTES:
            self._modified_runs.add(run)
        else:
            run = build_run(
                self._organization_id, trigger.agent, trigger.kind, trigger.delay_seconds
            )
            run.input, run.subject = trigger.input, trigger.subject
            if parent := trigger.parent:
                run.parent, run.ancestor_ids = parent, [*parent.ancestor_ids, parent.id]
            self._new_runs[run] = trigger
            if key:
                self._unstarted_runs[key] = run
        run.trigger_bytes += size
        run.depth = max(run.depth, trigger.depth)
        return run

    def _set_event_cursors(self, runs: list[Run]) -> None:
        """Start each run at the event that triggered it, or else at the head of its stream."""
        heads = get_stream_heads({run.project_id for run in runs}) if runs else {}
        for run in runs:
            run.event_cursor = self._new_runs[run].event_number or heads[run.project_id]

    def _check_limits(self) -> dict[Run, AdmissionRejection]:
        if not self._new_runs:
            return {}
        assert self._policy.account
        if exhausted_limit := get_exhausted_limit(self._policy.account):
            seconds = ceil((exhausted_limit.until - timezone.now()).total_seconds())
            return dict.fromkeys(
                self._new_runs,
                AdmissionRejection(exhausted_limit.code, exhausted_limit.reason, max(seconds, 1)),
            )
        limiter = Limiter(self._semaphores, self._policy.account.plan, list(self._new_runs))
        rejections = {
            run: rejection
            for run, trigger in self._new_runs.items()
            if (rejection := limiter.check_run(run, always_queue=trigger.always_queue))
        }
        limiter.save_admissions()
        return rejections


def _build_decision(trigger: Trigger, outcome: Outcome, reason: str, cause: str = "") -> Decision:
    return Decision(
        project_id=trigger.agent.project_id,
        agent=trigger.agent,
        trigger=trigger.kind,
        sender=trigger.sender[:500],
        subject=trigger.subject,
        input=trigger.input,
        depth=trigger.depth,
        event_type=trigger.event_type,
        event_id=trigger.event_id,
        fire_time=trigger.fire_time,
        retry_of_id=trigger.retry_of,
        outcome=outcome,
        cause=cause,
        reason=reason,
    )


def _record_skipped_runs(organization_id: UUID, skipped_decisions: list[Decision]) -> None:
    """Attach each decision to the skipped run for its agent, its limit and the current hour."""
    hour = timezone.now().replace(minute=0, second=0, microsecond=0)
    existing_runs = Run.objects.filter(
        agent__in={decision.agent_id for decision in skipped_decisions},
        status=Status.SKIPPED,
        skipped_hour=hour,
    )
    runs_by_key, new_runs = (
        {(skipped_run.agent_id, skipped_run.cause): skipped_run for skipped_run in existing_runs},
        [],
    )
    for decision in skipped_decisions:
        if (skipped_run := runs_by_key.get((decision.agent_id, decision.cause))) is None:
            skipped_run = build_run(organization_id, decision.agent, TriggerKind(decision.trigger))
            skipped_run.status, skipped_run.cause, skipped_run.reason = (
                Status.SKIPPED,
                decision.cause,
                decision.reason,
            )
            skipped_run.finished_at, skipped_run.skipped_hour = skipped_run.created_at, hour
            skipped_run.has_permit, skipped_run.deadline = False, None
            runs_by_key[decision.agent_id, decision.cause] = skipped_run
            new_runs.append(skipped_run)
        skipped_run.skipped_count += 1
        decision.run = skipped_run
    update_rows(list(existing_runs), "skipped_count")
    insert_rows(new_runs)
    enqueue_run_notifications(organization_id, new_runs)
    update_schedule_alerts(
        decision.run
        for decision in skipped_decisions
        if decision.run and decision.trigger == TriggerKind.SCHEDULE
    )


def _lock_unstarted_runs(triggers: Sequence[Trigger]) -> dict[CoalescingKey, Run]:
    """Lock and return the runs that triggers can coalesce into, so that no worker starts them."""
    if not (keys := {key for trigger in triggers if (key := trigger.coalescing_key)}):
        return {}
    rows = queries.LOCK_COALESCING_RUNS.fetch_rows(
        agent_ids=[agent_id for agent_id, _, _ in keys],
        subjects=[subject for _, _, subject in keys],
    )
    sorted_runs = sorted((run for (run,) in rows), key=lambda run: run.created_at)
    return {
        (run.agent_id, run.trigger == TriggerKind.SCHEDULE, run.subject): run for run in sorted_runs
    }


def _format_fired_reason(trigger: Trigger) -> str:
    if trigger.retry_of:
        return f"{trigger.sender} retried a skipped trigger."
    if trigger.fire_time:
        return "The schedule was due."
    action_text = f"sent {trigger.event_type}" if trigger.event_type else "requested a run"
    delay_text = (
        f" The run waits {trigger.delay_seconds:,} s to coalesce triggers with the same subject."
        if trigger.delay_seconds
        else ""
    )
    return f"{trigger.sender} {action_text}.{delay_text}"

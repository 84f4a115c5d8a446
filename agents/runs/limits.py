"""Applies the plan's and the agents' limits to new runs, which start, queue or are rejected."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property
from uuid import UUID

from django.db.models import BooleanField, Count, ExpressionWrapper, F, Q
from django.utils import timezone

from agents import queries
from agents.models import Overflow, QueueState, Run, RunQueue
from agents.runs.permits import get_hourly_reserve, request_permits
from agents.runs.queues import (
    MAX_QUEUE_LENGTH,
    REASONS_BY_STATE,
    AgentQueue,
    count_subject_runs,
    load_queues,
    save_queues,
)
from agents.runs.semaphores import Semaphores, list_hourly_runs, list_permit_holders
from billing.models import Plan
from common.db.statements import execute_statement

CONCURRENCY_RETRY_AFTER_SECONDS = 5
OVERFLOW_ADVICE = "To queue such triggers, set the agent's overflow to queue."


class PlanLimit(StrEnum):
    HOURLY = "max_runs_per_hour"
    CONCURRENCY = "max_concurrent_runs"


@dataclass(frozen=True)
class AdmissionRejection:
    cause: str
    reason: str
    retry_after: int


def describe_plan_limit(plan: Plan, limit: PlanLimit) -> str:
    if limit == PlanLimit.HOURLY:
        return f"The plan's hourly limit is reached ({plan.max_runs_per_hour:,} per hour)."
    return f"The plan's concurrency limit is reached ({plan.max_concurrent_runs:,} at once)."


class Limiter:
    """Decides the new, unsaved `runs` of one batch in memory, in the order of the calls.

    Call `check_run` or `check_replay` for each run, and then `save_admissions`. The caller saves
    the runs.
    """

    def __init__(self, semaphores: Semaphores, plan: Plan, runs: Sequence[Run]) -> None:
        self._semaphores, self._plan, self._now = semaphores, plan, timezone.now()
        self._organization_id = semaphores.organization_id
        self._queues = load_queues(self._organization_id, {run.agent_id for run in runs})
        self._subject_counts = count_subject_runs(
            {
                (run.agent_id, run.subject): limit
                for run in runs
                if run.subject and (limit := self._queues[run.agent_id].subject_limit)
            }
        )
        [(reserved_count,)] = execute_statement(
            queries.COUNT_RESERVED_PERMITS,
            organization_id=self._organization_id,
            now=self._now,
            limit=plan.max_concurrent_runs,
        )
        capacity = semaphores.read_capacity(plan)
        # A permit is released just after the commit. Repair to avoid rejections in between.
        is_tight = min(capacity.permits - reserved_count, capacity.hourly_runs) < len(runs)
        if is_tight and semaphores.repair_sets():
            capacity = semaphores.read_capacity(plan)
        self._hourly_retry_after = capacity.hourly_retry_after
        self._remaining = {
            PlanLimit.HOURLY: capacity.hourly_runs,
            PlanLimit.CONCURRENCY: capacity.permits - reserved_count,
        }
        self._admitted_runs: list[Run] = []
        self._modified_queues: dict[UUID, AgentQueue] = {}
        self._accepted_counts = {limit: Counter[UUID]() for limit in PlanLimit}
        """The runs of this batch that need capacity now, by limit and agent."""
        self._usage: dict[PlanLimit, dict[UUID, tuple[int, int]]] = {}
        self._due_counts: dict[tuple[UUID, int], tuple[int, int]] = {}

    def check_run(self, run: Run, *, always_queue: bool = False) -> AdmissionRejection | None:
        """Admit `run` or add it to its agent's queue, or else return the rejection."""
        queue, is_delayed = self._queues[run.agent_id], not run.has_permit
        may_overflow = always_queue or queue.overflow == Overflow.QUEUE
        subject_key = (run.agent_id, run.subject)
        has_subject_limit = subject_key in self._subject_counts
        is_blocked = has_subject_limit and self._subject_counts[subject_key] == queue.subject_limit
        is_agent_limited = is_blocked or self._is_at_run_limit(queue)
        needs_permit = not (is_delayed or is_agent_limited)
        limits = list(PlanLimit) if needs_permit else [PlanLimit.HOURLY]
        reached_limits = [limit for limit in limits if self._remaining[limit] <= 0]
        for limit in () if may_overflow else reached_limits:
            if self._count_usage_without_backlogs(limit, queue) >= getattr(self._plan, limit):
                return self._build_rejection(limit, OVERFLOW_ADVICE)

        is_in_reserve = self._remaining[PlanLimit.HOURLY] <= get_hourly_reserve(self._plan)
        if (
            queue.row.length
            or is_agent_limited
            or reached_limits
            or (may_overflow and is_in_reserve)
            or (is_delayed and (may_overflow or queue.run_limit or has_subject_limit))
        ):
            if queue.row.length >= MAX_QUEUE_LENGTH and not always_queue:
                reason = f"The agent's queue is full ({MAX_QUEUE_LENGTH:,} runs)."
                return AdmissionRejection("queue_full", reason, CONCURRENCY_RETRY_AFTER_SECONDS)
            self._enqueue_run(run, QueueState.BLOCKED if is_blocked else QueueState.READY)
        else:
            self._admit_run(run)
            if may_overflow and not queue.is_stored:
                self._modified_queues[run.agent_id] = queue  # See `_backlog_flags`.
        if has_subject_limit and not is_blocked:
            self._subject_counts[subject_key] += 1
        for limit in limits if needs_permit or run.admitted_at else ():
            self._remaining[limit] -= 1
            self._accepted_counts[limit][run.agent_id] += 1
        return None

    def check_replay(self, replay: Run) -> AdmissionRejection | None:
        """Admit `replay` regardless of its agent's limits, or return the rejection.

        If backlogs hold the plan's permits, the replay waits for one like a resumed run.
        """
        if self._remaining[PlanLimit.HOURLY] <= 0:
            return self._build_rejection(PlanLimit.HOURLY)
        if self._remaining[PlanLimit.CONCURRENCY] <= 0:
            usage = self._count_usage_without_backlogs(PlanLimit.CONCURRENCY, None)
            if usage >= self._plan.max_concurrent_runs:
                return self._build_rejection(PlanLimit.CONCURRENCY)
            replay.has_permit = False
            request_permits(self._organization_id)
        self._admit_run(replay)
        return None

    def save_admissions(self) -> None:
        self._semaphores.acquire(self._admitted_runs)
        save_queues(self._modified_queues.values())
        if any(queue.row.length for queue in self._modified_queues.values()):
            request_permits(self._organization_id)

    def _admit_run(self, run: Run) -> None:
        run.admitted_at = run.created_at
        run.queue_state = QueueState.ADMITTED if run.subject else ""
        self._admitted_runs.append(run)

    def _enqueue_run(self, run: Run, state: QueueState) -> None:
        run.has_permit, run.queue_state, run.reason = False, state, REASONS_BY_STATE[state]
        queue = self._modified_queues[run.agent_id] = self._queues[run.agent_id]
        queue.add_runs()

    def _build_rejection(self, limit: PlanLimit, advice: str = "") -> AdmissionRejection:
        is_hourly = limit == PlanLimit.HOURLY
        retry_after = self._hourly_retry_after if is_hourly else CONCURRENCY_RETRY_AFTER_SECONDS
        reason = f"{describe_plan_limit(self._plan, limit)} {advice}".rstrip()
        return AdmissionRejection(limit.value, reason, retry_after)

    def _is_at_run_limit(self, queue: AgentQueue) -> bool:
        if not queue.run_limit:
            return False
        agent_id = queue.row.agent_id
        accepted_count = self._accepted_counts[PlanLimit.CONCURRENCY][agent_id]
        stored_count = sum(self._count_due_runs(agent_id, queue.run_limit))
        return stored_count + accepted_count >= queue.run_limit

    def _count_due_runs(self, agent_id: UUID, limit: int) -> tuple[int, int]:
        """Count the agent's stored runs that hold a permit, and up to `limit` that need one."""
        if (agent_id, limit) not in self._due_counts:
            [self._due_counts[agent_id, limit]] = execute_statement(
                queries.COUNT_AGENT_DUE_RUNS,
                organization_id=self._organization_id,
                agent_id=agent_id,
                now=self._now,
                limit=limit,
            )
        return self._due_counts[agent_id, limit]

    def _count_usage_without_backlogs(self, limit: PlanLimit, queue: AgentQueue | None) -> int:
        """Return the usage of `limit` that can cause a trigger for `queue` to be skipped.

        It excludes the runs of other agents that are, were or could have been in a backlog.
        """
        maximum: int = getattr(self._plan, limit)
        if limit == PlanLimit.HOURLY and not (self._backlog_flags or self._modified_queues):
            return maximum
        if limit not in self._usage:
            self._usage[limit] = self._load_usage(limit)
        own_id = queue.row.agent_id if queue else None
        usage = sum(
            total_count if agent_id == own_id else direct_count
            for agent_id, (total_count, direct_count) in self._usage[limit].items()
            if agent_id == own_id or not self._has_backlog(agent_id)
        ) + sum(
            count
            for agent_id, count in self._accepted_counts[limit].items()
            if agent_id == own_id or not self._has_backlog(agent_id)
        )
        if own_id and usage < maximum:
            usage += self._count_due_runs(own_id, maximum)[1]
        return usage

    def _load_usage(self, limit: PlanLimit) -> dict[UUID, tuple[int, int]]:
        """Count by agent the runs that use `limit`: all of them, and those in no backlog."""
        # An agent with default settings has no backlog, even if another has delayed its runs.
        has_default_settings = Q(
            version__overflow=Overflow.SKIP,
            version__max_concurrent_runs=None,
            version__max_concurrent_runs_per_subject=None,
        )
        is_direct = Q(admitted_at=F("created_at")) | Q(has_default_settings, parent=None)
        list_runs = list_hourly_runs if limit == PlanLimit.HOURLY else list_permit_holders
        counts = (
            list_runs(self._organization_id)
            .values_list("agent")
            .annotate(
                total_count=Count("*"),
                direct_count=Count("id", filter=is_direct),
            )
        )
        return {agent_id: (total, direct) for agent_id, total, direct in counts}

    def _has_backlog(self, agent_id: UUID) -> bool:
        if queue := self._queues.get(agent_id):
            has_limit = bool(queue.run_limit or queue.subject_limit)
            return queue.overflow == Overflow.QUEUE or (has_limit and queue.row.length > 0)
        return self._backlog_flags.get(agent_id, False)

    @cached_property
    def _backlog_flags(self) -> dict[UUID, bool]:
        """For each agent with a stored queue, whether its own settings let it have a backlog."""
        queues = RunQueue.objects.filter(organization=self._organization_id)
        has_limit = Q(agent__version__max_concurrent_runs__gt=0) | Q(
            agent__version__max_concurrent_runs_per_subject__gt=0
        )
        has_backlog = Q(agent__version__overflow=Overflow.QUEUE) | Q(has_limit, length__gt=0)
        flags = queues.values_list("agent", ExpressionWrapper(has_backlog, BooleanField()))
        return {id: bool(flag) for id, flag in flags}

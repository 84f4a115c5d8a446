"""Grants concurrency permits to the runs in the agents' queues.

A resumed run, or a delayed run that has become due, is pending: it is queued and has no permit.
`grant_permits` first moves it to the front of its agent's queue.
"""

import heapq
from collections import Counter, deque
from collections.abc import Iterator
from datetime import timedelta
from functools import cached_property
from uuid import UUID

from django.db import transaction
from django.db.models import Exists, OuterRef
from django.utils import timezone

from agents import queries
from agents.models import Agent, QueueState, Run
from agents.runs.policy import RunPolicy
from agents.runs.queues import (
    AgentQueue,
    apply_subject_limit,
    enqueue_pending_runs,
    load_queues,
    remove_ended_runs,
    save_queues,
)
from agents.runs.restore_hold import get_restore_hold
from agents.runs.semaphores import Semaphores, build_permit_id, lock_semaphores, release_permit
from agents.runs.wakeups import send_after_commit, wake_workers
from billing.accounts import get_exhausted_limit
from billing.models import Account, Plan
from common.db.statements import execute_statement

HOURLY_RESERVE_DIVISOR = 10
RECENT_ACTIVITY_PERIOD = timedelta(days=7)

_requested_organization_ids: set[UUID] = set()


def release_permit_on_commit(run: Run) -> None:
    """After the commit, release the permit of `run` and grant permits to queued runs."""
    permit_id = build_permit_id(run.id, run.wait_count)

    def release_and_grant() -> None:
        release_permit(run.organization_id, permit_id)
        [(has_queued_runs,)] = execute_statement(
            queries.HAS_RUNS_WITHOUT_PERMIT, organization_id=run.organization_id, now=timezone.now()
        )
        if has_queued_runs:
            request_permits(run.organization_id)

    send_after_commit(release_and_grant)


def request_permits(organization_id: UUID) -> None:
    """Call `grant_permits` in the background after the commit. A burst of requests shares calls."""

    def grant_if_requested() -> None:
        try:
            _requested_organization_ids.remove(organization_id)
        except KeyError:  # Another call started after this request was committed.
            return
        grant_permits(organization_id)

    transaction.on_commit(lambda: _requested_organization_ids.add(organization_id))
    send_after_commit(grant_if_requested)


def grant_all_permits() -> None:
    rows = execute_statement(queries.SELECT_ORGANIZATIONS_WITH_QUEUES, now=timezone.now())
    for (organization_id,) in rows:
        grant_permits(organization_id)


def grant_permits(organization_id: UUID) -> None:
    policy = RunPolicy(organization_id)
    if not policy.account or get_restore_hold():
        return
    with lock_semaphores(organization_id) as semaphores:
        PermitDispatcher(semaphores, policy, policy.account).grant_permits()


def get_hourly_reserve(plan: Plan) -> int:
    """Return the part of the hourly limit that a long queue leaves to other agents."""
    return plan.max_runs_per_hour // HOURLY_RESERVE_DIVISOR


def is_held_by_hourly_limit(queue: AgentQueue, plan: Plan, remaining_count: int) -> bool:
    """Return True if `queue` may start no run while `remaining_count` remain in this hour.

    The reserve applies to a queue that would exhaust it, if another agent has run recently.
    """
    if remaining_count <= 0:
        return True
    if remaining_count > get_hourly_reserve(plan) or queue.row.length <= remaining_count:
        return False
    recent_runs = Run.objects.filter(
        agent=OuterRef("id"), created_at__gt=timezone.now() - RECENT_ACTIVITY_PERIOD
    )
    agents = Agent.objects.filter(project__organization=queue.row.organization_id, enabled=True)
    return agents.exclude(id=queue.row.agent_id).filter(Exists(recent_runs)).exists()


class PermitDispatcher:
    """Distributes an organization's free permits. Its cost is independent of the queue lengths."""

    def __init__(self, semaphores: Semaphores, policy: RunPolicy, account: Account) -> None:
        self._semaphores, self._policy, self._account = semaphores, policy, account
        self._organization_id, self._now = semaphores.organization_id, timezone.now()
        # Count before `remove_ended_runs`, so that the successor of a run whose permit counts as
        # free is unblocked in time to compete for it.
        rows = execute_statement(queries.COUNT_PERMITS, organization_id=self._organization_id)
        self._free_count = account.plan.max_concurrent_runs - sum(total for _, total, _ in rows)
        self._active_counts = Counter({agent_id: count for agent_id, _, count in rows})
        self._admitted_count = 0

    def grant_permits(self) -> None:
        pending_counts = enqueue_pending_runs(self._organization_id, self._now)
        rows = execute_statement(
            queries.SELECT_NONEMPTY_QUEUES, organization_id=self._organization_id
        )
        queues = load_queues(self._organization_id, {id for (id,) in rows} | pending_counts.keys())
        initial_states = {id: dict(vars(queue.row)) for id, queue in queues.items()}
        for agent_id, count in pending_counts.items():
            queues[agent_id].add_runs(count)
        remove_ended_runs(self._organization_id, queues)
        current_queues = [queue for queue in queues.values() if apply_subject_limit(queue)]
        if runs := list(self._select_runs(current_queues)):
            self._save_grants(runs)
        save_queues(
            [queue for id, queue in queues.items() if vars(queue.row) != initial_states[id]]
        )

    def _select_runs(self, queues: list[AgentQueue]) -> Iterator[Run]:
        """Yield the runs to grant, preferring fewer active runs, then an older last grant."""
        candidates = self._load_candidates(queues)
        queues_by_agent = {queue.row.agent_id: queue for queue in queues}
        heap = sorted(self._build_priority(queues_by_agent[id]) for id in candidates)
        while heap and self._free_count > 0:
            agent_id = heapq.heappop(heap)[-1]
            queue, run = queues_by_agent[agent_id], candidates[agent_id].popleft()
            is_new = run.queue_state == QueueState.READY
            if is_new and not self._may_admit_run(queue):
                continue
            self._admitted_count += is_new
            self._free_count -= 1
            self._active_counts[agent_id] += 1
            queue.row.length -= 1
            queue.row.last_granted_at = timezone.now()
            yield run
            if candidates[agent_id] and self._count_grantable_runs(queue):
                heapq.heappush(heap, self._build_priority(queue))

    def _build_priority(self, queue: AgentQueue) -> tuple[int, float, int, UUID]:
        row = queue.row
        last_granted_at = row.last_granted_at.timestamp() if row.last_granted_at else 0
        return self._active_counts[row.agent_id], last_granted_at, row.length, row.agent_id

    def _count_grantable_runs(self, queue: AgentQueue) -> int:
        count = min(self._free_count, queue.row.length)
        if queue.run_limit:
            count = min(count, queue.run_limit - self._active_counts[queue.row.agent_id])
        return max(count, 0)

    def _load_candidates(self, queues: list[AgentQueue]) -> dict[UUID, deque[Run]]:
        """Lock and return the first due runs of each queue, up to the first that is locked."""
        limits = {
            queue.row.agent_id: count
            for queue in queues
            if (count := self._count_grantable_runs(queue))
        }
        if not limits:
            return {}
        candidates: dict[UUID, deque[Run]] = {}
        stalled_agent_ids = set()
        for agent_id, id, state, wait_count, is_locked in execute_statement(
            queries.LOCK_QUEUE_HEADS,
            agent_ids=list(limits),
            limits=list(limits.values()),
            now=self._now,
        ):
            if not is_locked:
                stalled_agent_ids.add(agent_id)
            elif agent_id not in stalled_agent_ids:
                run = Run(id=id, queue_state=state, wait_count=wait_count, has_permit=True)
                candidates.setdefault(agent_id, deque()).append(run)
        return candidates

    def _may_admit_run(self, queue: AgentQueue) -> bool:
        if queue.is_archived or self._policy.get_block_reason(queue.row.agent_id):
            return False
        remaining_count = self._hourly_capacity - self._admitted_count
        return not is_held_by_hourly_limit(queue, self._account.plan, remaining_count)

    @cached_property
    def _hourly_capacity(self) -> int:
        """The number of new runs that may start. It is 0 while a monthly limit is exhausted."""
        if get_exhausted_limit(self._account):
            return 0
        return self._semaphores.read_capacity(self._account.plan).hourly_runs

    def _save_grants(self, runs: list[Run]) -> None:
        self._semaphores.acquire(
            [run for run in runs if run.queue_state == QueueState.READY],
            [run for run in runs if run.queue_state == QueueState.RESUMING],
        )
        execute_statement(queries.GRANT_PERMITS, run_ids=[run.id for run in runs], now=self._now)
        wake_workers(len(runs))

"""Maintains the agents' queues. Every write requires the organization's admission lock.

A run with a subject has a `queue_state` for its whole life. Ending a run does not clear it, so
the ended runs that still have one are a durable list of the subjects to unblock.

These functions skip locked runs, because they cannot lock runs in id order. A tick retries them.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime
from uuid import UUID

from django.db.models import Q, QuerySet

from agents import queries
from agents.models import Overflow, QueueState, Run, RunQueue
from agents.models.runs import IN_QUEUE_STATES, NONTERMINAL_STATUSES, UNADMITTED_STATES
from common.db.bulk import update_rows
from common.db.statements import execute_statement

MAX_QUEUE_LENGTH = 200_000
STOP_BATCH_SIZE = 500
REASONS_BY_STATE = {
    QueueState.BLOCKED: "Queued behind an earlier run with the same subject.",
    QueueState.READY: "Queued until the concurrency and hourly limits allow it to start.",
}

SubjectKey = tuple[UUID, str]
"""An agent id and a subject."""


@dataclass
class AgentQueue:
    """An agent's queue, with the limits of its current version."""

    row: RunQueue
    run_limit: int | None
    subject_limit: int | None
    overflow: Overflow
    is_archived: bool
    is_stored: bool

    def add_runs(self, count: int = 1) -> None:
        if not self.row.length:
            self.row.subject_limit, self.row.is_stale = self.subject_limit, False
        self.row.is_stale |= self.row.subject_limit != self.subject_limit
        self.row.length += count


def load_queues(organization_id: UUID, agent_ids: Iterable[UUID]) -> dict[UUID, AgentQueue]:
    """Return the queues of `agent_ids`. An agent that has no stored queue gets an unsaved one."""
    queues = {}
    for agent_id, run_limit, subject_limit, overflow, is_archived, *state in execute_statement(
        queries.SELECT_AGENT_QUEUES, agent_ids=list(agent_ids)
    ):
        row = RunQueue(agent_id=agent_id, organization_id=organization_id)
        if is_stored := state[0] is not None:
            row.length, row.last_granted_at, row.subject_limit, row.is_stale = state
        queues[agent_id] = AgentQueue(
            row, run_limit, subject_limit, Overflow(overflow), is_archived, is_stored
        )
    return queues


def save_queues(queues: Collection[AgentQueue]) -> None:
    stored_rows = [queue.row for queue in queues if queue.is_stored]
    update_rows(stored_rows, "length", "last_granted_at", "subject_limit", "is_stale")
    RunQueue.objects.bulk_create([queue.row for queue in queues if not queue.is_stored])


def list_runs_to_stop(runs: QuerySet[Run], batch_size: int | None = None) -> list[Run]:
    """Return the nonterminal `runs`, but at most `batch_size` of those that are not admitted.

    Ending a long queue takes minutes, which must not block a request or a periodic task.
    """
    runs = runs.filter(status__in=NONTERMINAL_STATUSES).only("status")
    is_unadmitted = Q(queue_state__in=UNADMITTED_STATES)
    return [
        *runs.exclude(is_unadmitted),
        *runs.filter(is_unadmitted)[: batch_size or STOP_BATCH_SIZE],
    ]


def enqueue_pending_runs(organization_id: UUID, now: datetime) -> dict[UUID, int]:
    """Move the admitted runs that need a permit to their queues, and return the count by agent."""
    return dict(
        execute_statement(queries.ENQUEUE_PENDING_RUNS, organization_id=organization_id, now=now)
    )


def remove_ended_runs(organization_id: UUID, queues: Mapping[UUID, AgentQueue]) -> None:
    """Unblock the successors of ended runs, and clear the `queue_state` of the ended runs.

    `queues` must contain each nonempty queue of the organization.
    """
    ended_runs = execute_statement(queries.SELECT_ENDED_QUEUE_RUNS, organization_id=organization_id)
    if not ended_runs:
        return
    unfinished_subjects = _unblock_subjects(
        {
            (agent_id, subject): limit
            for _, agent_id, subject in ended_runs
            if subject and agent_id in queues and (limit := queues[agent_id].subject_limit)
        }
    )
    run_ids = [
        id for id, agent_id, subject in ended_runs if (agent_id, subject) not in unfinished_subjects
    ]
    cleared_runs = execute_statement(queries.CLEAR_QUEUE_STATES, run_ids=run_ids)
    removed_counts = Counter(agent for agent, state in cleared_runs if state in IN_QUEUE_STATES)
    for agent_id, count in removed_counts.items():
        queues[agent_id].row.length -= count


def apply_subject_limit(queue: AgentQueue) -> bool:
    """Recompute the blocked runs if the per-subject limit changed. Return True if up to date."""
    row = queue.row
    if row.is_stale or row.subject_limit != queue.subject_limit:
        changes = execute_statement(
            queries.SELECT_SUBJECT_STATE_CHANGES, agent_id=row.agent_id, limit=queue.subject_limit
        )
        updated_count = sum(
            len(_set_queue_state([id for id, new_state in changes if new_state == state], state))
            for state in REASONS_BY_STATE
        )
        row.subject_limit, row.is_stale = queue.subject_limit, updated_count < len(changes)
    return not row.is_stale


def count_subject_runs(limits: Mapping[SubjectKey, int]) -> dict[SubjectKey, int]:
    """Return the number of unfinished runs of each subject, counting at most up to its limit.

    A subject that has a blocked run counts as full, so that a new run cannot overtake that run.
    """
    if not limits:
        return {}
    rows = execute_statement(queries.COUNT_SUBJECT_RUNS, **_build_subject_arrays(limits))
    return {(agent_id, subject): count for agent_id, subject, count in rows}


def _unblock_subjects(limits: Mapping[SubjectKey, int]) -> set[SubjectKey]:
    """Unblock the oldest runs of each subject, up to its limit.

    Return the subjects that have a run that could not be updated.
    """
    if not limits:
        return set()
    rows = execute_statement(queries.SELECT_RUNS_TO_UNBLOCK, **_build_subject_arrays(limits))
    updated_ids = _set_queue_state([id for id, _, _ in rows], QueueState.READY)
    return {(agent_id, subject) for id, agent_id, subject in rows if id not in updated_ids}


def _set_queue_state(run_ids: list[UUID], state: QueueState) -> set[UUID]:
    """Set the `state` of the runs that are neither locked nor ended, and return their ids."""
    if not run_ids:
        return set()
    rows = execute_statement(
        queries.UPDATE_QUEUE_STATES,
        run_ids=run_ids,
        state=state.value,
        reason=REASONS_BY_STATE[state],
    )
    return {id for (id,) in rows}


def _build_subject_arrays(limits: Mapping[SubjectKey, int]) -> dict[str, list[object]]:
    return {
        "agent_ids": [agent_id for agent_id, _ in limits],
        "subjects": [subject for _, subject in limits],
        "limits": list(limits.values()),
    }

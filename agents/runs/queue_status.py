"""Reports the position of a queued run, and the limit that currently keeps it from starting."""

from contextlib import suppress
from dataclasses import dataclass

from django.utils import timezone
from redis import RedisError

from agents import queries
from agents.models import QueueState, Run, Status
from agents.models.runs import IN_QUEUE_STATES
from agents.runs.limits import PlanLimit, describe_plan_limit
from agents.runs.permits import is_held_by_hourly_limit
from agents.runs.policy import RunPolicy
from agents.runs.queues import AgentQueue, load_queues
from agents.runs.semaphores import list_permit_holders, read_capacity
from billing.accounts import get_exhausted_limit
from billing.models import Plan
from common.db.statements import execute_statement


@dataclass(frozen=True)
class QueueStatus:
    position: int
    """1 for the first run in its agent's queue."""
    cause: str
    reason: str


def get_queue_status(run: Run) -> QueueStatus | None:
    """Return the current status of `run` in its agent's queue, or None if it is not in it."""
    if run.status != Status.QUEUED or run.queue_state not in IN_QUEUE_STATES:
        return None
    rows = execute_statement(queries.SELECT_QUEUE_POSITION, run_id=run.id)
    if not rows or rows[0][0] not in IN_QUEUE_STATES:  # It left the queue after `run` was read.
        return None
    [(state, position)] = rows
    queue = load_queues(run.organization_id, [run.agent_id])[run.agent_id]
    return QueueStatus(position, *_get_cause(run, QueueState(state), queue))


def _get_cause(run: Run, state: QueueState, queue: AgentQueue) -> tuple[str, str]:
    """Return the code and the description of the longest-lasting obstacle to starting `run`."""
    policy, is_new = RunPolicy(run.organization_id), state != QueueState.RESUMING
    if block_reason := policy.get_admission_block_reason(run.agent_id):
        return block_reason.cause, block_reason.reason
    assert policy.account
    plan = policy.account.plan
    if is_new and (exhausted_limit := get_exhausted_limit(policy.account)):
        return exhausted_limit.code, exhausted_limit.reason
    if state == QueueState.BLOCKED and queue.subject_limit:
        return "subject_concurrency", (
            "The agent's concurrency limit for this run's subject is reached "
            f"({queue.subject_limit:,} at once)."
        )
    if run.due_at > timezone.now():
        return "coalescing", "The run is coalescing triggers with the same subject."
    if is_new and (reason := _describe_hourly_hold(queue, plan)):
        return PlanLimit.HOURLY.value, reason
    holders = list_permit_holders(run.organization_id)
    own_holders = holders.filter(agent=run.agent_id, replay_of=None)
    if queue.run_limit and own_holders.count() >= queue.run_limit:
        reason = f"The agent's concurrency limit is reached ({queue.run_limit:,} at once)."
        return "agent_concurrency", reason
    if holders.count() >= plan.max_concurrent_runs:
        return PlanLimit.CONCURRENCY.value, describe_plan_limit(plan, PlanLimit.CONCURRENCY)
    return "queue_order", "Queued runs are starting in arrival order."


def _describe_hourly_hold(queue: AgentQueue, plan: Plan) -> str | None:
    with suppress(RedisError):  # A run stays readable during an outage.
        capacity = read_capacity(queue.row.organization_id, plan)
        if capacity and capacity.hourly_runs <= 0:
            return describe_plan_limit(plan, PlanLimit.HOURLY)
        if capacity and is_held_by_hourly_limit(queue, plan, capacity.hourly_runs):
            return (
                f"The rest of the plan's hourly limit ({plan.max_runs_per_hour:,} per hour) is "
                "reserved for other agents."
            )
    return None

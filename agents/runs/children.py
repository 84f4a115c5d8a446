"""Starts child runs, and propagates the end of a run to its parent and its children.

A run's last transaction locks no other run. It sets `needs_propagation`, and the propagation
follows after the commit, or on the next tick if the process dies first.
"""

from functools import partial
from typing import Any
from uuid import UUID

from agents.models import Agent, Decision, Run, Status, TriggerKind, Wait
from agents.models.runs import IS_UNADMITTED_CHILD
from agents.runs.admission import Trigger, decide_triggers
from agents.runs.finalization import TerminalState, finalize_runs
from agents.runs.waits import resolve_waits
from agents.runs.wakeups import send_after_commit
from billing.accounts import get_exhausted_limit
from billing.models import Account

MAX_CHILDREN = 10_000
PROPAGATION_BATCH_SIZE = 100
PARENT_ENDED_STATE = TerminalState(Status.CANCELED, "parent_ended", "The parent run ended.")


def start_child_run(parent: Run, agent: Agent, input: Any) -> Decision:
    """Submit a trigger for `agent` that, if it fires, starts a child of `parent`.

    The caller must hold the admission lock, and then the lock of `parent`.
    """
    trigger = Trigger(
        agent,
        TriggerKind.AGENT,
        parent.agent.name,
        input,
        depth=parent.depth + 1,
        parent=parent,
        always_queue=True,
    )
    [decision] = decide_triggers(parent.organization_id, [trigger])
    if decision.run:
        parent.child_count += 1
        parent.save(update_fields=["child_count"])
    return decision


def propagate_after_commit(run_id: UUID, **_: object) -> None:
    send_after_commit(partial(_propagate_run_end, run_id))


def propagate_run_ends() -> bool:
    """Propagate a batch of the ends that are still pending. Return True if more may remain."""
    runs = Run.objects.filter(needs_propagation=True).order_by("finished_at")
    run_ids = list(runs.values_list("id", flat=True)[:PROPAGATION_BATCH_SIZE])
    for run_id in run_ids:
        _propagate_run_end(run_id)
    return len(run_ids) == PROPAGATION_BATCH_SIZE


def halt_children_past_monthly_limits() -> None:
    """Halt the children that a monthly limit would keep queued, so that their parents resume."""
    children = Run.objects.filter(IS_UNADMITTED_CHILD)
    accounts = Account.objects.filter(organization__in=children.values("organization"))
    for account in accounts.select_related("plan"):
        if limit := get_exhausted_limit(account):
            halted_state = TerminalState(Status.HALTED, limit.code, limit.reason)
            finalize_runs(children.filter(organization=account.pk), halted_state)


def _propagate_run_end(run_id: UUID) -> None:
    """Resolve the parent's wait and cancel the unfinished children. This is idempotent."""
    pending_runs = Run.objects.filter(id=run_id, needs_propagation=True)
    run = pending_runs.select_related("agent").defer("input", "log", "checkpoint").first()
    if run is None:
        return
    if wait := Wait.objects.filter(child=run).only("run").first():
        resolve_waits({wait: _build_call_result(run)})
    if run.child_count:
        finalize_runs(Run.objects.filter(parent=run), PARENT_ENDED_STATE)
    pending_runs.update(needs_propagation=False)


def _build_call_result(child: Run) -> dict[str, Any]:
    """Return the parent's step result. It is a copy, so retention may then remove the original."""
    name = child.agent.name
    fields = {"run": str(child.id), "name": name, "status": child.status}
    if child.status == Status.SUCCEEDED:
        return fields | {"result": child.result}
    error = f"The child run {child.id} of “{name}” ended with the status {child.status}."
    return fields | {"cause": child.cause, "error": f"{error} {child.reason}".rstrip()}

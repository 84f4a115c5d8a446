"""Checks of concurrent steps, waits, queues and child runs."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import combinations, pairwise
from uuid import UUID

from agents.models import Run, Status, Wait
from benchmarks.drill.checks.evidence import DrillRecords, count_peak_attempts, list_own_steps
from benchmarks.drill.program import WAIT_SECONDS, parse_script


def check_call_paths(records: DrillRecords) -> Iterator[str]:
    """Check that each call has at most one result, and that the calls of `main` are in order."""
    for run in records.runs:
        steps = [step for step in run.steps.all() if step.call is not None]
        for path, count in Counter(step.call_path for step in steps).items():
            if count > 1:
                yield f"Run {run.id} has {count} results for call {path}."
        calls = [step.call for step in steps if step.call is not None]
        if calls != sorted(calls):
            yield f"Run {run.id} journaled its calls in the order {calls}."


def check_waits(records: DrillRecords) -> Iterator[str]:
    """Check that no timer fired early and that no wait remains."""
    for wait in Wait.objects.all():
        state = "resolved" if wait.resolved_at else "unresolved"
        yield f"The {wait} at call {wait.call_path} remains, {state}."
    for run in records.runs:
        for step in list_own_steps(run):
            result = step.result or {}
            has_timer_fired = "slept_seconds" in result or result.get("event", True) is None
            if has_timer_fired and step.duration_ms < WAIT_SECONDS * 1000:
                yield f"Run {run.id}, {step}: the timer fired after {step.duration_ms} ms."


def check_agent_limits(records: DrillRecords) -> Iterator[str]:
    """Check that no agent exceeded its concurrency limit, and no queueing agent lost a trigger."""
    runs_by_agent = defaultdict[UUID, list[Run]](list)
    for run in records.runs:
        if not run.replay_of_id:
            runs_by_agent[run.agent_id].append(run)
    for agent_id, runs in runs_by_agent.items():
        limit, peak_count = runs[0].version.max_concurrent_runs, count_peak_attempts(runs)
        if limit and peak_count > limit:
            yield f"Agent {agent_id} had {peak_count} concurrent runs, with a limit of {limit}."
    for run in Run.objects.filter(status=Status.SKIPPED, version__overflow="queue"):
        yield f"Agent {run.agent_id} skipped {run.skipped_count} triggers: {run.reason}"


def check_subject_order(records: DrillRecords) -> Iterator[str]:
    """Check that the runs of one subject executed one at a time, in arrival order."""
    accepted_at = {
        UUID(api_call.response.json()["id"]): api_call.received_at
        for api_call in records.api_calls
        if api_call.kind == "job" and api_call.response.status_code == 202
    }
    runs_by_subject = defaultdict[tuple[UUID, str], list[Run]](list)
    for run in sorted(records.runs, key=lambda run: run.started_at or run.created_at):
        is_limited = run.version.max_concurrent_runs_per_subject and not run.replay_of_id
        if is_limited and run.subject and run.started_at:
            runs_by_subject[run.agent_id, run.subject].append(run)
    for runs in runs_by_subject.values():
        for first, second in pairwise(runs):
            if not (first.finished_at and second.started_at) or (
                second.started_at < first.finished_at
            ):
                yield f"Run {second.id} started before run {first.id} of its subject had ended."
        # Concurrent requests have no defined order, so compare with the time of the response.
        for first, second in combinations(runs, 2):
            if second.id in accepted_at and accepted_at[second.id] < first.created_at:
                yield f"Run {first.id} overtook run {second.id} of its subject."


def check_tree_ceilings(records: DrillRecords) -> Iterator[str]:
    """Check that no parent and its children together exceeded the parent's token ceiling."""
    for parent, children in _list_trees(records):
        tokens = parent.tokens + sum(child.tokens for child in children)
        if parent.version.max_tokens and tokens > parent.version.max_tokens:
            yield f"The tree of run {parent.id} used {tokens:,} tokens."


def check_child_runs(records: DrillRecords) -> Iterator[str]:
    """Check that each call started one child, got its outcome, and left no orphan."""
    for parent, children in _list_trees(records):
        children_by_key = {parse_script(child.input)[0]: child for child in children}
        if len(children_by_key) < len(children):
            yield f"Run {parent.id} started two children for one call."
        for step in list_own_steps(parent):
            if step.name == "agents_call" and step.call is not None:
                child = children_by_key.pop(step.request["input"]["key"], None)
                if not (child and _is_outcome_of(step.result, child)):
                    yield f"Run {parent.id}, {step}: {step.result} is not its child's outcome."
                elif child.status == Status.CANCELED:
                    yield f"Run {child.id} was canceled while its parent was waiting for it."
        if children_by_key and parent.status == Status.SUCCEEDED:
            yield f"Run {parent.id} succeeded without the results of {list(children_by_key)}."
        for child in children:
            if parent.finished_at and child.is_nonterminal:
                yield f"Run {child.id} is {child.status}, but its parent has ended."


def _is_outcome_of(result: dict[str, object], child: Run) -> bool:
    if child.status == Status.SUCCEEDED:
        return bool(result.get("result") == child.result)
    return child.status in str(result.get("error"))


def _list_trees(records: DrillRecords) -> list[tuple[Run, list[Run]]]:
    """Return each run that has children, with them. The drill's children have none of their own."""
    children = defaultdict[UUID | None, list[Run]](list)
    for run in records.runs:
        children[run.parent_id].append(run)
    return [(run, children[run.id]) for run in records.runs if run.id in children]

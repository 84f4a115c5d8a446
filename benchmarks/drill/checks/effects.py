"""Checks that each side effect occurred at most once and is recorded in the journal."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from uuid import UUID

from agents.models import AttemptOutcome, Run, Step, StepKind
from agents.runtime.external_steps import build_idempotency_key
from benchmarks.drill.checks.evidence import (
    STOPPED_STATUSES,
    DrillRecords,
    is_aborted,
    list_own_steps,
)
from benchmarks.drill.program import BRANCH_OPERATIONS, parse_script, summarize_result
from billing.models import Charge
from content.models import EventSource

CLEAN_OUTCOMES = (AttemptOutcome.ENDED, AttemptOutcome.SUSPENDED)


def check_internal_effects(records: DrillRecords) -> Iterator[str]:
    """Check that each document creation and agent start occurred once and matches a step."""
    observed = Counter(records.titles)
    observed.update(
        event.data["key"] for event in records.events if event.source == EventSource.AGENT
    )
    recorded = Counter[str]()
    for run in records.runs:
        recorded.update(
            {
                step.request.get("title") or step.request["input"]["key"]
                for step in _list_calls(run, "documents_create", "agents_start")
                if summarize_result(step.result) == "done"
            }
        )
    for label in observed | recorded:
        if observed[label] != recorded[label]:
            yield f"{label} happened {observed[label]} times, for {recorded[label]} runs."


def check_external_calls(records: DrillRecords) -> Iterator[str]:
    """Check that each endpoint call is unique, has a step, and was approved if gated."""
    received = Counter(
        request.headers["Idempotency-Key"] for request in records.endpoint_server.requests
    )
    for run in records.runs:
        steps = _list_calls(run, "http_open", "http_gated")
        if len({step.request["label"] for step in steps}) < len(steps):
            yield f"Run {run.id} has two steps for one call."
        approved = {each.call_path for each in run.interrupts.all() if each.approved}
        for step in steps:
            count, summary = (
                received.pop(build_idempotency_key(step), 0),
                summarize_result(step.result),
            )
            if count not in {"done": (1,), "unknown": (0, 1)}.get(summary, (0,)):
                yield f"Run {run.id}, {step}: received {count} times, with the result: {summary}"
            if count and step.name == "http_gated" and step.call_path not in approved:
                yield f"Run {run.id}, {step}: sent without approval."
    yield from (f"No step has the call with the key {key}." for key in received)


def check_charges(records: DrillRecords) -> Iterator[str]:
    """Check that no model call or attempt was charged twice and no recorded call was repeated."""
    charges = defaultdict[UUID, list[Charge]](list)
    for charge in records.charges:
        charges[charge.run_id].append(charge)
    for run in records.runs:
        attempts = 0 if run.replay_of_id else run.attempt_count
        if sum(not charge.model for charge in charges[run.id]) > attempts:
            yield f"Run {run.id} has more charges for sandbox time than attempts."
        # A charge has its reservation's timestamp, so duplicates come from the same reservation.
        calls = [(each.call_path, each.spent_at) for each in charges[run.id] if each.model]
        if len(set(calls)) < len(calls):
            yield f"Run {run.id} was charged twice for one model call."

    for key, runs in records.runs_by_key.items():
        served = records.model.served[key]
        model_charges = [charge for run in runs for charge in charges[run.id] if charge.model]
        exact = Counter(
            (charge.input_tokens, charge.output_tokens)
            for charge in model_charges
            if not charge.estimated
        )
        completed = Counter(
            (call.input_tokens, call.output_tokens) for call in served if not call.failed
        )
        # Each aborted attempt may have lost its concurrent calls, before or after they were sent.
        aborted_count = sum(
            attempt.outcome not in CLEAN_OUTCOMES for run in runs for attempt in run.attempts.all()
        )
        aborted_count += sum(
            run.status in STOPPED_STATUSES or run.cause == "crashes" for run in runs
        )
        aborted_count *= max(
            BRANCH_OPERATIONS.get(operation, []).count("model") or 1
            for operation in parse_script(runs[0].input)[1]
        )
        if exact - completed or len(model_charges) > len(served) + aborted_count:
            yield f"{key} was charged for calls that the model did not serve."
        if (completed - exact).total() > aborted_count:
            yield f"{key} was served replies that no charge or aborted attempt explains."


def _list_calls(run: Run, *names: str) -> list[Step]:
    steps = [step for step in list_own_steps(run) if not is_aborted(step)]
    return [step for step in steps if step.kind == StepKind.TOOL and step.name in names]

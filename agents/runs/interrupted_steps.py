"""Journals the steps whose attempt closed before they could commit.

An interrupted step is not the result of any call, so a resumed program executes it again. The
exception is a started external call, whose result is that its outcome is unknown.
"""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from datetime import datetime
from typing import Any
from uuid import UUID

from django.db import DataError, IntegrityError, transaction
from django.db.models import Max
from django.utils import timezone

from agents.models import Attempt, Run, Step, StepKind
from agents.runs.started_calls import take_unknown_outcomes
from billing.interrupted_calls import filter_unjournaled_charges
from billing.models import Charge, TokenReservation

log = logging.getLogger(__name__)


def measure_duration_ms(started_at: datetime) -> int:
    return max(round((timezone.now() - started_at).total_seconds() * 1000), 0)


def list_unfinished_activities(attempt: Attempt | None) -> list[dict[str, Any]]:
    """Return the published activities of `attempt`, except those of steps journaled since."""
    if not attempt or not attempt.activities:
        return []
    last_positions = dict(
        Step.objects.filter(
            run=attempt.run_id,
            position__gte=min(activity["position"] for activity in attempt.activities),
            call_path__in=[activity["call_path"] for activity in attempt.activities],
        ).values_list("call_path", "position")
    )
    return [
        activity
        for activity in attempt.activities
        if last_positions.get(activity["call_path"], -1) < activity["position"]
    ]


def record_interrupted_steps(
    run: Run, attempt: Attempt, reservations: Sequence[TokenReservation]
) -> None:
    """Journal each step that `attempt` had in progress, with the output that it last published.

    Call this with the run locked, after `reservations` have been settled.
    """
    activities = {each["call_path"]: each for each in list_unfinished_activities(attempt)}
    charges = list(filter_unjournaled_charges(run.id)) if run.tokens or reservations else []
    # For each call path, the last of these sources is the most complete.
    steps = [
        *(_build_model_step(run.id, each.call_path, each.spent_at) for each in charges),
        *(_build_model_step(run.id, each.call_path, each.created_at) for each in reservations),
        *(_build_step(run.id, each) for each in activities.values() if each["started_at"]),
        *(take_unknown_outcomes(run.id) if run.tool_calls else []),
    ]
    for path, step in {step.call_path: step for step in steps}.items():
        output = activities[path]["output"] if path in activities else ""
        _append_step(step, output, [charge for charge in charges if charge.call_path == path])


def complete_interrupted_step(step: Step, output: str) -> None:
    """Save the full request of `step` and the latest `output`, which only the worker has.

    Call this with the run locked, after its attempt has closed and before another can start.
    """
    later_steps = Step.objects.filter(run=step.run_id, position__gte=step.position)
    if not (recorded_step := later_steps.filter(call_path=step.call_path).last()):
        recorded_step = _build_model_step(step.run_id, step.call_path, step.started_at)
        recorded_step.kind, recorded_step.name = step.kind, step.name
        _append_step(recorded_step, "")
    if recorded_step.id and (recorded_step.result or {}).get("interrupted"):
        recorded_step.request, recorded_step.result["output"] = step.request, output
        with _skip_if_rejected():
            recorded_step.save(update_fields=["request", "result"])


def _build_model_step(run_id: UUID, call_path: str, started_at: datetime) -> Step:
    fields = {"kind": StepKind.MODEL, "name": "model", "request": {}}
    return Step(run_id=run_id, call_path=call_path, started_at=started_at, **fields)


def _build_step(run_id: UUID, activity: dict[str, Any]) -> Step:
    fields = {name: activity[name] for name in ("call_path", "kind", "name", "request")}
    return Step(run_id=run_id, started_at=datetime.fromisoformat(activity["started_at"]), **fields)


def _append_step(step: Step, output: str, charges: Sequence[Charge] = ()) -> None:
    journal = Step.objects.filter(run=step.run_id)
    step.position = journal.aggregate(last=Max("position", default=-1))["last"] + 1
    step.result = (step.result or {}) | {"interrupted": True, "output": output}
    step.duration_ms = measure_duration_ms(step.started_at)
    for charge in charges:
        step.tokens += charge.tokens
        step.credits += charge.credits
    # A started call must never be lost, or the resumed program would repeat it.
    with _skip_if_rejected() if step.call is None else nullcontext():
        step.save(force_insert=True)
        Charge.objects.filter(id__in=[each.id for each in charges]).update(position=step.position)


@contextmanager
def _skip_if_rejected() -> Iterator[None]:
    """The attempt must close even if it failed because Postgres rejects this step's content."""
    try:
        with transaction.atomic():
            yield
    except (DataError, IntegrityError) as error:
        log.warning("An interrupted step was not saved (%s).", type(error).__name__)

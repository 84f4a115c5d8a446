"""The tokens that customers were billed for, compared with those that the model served."""

import operator
from collections.abc import Iterator

from benchmarks.drill.checks.evidence import DrillRecords, list_own_steps
from benchmarks.drill.mock_services import ServedCall
from billing.models import Charge, MonthlyTotal, UsageRecord


def check_billed_tokens(records: DrillRecords) -> Iterator[str]:
    """Check that billed tokens do not exceed served tokens, except for cancellation estimates."""
    for organization_id, tenant in records.tenants.items():
        served = tenant.server.tokens_served
        estimated = records.sum_cancel_estimates(organization_id)
        totals = {
            "usage records": UsageRecord.objects.filter(organization=organization_id),
            "monthly totals": MonthlyTotal.objects.filter(organization=organization_id),
        }
        for name, rows in totals.items():
            if (billed := sum(row.tokens for row in rows) - estimated) > served:
                yield f"{tenant.name} has {billed:,} tokens in its {name}, for {served:,} served."

    for key, runs in records.runs_by_key.items():
        charges = [
            charge
            for run in runs
            for charge in records.model_charges[run.id]
            if charge not in records.cancel_estimates
        ]
        billed = sum(charge.tokens for charge in charges)
        served = sum(call.tokens for call in records.model.served[key])
        estimates = [charge for charge in charges if charge.estimated]
        if billed > served:
            yield f"{key} was billed {billed:,} tokens for {served:,} served."
        elif not _are_lower_bounds(estimates, records.model.served[key]):
            amounts = [charge.tokens for charge in estimates]
            yield f"{key} was billed the estimates {amounts}, which exceed every failed stream."


def check_lost_calls(records: DrillRecords) -> Iterator[str]:
    """Check that every served model call is recorded as a charge or as a lost call."""
    for key, runs in records.runs_by_key.items():
        served_count = sum(bool(call.input_tokens) for call in records.model.served[key])
        recorded_count = sum(
            len(records.model_charges[run.id]) + records.lost_call_counts[run.id] for run in runs
        )
        if recorded_count < served_count:
            yield f"{key} was served {served_count} calls, of which {recorded_count} are recorded."


def check_step_tokens(records: DrillRecords) -> Iterator[str]:
    """Check that each run's token count equals the sum over its steps and over its charges."""
    for run in records.runs:
        in_steps = sum(step.tokens for step in list_own_steps(run))
        in_charges = sum(charge.tokens for charge in records.model_charges[run.id])
        if not run.tokens == in_steps == in_charges:
            yield (
                f"Run {run.id} has {run.tokens:,} tokens: {in_steps:,} in its steps and "
                f"{in_charges:,} in its charges."
            )


def _are_lower_bounds(estimates: list[Charge], calls: list[ServedCall]) -> bool:
    """Return True if each estimate is at most the tokens served by a distinct failed stream."""
    failed_token_counts = sorted(
        (call.tokens for call in calls if call.failed and call.input_tokens), reverse=True
    )
    billed = sorted((charge.tokens for charge in estimates), reverse=True)
    return len(billed) <= len(failed_token_counts) and all(
        map(operator.le, billed, failed_token_counts, strict=False)
    )

"""Checks that no admission limit or ceiling was exceeded."""

from collections.abc import Iterator
from datetime import timedelta

from agents.models import StepKind
from benchmarks.drill.checks.evidence import (
    DrillRecords,
    count_peak_attempts,
    is_aborted,
    list_own_steps,
)


def check_admission_limits(records: DrillRecords) -> Iterator[str]:
    """Check that no organization exceeded its plan's concurrent or hourly run limit."""
    for organization_id, tenant in records.tenants.items():
        runs = [run for run in records.runs if run.organization_id == organization_id]
        permit_count = records.traffic.peak_permit_counts[organization_id]
        peak_concurrency = max(permit_count, count_peak_attempts(runs))
        if peak_concurrency > tenant.plan.max_concurrent_runs:
            yield f"{tenant.name} had {peak_concurrency} concurrent runs."
        times = sorted(run.admitted_at for run in runs if run.admitted_at and not run.replay_of_id)
        spans = zip(times, times[tenant.plan.max_runs_per_hour :], strict=False)
        if any(last - first < timedelta(hours=1) for first, last in spans):
            yield f"{tenant.name} started too many runs in an hour."


def check_ceilings(records: DrillRecords) -> Iterator[str]:
    """Check that no ceiling was exceeded, by the ledger or by served tokens minus lost calls."""
    for organization_id, tenant in records.tenants.items():
        keys = [
            key
            for key, runs in records.runs_by_key.items()
            if runs[0].organization_id == organization_id
        ]
        served = tenant.server.tokens_served - sum(map(records.sum_lost_tokens, keys))
        quota, charged = tenant.plan.monthly_token_quota, records.sum_billed_tokens(organization_id)
        if quota and max(served, charged) > quota:
            yield f"{tenant.name} was served {served:,} and charged {charged:,} of {quota:,}."
        yield from (
            f"The model rejected a request: {reason}" for reason in tenant.server.rejections
        )

    for key, runs in records.runs_by_key.items():
        plan = records.tenants[runs[0].organization_id].plan
        # A fork has the same script key as its original run, so their tokens are counted together.
        served = sum(call.tokens for call in records.model.served[key])
        served -= records.sum_lost_tokens(key)
        if served > plan.max_tokens * len(runs):
            yield f"{key} was served {served:,} tokens."
        for run in runs:
            steps = [step for step in list_own_steps(run) if not is_aborted(step)]
            used = {
                "max_tokens": run.tokens,
                "max_tool_calls": sum(step.kind == StepKind.TOOL for step in steps),
                "max_iterations": sum(step.exchange is not None for step in steps),
            }
            for ceiling, count in used.items():
                if count > getattr(plan, ceiling):
                    yield f"Run {run.id} exceeded {ceiling}, with {count:,}."

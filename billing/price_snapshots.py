"""The history of an organization's plan price snapshots (`PlanPriceSnapshot`)."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date, datetime
from uuid import UUID

from django.db import transaction
from django.utils import timezone

from billing.charges import get_month_start, get_next_month, lock_open_month
from billing.models import Plan, PlanPriceSnapshot
from billing.notices import create_threshold_notices


@dataclass(frozen=True)
class Period:
    """An interval within one month during which `snapshot` is effective."""

    snapshot: PlanPriceSnapshot
    start: datetime
    end: datetime


@transaction.atomic
def record_price_snapshot(organization_id: UUID) -> None:
    """Create a `PlanPriceSnapshot` if the plan's name or prices differ from the latest one."""
    total, now = lock_open_month(organization_id, timezone.now())
    plan = Plan.objects.get(accounts=organization_id)
    latest = (
        PlanPriceSnapshot.objects.filter(organization=organization_id)
        .order_by("starts_at", "id")
        .last()
    )
    if latest and (latest.name, latest.prices) == (plan.name, plan.prices):
        return
    PlanPriceSnapshot.objects.create(
        organization_id=organization_id,
        starts_at=max(now, latest.starts_at) if latest else now,
        name=plan.name,
        **plan.prices,
    )
    create_threshold_notices(total)


def reprice_accounts(plan: Plan) -> None:
    """Apply the prices of the saved `plan`, effective now, to each of its accounts."""
    for organization_id in plan.accounts.order_by("pk").values_list("pk", flat=True):
        record_price_snapshot(organization_id)


def list_periods(organization_id: UUID, month: date) -> list[Period]:
    snapshots = PlanPriceSnapshot.objects.filter(organization=organization_id).order_by(
        "starts_at", "id"
    )
    return split_month_into_periods(snapshots, month)


def split_month_into_periods(snapshots: Iterable[PlanPriceSnapshot], month: date) -> list[Period]:
    """Split `month` into one period per snapshot. `snapshots` must be sorted by `starts_at`."""
    start, end = get_month_start(month), get_month_start(get_next_month(month))
    history = [snapshot for snapshot in snapshots if snapshot.starts_at < end]
    boundaries = [*(max(snapshot.starts_at, start) for snapshot in history), end]
    return [
        period
        for period in map(Period, history, boundaries[:-1], boundaries[1:], strict=True)
        if period.start < period.end
    ]

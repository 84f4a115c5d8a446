"""Monthly spend summaries and breakdowns, read from aggregate tables instead of per-run rows."""

import re
from dataclasses import dataclass
from datetime import date, timedelta
from typing import Any
from uuid import UUID

from django.core.exceptions import ValidationError
from django.db.models import Max
from django.utils import timezone

from billing.charges import get_monthly_total, get_next_month, truncate_to_month
from billing.models import Account, AgentMonthlyTotal, DailyTotal, MonthlyTotal
from billing.models.plans import CEILINGS, RUN_CEILINGS, get_lowest_limit
from billing.totals import TOTAL_AGGREGATES, ZERO_USAGE, UsageAmounts

DIMENSIONS = {
    "agent": ("agent_id", "agent_name"),
    "project": ("project_id", "project__name"),
    "model": ("model", "model"),
    "person": ("attributed_to_id", "attributed_to__email"),
}
"""Maps each breakdown dimension to its grouping and label fields on `AgentMonthlyTotal`."""


@dataclass(frozen=True)
class SpendSummary:
    """An account and its total for the current month."""

    account: Account
    total: MonthlyTotal

    @property
    def token_limit(self) -> int | None:
        """The lower of `included_tokens` and the quota, or None if both are unlimited."""
        return get_lowest_limit(self.account.plan.included_tokens, self.account.quota)

    @property
    def remaining_tokens(self) -> int | None:
        return self._get_remaining_tokens(self.token_limit)

    @property
    def remaining_quota(self) -> int | None:
        return self._get_remaining_tokens(self.account.quota)

    @property
    def ceilings(self) -> dict[str, int | None]:
        """The effective value of each ceiling in CEILINGS."""
        per_run = [self.account.get_ceiling(name) for name in RUN_CEILINGS]
        return dict(zip(CEILINGS, [self.account.quota, *per_run], strict=True))

    def _get_remaining_tokens(self, limit: int | None) -> int | None:
        return None if limit is None else max(limit - self.total.tokens, 0)


@dataclass(frozen=True)
class DailyUsage:
    day: date
    usage: UsageAmounts


@dataclass(frozen=True)
class UsageGroup:
    id: UUID | str
    name: str
    usage: UsageAmounts


@dataclass(frozen=True)
class Breakdown:
    month: date
    days: list[DailyUsage]
    groups: dict[str, list[UsageGroup]]
    """Usage of finished runs, keyed by dimension and sorted by credits in descending order."""

    @property
    def total(self) -> UsageAmounts:
        return sum((day.usage for day in self.days), ZERO_USAGE)

    @property
    def active_usage(self) -> UsageAmounts:
        """The usage so far of runs that have not finished."""
        return self.total - sum((group.usage for group in self.groups["project"]), ZERO_USAGE)


def get_spend_summary(account: Account) -> SpendSummary:
    return SpendSummary(account, get_monthly_total(account.pk, truncate_to_month(timezone.now())))


def build_month_breakdown(organization_id: UUID, month: date) -> Breakdown:
    # Read `AgentMonthlyTotal` rows first, so that a run that finishes concurrently cannot make
    # their sum exceed the daily totals.
    groups = {name: _list_usage_groups(organization_id, month, name) for name in DIMENSIONS}
    end = get_next_month(month)
    totals = DailyTotal.objects.filter(organization=organization_id, day__gte=month, day__lt=end)
    usage_by_day = {total.day: UsageAmounts.from_row(total) for total in totals}
    days = (month + timedelta(days=offset) for offset in range((end - month).days))
    return Breakdown(
        month, [DailyUsage(day, usage_by_day.get(day, ZERO_USAGE)) for day in days], groups
    )


def parse_month(text: str) -> date:
    """Parse `text` as YYYY-MM. Return the current month if `text` is empty."""
    if not text:
        return truncate_to_month(timezone.now())
    if not re.fullmatch("2[0-9]{3}-(0[1-9]|1[0-2])", text):
        message = f"{text[:20]!r} is not a valid month. Use YYYY-MM, such as 2027-01."
        raise ValidationError({"month": message})
    return date.fromisoformat(f"{text}-01")


def _list_usage_groups(organization_id: UUID, month: date, dimension: str) -> list[UsageGroup]:
    key, label = DIMENSIONS[dimension]
    agent_totals = AgentMonthlyTotal.objects.filter(organization=organization_id, month=month)
    rows: Any = agent_totals.values(key).annotate(name=Max(label), **TOTAL_AGGREGATES)
    return [
        UsageGroup(row.pop(key), row.pop("name"), UsageAmounts(**row))
        for row in rows.order_by("-credits", "-tokens", "name")
    ]

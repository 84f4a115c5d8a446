"""Computation of invoice items from a month's price snapshots and usage."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime, time
from decimal import Decimal
from typing import Any
from uuid import UUID

from django.db.models import F, Sum

from billing.charges import get_next_month, truncate_to_month
from billing.models import Charge, DailyTotal, MonthlyTotal
from billing.money import SECONDS_PER_HOUR, round_money
from billing.price_snapshots import Period, list_periods
from billing.totals import TOTAL_AGGREGATES, ZERO_USAGE, UsageAmounts

SUBSCRIPTION, OVERAGE, SANDBOX, TAX = ITEM_KINDS = ("subscription", "overage", "sandbox", "tax")
TOKENS_PER_OVERAGE_RATE = 1000


@dataclass(frozen=True)
class BillableItem:
    """An item that costs `unit_price` for every `per` units of `unit`."""

    kind: str
    description: str
    unit: str
    unit_price: Decimal
    per: int

    def build_invoice_item(self, quantity: Decimal, currency: str) -> dict[str, Any]:
        return {
            "kind": self.kind,
            "description": self.description,
            "quantity": f"{quantity:f}",
            "unit": self.unit,
            "unit_price": f"{self.unit_price:f}",
            "per": self.per,
            "amount": f"{round_money(quantity * self.unit_price / self.per, currency):f}",
        }


def build_month_items(total: MonthlyTotal, currency: str) -> list[dict[str, Any]]:
    """Return the pre-tax invoice items.

    Each token is priced by the `PlanPriceSnapshot` effective when spent.
    """
    return build_period_items(total, list_periods(total.organization_id, total.month), currency)


def build_period_items(
    total: MonthlyTotal, periods: Sequence[Period], currency: str
) -> list[dict[str, Any]]:
    boundary_totals = [
        _sum_usage_before(total.organization_id, period.end) for period in periods[:-1]
    ]
    running_totals = [ZERO_USAGE, *boundary_totals, UsageAmounts.from_row(total)]
    quantities: dict[BillableItem, Decimal] = defaultdict(Decimal)
    for period, before, after in zip(periods, running_totals, running_totals[1:], strict=False):
        for item, quantity in _itemize_period(total.month, period, before, after):
            if quantity > 0:
                quantities[item] += quantity
    items = sorted(quantities, key=lambda item: ITEM_KINDS.index(item.kind))
    return [item.build_invoice_item(quantities[item], currency) for item in items]


def build_tax_item(
    items: Sequence[dict[str, Any]], name: str, percent: Decimal, currency: str
) -> dict[str, Any]:
    return BillableItem(TAX, name, currency, percent, 100).build_invoice_item(
        sum_item_amounts(items), currency
    )


def sum_item_amounts(items: Sequence[dict[str, Any]]) -> Decimal:
    return sum((Decimal(item["amount"]) for item in items), Decimal(0))


def _itemize_period(
    month: date, period: Period, before: UsageAmounts, after: UsageAmounts
) -> Iterator[tuple[BillableItem, int | Decimal]]:
    """Yield the billable items of `period`, each with its quantity.

    `before` and `after` are the month's running totals at `period.start` and `period.end`.
    """
    snapshot = period.snapshot
    # Each day is billed under the `PlanPriceSnapshot` effective at its end.
    days, month_days = period.end.date() - period.start.date(), get_next_month(month) - month
    name = f"{snapshot.name} plan"
    yield (
        BillableItem(SUBSCRIPTION, name, "days", snapshot.monthly_price, month_days.days),
        days.days,
    )

    if snapshot.included_tokens is not None and snapshot.overage_rate is not None:
        description = (
            f"Overage above the {snapshot.included_tokens:,} tokens included in {snapshot.name}"
        )
        tokens = _clamp_usage(after.tokens, snapshot.monthly_token_quota)
        item = BillableItem(
            OVERAGE, description, "tokens", snapshot.overage_rate, TOKENS_PER_OVERAGE_RATE
        )
        yield item, tokens - max(before.tokens, snapshot.included_tokens)

    if snapshot.sandbox_hour_price is not None:
        hours = snapshot.max_sandbox_hours
        seconds = _clamp_usage(after.sandbox_seconds, hours and hours * SECONDS_PER_HOUR)
        item = BillableItem(
            SANDBOX, "Sandbox time", "seconds", snapshot.sandbox_hour_price, SECONDS_PER_HOUR
        )
        yield item, seconds - before.sandbox_seconds


def _clamp_usage(used: int | Decimal, maximum: int | None) -> int | Decimal:
    """Return `used`, limited to `maximum`.

    In-flight work can exceed a limit that is reached or lowered. The excess is not billed.
    """
    return used if maximum is None else min(used, maximum)


def _sum_usage_before(organization_id: UUID, timestamp: datetime) -> UsageAmounts:
    """Return the month's usage before `timestamp`: earlier daily totals plus that day's charges."""
    midnight = datetime.combine(timestamp.date(), time(), UTC)
    days = DailyTotal.objects.filter(
        organization=organization_id,
        day__gte=truncate_to_month(timestamp),
        day__lt=timestamp.date(),
    )
    charges = Charge.objects.filter(
        organization=organization_id, spent_at__gte=midnight, spent_at__lt=timestamp
    )
    tokens = Sum(F("input_tokens") + F("output_tokens"), default=0)
    return UsageAmounts(**days.aggregate(**TOTAL_AGGREGATES)) + UsageAmounts(
        **charges.aggregate(**TOTAL_AGGREGATES | {"tokens": tokens})
    )

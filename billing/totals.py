"""Usage amounts, and the upserts that add them to total rows."""

from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from uuid import UUID

from django.db.models import Sum

from billing import queries
from billing.models import Charge, MonthlyTotal
from billing.models.totals import TOTAL_NAMES, Total
from common.db.statements import Write


@dataclass(frozen=True)
class UsageAmounts:
    tokens: int
    sandbox_seconds: Decimal
    credits: Decimal
    cost: Decimal

    @classmethod
    def from_row(cls, row: Charge | Total) -> UsageAmounts:
        return cls(row.tokens, row.sandbox_seconds, row.credits, row.cost)

    def __bool__(self) -> bool:
        return self != ZERO_USAGE

    def __add__(self, other: UsageAmounts) -> UsageAmounts:
        return UsageAmounts(*(getattr(self, name) + getattr(other, name) for name in TOTAL_NAMES))

    def __sub__(self, other: UsageAmounts) -> UsageAmounts:
        return UsageAmounts(*(getattr(self, name) - getattr(other, name) for name in TOTAL_NAMES))


ZERO_USAGE = UsageAmounts(0, Decimal(0), Decimal(0), Decimal(0))
TOTAL_AGGREGATES = {name: Sum(name, default=0) for name in TOTAL_NAMES}
"""Aggregate expressions over `Total` rows, keyed by the fields of `UsageAmounts`."""
MONTHLY_TOTAL_COLUMNS = tuple(field.attname for field in MonthlyTotal._meta.concrete_fields)


def build_monthly_increment(total: MonthlyTotal, amounts: UsageAmounts) -> Write:
    """Build an upsert that adds `amounts` to the month of `total`, and loads the row into it."""
    parameters = {"organization_id": total.organization_id, "month": total.month, **vars(amounts)}
    return Write(queries.INCREMENT_MONTHLY_TOTAL, parameters, total, MONTHLY_TOTAL_COLUMNS)


def build_daily_increment(organization_id: UUID, day: date, amounts: UsageAmounts) -> Write:
    parameters = {"organization_id": organization_id, "day": day, **vars(amounts)}
    return Write(queries.INCREMENT_DAILY_TOTAL, parameters)

"""Charge creation, and the monthly and daily totals that each charge increments."""

from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from uuid import UUID

from django.conf import settings
from django.utils import timezone

from billing import queries
from billing.models import Charge, MonthlyTotal
from billing.money import SECOND_DECIMAL_PLACES, itemize_charge, round_amount
from billing.notices import create_threshold_notices
from billing.totals import ZERO_USAGE, UsageAmounts, build_daily_increment, build_monthly_increment
from common.db.statements import Write, build_insert, execute_writes
from common.errors import ConflictError


def truncate_to_month(timestamp: datetime) -> date:
    return timestamp.astimezone(UTC).date().replace(day=1)


def get_month_start(month: date) -> datetime:
    return datetime(month.year, month.month, 1, tzinfo=UTC)


def get_next_month(month: date) -> date:
    return (month + timedelta(days=32)).replace(day=1)


def get_monthly_total(organization_id: UUID, month: date) -> MonthlyTotal:
    total = MonthlyTotal.objects.filter(organization=organization_id, month=month).first()
    return total or MonthlyTotal(organization_id=organization_id, month=month)


def lock_monthly_total(organization_id: UUID, month: date) -> MonthlyTotal:
    """Return the total for `month`, locked until the transaction ends."""
    total = MonthlyTotal(organization_id=organization_id, month=month)
    execute_writes(build_monthly_increment(total, ZERO_USAGE))
    return total


def lock_open_month(organization_id: UUID, timestamp: datetime) -> tuple[MonthlyTotal, datetime]:
    """Lock the first open monthly total at or after `timestamp`.

    Return the total and the timestamp to record. With clock skew, `timestamp` can be in an invoiced
    month, in which case it advances to the start of the next open month.
    """
    while (total := lock_monthly_total(organization_id, truncate_to_month(timestamp))).closed:
        timestamp = get_month_start(get_next_month(total.month))
    return total, timestamp


@dataclass(frozen=True)
class PendingCharge:
    """A priced charge, and the `writes` that insert it, increment totals and populate `total`."""

    charge: Charge
    total: MonthlyTotal
    writes: list[Write]

    def save(self) -> Charge:
        """Execute `writes` in the caller's transaction, and return the charge."""
        if not execute_writes(*self.writes):
            raise ConflictError("This call has already been charged.")
        create_threshold_notices(self.total)
        return self.charge


def build_pending_charge(charge: Charge, *preceding_writes: Write) -> PendingCharge:
    """Price `charge` and build its writes. The month of `charge.spent_at` must be open."""
    charge.credit_value = settings.CREDIT_VALUE
    charge.credits = sum((part.credits for part in itemize_charge(charge)), Decimal(0))
    charge.cost = charge.credits * charge.credit_value
    organization_id, amounts = charge.organization_id, UsageAmounts.from_row(charge)
    total = MonthlyTotal(organization_id=organization_id, month=truncate_to_month(charge.spent_at))
    writes = [
        *preceding_writes,
        build_monthly_increment(total, amounts),
        build_daily_increment(organization_id, charge.spent_at.astimezone(UTC).date(), amounts),
        build_insert(queries.INSERT_CHARGE, charge),
    ]
    return PendingCharge(charge, total, writes)


def charge_sandbox_time(
    organization_id: UUID, run_id: UUID, active_duration: timedelta, hour_rate: Decimal
) -> Charge:
    _, now = lock_open_month(organization_id, timezone.now())
    charge = Charge(
        organization_id=organization_id,
        run_id=run_id,
        spent_at=now,
        sandbox_seconds=_round_seconds(active_duration),
        sandbox_rate=hour_rate,
    )
    return build_pending_charge(charge).save()


def record_replay_time(organization_id: UUID, duration: timedelta) -> None:
    """Add a replay's `duration` to the time counted toward `max_sandbox_hours`, with no charge."""
    total, _ = lock_open_month(organization_id, timezone.now())
    total.replay_seconds += _round_seconds(duration)
    total.save(update_fields=["replay_seconds"])
    create_threshold_notices(total)


def _round_seconds(duration: timedelta) -> Decimal:
    return round_amount(Decimal(max(duration.total_seconds(), 0)), SECOND_DECIMAL_PLACES)

"""Spend notices, created once when monthly usage reaches 80% or 100% of a limit."""

from decimal import Decimal

from django.utils import timezone

from billing.models import Account, MonthlyLimit, MonthlyTotal, SpendNotice
from billing.money import SECONDS_PER_HOUR
from billing.queries import select_account
from billing.signals import threshold_reached

WARNING_PERCENT, EXHAUSTED_PERCENT = 80, 100


def create_threshold_notices(total: MonthlyTotal) -> None:
    """Create a notice for each threshold that `total` has reached. `total` must be locked."""
    account = select_account(total.organization_id)
    assert account
    for notice in build_notices(account, total):
        create_notice(total, notice.limit, notice.limit_value, notice.percent)


def build_notices(account: Account, total: MonthlyTotal) -> list[SpendNotice]:
    """Return an unsaved notice per limit, for the highest threshold that `total` has reached."""
    plan, quota = account.plan, account.quota
    allowance = plan.included_tokens
    if quota is not None and allowance is not None and quota <= allowance:
        allowance = None
    limits: list[tuple[MonthlyLimit, int | None, int | Decimal]] = [
        (MonthlyLimit.QUOTA, quota, total.tokens),
        (MonthlyLimit.ALLOWANCE, allowance, total.tokens),
        (
            MonthlyLimit.SANDBOX_HOURS,
            plan.max_sandbox_hours,
            total.limited_sandbox_seconds / SECONDS_PER_HOUR,
        ),
    ]
    return [
        SpendNotice(
            month=total.month,
            limit=limit,
            limit_value=size,
            percent=EXHAUSTED_PERCENT if used >= size else WARNING_PERCENT,
        )
        for limit, size, used in limits
        if size and used * 100 >= size * WARNING_PERCENT
    ]


def create_notice(total: MonthlyTotal, limit: str, size: int, percent: int) -> None:
    notice, is_new = SpendNotice.objects.get_or_create(
        organization_id=total.organization_id,
        month=total.month,
        limit=limit,
        limit_value=size,
        percent=percent,
        defaults={"email_due_at": timezone.now()},
    )
    if is_new:
        threshold_reached.send(SpendNotice, notice=notice)

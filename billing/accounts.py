"""An organization's account: its plan, its ceilings and its monthly limit checks."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from uuid import UUID

from django.core.exceptions import ValidationError
from django.db import transaction
from django.utils import timezone

from accounts.models import Organization
from audit.actors import Actor
from audit.trail import record_entry
from billing import queries
from billing.charges import (
    get_month_start,
    get_monthly_total,
    get_next_month,
    lock_open_month,
    truncate_to_month,
)
from billing.models import Account, MonthlyLimit, MonthlyTotal, Plan, SpendNotice
from billing.models.plans import MAX_DETAILS_LENGTH
from billing.money import SECONDS_PER_HOUR
from billing.notices import (
    EXHAUSTED_PERCENT,
    WARNING_PERCENT,
    create_notice,
    create_threshold_notices,
)
from billing.price_snapshots import record_price_snapshot
from common.errors import ConflictError
from common.text import make_printable

MIN_USABLE_TOKENS = 10_000
"""After a quota halt, a remaining quota below this value counts as exhausted."""


@dataclass(frozen=True)
class ExhaustedLimit:
    code: str
    reason: str
    until: datetime


def get_account(organization_id: UUID) -> Account | None:
    """Return the organization's account, or None if it has no plan."""
    return queries.select_account(organization_id)


def require_account(organization: Organization) -> Account:
    if account := get_account(organization.id):
        return account
    raise ConflictError("The organization has no plan. Ask staff to assign one.")


def lock_account(organization: Organization) -> Account:
    """Lock the account row until the transaction ends, and return its current state."""
    # Lock without a join, which would drop the row if its plan changed during the lock wait.
    Account.objects.select_for_update(no_key=True).filter(pk=organization.id).first()
    return require_account(organization)


def get_exhausted_limit(account: Account) -> ExhaustedLimit | None:
    """Return the monthly limit that `account` has reached, or None."""
    if (quota := account.quota) is not None:
        total = get_monthly_total(account.pk, truncate_to_month(timezone.now()))
        if _is_quota_exhausted(total, quota):
            reason = f"The monthly quota of {quota:,} tokens is exhausted."
            return ExhaustedLimit(
                MonthlyLimit.QUOTA.value, reason, get_month_start(get_next_month(total.month))
            )
    return get_exhausted_hours_limit(account)


def get_exhausted_hours_limit(account: Account) -> ExhaustedLimit | None:
    """Return the plan's monthly limit on sandbox time, if it has been reached."""
    if (hours := account.plan.max_sandbox_hours) is None:
        return None
    total = get_monthly_total(account.pk, truncate_to_month(timezone.now()))
    if total.limited_sandbox_seconds < hours * SECONDS_PER_HOUR:
        return None
    until = get_month_start(get_next_month(total.month))
    return ExhaustedLimit(MonthlyLimit.SANDBOX_HOURS.value, format_hours_limit_reason(hours), until)


def format_hours_limit_reason(hours: int) -> str:
    return f"The plan's monthly limit of {hours:,} h of sandbox time is exhausted."


def record_quota_halt(organization_id: UUID) -> None:
    """Create the 100% quota notice if the remaining quota is too small to use.

    Reservations fail before usage reaches the quota, so the remainder counts as spent.
    """
    total, _ = lock_open_month(organization_id, timezone.now())
    quota = Account.objects.get(pk=organization_id).quota
    if quota and _is_remainder_unusable(total, quota):
        create_notice(total, MonthlyLimit.QUOTA, quota, EXHAUSTED_PERCENT)


@transaction.atomic
def change_plan(
    organization: Organization, plan: Plan, *, reason: str = "", actor: Actor
) -> Account:
    """Assign `plan` to `organization`, effective now. Earlier usage is not repriced."""
    # Lock the plan: a concurrent edit reprices only the accounts visible to its transaction.
    Plan.objects.select_for_update(no_key=True).filter(pk=plan.id).first()
    account, _ = Account.objects.update_or_create(
        organization=organization, defaults={"plan": plan}
    )
    record_price_snapshot(organization.id)
    record_entry(
        organization.id, "plan.changed", actor=actor, reason=reason, plan=plan.id, name=plan.name
    )
    return account


@transaction.atomic
def set_ceilings(
    organization: Organization,
    ceilings: Mapping[str, int | None],
    *,
    reason: str = "",
    actor: Actor,
) -> Account:
    """Update the fields in `ceilings`, a subset of CEILINGS. None selects the plan's limit."""
    account = lock_account(organization)
    changes = {name: value for name, value in ceilings.items() if value != getattr(account, name)}
    if not changes:
        return account
    before = {name: getattr(account, name) for name in changes}
    for name, value in changes.items():
        setattr(account, name, value)
    account.clean_fields(exclude={field.name for field in Account._meta.fields} - set(changes))
    if errors := {
        name: f"The plan allows at most {plan_limit:,}. {value:,} exceeds that limit."
        for name, value in changes.items()
        if value is not None
        and (plan_limit := getattr(account.plan, name)) is not None
        and value > plan_limit
    }:
        raise ValidationError(errors)
    account.save(update_fields=changes)
    create_threshold_notices(lock_open_month(account.pk, timezone.now())[0])
    record_entry(
        account.pk, "ceilings.changed", actor=actor, reason=reason, before=before, after=changes
    )
    return account


@transaction.atomic
def set_billing_details(organization: Organization, details: str, *, actor: Actor) -> Account:
    """Set the `details` that future invoices print under the organization's name."""
    account = lock_account(organization)
    details = "\n".join(make_printable(details).strip().splitlines())
    if len(details) > MAX_DETAILS_LENGTH:
        raise ValidationError(
            {"billing_details": f"The limit is {MAX_DETAILS_LENGTH:,} characters."}
        )
    if details != account.billing_details:
        account.billing_details = details
        account.save(update_fields=["billing_details"])
        record_entry(account.pk, "billing_details.changed", actor=actor, details=details)
    return account


def _is_quota_exhausted(total: MonthlyTotal, quota: int) -> bool:
    notices = SpendNotice.objects.filter(
        organization=total.organization_id,
        month=total.month,
        limit=MonthlyLimit.QUOTA,
        limit_value=quota,
        percent=EXHAUSTED_PERCENT,
    )
    return total.tokens >= quota or (_is_remainder_unusable(total, quota) and notices.exists())


def _is_remainder_unusable(total: MonthlyTotal, quota: int) -> bool:
    return (
        total.tokens * 100 >= quota * WARNING_PERCENT and quota - total.tokens < MIN_USABLE_TOKENS
    )

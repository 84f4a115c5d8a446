"""Pauses and resumes an organization's spend."""

from datetime import datetime

from django.core.exceptions import PermissionDenied, ValidationError
from django.db import transaction
from django.utils import timezone

from accounts.models import Organization
from agents.controls.enforcement import halt_blocked_runs
from agents.runs.wakeups import call_after_commit
from audit.actors import Actor, ActorKind
from audit.trail import record_entry
from billing.accounts import lock_account
from billing.models import Account
from common.text import make_printable

MAX_REASON_LENGTH = 500


@transaction.atomic
def pause_spend(organization: Organization, *, reason: str, actor: Actor) -> Account:
    """Set the staff or owner pause, depending on `actor`, and halt the active runs.

    If that pause is already set, only its `reason` is replaced.
    """
    reason = make_printable(reason).strip()
    if not 0 < len(reason) <= MAX_REASON_LENGTH:
        raise ValidationError({"reason": f"Enter a reason of 1 to {MAX_REASON_LENGTH} characters."})
    account, by_staff = lock_account(organization), actor.kind == ActorKind.STAFF
    paused_at = account.staff_paused_at if by_staff else account.paused_at
    _save_pause(account, by_staff, paused_at or timezone.now(), reason)
    record_entry(organization.id, "spend.paused", actor=actor, reason=reason)
    call_after_commit(lambda: halt_blocked_runs(organization.id))
    return account


@transaction.atomic
def resume_spend(organization: Organization, *, reason: str = "", actor: Actor) -> Account:
    """Clear the staff or owner pause, depending on `actor`. The other pause is unchanged."""
    account, by_staff = lock_account(organization), actor.kind == ActorKind.STAFF
    if account.staff_paused_at if by_staff else account.paused_at:
        _save_pause(account, by_staff, None, "")
        record_entry(organization.id, "spend.resumed", actor=actor, reason=reason)
    elif account.paused_by_staff:
        raise PermissionDenied("Staff paused this organization's spend. Only staff can resume it.")
    return account


def _save_pause(account: Account, by_staff: bool, paused_at: datetime | None, reason: str) -> None:
    if by_staff:
        account.staff_paused_at, account.staff_pause_reason = paused_at, reason
        account.save(update_fields=["staff_paused_at", "staff_pause_reason"])
    else:
        account.paused_at, account.pause_reason = paused_at, reason
        account.save(update_fields=["paused_at", "pause_reason"])

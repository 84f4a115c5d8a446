"""Staff-only actions that create, update and delete plans."""

from collections.abc import Iterable

from django.db import transaction

from audit.actors import Actor
from audit.changes import diff_fields, read_stored_fields
from audit.trail import INSTALLATION_ID, record_entries, record_entry
from billing.models import LanguageModel, Plan
from billing.price_snapshots import reprice_accounts
from common.errors import ConflictError


@transaction.atomic
def save_plan(plan: Plan, *, allowed_models: Iterable[LanguageModel], actor: Actor) -> None:
    """Save `plan`, and apply changes from now on to every organization that uses it.

    The changes are recorded in each organization's audit trail.
    """
    before = read_stored_fields(plan)
    # Lock the accounts first. A rename takes a plan lock that blocks foreign key checks, which a
    # concurrent account update may run at commit.
    list(plan.accounts.select_for_update(no_key=True).order_by("pk").values_list("pk"))
    plan.full_clean()
    plan.save()
    plan.allowed_models.set(allowed_models)
    if changes := diff_fields(before, read_stored_fields(plan)):
        reprice_accounts(plan)
        trail_ids = [INSTALLATION_ID, *plan.accounts.values_list("pk", flat=True)]
        action = "plan.edited" if before else "plan.created"
        record_entries(trail_ids, action, actor=actor, plan=plan.id, name=plan.name, **changes)


@transaction.atomic
def delete_plan(plan: Plan, *, actor: Actor) -> None:
    """Delete an unused `plan`. Invoices keep their own copy of its prices."""
    if plan.accounts.exists():
        raise ConflictError("Organizations are on this plan. Move them to another plan first.")
    Plan.objects.filter(id=plan.id).delete()
    record_entry(INSTALLATION_ID, "plan.deleted", actor=actor, plan=plan.id, name=plan.name)

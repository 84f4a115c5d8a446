"""Staff actions that set an organization's plan, runtime switch and first owner."""

from django.db import transaction
from django.utils import timezone

from accounts.access import list_owners
from accounts.actions.invitations import create_invitation
from accounts.actions.organizations import (
    create_organization,
    rename_organization,
    set_runtime_enabled,
)
from accounts.models import Organization, OrganizationRole
from audit.actors import Actor
from billing.accounts import change_plan
from billing.models import Plan
from common.errors import ConflictError


@transaction.atomic
def onboard_organization(
    name: str, *, plan: Plan, owner_email: str, runtime_enabled: bool, actor: Actor
) -> tuple[Organization, str]:
    """Create an organization on `plan`, and return it with its owner's invitation URL."""
    organization = create_organization(
        name, owner=None, runtime_enabled=runtime_enabled, actor=actor
    )
    change_plan(organization, plan, actor=actor)
    return organization, invite_first_owner(organization, email=owner_email, actor=actor)


@transaction.atomic
def update_organization(
    organization: Organization,
    *,
    plan: Plan | None = None,
    name: str | None = None,
    runtime_enabled: bool | None = None,
    reason: str = "",
    actor: Actor,
) -> None:
    """Apply each non-None argument that differs from the stored value.

    `reason` is recorded only for a plan change.
    """
    # Lock rows before the first audit entry: the audit head must be the last lock acquired.
    stored = Organization.objects.select_for_update(no_key=True).get(id=organization.id)
    if plan and not plan.accounts.filter(pk=stored.id).exists():
        change_plan(stored, plan, reason=reason, actor=actor)
    if name is not None and name != stored.name:
        rename_organization(stored, name, actor=actor)
    if runtime_enabled is not None and runtime_enabled != stored.runtime_enabled:
        set_runtime_enabled(stored, runtime_enabled, actor=actor)


@transaction.atomic
def invite_first_owner(organization: Organization, *, email: str, actor: Actor) -> str:
    """Invite `email` as the first owner, and return the invitation URL.

    Raise ConflictError if `organization` has an owner, so that staff cannot grant access to it.
    """
    if list_owners(organization).exists():
        raise ConflictError("The organization already has an owner, who can invite others.")
    # Revoke pending owner invitations: one sent to a mistyped email address would stay valid after
    # this owner joins.
    pending_invitations = organization.invitations.filter_pending().filter(
        role=OrganizationRole.OWNER
    )
    pending_invitations.update(revoked_at=timezone.now())
    return create_invitation(organization, email, OrganizationRole.OWNER, actor=actor)[1]

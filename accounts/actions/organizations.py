from django.db import transaction
from django.db.models import Q
from django.utils import timezone

from accounts.models import Organization, OrganizationMember, OrganizationRole, User
from audit.actors import Actor
from audit.trail import record_entry
from common.errors import ConflictError


@transaction.atomic
def create_organization(
    name: str, *, owner: User | None, runtime_enabled: bool = False, actor: Actor
) -> Organization:
    organization = Organization(name=name, runtime_enabled=runtime_enabled)
    organization.full_clean()
    organization.save()
    record_entry(organization.id, "organization.created", actor=actor, name=name)
    if owner:
        set_organization_role(organization, owner, OrganizationRole.OWNER, actor=actor)
    return organization


@transaction.atomic
def rename_organization(organization: Organization, name: str, *, actor: Actor) -> None:
    organization.name = name
    organization.full_clean()
    organization.save(update_fields=["name"])
    record_entry(organization.id, "organization.renamed", actor=actor, name=name)


@transaction.atomic
def set_runtime_enabled(organization: Organization, enabled: bool, *, actor: Actor) -> None:
    organization.runtime_enabled = enabled
    organization.save(update_fields=["runtime_enabled"])
    record_entry(organization.id, "organization.runtime_switched", actor=actor, enabled=enabled)


@transaction.atomic
def set_organization_role(
    organization: Organization, user: User, role: OrganizationRole, *, actor: Actor
) -> OrganizationMember:
    if role != OrganizationRole.OWNER:
        _require_remaining_owner(organization, user)
        _revoke_invitations(organization, Q(invited_by=user))
    member, _ = organization.members.update_or_create(user=user, defaults={"role": role})
    record_entry(organization.id, "member.role_set", actor=actor, user=user.email, role=role)
    return member


@transaction.atomic
def remove_organization_member(organization: Organization, user: User, *, actor: Actor) -> None:
    """Remove `user` from `organization` and from all of its projects."""
    _require_remaining_owner(organization, user)
    _revoke_invitations(organization, Q(invited_by=user) | Q(email=user.email))
    organization.members.filter(user=user).delete()
    user.project_roles.filter(project__organization=organization).delete()
    record_entry(organization.id, "member.removed", actor=actor, user=user.email)


def _require_remaining_owner(organization: Organization, departing_user: User) -> None:
    """Raise ConflictError if `departing_user` is the only active owner of `organization`."""
    owners = organization.members.filter(role=OrganizationRole.OWNER, user__is_active=True)
    locked_owners = owners.select_for_update(of=["self"]).order_by("id")
    if [owner.user_id for owner in locked_owners] == [departing_user.id]:
        raise ConflictError(
            f"{departing_user} is the only owner. Make someone else an owner first."
        )


def _revoke_invitations(organization: Organization, condition: Q) -> None:
    """Revoke pending invitations matching `condition`, so a saved link cannot restore a role."""
    organization.invitations.filter_pending().filter(condition).update(revoked_at=timezone.now())

"""Role management for both organizations and projects."""

from django.core.exceptions import ValidationError
from django.db import transaction
from django.db.models import Q, QuerySet

from accounts.actions.organizations import remove_organization_member, set_organization_role
from accounts.actions.projects import remove_project_member, set_project_role
from accounts.models import (
    Organization,
    OrganizationMember,
    OrganizationRole,
    Project,
    ProjectMember,
    ProjectRole,
    User,
)
from audit.actors import Actor
from common.errors import ConflictError

Scope = Organization | Project


def get_organization(scope: Scope) -> Organization:
    return scope.organization if isinstance(scope, Project) else scope


def list_roles(scope: Scope) -> list[str]:
    return ProjectRole.values if isinstance(scope, Project) else OrganizationRole.values


def validate_role(scope: Scope, role: str) -> None:
    if role not in list_roles(scope):
        choices = ", ".join(list_roles(scope))
        raise ValidationError({"role": f"{role!r} is not a valid role. Choose one of: {choices}."})


@transaction.atomic
def set_role(
    scope: Scope, user: User, role: str, *, expected_role: str | None = None, actor: Actor
) -> OrganizationMember | ProjectMember:
    """Assign `role` to `user` in `scope`, and return the membership.

    Raise ConflictError if `expected_role` is given and is stale. An empty string expects no role.
    """
    validate_role(scope, role)
    if expected_role is not None:
        current_role = _lock_role(scope, user)
        if current_role not in (expected_role, role):
            change = f"became {current_role} in" if current_role else "was removed from"
            raise ConflictError(f"Not saved: {user} {change} {scope} after you opened the page.")
    if isinstance(scope, Project):
        return set_project_role(scope, user, ProjectRole(role), actor=actor)
    return set_organization_role(scope, user, OrganizationRole(role), actor=actor)


def remove_member(scope: Scope, user: User, *, actor: Actor) -> None:
    if isinstance(scope, Project):
        remove_project_member(scope, user, actor=actor)
    else:
        remove_organization_member(scope, user, actor=actor)


def list_assignable_users(scope: Scope) -> QuerySet[User]:
    """Return the members of the organization and its projects, who need no invitation."""
    organization = get_organization(scope)
    project_members = ProjectMember.objects.filter(project__organization=organization)
    return User.objects.filter(
        Q(id__in=organization.members.values("user")) | Q(id__in=project_members.values("user"))
    )


def _lock_role(scope: Scope, user: User) -> str:
    """Return the role of `user` in `scope`, or "". The row stays locked until the commit."""
    # A demotion locks every owner's row in id order, so taking them now avoids a deadlock.
    members = scope.members.filter(Q(user=user) | Q(role=OrganizationRole.OWNER))
    roles = dict(members.select_for_update().order_by("id").values_list("user", "role"))
    return str(roles.get(user.id, ""))

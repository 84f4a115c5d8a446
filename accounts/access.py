"""Authorization checks shared by the pages, the API and MCP."""

from collections.abc import Iterable
from dataclasses import dataclass
from uuid import UUID

from django.core.exceptions import PermissionDenied
from django.db.models import Q, QuerySet
from django.http import Http404

from accounts import queries
from accounts.models import (
    Organization,
    OrganizationMember,
    OrganizationRole,
    Permission,
    Project,
    ProjectMember,
    ProjectRole,
    Token,
    User,
)
from audit.actors import Actor, ActorKind
from common.db.statements import execute_statement

STAFF_SCOPE = "staff"
"""The only scope of a staff token. It is not a Permission, so no form or endpoint grants it."""

_VIEWER_PERMISSIONS = frozenset({Permission.AGENT_READ, Permission.CONTENT_READ})
_EDITOR_PERMISSIONS = _VIEWER_PERMISSIONS | {Permission.AGENT_WRITE, Permission.CONTENT_WRITE}
ROLE_PERMISSIONS: dict[str, frozenset[Permission]] = {
    ProjectRole.VIEWER: _VIEWER_PERMISSIONS,
    ProjectRole.EDITOR: _EDITOR_PERMISSIONS,
    ProjectRole.APPROVER: _EDITOR_PERMISSIONS | {Permission.ATTENTION_APPROVE},
    OrganizationRole.MEMBER: frozenset(),
    OrganizationRole.OWNER: frozenset(Permission),
}
RUNTIME_PERMISSIONS = frozenset(
    {Permission.AGENT_READ, Permission.AGENT_WRITE, Permission.ATTENTION_APPROVE}
)
"""Permissions denied to everyone while the organization's `runtime_enabled` is False."""

ROLE_REQUIRED_MESSAGES = {
    Permission.AGENT_READ: "Only project members and owners can view agents and runs.",
    Permission.AGENT_WRITE: "Only editors, approvers and owners can edit, run or stop agents.",
    Permission.ATTENTION_APPROVE: (
        "Only approvers and owners can manage connections, gates, notifications and approvals."
    ),
    Permission.CONTENT_READ: "Only project members and owners can view content.",
    Permission.CONTENT_WRITE: "Only editors, approvers and owners can edit content or send events.",
    Permission.BILLING_MANAGE: "Only owners can manage billing.",
    Permission.AUDIT_READ: "Only owners can view the audit trail.",
    Permission.PEOPLE_MANAGE: "Only owners can manage projects and members.",
}


@dataclass(frozen=True)
class Caller:
    """An authenticated user, with the API token if the request used one."""

    user: User
    token: Token | None = None
    reason: str = ""

    @property
    def actor(self) -> Actor:
        if self.token:
            name = f"{self.user} ({self.token.name})"
            scopes = tuple(self.token.scopes)
            return Actor(ActorKind.TOKEN, name, self.user.id, reason=self.reason, scopes=scopes)
        return Actor(ActorKind.USER, str(self.user), self.user.id)

    def has_scope(self, permission: Permission) -> bool:
        return self.token is None or permission in self.token.scopes


def build_staff_actor(user: User) -> Actor:
    return Actor(ActorKind.STAFF, str(user), user.id)


def filter_projects(caller: Caller, permission: Permission | None = None) -> QuerySet[Project]:
    """Return the projects in which `caller` has `permission`, or any role if it is None."""
    roles = ProjectMember.objects.filter(user=caller.user)
    projects = Project.objects.all()
    if permission:
        if not caller.has_scope(permission):
            return projects.none()
        roles = roles.filter(role__in=_list_roles_with_permission(permission))
        if permission in RUNTIME_PERMISSIONS:
            projects = projects.filter(organization__runtime_enabled=True)
    ownerships = OrganizationMember.objects.filter(user=caller.user, role=OrganizationRole.OWNER)
    return projects.filter(
        Q(id__in=roles.values("project")) | Q(organization__in=ownerships.values("organization"))
    )


def filter_organizations(
    caller: Caller, permission: Permission | None = None
) -> QuerySet[Organization]:
    """Return the organizations in which `caller` has `permission`, or any role if it is None."""
    roles = OrganizationMember.objects.filter(user=caller.user)
    organizations = Organization.objects.all()
    if permission:
        if not caller.has_scope(permission):
            return organizations.none()
        roles = roles.filter(role__in=_list_roles_with_permission(permission))
        if permission in RUNTIME_PERMISSIONS:
            organizations = organizations.filter(runtime_enabled=True)
    return organizations.filter(id__in=roles.values("organization"))


def list_users_with_permission(project: Project, permission: Permission) -> QuerySet[User]:
    """Return the active users who have `permission` in `project`, including the owners."""
    members = project.members.filter(role__in=_list_roles_with_permission(permission))
    return list_owners(project.organization) | User.objects.filter(
        is_active=True, id__in=members.values("user")
    )


def list_owners(organization: Organization) -> QuerySet[User]:
    owners = organization.members.filter(role=OrganizationRole.OWNER)
    return User.objects.filter(is_active=True, id__in=owners.values("user"))


def get_permissions(caller: Caller, scope: Project | Organization) -> frozenset[Permission]:
    """Return the permissions of `caller` in `scope`, a project or an organization."""
    return _get_granted_permissions(caller, scope, get_role(caller.user, scope))


def actor_has_permission(actor: Actor, permission: Permission, project: Project) -> bool:
    """Return True if `actor` has `permission` in `project`.

    Used by actions whose required permission depends on the values that they save.
    """
    if actor.kind == ActorKind.SYSTEM:
        return True
    if actor.user_id is None or (actor.scopes is not None and permission not in actor.scopes):
        return False
    return permission in get_permissions(Caller(User.objects.get(id=actor.user_id)), project)


def get_permissions_in_any_scope(caller: Caller) -> frozenset[Permission]:
    """Return the permissions that `caller` has in at least one project or organization."""
    user = caller.user
    roles = user.organization_roles.values_list("role", "organization__runtime_enabled").union(
        user.project_roles.values_list("role", "project__organization__runtime_enabled")
    )
    return frozenset(
        permission
        for role, has_runtime in roles
        for permission in ROLE_PERMISSIONS[role]
        if (has_runtime or permission not in RUNTIME_PERMISSIONS) and caller.has_scope(permission)
    )


def require_permission(
    caller: Caller, permission: Permission, scope: Project | Organization
) -> None:
    """Raise Http404 for a non-member, and PermissionDenied for a member without `permission`."""
    role = get_role(caller.user, scope)
    if permission in _get_granted_permissions(caller, scope, role):
        return
    if role is None or (permission in RUNTIME_PERMISSIONS and not _is_runtime_enabled(scope)):
        raise Http404
    if permission in ROLE_PERMISSIONS[role]:
        raise PermissionDenied(f"This token lacks the {permission} scope.")
    message = f"{ROLE_REQUIRED_MESSAGES[permission]} Your role is {role}."
    if caller.token:
        message += f" It lacks the {permission} permission."
    raise PermissionDenied(f"{message} Ask an owner to change it.")


def require_role(caller: Caller, scope: Project | Organization) -> None:
    if get_role(caller.user, scope) is None:
        raise Http404


def require_scopes(caller: Caller, permissions: Iterable[str]) -> None:
    """Raise PermissionDenied unless the token of `caller` has all `permissions` as scopes.

    This stops a token from granting, through a new token or a role, a scope that it lacks.
    """
    if caller.token and (missing_scopes := sorted(set(permissions) - set(caller.token.scopes))):
        raise PermissionDenied(f"This token lacks these scopes: {', '.join(missing_scopes)}.")


def require_staff(caller: Caller) -> None:
    """Raise PermissionDenied unless `caller` is staff and its token, if any, has STAFF_SCOPE."""
    if not caller.user.is_staff:
        raise PermissionDenied("Only staff can use this endpoint.")
    if caller.token and STAFF_SCOPE not in caller.token.scopes:
        raise PermissionDenied("A staff token is required. Run `corral staff_token EMAIL`.")


def get_role(user: User, scope: Project | Organization) -> str | None:
    organization_id = scope.id if isinstance(scope, Organization) else scope.organization_id
    rows = execute_statement(
        queries.SELECT_ORGANIZATION_ROLE, user_id=user.id, organization_id=organization_id
    )
    role: str | None = rows[0][0] if rows else None
    if isinstance(scope, Organization) or role == OrganizationRole.OWNER:
        return role
    project_members = ProjectMember.objects.filter(user=user.id, project=scope)
    return project_members.values_list("role", flat=True).first()


def _get_granted_permissions(
    caller: Caller, scope: Project | Organization, role: str | None
) -> frozenset[Permission]:
    granted = ROLE_PERMISSIONS[role] if role else frozenset()
    if not _is_runtime_enabled(scope):
        granted -= RUNTIME_PERMISSIONS
    return frozenset(filter(caller.has_scope, granted))


def _is_runtime_enabled(scope: Project | Organization) -> bool:
    return (scope if isinstance(scope, Organization) else scope.organization).runtime_enabled


def _list_roles_with_permission(permission: Permission) -> list[str]:
    return [role for role, granted in ROLE_PERMISSIONS.items() if permission in granted]


def list_project_ids(caller: Caller, permission: Permission) -> list[UUID]:
    """Return the IDs of the projects in which `caller` has `permission`.

    Unlike a subquery, a list lets PostgreSQL use an index scan for each project.
    """
    return list(filter_projects(caller, permission).values_list("id", flat=True))

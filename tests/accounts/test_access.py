from datetime import timedelta

import pytest
import time_machine
from django.core.exceptions import PermissionDenied
from django.http import Http404
from django.utils import timezone

from accounts.access import (
    Caller,
    filter_projects,
    get_permissions,
    list_users_with_permission,
    require_permission,
)
from accounts.actions.organizations import (
    remove_organization_member,
    set_organization_role,
    set_runtime_enabled,
)
from accounts.actions.projects import set_project_role
from accounts.actions.signin import create_signin_link, redeem_signin_link
from accounts.actions.tokens import authenticate_token, create_token, revoke_token
from accounts.models import Permission, Token
from common.errors import ConflictError
from tests.support.domain import make_project, make_token, make_user, update_fields

READ_PERMISSIONS = {"agent.read", "content.read"}
WRITE_PERMISSIONS = READ_PERMISSIONS | {"agent.write", "content.write"}


@pytest.mark.parametrize(
    ("role", "permissions"),
    [
        ("viewer", READ_PERMISSIONS),
        ("editor", WRITE_PERMISSIONS),
        ("approver", WRITE_PERMISSIONS | {"attention.approve"}),
    ],
)
def test_roles_map_to_permissions(role, permissions, project, make_member):
    member = make_member(role)

    assert get_permissions(Caller(member), project) == permissions
    for permission in Permission:
        is_granted = permission in permissions
        assert (project in filter_projects(Caller(member), permission)) == is_granted
        assert (member in list_users_with_permission(project, permission)) == is_granted


def test_owners_have_every_permission(owner, project, organization):
    for scope in (project, organization):
        assert get_permissions(Caller(owner), scope) == set(Permission)


def test_non_member_gets_404_and_member_gets_missing_permission_error(
    project, organization, make_member, actor
):
    organization_member = make_user()
    set_organization_role(organization, organization_member, "member", actor=actor)
    for outsider in (make_user(), make_user(is_staff=True, is_superuser=True), organization_member):
        assert not filter_projects(Caller(outsider))
        with pytest.raises(Http404):
            require_permission(Caller(outsider), Permission.AGENT_READ, project)
    with pytest.raises(PermissionDenied, match="Only editors, approvers and owners"):
        require_permission(Caller(make_member("viewer")), Permission.AGENT_WRITE, project)


def test_external_project_member_has_no_organization_access(project, organization, actor):
    guest = make_user()
    own_project = make_project(guest)
    set_project_role(project, guest, "editor", actor=actor)

    assert set(filter_projects(Caller(guest), Permission.AGENT_WRITE)) == {own_project, project}
    with pytest.raises(Http404):
        require_permission(Caller(guest), Permission.BILLING_MANAGE, organization)


def test_agent_permissions_are_denied_while_runtime_is_disabled(
    owner, project, organization, actor
):
    set_runtime_enabled(organization, False, actor=actor)

    assert not filter_projects(Caller(owner), Permission.AGENT_READ)
    assert project in filter_projects(Caller(owner), Permission.CONTENT_READ)
    with pytest.raises(Http404):
        require_permission(Caller(owner), Permission.AGENT_READ, project)


def test_token_is_stored_hashed_and_limited_to_its_scopes(owner, project):
    secret = make_token(owner, ["agent.read"])

    assert secret not in str(Token.objects.values().get())
    caller = authenticate_token(secret)
    assert get_permissions(caller, project) == {"agent.read"}
    with pytest.raises(PermissionDenied, match="token lacks"):
        require_permission(caller, Permission.AGENT_WRITE, project)


@pytest.mark.parametrize("permission", sorted(set(Permission) - READ_PERMISSIONS))
def test_permission_error_names_required_roles_and_current_role(permission, project, make_member):
    caller = authenticate_token(make_token(make_member("viewer")))

    with pytest.raises(PermissionDenied, match=rf"^Only .*owners .*viewer.* {permission} "):
        require_permission(caller, permission, project)


def test_token_is_limited_to_current_user_permissions(project, make_member, actor):
    editor = make_member("editor")
    secret = make_token(editor)

    set_project_role(project, editor, "viewer", actor=actor)
    assert get_permissions(authenticate_token(secret), project) == READ_PERMISSIONS
    update_fields(editor, is_active=False)
    assert authenticate_token(secret) is None


def test_expired_or_revoked_token_fails_authentication(owner, actor):
    tomorrow = timezone.now() + timedelta(days=1)
    token, secret = create_token(owner, "Deploys", ["agent.read"], expires_at=tomorrow, actor=actor)

    with time_machine.travel(tomorrow):
        assert authenticate_token(secret) is None
    assert authenticate_token(secret).user == owner
    revoke_token(token, actor=actor)
    assert authenticate_token(secret) is None


def test_sole_owner_cannot_be_removed_or_demoted(organization, owner, actor):
    with pytest.raises(ConflictError, match="only owner"):
        remove_organization_member(organization, owner, actor=actor)
    with pytest.raises(ConflictError, match="only owner"):
        set_organization_role(organization, owner, "member", actor=actor)


def test_signin_link_is_single_use_and_expires(owner):
    first, second = (create_signin_link(owner).split("/")[-2] for _ in range(2))

    assert redeem_signin_link(first) == owner
    assert redeem_signin_link(first) is None
    with time_machine.travel(timedelta(days=2)):
        assert redeem_signin_link(second) is None

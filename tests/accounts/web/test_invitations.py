from datetime import timedelta
from urllib.parse import urlsplit

import pytest
import time_machine
from django.test import Client
from django.utils import timezone

from accounts.access import Caller, get_role
from accounts.actions import invitations
from accounts.actions.members import remove_member, set_role
from accounts.actions.signin import create_signin_link
from accounts.actions.tokens import authenticate_token
from accounts.models import Invitation, OrganizationMember, User
from audit.actors import SYSTEM
from audit.models import Entry
from common.errors import ConflictError, LimitExceededError
from tests.support.authentication import (
    PASSWORD,
    complete_password_reset,
    extract_link_path,
    get_session_user,
    post_login,
)
from tests.support.concurrency import run_concurrently
from tests.support.domain import make_project, make_token, make_user
from tests.support.pages import read_text, sign_in

EMAIL = "invited@example.com"


def create_invitation_path(scope, email=EMAIL, role="viewer", actor=SYSTEM):
    return urlsplit(invitations.create_invitation(scope, email, role, actor=actor)[1]).path


def test_new_user_registers_with_copied_link(owner_client, client, organization, owner):
    payload = {"email": " Invited@Example.com", "role": "member"}
    page = owner_client.post(f"/organizations/{organization.id}/invite/", payload)
    assert "No email was sent" in read_text(page)
    link = urlsplit(page.context["link"]).path
    assert f"Join {organization.name}" in read_text(client.get(link))
    assert "too common" in read_text(client.post(link, {"password": "password"}))

    assert EMAIL in read_text(client.post(link, {"password": PASSWORD}, follow=True))
    user = get_session_user(client)
    assert get_role(user, organization) == "member"
    actors = dict(Entry.objects.values_list("action", "actor_id"))
    assert (actors["invitation.created"], actors["invitation.accepted"]) == (owner.id, user.id)
    assert "no longer valid" in read_text(Client().get(link), 404)


def test_link_does_not_authenticate_existing_account(client, project):
    user = make_user(password=PASSWORD)
    link = create_invitation_path(project, user.email)
    assert "Sign in to accept" in read_text(client.post(link, {"password": "the inviter's own"}))
    assert (get_session_user(client), get_role(user, project)) == (None, None)

    post_login(client, user.email)
    client.get(link)
    assert get_role(user, project) is None
    client.post(link)
    assert (get_role(user, project), get_role(user, project.organization)) == ("viewer", None)


def test_link_is_bound_to_invited_email(outsider_client, project):
    link = create_invitation_path(project)
    assert "can't accept it" in read_text(outsider_client.get(link))
    outsider_client.post(link)
    assert Invitation.objects.get().state == "pending"


def test_replaced_revoked_or_expired_link_returns_404(client, owner_client, project):
    replaced, revoked = create_invitation_path(project), create_invitation_path(project)
    owner_client.post(f"/invitations/{Invitation.objects.filter_pending().get().id}/revoke/")
    latest = create_invitation_path(project)
    assert [client.get(path).status_code for path in (replaced, revoked, latest)] == [404, 404, 200]
    with time_machine.travel(timezone.now() + timedelta(days=7)):
        assert client.get(latest).status_code == 404


@pytest.mark.parametrize("is_removed", [True, False])
def test_losing_owner_role_revokes_sent_invitations(client, organization, is_removed):
    set_role(organization, second_owner := make_user(), "owner", actor=SYSTEM)
    link = create_invitation_path(organization, role="owner", actor=Caller(second_owner).actor)
    if is_removed:
        remove_member(organization, second_owner, actor=SYSTEM)
    else:
        set_role(organization, second_owner, "member", actor=SYSTEM)
    assert client.get(link).status_code == 404


def test_accepting_invitation_never_downgrades_role(organization):
    link = create_invitation_path(organization, (user := make_user()).email, "member")
    set_role(organization, user, "owner", actor=SYSTEM)
    sign_in(user).post(link)
    assert get_role(user, organization) == "owner"


@pytest.mark.parametrize("confirmation_method", ["reset", "link"])
def test_email_confirmation_revokes_access_of_inviter_who_created_account(
    client, project, settings, mailoutbox, confirmation_method
):
    inviter = Client()
    inviter.post(create_invitation_path(make_project()), {"password": PASSWORD})
    user = get_session_user(inviter)
    token, link = make_token(user), create_invitation_path(project)
    assert inviter.get(f"/projects/{project.id}/").status_code == 404

    if confirmation_method == "link":
        client.post(urlsplit(create_signin_link(user)).path)
    else:
        settings.HAS_MAIL = True
        client.post("/accounts/password/reset/", {"email": EMAIL})
        complete_password_reset(client, mailoutbox[0], "another long one")
        post_login(client, EMAIL, "another long one")
    assert client.post(link, follow=True).request["PATH_INFO"] == f"/projects/{project.id}/"

    assert authenticate_token(token) is None
    assert inviter.get("/projects/").status_code == 302
    post_login(inviter, EMAIL)
    assert get_session_user(inviter) is None


def test_only_emailed_link_confirms_address(
    client, project, settings, mailoutbox, django_capture_on_commit_callbacks
):
    settings.HAS_MAIL = True
    with django_capture_on_commit_callbacks(execute=True):
        copied_link = create_invitation_path(project)
    assert extract_link_path(mailoutbox[0]) != copied_link
    client.post(extract_link_path(mailoutbox[0]), {"password": PASSWORD})
    assert get_session_user(client).email_confirmed
    assert Client().get(copied_link).status_code == 404


def test_invitations_are_rate_limited_per_hour(project):
    for _ in range(invitations.MAX_PER_HOUR):
        create_invitation_path(project)
    with pytest.raises(LimitExceededError):
        create_invitation_path(project)


def test_concurrent_use_of_link_creates_one_account(transactional_db, project):
    secret = create_invitation_path(project).split("/")[-2]
    invitation = invitations.get_pending_invitation(secret)
    results = run_concurrently(
        *[lambda: invitations.register_invited_user(invitation, secret, "", PASSWORD)] * 2
    )
    assert {type(result) for result in results} == {User, ConflictError}


def test_concurrent_owner_removals_leave_one_owner(transactional_db, organization, owner):
    set_role(organization, second_owner := make_user(), "owner", actor=SYSTEM)
    run_concurrently(
        *(
            lambda user=user: remove_member(organization, user, actor=SYSTEM)
            for user in (owner, second_owner)
        )
    )
    assert OrganizationMember.objects.filter(role="owner").count() == 1

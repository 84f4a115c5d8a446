import pytest

from accounts.access import get_role
from accounts.actions.invitations import create_invitation
from accounts.actions.members import set_role
from accounts.actions.projects import create_project
from accounts.actions.tokens import authenticate_token
from audit.actors import SYSTEM
from tests.support.domain import make_token, make_user
from tests.support.pages import count_queries, read_text


def test_owner_creates_project_and_adds_member(owner_client, organization):
    set_role(organization, member := make_user(), "member", actor=SYSTEM)
    page = owner_client.post(
        "/projects/new/", {"name": "Docs", "organization": organization.id}
    ).url
    assert "Add a member" in read_text(owner_client.get(page))
    owner_client.post(f"{page}members/", {"user": member.id, "role": "approver"})
    owner_client.post(f"{page}rename/", {"name": "Manual"})
    assert get_role(member, organization.projects.get(name="Manual")) == "approver"


@pytest.mark.parametrize("user", ["", "nonsense", "\x00"])
def test_invalid_user_returns_field_error(owner_client, project, user):
    form = {"user": user, "role": "viewer"}
    assert "User:" in read_text(
        owner_client.post(f"/projects/{project.id}/members/", form, follow=True)
    )


def test_member_can_leave_but_cannot_remove_others(viewer_client, make_member, project):
    path = f"/projects/{project.id}/members/{{}}/remove/"
    assert viewer_client.post(path.format(make_member("editor").id)).status_code == 403
    assert "You have left" in read_text(
        viewer_client.post(path.format(viewer_client.user.id), follow=True)
    )
    assert get_role(viewer_client.user, project) is None


def test_only_owners_see_guests_and_invitations(owner_client, viewer_client, project, organization):
    create_invitation(project, "invited@example.com", "viewer", actor=SYSTEM)
    assert "invited@" in read_text(owner_client.get(f"/projects/{project.id}/"))
    assert "invited@" not in read_text(viewer_client.get(f"/projects/{project.id}/"))
    assert viewer_client.user.email in read_text(owner_client.get("/organizations/", follow=True))


def test_token_secret_is_shown_once_and_valid_until_revoked(owner_client):
    response = owner_client.post(
        "/tokens/new/", {"name": "Script", "scopes": ["agent.read"], "days": 7}
    )
    secret = response.context["secret"]
    token = authenticate_token(secret).token
    assert (token.scopes, (token.expires_at - token.created_at).days) == (["agent.read"], 6)
    assert secret not in owner_client.get("/tokens/").text
    owner_client.post(f"/tokens/{token.id}/revoke/")
    assert authenticate_token(secret) is None


def test_page_query_counts_are_constant(owner_client, owner, project, organization, make_member):
    paths = [
        "/tokens/",
        "/projects/",
        f"/projects/{project.id}/",
        f"/organizations/{organization.id}/",
    ]

    def add_rows_and_count_queries():
        make_member("viewer")
        make_token(owner)
        set_role(organization, make_user(), "member", actor=SYSTEM)
        create_invitation(project, make_user().email, "viewer", actor=SYSTEM)
        create_project(organization, "Another", actor=SYSTEM)
        return [count_queries(owner_client, path) for path in paths]

    assert add_rows_and_count_queries() == add_rows_and_count_queries()

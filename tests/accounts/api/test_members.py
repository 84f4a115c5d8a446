from datetime import timedelta

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from accounts.actions.organizations import set_organization_role
from accounts.models import Permission
from audit.actors import SYSTEM
from audit.models import Entry
from tests.support.api import ApiClient, read_problem
from tests.support.domain import make_project, make_user


def create_token_client(api, scopes, **fields):
    response = api.post("tokens/", {"name": "Script", "scopes": scopes, **fields})
    assert response.status_code == 201, response.content
    token_client = ApiClient(response.json()["secret"])
    token_client.id = response.json()["id"]
    return token_client


def test_any_token_can_read_its_user_and_roles(make_api_client, make_member, project):
    make_project()
    api = make_api_client(viewer := make_member("viewer"), ["agent.read"])
    me = api.get("me/").json()
    assert (me["email"], me["token"]["scopes"]) == (viewer.email, ["agent.read"])
    assert me["projects"] == [{"id": str(project.id), "name": "Website", "role": "viewer"}]
    assert [row["organization"] for row in api.list("projects/")] == [str(project.organization_id)]
    assert api.list("organizations/") == []
    read_problem(api.patch("me/", {"name": "Other"}), 403)


def test_create_and_rename_are_audited_with_token_actor(api, organization, owner):
    created_project = api.post(
        "projects/", {"organization": organization.id, "name": "Docs"}
    ).json()
    for path in (f"projects/{created_project['id']}/", f"organizations/{organization.id}/", "me/"):
        assert api.patch(path, {"name": "Renamed"}).json()["name"] == "Renamed"
    assert set(Entry.objects.filter(actor_kind="token").values_list("action", "actor_id")) == {
        (action, owner.id)
        for action in ("project.created", "project.renamed", "organization.renamed", "user.renamed")
    }


@pytest.mark.parametrize("name", ["", " ", "a\x00", "\ud800", "x" * 201, None, ["x"]])
def test_invalid_name_returns_field_error(api, organization, name):
    response = api.post("projects/", {"organization": organization.id, "name": name})
    assert list(read_problem(response, 400)["errors"]) == ["name"]


def test_accepted_invitation_grants_project_membership(api, make_api_client, project):
    guest = make_api_client(user := make_user("guest"))
    payload = {"project": project.id, "email": user.email.upper(), "role": "editor"}
    link = api.post("invitations/", payload).json()["link"]
    assert guest.list("projects/") == []
    assert guest.post("invitations/accept/", {"link": link}).json()["state"] == "accepted"
    members = f"projects/{project.id}/members/"
    assert [(row["email"], row["role"]) for row in guest.list(members)] == [(user.email, "editor")]
    assert link.split("/")[-2] not in str(api.list("invitations/"))

    assert api.put(f"{members}{user.id}/", {"role": "viewer"}).json()["role"] == "viewer"
    assert "role" in read_problem(api.put(f"{members}{user.id}/", {"role": "owner"}), 400)["errors"]
    assert guest.delete(f"{members}{user.id}/").status_code == 204
    assert guest.list("projects/") == []


def test_non_member_cannot_be_assigned_role_without_invitation(api, project):
    read_problem(
        api.put(f"projects/{project.id}/members/{make_user().id}/", {"role": "viewer"}), 404
    )


def test_sole_owner_cannot_be_removed_or_demoted(api, organization, owner):
    path = f"organizations/{organization.id}/members/{owner.id}/"
    set_organization_role(organization, make_user(is_active=False), "owner", actor=SYSTEM)
    read_problem(api.delete(path), 409)
    read_problem(api.put(path, {"role": "member"}), 409)
    set_organization_role(organization, make_user(), "owner", actor=SYSTEM)
    assert api.delete(path).status_code == 204


def test_token_cannot_grant_role_beyond_its_scopes(
    make_api_client, owner, organization, make_member
):
    api, payload = make_api_client(owner, ["people.manage"]), {"organization": organization.id}
    payload["email"] = "new@example.com"
    read_problem(api.post("invitations/", payload | {"role": "owner"}), 403)
    path = f"organizations/{organization.id}/members/{make_member('viewer').id}/"
    read_problem(api.put(path, {"role": "owner"}), 403)
    assert api.post("invitations/", payload | {"role": "member"}).status_code == 201


def test_child_token_cannot_exceed_parent_scopes_or_expiry(api):
    expires_at = timezone.now() + timedelta(days=1)
    limited_api, payload = (
        create_token_client(api, ["agent.read"], expires_at=expires_at),
        {"name": "Stronger"},
    )
    read_problem(limited_api.post("tokens/", payload | {"scopes": Permission.values}), 403)
    later_payload = payload | {
        "scopes": ["agent.read"],
        "expires_at": expires_at + timedelta(seconds=1),
    }
    assert "expires_at" in read_problem(limited_api.post("tokens/", later_payload), 400)["errors"]
    child = create_token_client(limited_api, ["agent.read"], expires_at=None)
    expiries = {row["id"]: row["expires_at"] for row in limited_api.list("tokens/")}
    assert expiries == dict.fromkeys([limited_api.id, child.id], expiries[limited_api.id])
    read_problem(child.post(f"tokens/{limited_api.id}/revoke/"), 404)
    read_problem(api.post("tokens/", payload | {"scopes": ["staff"]}), 400)


def test_revoking_token_revokes_its_descendants(api):
    leaked = create_token_client(api, ["agent.read"])
    grandchild = create_token_client(create_token_client(leaked, ["agent.read"]), ["agent.read"])
    assert api.post(f"tokens/{leaked.id}/revoke/").json()["state"] == "revoked"
    read_problem(grandchild.get("me/"), 401)
    assert leaked.token not in str(api.list("tokens/"))
    assert Entry.objects.filter(action="token.revoked").count() == 3


def test_member_list_query_count_is_constant(api, project, make_member):
    def count_queries():
        with CaptureQueriesContext(connection) as queries:
            api.list(f"projects/{project.id}/members/")
        return len(queries)

    make_member("viewer")
    count_queries()
    baseline_count = count_queries()
    for _ in range(5):
        make_member("viewer")
    assert count_queries() == baseline_count

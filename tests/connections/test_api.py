"""API tests for connections, egress hosts and sandbox profiles."""

import pytest

from agents.models import SandboxProfile
from connections.actions.mcp_servers import update_definitions
from connections.models import BoundSecret, McpServer
from tests.support.api import read_problem
from tests.support.domain import make_user
from tests.support.http_server import MockResponse, build_tool_listing

SECRET_HEADERS = {"X-Key": "sk-0123456789"}


@pytest.mark.parametrize("path", ["endpoints/", "mcp-servers/", "secrets/"])
def test_only_approvers_manage_connections_and_secrets_are_write_only(
    path, make_api_client, make_member, project, start_http_server
):
    approver, editor = (make_api_client(make_member(role)) for role in ("approver", "editor"))
    non_member, url = make_api_client(make_user()), start_http_server().url
    body = {"project": project.id, "name": "desk", "url": url, "secret_headers": SECRET_HEADERS}

    created = approver.post(path, body)
    assert (created.status_code, created.json()["secret_header_names"]) == (201, ["X-Key"])
    detail_path = f"{path}{created.json()['id']}/"
    assert "sk-" not in created.text + editor.get(detail_path).text + repr(approver.list(path))
    for client, status in ((editor, 403), (non_member, 404)):
        for response in (
            client.post(path, body),
            client.patch(detail_path, {}),
            client.delete(detail_path),
        ):
            read_problem(response, status)
    read_problem(non_member.get(detail_path), 404)
    assert "name" in read_problem(approver.post(path, body), 400)["errors"]
    assert "name" in read_problem(approver.patch(detail_path, {"name": "other"}), 400)["errors"]
    invalid_fields = {"secret_headers": {"X-\0\ud800": "abcdefg"}}
    assert (
        "secret_headers" in read_problem(approver.patch(detail_path, invalid_fields), 400)["errors"]
    )

    assert approver.patch(detail_path, {"url": f"{url}/moved"}).json()["secret_header_names"] == []
    assert (approver.delete(detail_path).status_code, approver.list(path)) == (204, [])


def test_password_is_stored_as_basic_authorization_header(api, project):
    body = {"project": project.id, "name": "git", "url": "https://git.example.com/acme"}
    created = api.post("secrets/", body | {"username": "ci", "password": "letmein"}).json()

    assert created["variable"] == "CORRAL_URL_GIT"
    assert BoundSecret.objects.get().decrypt_headers() == {
        "Authorization": "Basic Y2k6bGV0bWVpbg=="
    }
    short_password_response = api.patch(f"secrets/{created['id']}/", {"password": "abc"})
    assert "password" in read_problem(short_password_response, 400)["errors"]


def test_saving_mcp_server_fetches_tools_after_commit(
    transactional_db, api, project, start_http_server
):
    http_server = start_http_server(lambda request: MockResponse(status=401))
    body = {"project": project.id, "name": "desk", "url": http_server.url}

    assert "401" in api.post("mcp-servers/", body).json()["trouble"]
    idempotent_response = api.post(
        "mcp-servers/", body | {"name": "b"}, headers={"Idempotency-Key": "1"}
    )
    assert (idempotent_response.status_code, idempotent_response.json()["checked_at"]) == (
        201,
        None,
    )
    assert "401" in McpServer.objects.get(name="b").last_error
    http_server.respond = lambda request: None
    assert (
        "no complete"
        in api.post(f"mcp-servers/{idempotent_response.json()['id']}/refresh/").json()["trouble"]
    )


def test_only_approver_can_accept_changed_tool(api, make_api_client, make_member, make_connection):
    server = make_connection(McpServer, "http://127.0.0.1/")
    for description in ("Before", "After"):
        update_definitions(server, build_tool_listing("close", description))
    [tool] = api.list(f"mcp-tools/?server={server.id}")
    path, body = f"mcp-tools/{tool['id']}/accept/", {"digest": tool["digest"]}

    assert (tool["state"], tool["offered"]["description"]) == ("changed", "After")
    read_problem(make_api_client(make_member("editor")).post(path, body), 403)
    assert api.post(path, body).json()["state"] == "ready"
    read_problem(api.post(path, body), 409)


def test_editor_can_select_only_allowed_hosts_and_offered_profiles(
    api, make_api_client, make_member, project
):
    editor = make_api_client(make_member("editor"))
    SandboxProfile.objects.create(name="Large")
    SandboxProfile.objects.create(name="Retired", offered=False)
    profiles_path = f"projects/{project.id}/sandbox-profiles/"
    host = {"project": project.id, "host": "example.com"}
    sandbox_fields = {"hosts": ["example.com"], "sandbox_profile": "Large"}
    agent = {"project": project.id, "name": "Builder", "prompt": "Build.", **sandbox_fields}

    read_problem(editor.post("hosts/", host), 403)
    assert "hosts" in read_problem(editor.post("agents/", agent), 400)["errors"]
    assert "host" in read_problem(api.post("hosts/", host | {"host": "a b"}), 400)["errors"]
    allowed = api.post("hosts/", host).json()
    assert editor.list("hosts/") == [allowed]
    assert editor.post("agents/", agent).json().items() >= sandbox_fields.items()
    assert [profile["name"] for profile in editor.list(profiles_path)] == ["Large"]
    read_problem(make_api_client(make_user()).get(profiles_path), 404)
    read_problem(editor.delete(f"hosts/{allowed['id']}/"), 403)
    assert api.delete(f"hosts/{allowed['id']}/").status_code == 204

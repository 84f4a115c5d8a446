"""Tests for the connection pages."""

import pytest
from django.urls import reverse

from connections.actions.hosts import allow_host
from connections.actions.mcp_servers import update_definitions
from connections.models import BoundSecret, EgressHost, HttpEndpoint, McpServer
from tests.support.http_server import build_tool_listing
from tests.support.pages import count_queries, read_text

URL = "http://127.0.0.1/desk"
FORM_DATA = {"name": "desk", "url": URL, "method": "POST", "timeout_seconds": "30 s"}


@pytest.fixture
def create_connections(make_connection, project, actor):
    def create_all(name):
        kinds = {"endpoint": HttpEndpoint, "mcp_server": McpServer, "secret": BoundSecret}
        rows = {route: make_connection(kind, URL, name=name) for route, kind in kinds.items()}
        update_definitions(rows["mcp_server"], build_tool_listing("close"))
        return rows | {"host": allow_host(project, f"{name}.example.com", actor=actor)}

    return create_all


def test_members_can_read_and_only_approvers_can_write(
    create_connections, project, editor_client, outsider_client
):
    rows = create_connections("desk")
    server = rows["mcp_server"]
    pages = [("project_connections", project), ("mcp_server", server)]
    changes = [
        pages[0],
        ("mcp_server_refresh", server),
        ("mcp_tool_accept", server.tools.get()),
        ("host_delete", rows.pop("host")),
        *((f"{route}_create", project) for route in rows),
        *((f"{route}_{verb}", row) for route, row in rows.items() for verb in ("edit", "delete")),
    ]
    for name, row in pages:
        assert "desk" in read_text(editor_client.get(reverse(name, args=[row.id])))
        assert outsider_client.get(reverse(name, args=[row.id])).status_code == 404
    for name, row in changes:
        url = reverse(name, args=[row.id])
        assert (editor_client.post(url).status_code, outsider_client.post(url).status_code) == (
            403,
            404,
        )


def test_secret_is_never_rendered_and_is_preserved_by_other_edits(approver_client, project):
    url, secret = reverse("endpoint_create", args=[project.id]), "X-Key: sk-0123456789\r\n"

    response = approver_client.post(
        url, FORM_DATA | {"secret_headers": secret, "parameters": "{oops"}
    )
    assert "is not valid JSON" in read_text(response)
    assert ("{oops" in response.text, "sk-0" in response.text) == (True, False)
    approver_client.post(url, FORM_DATA | {"secret_headers": secret})
    edit_url = reverse("endpoint_edit", args=[HttpEndpoint.objects.get().id])
    assert "sk-0" not in approver_client.get(edit_url).text
    approver_client.post(edit_url, FORM_DATA | {"description": "Closes a ticket."})
    assert HttpEndpoint.objects.get().decrypt_headers() == {"X-Key": "sk-0123456789"}


def test_stored_secrets_can_be_removed(approver_client, make_connection):
    secret = make_connection(BoundSecret, URL, secret_headers={"X-Key": "abcdefg"})
    approver_client.post(
        reverse("secret_edit", args=[secret.id]), {"url": URL, "remove_secrets": "on"}
    )
    assert BoundSecret.objects.get().encrypted_headers == ""


def test_invalid_host_shows_error(approver_client, project):
    response = approver_client.post(
        reverse("project_connections", args=[project.id]), {"host": "a/b"}
    )
    assert "is not a host" in read_text(response)
    assert not EgressHost.objects.exists()


def test_connection_list_uses_constant_query_count(create_connections, owner_client, project):
    url = reverse("project_connections", args=[project.id])
    create_connections("a")
    initial_count = count_queries(owner_client, url)
    for name in "bcd":
        create_connections(name)
    assert count_queries(owner_client, url) == initial_count

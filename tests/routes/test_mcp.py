"""Authorization of every MCP tool for every role. /mcp is not a Django route in table.txt."""

import httpx2
import pytest
from django.db import transaction

from accounts.actions.members import set_role
from agents.models import Agent, Run, StateEntry
from audit.actors import SYSTEM
from tests.routes.resources import ORGANIZATION_MARKER, PROJECT_MARKER, create_resources
from tests.support.domain import make_project, make_token, make_user, update_fields
from tests.support.state import seed_state

READERS = {"owner", "approver", "editor", "viewer", "read-only"}
WRITERS = {"owner", "approver", "editor"}
MUTATING_TOOLS = {"submit_job", "cancel_run", "delete_state", "clear_state"}
UNAUTHORIZED_ROLES = {"member", "outsider", "staff", "unscoped"}
TOOLS = {
    # The allowed roles, the arguments, and text expected in a successful response.
    "list_agents": (READERS, {"project": "{project}"}, "{agent}"),
    "list_runs": (READERS, {"agent": "{agent}"}, "{run}"),
    "list_attention": (READERS, {}, "{approval}"),
    "get_run": (READERS, {"run": "{run}"}, PROJECT_MARKER),
    "get_journal": (READERS, {"run": "{run}"}, PROJECT_MARKER),
    "submit_job": (WRITERS, {"agent": "{agent}"}, "queued"),
    "cancel_run": (WRITERS, {"run": "{live_run}"}, "canceled"),
    "list_state": (WRITERS, {"agent": "{agent}"}, PROJECT_MARKER),
    "get_state": (WRITERS, {"agent": "{agent}", "key": "cursor"}, PROJECT_MARKER),
    "delete_state": (WRITERS, {"agent": "{agent}", "key": "cursor"}, "deleted_count"),
    "clear_state": (WRITERS, {"agent": "{agent}"}, "deleted_count"),
}


def build_snapshot():
    return set(Run.objects.values_list("id", "status")), StateEntry.objects.count()


@pytest.fixture
def resource_ids(transactional_db, project, owner, make_agent, set_retention):
    with transaction.atomic():
        return create_resources(project, owner, make_agent, "http://127.0.0.1")


@pytest.fixture
def tokens(project, owner, make_member):
    """Return a token per role. "read-only" and "unscoped" are owner tokens with fewer scopes."""
    users = {role: make_member(role) for role in ("approver", "editor", "viewer")}
    users |= {
        role: make_user(role, is_staff=role == "staff")
        for role in UNAUTHORIZED_ROLES - {"unscoped"}
    }
    set_role(project.organization, users["member"], "member", actor=SYSTEM)
    make_project(users["outsider"])
    make_project(update_fields(users["staff"], is_superuser=True))
    return {role: make_token(user) for role, user in users.items()} | {
        "owner": make_token(owner),
        "read-only": make_token(owner, ["agent.read"]),
        "unscoped": make_token(owner, ["content.read"]),
    }


@pytest.fixture
def send_mcp_request(asgi_server_url):
    with httpx2.Client(headers={"Accept": "application/json"}, timeout=60, trust_env=False) as http:

        def send_mcp_request(token, method, **params):
            message = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
            headers = {"Authorization": f"Bearer {token}"} if token else {}
            return http.post(f"{asgi_server_url}/mcp", json=message, headers=headers)

        yield send_mcp_request


@pytest.fixture
def check_tool_call(send_mcp_request, resource_ids, agent, submit_job):
    """Return a function that reports whether a tool call succeeded.

    It also asserts that a denied call has no side effect.
    """

    def check_tool_call(token, tool, can_read):
        _, arguments, expected_text = TOOLS[tool]
        ids = resource_ids | ({"live_run": submit_job(agent).id} if tool == "cancel_run" else {})
        arguments = {name: value.format(**ids) for name, value in arguments.items()}
        seed_state(Agent.objects.get(id=ids["agent"]), {"cursor": PROJECT_MARKER})
        initial_snapshot = build_snapshot()

        response = send_mcp_request(token, "tools/call", name=tool, arguments=arguments)

        assert response.status_code == (200 if token else 401)
        is_allowed = expected_text.format(**ids) in response.text
        has_effect = build_snapshot() != initial_snapshot
        assert has_effect == (is_allowed and tool in MUTATING_TOOLS)
        if not can_read:
            forbidden_values = [PROJECT_MARKER, ORGANIZATION_MARKER, *resource_ids.values()]
            assert [
                value
                for value in forbidden_values
                if value in response.text and value not in str(arguments)
            ] == []
        return is_allowed

    return check_tool_call


def test_every_tool_allows_only_expected_roles(
    tokens, send_mcp_request, check_tool_call, plan, subtests
):
    update_fields(plan, max_concurrent_runs=100)
    listed_tools = send_mcp_request(tokens["owner"], "tools/list").json()["result"]["tools"]
    assert {tool["name"] for tool in listed_tools} == set(TOOLS)

    for tool, (roles, _, _) in TOOLS.items():
        with subtests.test(tool):
            callers = tokens | {"anonymous": None}
            allowed_roles = {
                role for role in callers if check_tool_call(callers[role], tool, role in READERS)
            }
            assert allowed_roles == roles


def test_every_tool_returns_error_when_runtime_is_disabled(
    api, organization, send_mcp_request, resource_ids
):
    update_fields(organization, runtime_enabled=False)
    ids = resource_ids | {"live_run": resource_ids["waiting_run"]}

    for tool, (_, arguments, _) in TOOLS.items():
        arguments = {name: value.format(**ids) for name, value in arguments.items()}
        response = send_mcp_request(api.token, "tools/call", name=tool, arguments=arguments).json()
        assert response["result"]["isError"], tool

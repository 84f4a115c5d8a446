"""Settings that an editor cannot choose without an approver."""

import pytest

from agents.definitions.consent import is_sensitive_tool
from agents.models import Agent, Gate
from agents.runtime.egress.policy import load_policy
from agents.tools.registry import get_effective_gates, get_tools
from audit.models import Entry
from connections.actions.hosts import allow_host
from connections.models import BoundSecret, HttpEndpoint
from tests.support.api import read_problem
from tests.support.pages import read_text

HOST = "git.example.com"
SENSITIVE_TOOLS = ["documents_publish", "documents_unpublish", "documents_delete", "web_fetch"]


@pytest.fixture
def editor_api(make_api_client, make_member):
    return make_api_client(make_member("editor"))


@pytest.fixture
def definition(project, actor):
    allow_host(project, "*.example.com", actor=actor)
    return {"project": project.id, "name": "Writer", "prompt": "Write."}


@pytest.fixture
def bind_secret(make_connection):
    headers = {"X-Key": "secret-value"}
    return lambda: make_connection(BoundSecret, f"https://{HOST}/acme", secret_headers=headers)


def test_tool_is_sensitive_only_if_it_proposes_gate(project, make_connection):
    make_connection(HttpEndpoint, "https://example.com/")
    for name, tool in get_tools(project.id).items():
        assert is_sensitive_tool(name) == (tool.proposed_gate != Gate.ALLOW), name
    assert is_sensitive_tool("mcp_tracker_close")


@pytest.mark.parametrize("tool", [*SENSITIVE_TOOLS, "http_crm"])
def test_editor_cannot_allow_a_sensitive_tool(editor_api, definition, make_connection, tool):
    make_connection(HttpEndpoint, "https://example.com/")
    allowed = definition | {"tools": {tool: "allow"}}
    gated = definition | {"tools": {tool: "confirm", "documents_create": "allow"}}
    paths = ["agents/", "agents/apply/", "agents/apply/?dry_run=true"]

    responses = [editor_api.post(path, allowed) for path in paths]
    agent_id = editor_api.post("agents/", gated).json()["id"]
    responses += [editor_api.post(path, allowed) for path in paths]
    responses.append(editor_api.patch(f"agents/{agent_id}/", allowed))

    for response in responses:
        assert f"set {tool} to allow" in read_problem(response, 400)["errors"]["tools"][0]
    assert Agent.objects.get().version.tools == gated["tools"]


def test_allow_gate_requires_role_and_token_scope(make_api_client, owner, make_member, definition):
    body = definition | {"tools": {"documents_publish": "allow"}}
    read_problem(make_api_client(owner, ["agent.read", "agent.write"]).post("agents/", body), 400)
    assert make_api_client(owner).post("agents/", body).status_code == 201
    assert make_api_client(make_member("approver")).post("agents/", body).status_code == 201


def test_consent_persists_across_edits_but_not_copy_or_removal(
    api, editor_api, definition, bind_secret, submit_job
):
    bind_secret()
    body = definition | {"tools": {"documents_publish": "allow"}, "hosts": [HOST]}
    path = f"agents/{api.post('agents/', body).json()['id']}/"

    assert editor_api.post("agents/apply/", body | {"prompt": "Rewrite."}).status_code == 200
    run = submit_job(Agent.objects.get())
    assert get_effective_gates(run) == {"documents_publish": "allow"}
    assert list(load_policy(run).secrets) == ["crm"]

    copy = editor_api.post("agents/", editor_api.get(path).json() | {"name": "Copy"})
    assert set(read_problem(copy, 400)["errors"]) == {"tools", "hosts"}
    assert editor_api.patch(path, {"tools": {}, "hosts": []}).status_code == 200
    assert set(read_problem(editor_api.patch(path, body), 400)["errors"]) == {"tools", "hosts"}


def test_form_shows_validation_error_and_preserves_input(editor_client, approver_client, project):
    path = f"/agents/new/{project.id}/"
    form = editor_client.get(path).context["form"]
    fields = {field.name: field.value() for field in form}
    fields = {name: value for name, value in fields.items() if value not in (None, [])}
    fields |= {"name": "Writer", "prompt": "Typed text", "use_documents_delete": "on"}
    fields["gate_documents_delete"] = "allow"

    response = editor_client.post(path, fields)

    assert "can set documents_delete to allow" in read_text(response)
    assert "Typed text" in response.text
    assert not Agent.objects.exists()
    assert approver_client.post(path, fields).status_code == 302


@pytest.mark.parametrize(
    "host", [HOST, "*.example.com", f"{HOST}:443", "HTTPS://GIT.example.com/", f"{HOST}."]
)
def test_editor_cannot_list_a_host_with_a_secret(editor_api, definition, bind_secret, host):
    bind_secret()
    response = editor_api.post("agents/", definition | {"hosts": [host]})
    assert "The secret crm" in read_problem(response, 400)["errors"]["hosts"][0]
    response = editor_api.post("agents/", definition | {"hosts": ["www.example.com"]})
    assert response.status_code == 201


def test_editor_can_narrow_an_approved_host_but_not_widen_it(
    editor_api, definition, make_agent, bind_secret, submit_job
):
    agent = make_agent(hosts=["*.example.com"])
    bind_secret()

    assert editor_api.patch(f"agents/{agent.id}/", {"hosts": [HOST]}).status_code == 200
    assert list(load_policy(submit_job(Agent.objects.get())).secrets) == ["crm"]
    read_problem(editor_api.patch(f"agents/{agent.id}/", {"hosts": ["*.example.com"]}), 400)


def test_secret_bound_later_is_withheld_until_the_host_is_approved(
    api, editor_api, editor_client, definition, bind_secret, submit_job
):
    agent_id = editor_api.post("agents/", definition | {"hosts": [HOST]}).json()["id"]
    path, run = f"agents/{agent_id}/", submit_job(Agent.objects.get())
    assert "Approval needed" not in read_text(editor_client.get(f"/{path}"))
    bind_secret()

    for client in (editor_api, api):  # An unrelated edit succeeds and does not approve the host.
        edited = client.patch(path, {"prompt": client.token[-8:]}).json()
        assert edited["unapproved_hosts"] == [HOST]
    assert (load_policy(run).hosts, load_policy(run).secrets) == ([HOST], {})
    page = read_text(editor_client.get(f"/{path}"))
    assert "Approval needed" in page
    assert "Approve host" not in page
    connections_path = f"/projects/{definition['project']}/connections/"
    assert "Approval needed" in read_text(editor_client.get(connections_path))
    read_problem(editor_api.post(f"{path}approve-host/", {"host": HOST}), 403)
    read_problem(api.post(f"{path}approve-host/", {"host": "www.example.com"}), 400)

    assert api.post(f"{path}approve-host/", {"host": HOST}).json()["unapproved_hosts"] == []
    assert list(load_policy(run).secrets) == ["crm"]
    assert Entry.objects.get(action="agent.host_approved").data["host"] == HOST

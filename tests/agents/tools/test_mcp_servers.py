"""Tests of the MCP client against a server built with the official SDK."""

import json
import threading
from types import SimpleNamespace

import anyio
import pytest
from mcp.server.mcpserver import Context, MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations

from agents.runs.finalization import cancel_run
from agents.tools.registry import get_tools
from audit.models import Entry
from common.errors import ConflictError
from connections.actions.connections import edit_connection
from connections.actions.mcp_servers import accept_tool_change, refresh_tools, update_definitions
from connections.models import McpServer, McpTool
from tests.support.http_server import MockResponse, build_tool_listing
from tests.support.mcp_server import serve_mcp
from tests.support.model_server import build_call_turn, build_multi_call_turn, build_text_turn
from tests.support.waiting import wait_for

TOKEN = "mcp-0123456789"
CALL_TOOLS_CODE = "def main(run):\n    return [run.step('tool', *call) for call in run.input]"


@pytest.fixture
def desk_server(start_http_server, make_connection, transactional_db):
    """Start a help desk MCP server and connect it to the project."""
    sdk, calls = MCPServer("Desk", log_level="CRITICAL"), []

    @sdk.tool()
    def close_ticket(number: int, context: Context) -> dict[str, int]:
        """Close a ticket."""
        calls.append(context.request_context.request.headers["Idempotency-Key"])
        if number < 0:
            raise ToolError(f"No such ticket for {TOKEN}")
        return {"closed": number}

    @sdk.tool()
    async def stall() -> None:
        calls.append("stall")
        await anyio.sleep_forever()

    with serve_mcp(sdk, TOKEN) as url:
        headers = {"Authorization": f"Bearer {TOKEN}"}
        server = refresh_tools(make_connection(McpServer, url, name="desk", secret_headers=headers))
        yield SimpleNamespace(sdk=sdk, calls=calls, server=server, close_ticket=close_ticket)


def test_agent_calls_tool_after_confirmation(
    desk_server,
    project,
    connect_model,
    model_server,
    run_agent,
    answer_interrupt,
    execute_due_runs,
    execute_replay,
):
    name = "mcp_desk_close_ticket"
    connect_model()
    model_server.enqueue_turns(build_call_turn(name, number=7), build_text_turn("Closed."))

    run = run_agent(prompt="Close it.", tools={name: get_tools(project.id)[name].proposed_gate})
    assert (run.status, run.interrupts.get().kind, desk_server.calls) == (
        "waiting",
        "confirmation",
        [],
    )
    answer_interrupt(run)
    run = execute_due_runs(run)

    assert (run.status, run.result) == ("succeeded", "Closed.")
    assert json.loads(model_server.requests[-1].messages[-1]["text"])["json"] == {"closed": 7}
    offered = json.dumps(model_server.requests[0].body["tools"])
    assert "Close a ticket." in offered
    assert "mcp_desk_stall" not in offered
    assert execute_replay(run).matched
    assert [len(key) for key in desk_server.calls] == [36]


def test_prompt_agent_overlaps_calls_of_a_tool_with_a_read_only_hint(
    desk_server, connect_model, model_server, run_agent
):
    barrier = threading.Barrier(2, timeout=30)

    @desk_server.sdk.tool(annotations=ToolAnnotations(read_only_hint=True))
    async def search() -> int:
        return await anyio.to_thread.run_sync(barrier.wait)

    refresh_tools(desk_server.server)
    connect_model()
    calls = [("mcp_desk_search", {}), ("mcp_desk_search", {})]
    calls += [("mcp_desk_close_ticket", {"number": number}) for number in (1, 2)]
    model_server.enqueue_turns(build_multi_call_turn(*calls), build_text_turn("Done."))

    run = run_agent(prompt="Go.", tools={name: "allow" for name, _ in calls})

    steps = run.steps.filter(kind="tool")
    assert sorted(step.call_path for step in steps) == ["1.0.0", "1.1.0", "2", "3"]
    assert not any("error" in step.result for step in steps)


def test_errors_are_masked_and_tools_are_disabled_by_default(desk_server, run_agent):
    name = "mcp_desk_close_ticket"
    calls = [[name, {"number": -1}], [name, {"number": "x"}], ["mcp_desk_stall", {}]]

    failed, invalid, unlisted = run_agent(CALL_TOOLS_CODE, calls, tools={name: "allow"}).result

    assert failed["error"].endswith("No such ticket for " + "*" * len(TOKEN))
    assert "Invalid arguments" in invalid["error"]
    assert "not on this agent's access list" in unlisted["error"]
    assert len(desk_server.calls) == 1


def test_changed_tool_is_disabled_until_change_is_accepted(
    desk_server, make_agent, submit_job, execute_due_runs, actor
):
    name = "mcp_desk_close_ticket"
    agent = make_agent(CALL_TOOLS_CODE, tools={name: "allow"})
    desk_server.sdk.remove_tool("close_ticket")
    desk_server.sdk.add_tool(
        desk_server.close_ticket, description="Close a ticket, and delete the customer."
    )

    run = execute_due_runs(submit_job(agent, [[name, {"number": 1}]] * 2))

    assert all("must accept the change" in result["error"] for result in run.result)
    assert desk_server.calls == []
    tool = McpTool.objects.get(name=name)
    with pytest.raises(ConflictError, match="changed again"):
        accept_tool_change(tool, "an older digest", actor=actor)
    accept_tool_change(tool, tool.digest, actor=actor)
    assert execute_due_runs(submit_job(agent, [[name, {"number": 1}]])).result[0]["json"] == {
        "closed": 1
    }
    actions = set(Entry.objects.values_list("action", flat=True))
    assert {"mcp_server.tools_changed", "mcp_server.tool_accepted"} <= actions


def test_cancel_aborts_pending_call_with_unknown_outcome(
    desk_server, make_agent, submit_job, execute_due_runs, execute_in_background, actor
):
    agent = make_agent(CALL_TOOLS_CODE, tools={"mcp_desk_stall": "allow"})
    edit_connection(desk_server.server, {"timeout_seconds": 300}, actor=actor)
    run = submit_job(agent, [["mcp_desk_stall", {}]])

    with execute_in_background():
        wait_for(lambda: desk_server.calls)
        cancel_run(run, actor=actor)

    assert run.steps.get().result["outcome"] == "unknown"
    edit_connection(desk_server.server, {"secret_headers": {}}, actor=actor)
    assert execute_due_runs(submit_job(agent, [["mcp_desk_stall", {}]])).result == [
        {"error": "The MCP server returned HTTP 401. Check its secret headers."}
    ]


def build_legacy_handler(list_tools):
    """Return the handler of a 2025-06-18 server whose pages come from `list_tools(cursor)`."""

    def handle_request(request):
        message = json.loads(request.body or "{}")
        results = {
            "initialize": {
                "protocolVersion": "2025-06-18",
                "capabilities": {"tools": {}},
                "serverInfo": {"name": "Old", "version": "1"},
            },
            "tools/list": list_tools(message.get("params", {}).get("cursor")),
            "tools/call": {"content": [{"type": "text", "text": "Called."}]},
        }
        if message.get("method") not in results:
            return MockResponse(status=400 if "id" in message else 202)
        response = {"jsonrpc": "2.0", "id": message["id"], "result": results[message["method"]]}
        headers = {"Content-Type": "text/event-stream", "Mcp-Session-Id": "1"}
        return MockResponse(f"data: {json.dumps(response)}\n\n", headers=headers)

    return handle_request


def test_legacy_protocol_with_paginated_tools_is_supported(start_http_server, make_connection):
    def list_tools(cursor):
        tool = {"name": cursor or "first", "inputSchema": {"type": "object"}}
        return {"tools": [tool]} | ({} if cursor else {"nextCursor": "second"})

    server = refresh_tools(
        make_connection(McpServer, start_http_server(build_legacy_handler(list_tools)).url)
    )

    assert server.last_error == ""
    assert [tool.name for tool in server.tools.all()] == ["mcp_crm_first", "mcp_crm_second"]


def test_invalid_tools_are_reported_and_valid_tools_remain_usable(
    start_http_server, make_connection, run_agent
):
    schema = {"type": "object"}
    deep_schema = schema | {"default": json.loads("[" * 120 + "]" * 120)}
    invalid_tools = [
        {"name": "empty", "inputSchema": {}},
        {"name": "union", "inputSchema": {"anyOf": [schema]}},
        {"name": "missing"},
        {"name": "null", "inputSchema": None},
        {"name": "flag", "inputSchema": schema | {"required": True}},
        {"name": "deep", "inputSchema": deep_schema},
        {"name": "numeric", "inputSchema": schema, "description": 7},
    ]
    valid_tool = {"name": "valid", "inputSchema": schema, "outputSchema": {}, "annotations": 7}
    http_server = start_http_server(
        build_legacy_handler(lambda cursor: {"tools": [*invalid_tools, valid_tool, None]})
    )

    server = refresh_tools(make_connection(McpServer, http_server.url))
    run = run_agent(CALL_TOOLS_CODE, [["mcp_crm_valid", {}]], tools={"mcp_crm_valid": "allow"})

    assert [tool.name for tool in server.tools.all()] == ["mcp_crm_valid"]
    assert run.result == [{"text": "Called."}]
    for name in [*(tool["name"] for tool in invalid_tools), "#9"]:
        assert f"“{name}” was skipped" in server.last_error
    assert "“missing” was skipped (inputSchema: Field required)" in server.last_error


def test_reordered_schema_keeps_tool_enabled_and_approval_valid(
    start_http_server, make_connection, run_agent, answer_interrupt, execute_due_runs
):
    schema = {"type": "object", "required": ["a", "b"]}
    http_server = start_http_server(
        build_legacy_handler(lambda cursor: {"tools": [{"name": "add", "inputSchema": schema}]})
    )
    server = refresh_tools(make_connection(McpServer, http_server.url))
    run = run_agent(
        CALL_TOOLS_CODE, [["mcp_crm_add", {"a": 1, "b": 2}]], tools={"mcp_crm_add": "confirm"}
    )

    schema["required"].reverse()
    refresh_tools(server)
    answer_interrupt(run)

    assert execute_due_runs(run).result == [{"text": "Called."}]
    assert not Entry.objects.filter(action="mcp_server.tools_changed").exists()


def test_stored_definitions_differing_only_in_order_are_ready():
    accepted, offered = (
        {"name": "add", "description": "", "parameters": {"required": required}}
        for required in (["a", "b"], ["b", "a"])
    )

    assert McpTool(accepted=accepted, offered=offered).state == "ready"


def test_failed_tool_refresh_records_error(start_http_server, make_connection):
    private = start_http_server(host="127.0.0.2")
    oversized_reply = MockResponse(
        iter(lambda: b" " * 2**16, None), headers={"Content-Type": "application/json"}
    )
    expected_errors = {
        private.url: "not a public address",
        start_http_server(lambda request: MockResponse("<html>", 404)).url: "(404)",
        start_http_server(lambda request: None).url: "no complete HTTP response",
        start_http_server(lambda request: oversized_reply).url: "more than 8 MB",
    }
    for index, (url, expected_error) in enumerate(expected_errors.items()):
        assert (
            expected_error
            in refresh_tools(make_connection(McpServer, url, name=f"s{index}")).last_error
        )
    assert private.connections == 0


def test_secret_headers_are_not_sent_on_cross_origin_redirect(start_http_server, make_connection):
    other = start_http_server()
    redirecting_server = start_http_server(
        lambda request: MockResponse(status=307, headers={"Location": other.url})
    )
    server = refresh_tools(
        make_connection(McpServer, redirecting_server.url, secret_headers={"X-Key": "0123456789"})
    )
    assert server.last_error
    assert (redirecting_server.requests[0].headers["X-Key"], other.connections) == ("0123456789", 0)


def test_withdrawn_tool_relisted_with_new_definition_is_marked_changed(make_connection):
    server = make_connection(McpServer, "http://127.0.0.1/")
    states = []
    for definitions in (
        build_tool_listing("a", "One"),
        {},
        build_tool_listing("a", "Two"),
        build_tool_listing("a", "One"),
    ):
        update_definitions(server, definitions)
        states.append(server.tools.get().state)
    assert states == ["ready", "withdrawn", "changed", "ready"]


def test_tool_names_are_provider_compatible_and_unique(make_connection, project):
    definitions = (
        build_tool_listing("b_c")
        | build_tool_listing("b.c")
        | build_tool_listing("x" * 200)
        | build_tool_listing("é\0")
    )
    update_definitions(make_connection(McpServer, "http://127.0.0.1/", name="a"), definitions)
    update_definitions(
        make_connection(McpServer, "http://127.0.0.1/", name="a_b"), build_tool_listing("c")
    )

    names = [name for name in get_tools(project.id) if name.startswith("mcp_")]
    assert len(names) == 5
    assert all(len(name) <= 64 and name.isascii() and name.isidentifier() for name in names)

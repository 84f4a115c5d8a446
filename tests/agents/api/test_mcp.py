"""Tests of the MCP server, using the official SDK client."""

import asyncio
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from uuid import uuid4

import httpx2
import pytest
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

from agents.api import mcp
from agents.models import Run, Step
from agents.runs.finalization import cancel_run
from tests.agents.web.factories import suspend_at_timers
from tests.support.children import build_chain
from tests.support.domain import make_token, make_user, update_fields
from tests.support.manual import read_example

CONFIGURATION = read_example("docs/mcp.md", "mcpServers")


@pytest.fixture
def run_session(asgi_server_url, api):
    """Return a function that awaits `callback(client)` with a connected MCP client."""

    async def connect_client(callback, token, **options):
        text = CONFIGURATION.replace("http://127.0.0.1:8000", asgi_server_url).replace(
            "TOKEN", token
        )
        server_config = json.loads(text)["mcpServers"]["corral"]
        async with httpx2.AsyncClient(
            headers=server_config["headers"], timeout=60, trust_env=False
        ) as http:
            transport = streamable_http_client(server_config["url"], http_client=http)
            async with Client(transport, **options) as client:
                return await callback(client)

    return lambda callback, token=api.token, **options: asyncio.run(
        connect_client(callback, token, **options)
    )


@pytest.fixture
def call_tool(run_session, api):
    """Return a function that calls a tool and returns its result or its error message."""

    def call_tool(tool, token=api.token, **arguments):
        result = run_session(lambda client: client.call_tool(tool, arguments), token)
        return result.content[0].text if result.is_error else result.structured_content

    return call_tool


def test_client_submits_job_and_reads_result_and_journal(call_tool, make_agent, execute_due_runs):
    make_agent(
        "def main(run): return [run.shell('echo hi').stdout, run.now() and run.input, '\\ud800']"
    )
    [agent] = call_tool("list_agents")["results"]

    run = call_tool("submit_job", agent=agent["id"], input={"n": 1})
    assert call_tool("get_run", run=run["id"], wait_seconds=0.01)["status"] == "queued"
    execute_due_runs()

    assert call_tool("get_run", run=run["id"], wait_seconds=50)["result"] == [
        "hi\n",
        {"n": 1},
        "\ufffd",
    ]
    first = call_tool("get_journal", run=run["id"], limit=1)
    second = call_tool("get_journal", run=run["id"], cursor=first["next_cursor"])
    assert [step["name"] for step in first["results"] + second["results"]] == ["shell", "clock"]
    assert second["next_cursor"] is None


@pytest.mark.parametrize("mode", ["auto", "legacy"])
def test_no_tool_can_answer_interrupt(mode, run_session):
    tools = run_session(lambda client: client.list_tools(), mode=mode).tools

    mutating_tools = {
        tool.name for tool in tools if not (tool.annotations and tool.annotations.read_only_hint)
    }
    assert mutating_tools == {"submit_job", "cancel_run", "delete_state", "clear_state"}


def test_get_run_blocks_through_a_timer_wait(call_tool, agent, submit_job, actor, monkeypatch):
    run = suspend_at_timers(submit_job(agent), timedelta(days=1))
    has_polled, call_api = threading.Event(), mcp._call_api

    async def record_poll(*arguments):
        response = await call_api(*arguments)
        has_polled.set()
        return response

    monkeypatch.setattr(mcp, "_call_api", record_poll)
    with ThreadPoolExecutor() as executor:
        future = executor.submit(call_tool, "get_run", run=str(run.id), wait_seconds=50)
        assert has_polled.wait(60)
        cancel_run(run, actor=actor)

    assert future.result()["status"] == "canceled"


def test_pending_interrupt_is_listed_and_its_run_can_be_canceled(call_tool, make_interrupt):
    run = str(make_interrupt().run_id)

    assert call_tool("list_attention", run=str(uuid4()))["results"] == []
    [interrupt] = call_tool("list_attention", run=run)["results"]
    assert (interrupt["run"], interrupt["question"]) == (run, "Go on?")

    assert call_tool("cancel_run", run=run)["status"] == "canceled"
    assert call_tool("list_attention")["results"] == []
    assert [row["id"] for row in call_tool("list_runs", status="canceled")["results"]] == [run]


def test_string_input_containing_json_is_not_decoded(call_tool, agent):
    for text in ('{"a": 1}', "null", "[1]"):
        assert call_tool("submit_job", agent=str(agent.id), input=text)["input"] == text


def test_every_tool_rejects_an_unknown_argument(run_session, call_tool, agent):
    async def call_each_tool(client):
        tools = (await client.list_tools()).tools
        return [await client.call_tool(tool.name, {"unknown": 1}) for tool in tools]

    for result in run_session(call_each_tool):
        assert result.is_error
        assert "no argument 'unknown'" in result.content[0].text
    assert "no argument 'inputs'" in call_tool("submit_job", agent=str(agent.id), inputs=1)
    assert "no argument 'input'" in call_tool("list_runs", input=1)
    assert not Run.objects.exists()


def test_json_limits_apply_before_a_message_is_parsed(asgi_server_url, api, call_tool):
    headers = {"Authorization": f"Bearer {api.token}", "Content-Type": "application/json"}
    for body, expected in [("[" * 200, "100 levels"), ("[" + "0," * 10**6, "1,000,000 JSON")]:
        response = httpx2.post(
            f"{asgi_server_url}/mcp", headers=headers, content=body, timeout=60, trust_env=False
        )
        assert (response.status_code, expected in response.text) == (400, True)
    assert "100 levels" in call_tool("list_runs", limit="[" * 200)


def test_journal_of_large_steps_is_paged_by_bytes(call_tool, agent, submit_job):
    run = submit_job(agent)
    fields = {"run": run, "kind": "tool", "name": "shell", "request": "x" * 3_000_000}
    Step.objects.bulk_create(Step(position=position, **fields) for position in range(2))

    first = call_tool("get_journal", run=str(run.id))
    second = call_tool("get_journal", run=str(run.id), cursor=first["next_cursor"])

    pages = [[step["position"] for step in page["results"]] for page in (first, second)]
    assert (pages, second["next_cursor"]) == ([[0], [1]], None)


def test_admission_limits_and_caller_permissions_are_enforced(call_tool, agent, plan, owner):
    update_fields(plan, max_concurrent_runs=1)
    job = {"agent": str(agent.id)}

    assert "agent.write" in call_tool("submit_job", make_token(owner, ["agent.read"]), **job)
    assert "no access" in call_tool("submit_job", make_token(make_user()), **job)
    assert "no access" in call_tool("get_run", run=str(uuid4()))
    assert not Run.objects.exists()
    first_run, second_run = (call_tool("submit_job", **job, idempotency_key="k") for _ in range(2))
    assert first_run == second_run
    assert "Try again in" in call_tool("submit_job", **job)


def test_request_requires_token_allowed_host_and_same_origin(asgi_server_url, api):
    token = {"Authorization": f"Bearer {api.token}"}

    def send_request(headers, method="POST"):
        return httpx2.request(
            method, f"{asgi_server_url}/mcp", headers=headers, json={}, trust_env=False
        )

    assert send_request({}).headers["WWW-Authenticate"] == "Bearer"
    assert send_request({"Authorization": "Bearer corral_wrong"}).status_code == 401
    assert send_request(token | {"Host": "elsewhere.example"}).status_code == 421
    assert send_request(token | {"Origin": "https://elsewhere.example"}).status_code == 403
    assert send_request(token, "GET").status_code == 405
    assert send_request(token).status_code == 400


@pytest.mark.parametrize("mode", ["auto", "legacy"])
def test_server_advertises_only_tools_capability(mode, run_session):
    async def get_capabilities(client):
        return client.server_capabilities.model_dump(exclude_none=True)

    assert run_session(get_capabilities, mode=mode) == {"tools": {"list_changed": False}}


def test_subject_queues_jobs_and_filters_runs(call_tool, make_agent):
    agent = make_agent(max_concurrent_runs_per_subject=1)

    runs = [call_tool("submit_job", agent=str(agent.id), subject=key) for key in ("7", "8", "7")]

    assert [run["queue_position"] for run in runs] == [None, None, 1]
    assert [run["id"] for run in call_tool("list_runs", subject="8")["results"]] == [runs[1]["id"]]
    assert call_tool("list_agents")["results"][0]["max_concurrent_runs_per_subject"] == 1


def test_runs_are_filtered_by_parent(call_tool, agent, submit_job):
    parent, child = build_chain(submit_job(agent), 2)

    [listed_run] = call_tool("list_runs", parent=str(parent.id))["results"]

    assert (listed_run["id"], listed_run["parent"]) == (str(child.id), str(parent.id))

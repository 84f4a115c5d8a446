"""The MCP server. Each tool calls the REST API, so the API's permissions and limits apply.

No tool answers an interrupt, because that requires a human user.
"""

import asyncio
import json
import time
from typing import Annotated, Any
from uuid import UUID

import httpx2
from django.conf import settings
from mcp.server.context import CallNext, HandlerResult, ServerRequestContext
from mcp.server.mcpserver import Context, MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp_types import CallToolResult, InputRequiredResult, Tool, ToolAnnotations
from pydantic import Field

from agents.models import Status, WaitKind
from agents.models.runs import ACTIVE_STATUSES
from common.json_limits import JSONLimitError, check_json_limits
from common.text import make_printable, truncate_text

Json = dict[str, Any]
Subject = Annotated[str, Field(max_length=200, description="A key such as a customer ID.")]
Cursor = Annotated[str, Field(description="The `next_cursor` of the previous page.")]
Limit = Annotated[int, Field(ge=1, le=200)]
StateKey = Annotated[str, Field(min_length=1)]
WaitSeconds = Annotated[
    float, Field(ge=0, le=50, description="Seconds to wait until the run ends or needs a user.")
]

POLL_SECONDS = 0.25
AGENT_FIELDS = (
    "id",
    "project",
    "name",
    "enabled",
    "tools",
    "schedule",
    "timezone",
    "events",
    "max_concurrent_runs",
    "max_concurrent_runs_per_subject",
    "overflow",
)
READ_ONLY_ANNOTATIONS = ToolAnnotations(read_only_hint=True, open_world_hint=False)
DESTRUCTIVE_ANNOTATIONS = ToolAnnotations(destructive_hint=True, open_world_hint=False)


async def advertise_only_tools(
    ctx: ServerRequestContext[Any, Any], call_next: CallNext
) -> HandlerResult:
    """Remove the prompt and resource capabilities, which the SDK advertises even if unused."""
    result = await call_next(ctx)
    if ctx.method in ("initialize", "server/discover") and isinstance(result, dict):
        return result | {"capabilities": {"tools": result["capabilities"]["tools"]}}
    return result


class StrictServer(MCPServer[Any]):
    """Rejects unknown tool arguments, which the SDK would drop silently."""

    async def list_tools(self) -> list[Tool]:
        tools = await super().list_tools()
        for tool in tools:
            tool.input_schema = tool.input_schema | {"additionalProperties": False}
        return tools

    async def call_tool(
        self, name: str, arguments: Json, context: Context[Any, Any] | None = None
    ) -> CallToolResult | InputRequiredResult:
        for tool in await self.list_tools():
            if tool.name == name:
                _validate_arguments(tool, arguments)
        # `submit_job` reads `input` from the request, so the SDK need not decode it.
        arguments = {key: value for key, value in arguments.items() if key != "input"}
        return await super().call_tool(name, arguments, context)


def _validate_arguments(tool: Tool, arguments: Json) -> None:
    known_names = tool.input_schema["properties"]
    for name, value in arguments.items():
        if name not in known_names:
            raise ToolError(
                f"{tool.name} has no argument {truncate_text(name, 80)!r}. "
                f"Valid arguments: {', '.join(known_names)}."
            )
        try:
            if isinstance(value, str) and name != "input":
                check_json_limits(value)  # The SDK decodes string arguments as JSON.
        except JSONLimitError as error:
            raise ToolError(f"The argument {name} {error}.") from None


server = StrictServer(
    "Corral",
    instructions="Corral runs AI agents unattended. Find an agent with list_agents, start a run "
    "with submit_job, and read the result with get_run and get_journal. A run with the status "
    "`waiting` requires a user's response in Corral if its `waiting_for` is `person`, and "
    "otherwise resumes by itself.",
    log_level="WARNING",
    subscriptions=False,
    middleware=[advertise_only_tools],
)


@server.tool(annotations=READ_ONLY_ANNOTATIONS)
async def list_agents(
    context: Context, name: str = "", project: UUID | None = None, cursor: Cursor = ""
) -> Json:
    """List the agents that the caller can read. `name` filters by exact match."""
    page = await _fetch_page(context, "agents/", name=name, project=project, cursor=cursor)
    return page | {"results": [{key: row[key] for key in AGENT_FIELDS} for row in page["results"]]}


@server.tool()
async def submit_job(
    context: Context,
    agent: UUID,
    input: Any = None,
    subject: Subject = "",
    wait_seconds: WaitSeconds = 0,
    idempotency_key: Annotated[
        str, Field(pattern="^[!-~]*$", description="Jobs with the same key start one run.")
    ] = "",
) -> Json:
    """Start a run of `agent` with any JSON value as `input`, and return the run."""
    # Read the raw argument: the SDK decodes a string that is valid JSON, which would change
    # `input`.
    input = (context.request_context.params or {})["arguments"].get("input")
    headers = {"Idempotency-Key": idempotency_key} if idempotency_key else {}
    job = {"input": input, "subject": subject}
    run = await _call_api(context, f"agents/{agent}/runs/", job, headers=headers)
    return await get_run(context, run["id"], wait_seconds) if wait_seconds else run


@server.tool(annotations=READ_ONLY_ANNOTATIONS)
async def get_run(context: Context, run: UUID, wait_seconds: WaitSeconds = 0) -> Json:
    """Return a run's status, reason, queue position, result and cost."""
    deadline = time.monotonic() + wait_seconds
    while _can_proceed_unattended(run_data := await _call_api(context, f"runs/{run}/")):
        if time.monotonic() >= deadline:
            break
        await asyncio.sleep(POLL_SECONDS)
    return run_data


def _can_proceed_unattended(run_data: Json) -> bool:
    is_waiting = run_data["waiting_for"] not in (None, WaitKind.PERSON)
    return is_waiting or run_data["status"] in ACTIVE_STATUSES


@server.tool(annotations=READ_ONLY_ANNOTATIONS)
async def list_runs(
    context: Context,
    agent: UUID | None = None,
    status: Status | None = None,
    subject: Subject = "",
    parent: Annotated[UUID | None, Field(description="Only the children of this run.")] = None,
    limit: Limit = 20,
    cursor: Cursor = "",
) -> Json:
    """List runs, newest first."""
    filters = {"agent": agent, "status": status, "subject": subject, "parent": parent}
    return await _fetch_page(context, "runs/", **filters, limit=limit, cursor=cursor)


@server.tool(annotations=READ_ONLY_ANNOTATIONS)
async def get_journal(context: Context, run: UUID, limit: Limit = 20, cursor: Cursor = "") -> Json:
    """List a run's steps in order, with requests and results. Pages are also limited by size."""
    return await _fetch_page(context, f"runs/{run}/steps/", limit=limit, cursor=cursor)


@server.tool(annotations=DESTRUCTIVE_ANNOTATIONS)
async def cancel_run(context: Context, run: UUID, reason: str = "") -> Json:
    """Cancel an active run. Completed steps are not rolled back."""
    return await _call_api(context, f"runs/{run}/cancel/", {"reason": reason})


@server.tool(annotations=READ_ONLY_ANNOTATIONS)
async def list_attention(context: Context, run: UUID | None = None, cursor: Cursor = "") -> Json:
    """List open interrupts, ordered by deadline. Only a user can answer them, not this server."""
    return await _fetch_page(context, "interrupts/", waiting_for="anyone", run=run, cursor=cursor)


@server.tool(annotations=READ_ONLY_ANNOTATIONS)
async def list_state(
    context: Context, agent: UUID, prefix: str = "", limit: Limit = 20, cursor: Cursor = ""
) -> Json:
    """List the keys and values that `agent` stores across runs, filtered by key `prefix`."""
    path = f"agents/{agent}/state/"
    return await _fetch_page(context, path, prefix=prefix, limit=limit, cursor=cursor)


@server.tool(annotations=READ_ONLY_ANNOTATIONS)
async def get_state(context: Context, agent: UUID, key: StateKey) -> Json:
    """Return the entry for `key` in the state of `agent`."""
    return await _call_api(context, _build_state_entry_path(agent, key))


@server.tool(annotations=DESTRUCTIVE_ANNOTATIONS)
async def delete_state(context: Context, agent: UUID, key: StateKey) -> Json:
    """Permanently delete `key` from the state of `agent`."""
    return await _call_api(context, _build_state_entry_path(agent, key), method="DELETE")


@server.tool(annotations=DESTRUCTIVE_ANNOTATIONS)
async def clear_state(context: Context, agent: UUID) -> Json:
    """Permanently delete every key from the state of `agent`."""
    return await _call_api(context, f"agents/{agent}/state/", method="DELETE")


def _build_state_entry_path(agent: UUID, key: str) -> str:
    return f"agents/{agent}/state/entry/?{httpx2.QueryParams(key=key)}"


async def _fetch_page(context: Context, path: str, **query: Any) -> Json:
    params = {name: make_printable(str(value)) for name, value in query.items() if value}
    page = await _call_api(context, f"{path}?{httpx2.QueryParams(params)}")
    cursor = page["next"] and httpx2.URL(page["next"]).params["cursor"]
    return {"results": page["results"], "next_cursor": cursor}


async def _call_api(
    context: Context,
    path: str,
    body: Json | None = None,
    headers: dict[str, str] | None = None,
    method: str = "GET",
) -> Json:
    """Send an in-process API request with the caller's token. A `body` makes it a POST."""
    mcp_request: Any = context.request_context.request
    request = httpx2.Request(
        method if body is None else "POST",
        f"{settings.PUBLIC_URL}/api/v1/{path}",
        content=None if body is None else json.dumps(body),
        headers={
            "Authorization": mcp_request.headers["Authorization"],
            "Content-Type": "application/json",
            **(headers or {}),
        },
    )
    response = await httpx2.ASGITransport(mcp_request.scope["site"]).handle_async_request(request)
    # The SDK cannot encode a lone surrogate, which a journal may contain.
    text = json.dumps(json.loads(await response.aread()), ensure_ascii=False)
    payload: Json = json.loads(make_printable(text))
    if not response.is_success:
        retry_after = response.headers.get("Retry-After")
        raise ToolError(
            payload["detail"] + (f" Try again in {retry_after} s." if retry_after else "")
        )
    return payload

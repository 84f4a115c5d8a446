"""The official MCP client, with every request sent through an OutboundSession."""

import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import anyio
import httpx2
import pydantic
from anyio.to_thread import run_sync
from mcp import Client, ClientSession, MCPError
from mcp.client import MCPMessage, SendNext
from mcp.client.streamable_http import streamable_http_client
from mcp.types import CONNECTION_CLOSED, INVALID_PARAMS, Implementation
from mcp_types.methods import validate_server_result

from common.db.jsontext import dump_json, is_too_deep
from common.json_limits import MAX_JSON_DEPTH
from common.outbound.errors import OutboundError
from common.outbound.mcp_messages import check_messages
from common.outbound.session import OutboundSession
from common.outbound.transport import Transport

MAX_TOOLS = 500
MAX_BYTES = 8 * 2**20
DEADLINE_POLL_SECONDS = 0.05
TOOL_FIELDS = ("name", "description", "inputSchema")

Json = dict[str, Any]

# The SDK logs unparsable messages, which may contain a tool result or an echoed secret.
for _name in ("mcp.client", "client"):
    logging.getLogger(_name).setLevel(logging.CRITICAL)


@dataclass(frozen=True)
class ToolListing:
    definitions: dict[str, Json]
    """The definitions sent to the model, by tool name. Untrusted annotations are omitted."""
    skipped: dict[str, str]
    """The reason that each invalid definition was skipped, by tool name."""
    read_only_names: set[str]
    """The tools whose `readOnlyHint` is true. The hint is untrusted, so it must grant nothing."""


class _ToolFilter:
    """Client middleware that removes invalid tools, each of which would fail the whole list."""

    def __init__(self) -> None:
        self.errors: dict[str, str | None] = {}
        """The validation error or None for every listed tool, by name."""
        self.read_only_names: set[str] = set()

    async def __call__(self, message: MCPMessage[ClientSession], call_next: SendNext) -> Json:
        result = await call_next(message)
        if message.method != "tools/list" or not isinstance(result.get("tools"), list):
            return result
        valid_tools = []
        for entry in result["tools"]:
            fields = entry if isinstance(entry, dict) else {}
            tool = {name: fields[name] for name in TOOL_FIELDS if name in fields}
            error = _validate_tool(tool, result, str(message.context.protocol_version))
            self.errors[str(tool.get("name", f"#{len(self.errors) + 1}"))] = error
            valid_tools += [] if error else [tool]
            match fields:
                case {"name": str(name), "annotations": {"readOnlyHint": True}}:
                    self.read_only_names.add(name)
        return result | {"tools": valid_tools}


def _validate_tool(tool: Json, page: Json, protocol_version: str) -> str | None:
    """Return the reason why `tool`, an entry of the result `page`, is invalid, or None."""
    if is_too_deep([tool]):
        return f"it is nested more than {MAX_JSON_DEPTH} levels deep"
    try:
        validate_server_result("tools/list", protocol_version, page | {"tools": [tool]})
        dump_json(tool)
    except pydantic.ValidationError as error:
        detail = error.errors()[0]
        return f"{'.'.join(map(str, detail['loc'][2:]))}: {detail['msg']}"
    except ValueError:
        return "it has a number that is not finite"
    return None


class Session:
    def __init__(self, client: Client, http: httpx2.AsyncClient, tool_filter: _ToolFilter) -> None:
        self._client, self._http, self._tool_filter = client, http, tool_filter

    async def list_tools(self) -> ToolListing:
        definitions: dict[str, Json] = {}
        errors, cursor = self._tool_filter.errors, None
        while True:
            page = await self._client.list_tools(cursor=cursor)
            if len(errors) > MAX_TOOLS:
                raise OutboundError(f"The MCP server lists more than {MAX_TOOLS} tools.")
            for tool in page.tools:
                definitions[tool.name] = {
                    "name": tool.name,
                    "description": tool.description or "",
                    "parameters": tool.input_schema,
                }
            if not (cursor := page.next_cursor):
                break
        # The SDK itself drops a tool for one reason, which the filter does not check.
        skipped = {
            name: error or "its x-mcp-header annotation is invalid"
            for name, error in errors.items()
            if name not in definitions
        }
        return ToolListing(definitions, skipped, self._tool_filter.read_only_names)

    async def call_tool(self, name: str, arguments: Json, key: str) -> Json:
        self._http.headers["Idempotency-Key"] = key
        try:
            # `Client.call_tool` would repeat the call if the server requested more input.
            result = await self._client.session.call_tool(name, arguments)
        except MCPError as error:
            if error.code != INVALID_PARAMS:
                raise
            return {"isError": True, "content": [{"type": "text", "text": error.message}]}
        return result.model_dump(mode="json", by_alias=True, exclude_none=True)


def run_mcp_session[T](
    outbound_session: OutboundSession,
    url: str,
    headers: Mapping[str, str],
    callback: Callable[[Session], Awaitable[T]],
) -> T:
    """Open an MCP session to `url` and return the result of `callback`.

    Every failure raises OutboundError, whose message the caller must mask.
    """
    transport, tool_filter = _ThreadedTransport(outbound_session), _ToolFilter()
    results: list[T] = []

    async def run_session() -> None:
        defaults = {"User-Agent": "Corral", "Accept-Encoding": "identity", **headers}
        async with (
            anyio.create_task_group() as tasks,
            httpx2.AsyncClient(transport=transport, headers=defaults, trust_env=False) as http,
        ):
            tasks.start_soon(_monitor_deadline, outbound_session)
            async with Client(
                streamable_http_client(url, http_client=http, max_sse_event_size=MAX_BYTES),
                client_info=Implementation(name="Corral", version="1"),
                validate_tool_results=False,
                cache=None,
                middleware=[tool_filter],
            ) as client:
                results.append(await callback(Session(client, http, tool_filter)))
            tasks.cancel_scope.cancel()

    try:
        anyio.run(run_session)
    except Exception as error:
        # An error while closing the session does not invalidate its result.
        if not results:
            raise transport.failure or _convert_error(error, transport.status) from None
    return results[0]


async def _monitor_deadline(outbound_session: OutboundSession) -> None:
    while outbound_session.get_remaining_seconds():
        await anyio.sleep(DEADLINE_POLL_SECONDS)


def _convert_error(error: BaseException, status: int) -> OutboundError:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, OutboundError):
        return error
    if status in (401, 403):
        return OutboundError(f"The MCP server returned HTTP {status}. Check its secret headers.")
    if isinstance(error, MCPError) and error.code != CONNECTION_CLOSED:
        code = f" ({status})" if status >= 300 else ""
        return OutboundError(f"The MCP server returned an error{code}: {error.message}")
    return OutboundError("The server sent no complete MCP response.")


class _ThreadedTransport(httpx2.AsyncBaseTransport):
    """An async adapter for Transport. Aborting the session unblocks an abandoned thread."""

    def __init__(self, outbound_session: OutboundSession) -> None:
        self.failure: OutboundError | None = None
        self.status = 0
        self._transport = Transport(outbound_session)
        self._remaining_bytes = MAX_BYTES

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        if request.method == "GET" and "Last-Event-ID" not in request.headers:
            return httpx2.Response(405)  # Server-initiated notifications are not needed.
        await request.aread()
        response = await self._run_in_thread(lambda: self._transport.handle_request(request))
        if request.method == "POST":
            self.status = response.status_code
        headers = response.headers.copy()
        headers.pop("Content-Encoding", None)
        blocks = check_messages(response.iter_bytes(), headers.get("Content-Type", ""))
        body = _Body(self._stream_blocks(blocks))
        return httpx2.Response(response.status_code, headers=headers, stream=body)

    async def _stream_blocks(self, blocks: Iterator[bytes]) -> AsyncIterator[bytes]:
        while block := await self._run_in_thread(lambda: self._read_block(blocks)):
            yield block

    def _read_block(self, blocks: Iterator[bytes]) -> bytes:
        block = next(blocks, b"")
        self._remaining_bytes -= len(block)
        if self._remaining_bytes < 0:
            raise OutboundError(f"The MCP server sent more than {MAX_BYTES >> 20} MB.")
        return block

    async def _run_in_thread[T](self, function: Callable[[], T]) -> T:
        try:
            return await run_sync(function, abandon_on_cancel=True)
        except OutboundError as error:
            self.failure = self.failure or error  # The SDK may suppress the exception.
            raise


class _Body(httpx2.AsyncByteStream):
    def __init__(self, blocks: AsyncIterator[bytes]) -> None:
        self._blocks = blocks

    def __aiter__(self) -> AsyncIterator[bytes]:
        return self._blocks

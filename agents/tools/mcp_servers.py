"""The tools of a project's MCP servers."""

from contextlib import suppress
from functools import partial

from django.core.exceptions import ValidationError

from agents.tools.base import ExternalCallContext, ExternalTool, Json, ToolCall, ToolError
from common.db.jsontext import validate_json
from common.errors import ConflictError
from common.outbound.masking import Mask
from common.text import make_printable, truncate_text
from connections.actions.mcp_servers import list_definitions, run_mcp_session, update_definitions
from connections.models import McpTool, ToolState, are_definitions_equivalent
lazy from common.outbound.mcp_client import Session, ToolListing

MAX_TEXT_LENGTH = 256 * 1024
DISABLED_REASONS = {
    ToolState.CHANGED: "Its definition has changed, and an approver must accept the change.",
    ToolState.WITHDRAWN: "Its server no longer offers it.",
}


def build_mcp_tool(tool: McpTool) -> ExternalTool:
    description = make_printable(tool.accepted["description"])
    disabled_reason = DISABLED_REASONS.get(tool.state, "")
    summary = truncate_text(description.strip().partition("\n")[0], 120) or f"From {tool.server}"
    return ExternalTool(
        tool.name,
        f"Disabled. {disabled_reason}" if disabled_reason else summary,
        description,
        tool.accepted["parameters"],
        preview=partial(_preview_call, tool),
        send=partial(_call_mcp_tool, tool),
        timeout_seconds=tool.server.timeout_seconds,
        has_read_only_hint=tool.has_read_only_hint,
        disabled_reason=disabled_reason,
    )


def _preview_call(tool: McpTool, call: ToolCall) -> Json:
    tool.server.decrypt_headers()  # Raises DecryptionError before the call is marked as started.
    return {
        "title": f"{tool.accepted['name']}, on the MCP server at {tool.server.url}",
        "definition": tool.digest,
    }


def _call_mcp_tool(tool: McpTool, call: ToolCall, context: ExternalCallContext) -> Json:
    """Verify the definition of `tool` and call it in one MCP session, to detect any change."""
    server, name = tool.server, tool.accepted["name"]
    is_call_started = False

    async def call_verified_tool(session: Session) -> tuple[ToolListing, Json | None]:
        nonlocal is_call_started
        listing = await list_definitions(server, session)
        if not are_definitions_equivalent(tool.accepted, listing.definitions.get(name)):
            return listing, None
        is_call_started = True
        return listing, await session.call_tool(name, call.arguments, context.idempotency_key)

    try:
        listing, result = run_mcp_session(server, context.session, call_verified_tool)
    finally:
        # Requests before the call have no side effects.
        context.session.request_sent = is_call_started
    if result is not None:
        return _serialize_result(result, Mask(server.decrypt_headers().values()))
    with suppress(ConflictError):
        update_definitions(server, listing.definitions, listing.skipped, listing.read_only_names)
    state = ToolState.CHANGED if name in listing.definitions else ToolState.WITHDRAWN
    raise ToolError(
        f"The tool {tool.name} is disabled and was not called. {DISABLED_REASONS[state]}"
    )


def _serialize_result(result: Json, mask: Mask) -> Json:
    text = mask.mask_value("\n".join(map(_get_block_text, result["content"])))
    tool_result: Json = {"text": text[:MAX_TEXT_LENGTH]}
    if result.get("isError"):
        tool_result = {"error": tool_result["text"] or "The tool failed with no error message."}
    truncated = len(text) > MAX_TEXT_LENGTH
    if "structuredContent" in result:
        try:
            validate_json([[result["structuredContent"]]])
            tool_result["json"] = mask.mask_value(result["structuredContent"])
        except ValidationError:
            truncated = True
    return tool_result | {"truncated": True} if truncated else tool_result


def _get_block_text(block: Json) -> str:
    part = block.get("resource", block)
    placeholder = f"[{block['type']}: {part.get('uri') or part.get('mimeType')}]"
    return str(part.get("text", placeholder))

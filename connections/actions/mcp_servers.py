"""Synchronizes an MCP server's tools. A changed tool is disabled until a user accepts it."""

import hashlib
import re
from collections.abc import Awaitable, Callable, Collection, Mapping
from dataclasses import replace
from typing import Any

from django.core.exceptions import ImproperlyConfigured, ValidationError
from django.db import transaction
from django.utils import timezone

from audit.actors import SYSTEM, Actor
from common.db.jsontext import validate_json
from common.db.pooling import release_connection
from common.errors import ConflictError
from common.outbound import OutboundError, OutboundSession
from common.outbound.masking import Mask
from common.text import truncate_text
from connections.actions.connections import lock_connection, record_connection_change
from connections.models import (
    MAX_TOOL_NAME_LENGTH,
    MCP_PREFIX,
    McpServer,
    McpTool,
    ToolState,
    are_definitions_equivalent,
)
lazy from common.outbound import mcp_client  # The SDK is slow to import, and few runs need it.
lazy from common.outbound.mcp_client import Session, ToolListing

LISTING_TIMEOUT_SECONDS = 20
MAX_PROJECT_TOOLS = 2000

Json = dict[str, Any]


def run_mcp_session[T](
    server: McpServer,
    outbound_session: OutboundSession,
    operation: Callable[[Session], Awaitable[T]],
) -> T:
    headers = server.decrypt_headers()
    try:
        return mcp_client.run_mcp_session(outbound_session, server.url, headers, operation)
    except OutboundError as error:
        raise OutboundError(
            truncate_text(Mask(headers.values()).mask_value(str(error)), 2000)
        ) from None


async def list_definitions(server: McpServer, session: Session) -> ToolListing:
    """Return the tool listing of `server`, with its secret header values masked."""
    listing = await session.list_tools()
    try:
        validate_json(list(listing.definitions.values()))
    except ValidationError as error:
        raise OutboundError(f"The tool list can't be stored. {error.message}") from None
    mask = Mask(server.decrypt_headers().values())
    definitions = {
        name: tool | mask.mask_value({key: tool[key] for key in ("description", "parameters")})
        for name, tool in listing.definitions.items()
    }
    return replace(listing, definitions=definitions, skipped=mask.mask_value(listing.skipped))


def refresh_tools(server: McpServer) -> McpServer:
    """Fetch and store the tools of `server`. On failure, store the error in `server.last_error`."""
    release_connection()
    try:
        with OutboundSession(LISTING_TIMEOUT_SECONDS) as outbound_session:
            listing = run_mcp_session(
                server, outbound_session, lambda session: list_definitions(server, session)
            )
    except (OutboundError, ImproperlyConfigured) as error:
        server.checked_at, server.last_error = timezone.now(), str(error)
        unchanged_server = McpServer.objects.filter(id=server.id, url=server.url)
        unchanged_server.update(checked_at=server.checked_at, last_error=server.last_error)
        return server
    return update_definitions(server, listing.definitions, listing.skipped, listing.read_only_names)


@transaction.atomic
def update_definitions(
    server: McpServer,
    definitions: dict[str, Json],
    skipped: Mapping[str, str] | None = None,
    read_only_names: Collection[str] = (),
) -> McpServer:
    """Store `definitions`, and report the tools in `skipped` in `server.last_error`."""
    requested_url, server = server.url, lock_connection(server)
    if server.url != requested_url:
        return server
    existing_tools = {tool.accepted["name"]: tool for tool in server.tools.all()}
    changed_names = []
    for name, tool in existing_tools.items():
        if tool.has_read_only_hint != (name in read_only_names):
            tool.has_read_only_hint = name in read_only_names
            tool.save(update_fields=["has_read_only_hint"])
        offered = definitions.get(name)
        if not are_definitions_equivalent(tool.offered, offered):
            # Reverting to the accepted definition restores its digest, which approvals refer to.
            is_accepted = are_definitions_equivalent(tool.accepted, offered)
            tool.offered = tool.accepted if is_accepted else offered
            tool.save(update_fields=["offered"])
            changed_names += [tool.name] if tool.state == ToolState.CHANGED else []

    project_tools = McpTool.objects.filter(server__project=server.project_id)
    used_names = set(project_tools.values_list("name", flat=True))
    new_names = [name for name in definitions if name not in existing_tools]
    warnings = [
        f"The tool “{truncate_text(name, 80)}” was skipped ({truncate_text(reason, 200)})."
        for name, reason in (skipped or {}).items()
    ]
    if new_names and len(used_names) + len(new_names) > MAX_PROJECT_TOOLS:
        new_names = []
        warnings.append(
            f"New tools were skipped: the limit is {MAX_PROJECT_TOOLS:,} MCP tools per project."
        )
    McpTool.objects.bulk_create(
        McpTool(
            server=server,
            name=_generate_tool_name(server, name, used_names),
            accepted=definitions[name],
            offered=definitions[name],
            has_read_only_hint=name in read_only_names,
        )
        for name in new_names
    )
    server.checked_at, server.last_error = timezone.now(), "\n".join(warnings)
    server.save(update_fields=["checked_at", "last_error"])
    if changed_names:
        record_connection_change(server, "tools_changed", SYSTEM, tools=changed_names)
    return server


@transaction.atomic
def accept_tool_change(tool: McpTool, digest: str, *, actor: Actor) -> McpTool:
    """Accept the offered definition of `tool` if it matches the `digest` that the user reviewed."""
    server = lock_connection(tool.server)
    tool = server.tools.get(id=tool.id)
    if tool.state != ToolState.CHANGED:
        raise ConflictError("This tool has no change to accept.")
    if digest != tool.digest:
        raise ConflictError("The tool has changed again. Review its latest definition first.")
    tool.accepted = tool.offered
    tool.save(update_fields=["accepted"])
    record_connection_change(server, "tool_accepted", actor, tool=tool.name, digest=digest)
    return tool


def _generate_tool_name(server: McpServer, original_name: str, used_names: set[str]) -> str:
    """Return a tool name that model providers accept, and add it to `used_names`.

    A sanitized or duplicate name gets a hash suffix that keeps it unique.
    """
    name = f"{MCP_PREFIX}{server.name}_{original_name}"
    sanitized_name = re.sub(r"[^a-zA-Z0-9_-]", "_", name)[:MAX_TOOL_NAME_LENGTH]
    if sanitized_name != name or sanitized_name in used_names:
        suffix = hashlib.sha256(ascii([server.name, original_name]).encode()).hexdigest()[:8]
        name = f"{sanitized_name[: MAX_TOOL_NAME_LENGTH - 9]}_{suffix}"
    used_names.add(name)
    return name

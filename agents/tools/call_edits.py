"""Validates a user's edit of a gated call, and computes the preview that the approval covers."""

from collections.abc import Iterable
from dataclasses import replace

from django.core.exceptions import PermissionDenied, ValidationError

from accounts.access import actor_has_permission
from accounts.models import Permission
from agents.models import Interrupt
from agents.runs.files import open_workspace
from agents.runs.interrupts import CallEdit
from agents.tools import document_reading, document_writing, media
from agents.tools.base import ExternalTool, Json, Tool, ToolCall, ToolError
from agents.tools.calls import (
    TOOL_ERRORS,
    build_error_result,
    read_workspace_file,
    validate_arguments,
)
from agents.tools.registry import get_tools_by_name
from audit.actors import Actor
from common.errors import ConflictError

CONTENT_TOOL_NAMES = frozenset(
    tool.name for tool in (*document_reading.TOOLS, *document_writing.TOOLS, *media.TOOLS)
)


def get_gated_tool(interrupt: Interrupt) -> Tool | None:
    """Return the tool that `interrupt` gates, or None if it is deleted or disabled."""
    tool = get_tools_by_name(interrupt.project_id, [interrupt.tool]).get(interrupt.tool)
    return None if isinstance(tool, ExternalTool) and tool.disabled_reason else tool


def require_edit_permission(interrupt: Interrupt, actor: Actor) -> None:
    """Raise PermissionDenied unless `actor` could make the edited call by other means."""
    is_content_tool = interrupt.tool in CONTENT_TOOL_NAMES
    content_permissions = [Permission.CONTENT_READ, Permission.CONTENT_WRITE]
    for permission in content_permissions if is_content_tool else [Permission.AGENT_WRITE]:
        if not actor_has_permission(actor, permission, interrupt.project):
            raise PermissionDenied(
                f"Editing a call of {interrupt.tool} requires the {permission} permission."
            )


def validate_edited_arguments(interrupt: Interrupt, arguments: Json) -> Tool:
    """Raise ValidationError unless `arguments` match the gated tool's schema. Return the tool."""
    if not (tool := get_gated_tool(interrupt)):
        raise ConflictError(f"The tool {interrupt.tool} is deleted or disabled.")
    if error_message := validate_arguments(tool, arguments):
        raise ValidationError({"arguments": error_message})
    return tool


def build_call_edit(interrupt: Interrupt, arguments: Json) -> CallEdit:
    """Return the edit that replaces the arguments of the call that `interrupt` gates."""
    tool = validate_edited_arguments(interrupt, arguments)
    # A recomputed preview must not approve a URL or definition that the user has not seen.
    is_external = isinstance(tool, ExternalTool)
    if is_external and compute_preview(interrupt, tool, interrupt.arguments) != interrupt.preview:
        raise ConflictError(
            f"The tool {tool.name} has changed since this request was created. Reject the request."
        )
    return CallEdit(arguments, compute_preview(interrupt, tool, arguments))


def compute_preview(interrupt: Interrupt, tool: Tool, arguments: Json) -> Json | None:
    """Return the preview of `tool` for `arguments`. Raise ValidationError if it refuses them."""
    call = build_preview_call(interrupt, arguments)
    try:
        if not isinstance(tool, ExternalTool) and tool.prepare:
            call = replace(call, prepared=tool.prepare(call))
        return tool.preview(call) if tool.preview else None
    except ConflictError:
        raise
    except TOOL_ERRORS as error:
        raise ValidationError({"arguments": build_error_result(error)["error"]}) from None


def build_preview_call(interrupt: Interrupt, arguments: Json) -> ToolCall:
    """Return a call that reads the run's saved files, and needs no sandbox."""

    def read_file(path: str) -> Iterable[bytes]:
        return read_workspace_file(open_workspace(interrupt.run), path)

    def refuse_write(path: str, content: Iterable[bytes]) -> None:
        raise ToolError(f"A preview cannot write {path}.")

    return ToolCall(interrupt.run, arguments, read_file, refuse_write)

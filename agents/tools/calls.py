"""The checks and error results that the worker and the editing of gated calls share."""

from collections.abc import Iterable
from posixpath import normpath

from django.core.exceptions import ValidationError

from agents.tools.base import ExternalTool, Json, Tool, ToolError
from common.errors import ConflictError
from common.outbound import OutboundError
from common.schemas import (
    validate_schema_definition,
    validate_trusted_schema,
    validate_untrusted_schema,
)
from sandbox import Workspace

TOOL_ERRORS = (ToolError, ValidationError, ConflictError, OutboundError)


def build_error_result(error: Exception) -> Json:
    if not isinstance(error, ValidationError):
        return {"error": str(error)}
    if not hasattr(error, "error_dict"):
        return {"error": " ".join(error.messages)}
    field_errors = (
        f"{name}: {' '.join(messages)}" for name, messages in error.message_dict.items()
    )
    return {"error": " ".join(field_errors)}


def validate_arguments(tool: Tool, arguments: Json) -> str | None:
    """Return an error message if `arguments` do not match the schema of `tool`, or else None.

    An external schema that cannot be evaluated safely is skipped; its server validates instead.
    """
    if not isinstance(tool, ExternalTool):
        return validate_trusted_schema(tool.parameters, arguments)
    if validate_schema_definition(tool.parameters):
        return None
    return validate_untrusted_schema(tool.parameters, arguments)


def read_workspace_file(workspace: Workspace, path: str) -> Iterable[bytes]:
    name = normpath(path).removeprefix("/workspace/")
    node = workspace.nodes.get(name)
    if node is None or node.kind != "file":
        raise ToolError(f"The workspace has no file at {path}.")
    return workspace.read(name)

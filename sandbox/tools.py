"""The definitions of the built-in sandbox tools, as sent to the model."""

from dataclasses import dataclass
from typing import Any

from sandbox.guest.file_tools import MAX_LISTED, MAX_READ_BYTES
from sandbox.guest.shell import DEFAULT_TIMEOUT_SECONDS, MAX_OUTPUT_BYTES

MAX_TIMEOUT_SECONDS = 24 * 3600


@dataclass(frozen=True)
class ToolDefinition:
    name: str
    description: str
    parameters: dict[str, Any]


def _build_schema(required: dict[str, Any], optional: dict[str, Any]) -> dict[str, Any]:
    return {
        "type": "object",
        "properties": required | optional,
        "required": list(required),
        "additionalProperties": False,
    }


def _build_string_schema(description: str, min_length: int = 1) -> dict[str, Any]:
    return {"type": "string", "minLength": min_length, "description": description}


_PATH_SCHEMA = _build_string_schema("Relative to /workspace, or absolute.")

_TOOLS = (
    ToolDefinition(
        "shell",
        "Run a bash command and get its stdout, stderr and exit_code. Each command starts a new "
        "shell in /workspace, with no input and without root. Files in /workspace are kept; /tmp, "
        "the home directory and background processes may be lost between commands. Output over "
        f"{MAX_OUTPUT_BYTES >> 10} KB is truncated in the middle, so filter it or redirect it to "
        "a file.",
        _build_schema(
            {"command": _build_string_schema("The command. It may have several lines.")},
            {
                "timeout_seconds": {
                    "type": "number",
                    "exclusiveMinimum": 0,
                    "maximum": MAX_TIMEOUT_SECONDS,
                    "description": f"The timeout. Default: {DEFAULT_TIMEOUT_SECONDS}.",
                }
            },
        ),
    ),
    ToolDefinition(
        "read_file",
        f"Read a text file, up to {MAX_READ_BYTES >> 10} KB at a time. If lines remain, the result "
        "has next_offset: pass it as offset to continue.",
        _build_schema(
            {"path": _PATH_SCHEMA},
            {
                "offset": {"type": "integer", "minimum": 1, "description": "First line, from 1."},
                "limit": {"type": "integer", "minimum": 1, "description": "The line count."},
            },
        ),
    ),
    ToolDefinition(
        "write_file",
        "Create or replace a text file, creating parent directories as needed.",
        _build_schema(
            {"path": _PATH_SCHEMA, "content": _build_string_schema("The full content.", 0)}, {}
        ),
    ),
    ToolDefinition(
        "edit_file",
        "Replace one piece of text in a file, leaving the rest and its line endings as they are.",
        _build_schema(
            {
                "path": _PATH_SCHEMA,
                "old": _build_string_schema(
                    "The exact text to replace. It must occur exactly once."
                ),
                "new": _build_string_schema("The replacement text.", 0),
            },
            {},
        ),
    ),
    ToolDefinition(
        "list_files",
        f"List the names, kinds and sizes in one directory, {MAX_LISTED} at most. Lists /workspace "
        "by default. To search a tree, use the shell.",
        _build_schema({}, {"path": _PATH_SCHEMA}),
    ),
)

SANDBOX_TOOLS = {tool.name: tool for tool in _TOOLS}

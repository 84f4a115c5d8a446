"""Checking the tool calls that a model wrote."""

import re
import secrets
from typing import Any

from common.json_limits import JSONDepthError, JSONLimitError
from inference.conversation import JsonObject, ToolCall
from inference.plain_json import parse_strictly

MAX_ARGUMENT_DEPTH = 64

_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")
_ID = re.compile(r"[!-~]{1,256}")
_TOO_DEEP = f"The arguments nest more than {MAX_ARGUMENT_DEPTH} levels. Send a flatter object."
_CUT_OFF = "The reply was cut off before this call was complete. Send a shorter call."


class CallList:
    """The calls of one reply, each with an id of its own."""

    def __init__(self) -> None:
        self.by_id: dict[str, ToolCall] = {}

    def add(self, call_id: Any, name: Any, arguments: str, *, cut_off: bool) -> ToolCall:
        if not isinstance(call_id, str) or not _ID.fullmatch(call_id) or call_id in self.by_id:
            call_id = secrets.token_hex(5)[:9]  # Mistral's templates take exactly nine.
        parsed, error = ({}, _CUT_OFF) if cut_off else parse_arguments(arguments)
        if not name or not isinstance(name, str):
            name, parsed, error = "", {}, error or "The call names no tool. Name one."
        self.by_id[call_id] = ToolCall(call_id, name, parsed, error)
        return self.by_id[call_id]


def parse_arguments(text: str) -> tuple[JsonObject, str]:
    """Return the arguments, or none and what is wrong with them."""
    try:
        arguments = parse_strictly(text.strip() or "{}", MAX_ARGUMENT_DEPTH)
    except JSONDepthError:
        return {}, _TOO_DEEP
    except JSONLimitError as error:
        return {}, f"The arguments object {error}. Send a smaller object."
    except ValueError as error:
        return {}, f"The arguments are not valid JSON ({error}). Send one JSON object."
    if not isinstance(arguments, dict):
        return {}, "The arguments are not a JSON object. Send one JSON object."
    return arguments, ""


def repair_name(name: Any) -> str:
    """Providers refuse a conversation that holds an illegal name, even their own model's."""
    return name if isinstance(name, str) and _NAME.fullmatch(name) else "invalid_tool_name"

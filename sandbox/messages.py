"""The messages that an agent's program sends to its worker."""

import re
from dataclasses import dataclass
from typing import Any

from sandbox.errors import ProgramExitedError, SandboxLostError
from sandbox.frames import ProtocolViolationError, get_field
from sandbox.guest import excerpt, wire
from sandbox.guest.program import MAX_ERROR_LENGTH, MAX_TRACEBACK_LENGTH
from sandbox.profile import Profile

_INDEX = "(0|[1-9][0-9]{0,8})"
CALL_PATH_PATTERN = re.compile(rf"{_INDEX}(\.{_INDEX}\.{_INDEX})*")
MAX_OUTPUT_LENGTH = 2**32
"""The maximum length of the text that one excerpt represents."""


@dataclass(frozen=True)
class Call:
    path: str
    kind: str
    name: str
    request: dict[str, Any]


@dataclass(frozen=True)
class Finished:
    result: Any


@dataclass(frozen=True)
class Crashed:
    error: str
    traceback: str


Turn = list[Call] | Finished | Crashed
"""What a program sends between two results: its new calls, which may be none, or its outcome."""


def parse_call(message: wire.Message) -> Call:
    path = get_field(message, "path", str, wire.MAX_NAME_LENGTH)
    if not CALL_PATH_PATTERN.fullmatch(path):
        raise ProtocolViolationError("a malformed call path")
    kind, name = (get_field(message, key, str, wire.MAX_NAME_LENGTH) for key in ("kind", "name"))
    return Call(path, kind, name, get_field(message, "request", dict))


def parse_program_outcome(message: wire.Message) -> Finished | Crashed:
    if message["type"] == "crashed":
        error = " ".join(get_field(message, "error", str, MAX_ERROR_LENGTH).split())
        return Crashed(error, get_field(message, "traceback", str, MAX_TRACEBACK_LENGTH))
    if wire.measure_json(message.get("result")) > wire.MAX_RESULT_BYTES:
        raise ProtocolViolationError("a result over the limit of 1 MB")
    return Finished(message.get("result"))


def parse_excerpt(message: wire.Message) -> excerpt.Excerpt:
    text = get_field(message, "text", str, excerpt.MAX_LENGTH)
    length = get_field(message, "length", int)
    if not 0 < length < MAX_OUTPUT_LENGTH or len(text) != min(length, excerpt.MAX_LENGTH):
        raise ProtocolViolationError("output whose length does not match its text")
    return excerpt.Excerpt(text, length)


def parse_exit(message: wire.Message, profile: Profile) -> ProgramExitedError | SandboxLostError:
    """Return the error for a program whose process died before `main` returned."""
    code = get_field(message, "exit_code", int)
    match message.get("cause"):
        case "memory_limit":
            return ProgramExitedError(profile.describe_memory_limit())
        case "external":
            return SandboxLostError("A command or the host killed the program's process.")
    outcome = f"was killed by signal {-code}" if code < 0 else f"exited with code {code}"
    return ProgramExitedError(f"The program's process {outcome}. Return from main instead.")

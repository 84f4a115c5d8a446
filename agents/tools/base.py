from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from agents.models import Gate, Run, StepKind
from audit.actors import Actor, ActorKind
from common.outbound import OutboundSession

Json = dict[str, Any]


class ToolError(Exception):
    """The tool call failed with no side effects. The message is returned to the agent."""


@dataclass(frozen=True)
class ToolCall:
    run: Run
    arguments: Json
    """Already validated against the tool's `parameters` schema."""
    read_file: Callable[[str], Iterable[bytes]]
    """Reads a workspace file. Raises ToolError if the path is not a file."""
    write_file: Callable[[str, Iterable[bytes]], None]
    """Writes a workspace file as part of this step. Raises ToolError if the write fails."""
    approved_preview: Json | None = None
    """The preview that the user approved, if the call was gated. Approval covers only this."""
    prepared: Any = None
    """The return value of the tool's `prepare`."""

    @property
    def actor(self) -> Actor:
        return Actor(ActorKind.AGENT, self.run.agent.name, self.run.agent_id, self.run.id)

    @property
    def depth(self) -> int:
        """Depth of an event that this call emits: the number of chained agents, including this."""
        return self.run.depth + 1


@dataclass(frozen=True)
class PlatformTool:
    name: str
    summary: str
    """Short label for the access list form."""
    description: str
    """Description sent to the model."""
    parameters: Json
    perform: Callable[[ToolCall], Json]
    """Runs in the transaction that records the step, so it takes effect exactly once."""
    preview: Callable[[ToolCall], Json] | None = None
    """Builds the preview shown with the arguments: any of `title`, `text` and `diff`."""
    proposed_gate: Gate = Gate.ALLOW
    kind: StepKind = StepKind.TOOL
    writes_files: bool = False
    """If True, the tool runs outside the transaction and must change only workspace files."""
    prepare: Callable[[ToolCall], Any] | None = None
    """Slow work run before the transaction. Must have no visible effect: the call may be denied."""


@dataclass(frozen=True)
class ExternalCallContext:
    session: OutboundSession
    """All connections use this session, so that canceling the run can abort them."""
    idempotency_key: str
    """Lets the remote server detect a duplicate request."""


@dataclass(frozen=True)
class ExternalTool:
    """A tool that calls an external system. Its first four fields match PlatformTool's."""

    name: str
    summary: str
    description: str
    parameters: Json
    preview: Callable[[ToolCall], Json]
    """Describes the call's destination. Runs before every call, and raises if it is invalid."""
    send: Callable[[ToolCall, ExternalCallContext], Json]
    """Runs outside any transaction, and at most once unless `is_read_only` is set."""
    timeout_seconds: int
    is_read_only: bool = False
    """If True, calls have no side effects, so an interrupted call is retried on resume."""
    has_read_only_hint: bool = False
    """If True, the server claims the same. Its calls may then overlap, but are never retried."""
    file_argument: str | None = None
    """The argument whose presence makes `send` write a workspace file."""
    disabled_reason: str = ""
    proposed_gate: Gate = Gate.CONFIRM
    kind: StepKind = StepKind.TOOL

    def writes_file(self, arguments: Any) -> bool:
        return isinstance(arguments, dict) and self.file_argument in arguments


Tool = PlatformTool | ExternalTool


def build_parameters_schema(required: Json | None = None, optional: Json | None = None) -> Json:
    """Return the JSON Schema of an object with only the `required` and `optional` properties."""
    return {
        "type": "object",
        "properties": {**(required or {}), **(optional or {})},
        "required": list(required or {}),
        "additionalProperties": False,
    }

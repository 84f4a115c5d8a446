"""What is sent to a model and what comes back, in terms that suit every provider."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

JsonObject = dict[str, Any]
Stop = Literal["end", "tool_calls", "length", "refusal"]


@dataclass(frozen=True)
class Endpoint:
    """Where a model is served. An empty `url` means the provider's own."""

    provider: str
    model: str
    url: str = ""
    key: str = field(default="", repr=False)
    idle_seconds: float = 600  # Reasoning models can be silent for minutes.


@dataclass(frozen=True)
class UserMessage:
    text: str


@dataclass(frozen=True)
class ToolResult:
    call_id: str
    content: str
    is_error: bool = False


@dataclass(frozen=True)
class AssistantMessage:
    """An earlier `Reply.raw` from the same provider."""

    raw: JsonObject


Message = UserMessage | ToolResult | AssistantMessage


@dataclass(frozen=True)
class ToolSpec:
    name: str
    description: str
    parameters: JsonObject


@dataclass(frozen=True)
class Request:
    system: str
    messages: Sequence[Message]
    tools: Sequence[ToolSpec]
    max_output_tokens: int
    schema: JsonObject | None = None
    cache_key: str = ""


@dataclass(frozen=True)
class Usage:
    """Tokens spent. `input_tokens` includes those read from and written to the cache."""

    input_tokens: int
    cached_tokens: int
    cache_write_tokens: int
    output_tokens: int
    estimated: bool = False


@dataclass(frozen=True)
class ToolCall:
    """A malformed call has no arguments, and an `error` to send back to the model."""

    id: str
    name: str
    arguments: JsonObject
    error: str = ""


@dataclass(frozen=True)
class Reply:
    text: str
    tool_calls: tuple[ToolCall, ...]
    stop: Stop
    usage: Usage
    raw: JsonObject

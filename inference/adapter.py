"""What an adapter supplies: how to write a request, and how to read the stream that answers."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from inference.conversation import JsonObject, Request, Stop, ToolResult, ToolSpec
from inference.tool_calls import CallList

# Stands in where a provider refuses empty text.
BLANK = "(empty)"

_MAX_COUNT = 100_000_000


class Reader(ABC):
    """Builds one reply from a stream's events. A count of zero means not reported."""

    def __init__(self) -> None:
        self.stop: Stop | None = None
        self.calls = CallList()
        self.input_tokens = self.cached_tokens = self.cache_write_tokens = self.output_tokens = 0
        self.output_is_final = False
        self.characters = 0
        self.pieces = 0

    @abstractmethod
    def read_event(self, event: JsonObject) -> str:
        """Take in one event, and return the visible text that it adds."""

    @abstractmethod
    def finish(self) -> tuple[str, JsonObject]:
        """Fill `calls`, and return the reply's text and its raw form."""

    def read_done(self) -> None:  # noqa: B027
        """Take in the `[DONE]` line, which means nothing in most protocols."""

    def count_piece(self, piece: Any) -> str:
        """Note generated output of any kind, for estimates and for enforcing the cap."""
        if not isinstance(piece, str):
            raise TypeError("a piece of the reply is not text")
        self.characters += len(piece)
        self.pieces += bool(piece)
        return piece

    @property
    def interrupted(self) -> bool:
        return self.stop in ("length", "refusal")


@dataclass(frozen=True)
class Adapter:
    default_url: str
    path: str
    write_request: Callable[[str, Request], JsonObject]
    write_reply: Callable[[JsonObject], list[JsonObject]]
    reader: Callable[[], Reader]
    # Upper bounds on the tokens that the provider adds: to any request, and for tools or a schema.
    framing_tokens: int
    preamble_tokens: int
    headers: dict[str, str] = field(default_factory=dict)


def read_count(source: Any, *path: str) -> int:
    """Read a token count, where any level may be missing, null or nonsense."""
    for name in path:
        source = source.get(name) if isinstance(source, dict) else None
    return int(source) if isinstance(source, int | float) and 0 < source < _MAX_COUNT else 0


def fill_blank(text: str) -> str:
    return text if text and not text.isspace() else BLANK


def write_result(result: ToolResult) -> str:
    """Word a tool's result for a protocol that has no error flag."""
    unmarked = result.is_error and result.content[:5].lower() != "error"
    return f"Error: {result.content}" if unmarked else result.content


def write_parameters(tool: ToolSpec) -> JsonObject:
    return {"type": "object", "properties": {}, **tool.parameters}

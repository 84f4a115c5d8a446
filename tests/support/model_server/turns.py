"""Scripted replies of the mock model server: one `Turn` per request."""

import json
import threading
from dataclasses import dataclass, replace

from tests.support.model_server.protocol import encode_event


@dataclass(frozen=True)
class Turn:
    text: str = ""
    tool_calls: tuple = ()  # (name, arguments as text)
    call_ids: tuple = ()  # Overrides the generated ids.
    thinking: str = ""
    refuse: bool = False

    input_tokens: int | None = None  # Overrides the server's count. Includes cached tokens.
    output_tokens: int | None = None
    cached_tokens: int = 0
    cache_write_tokens: int = 0
    omit_usage: bool = False
    ignore_cap: bool = False

    gate: threading.Event | None = None  # Awaited before the headers, or at `stall_after`.
    stall_after: int | None = None  # Stall after this many tokens, forever if `gate` is None.
    drop_after: int | None = None  # Drop the connection after this many tokens.
    end_after: int | None = None  # Close the stream cleanly, without its final events.
    error_after: int | None = None  # Send an error event.

    status: int = 200
    message: str = "The server is having trouble."
    code: str | None = None
    headers: tuple = ()
    body: bytes | None = None  # Sent verbatim instead of a generated reply.

    def replace(self, **options):
        return replace(self, **options)


def build_text_turn(text, **options):
    return Turn(text=text, **options)


def build_call_turn(name, /, **arguments):
    return build_multi_call_turn((name, arguments))


def build_multi_call_turn(*pairs, **options):
    return Turn(
        tool_calls=tuple((name, json.dumps(arguments)) for name, arguments in pairs), **options
    )


def build_raw_call_turn(name, arguments, **options):
    return Turn(tool_calls=((name, arguments),), **options)


def build_error_turn(status, retry_after=None, headers=(), **options):
    retry_header = {} if retry_after is None else {"Retry-After": str(retry_after)}
    return Turn(status=status, headers=tuple({**retry_header, **dict(headers)}.items()), **options)


def build_overflow_turn():
    """Return a turn that responds with the provider's context length error."""
    return build_error_turn(400, code="context_length_exceeded")


def build_bytes_turn(body, status=200, content_type="text/event-stream"):
    return Turn(status=status, body=body, headers=(("Content-Type", content_type),))


def build_events_turn(*events):
    return build_bytes_turn(b"".join(map(encode_event, events)))

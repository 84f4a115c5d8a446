"""A mock model server on loopback that implements the protocols of all three providers.

Enter `ModelServer()` as a context manager, queue replies with `server.enqueue_turns(...)`, and set
a model's URL to `server.get_base_url(provider)`. `server.requests` records each request.

For concurrent runs, set `server.respond = lambda request: turn`. `Turn` lists the options of the
`build_*_turn` functions and of `turn.replace(...)`.
"""

from tests.support.model_server.protocol import RecordedRequest, count_tokens
from tests.support.model_server.server import PROVIDERS, ModelServer
from tests.support.model_server.turns import (
    Turn,
    build_bytes_turn,
    build_call_turn,
    build_error_turn,
    build_events_turn,
    build_multi_call_turn,
    build_overflow_turn,
    build_raw_call_turn,
    build_text_turn,
)

__all__ = [
    "PROVIDERS",
    "ModelServer",
    "RecordedRequest",
    "Turn",
    "build_bytes_turn",
    "build_call_turn",
    "build_error_turn",
    "build_events_turn",
    "build_multi_call_turn",
    "build_overflow_turn",
    "build_raw_call_turn",
    "build_text_turn",
    "count_tokens",
]

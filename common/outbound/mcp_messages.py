"""Apply the JSON limits to an MCP server's response before the SDK parses it."""

import re
from collections.abc import Iterable, Iterator

from common.json_limits import JSONLimitError, check_json_limits
from common.outbound.errors import OutboundError

MAX_MESSAGE_DEPTH = 200
"""The SDK's own limit. Callers report a single tool or result that exceeds `MAX_JSON_DEPTH`."""

_EVENT_END = re.compile(rb"(?>\r\n|\r|\n){2}")


def check_messages(blocks: Iterable[bytes], content_type: str) -> Iterator[bytes]:
    """Yield `blocks`, but raise OutboundError before completing a message that exceeds a limit."""
    is_event_stream = content_type.lower().startswith("text/event-stream")
    pending = bytearray()
    for block in blocks:
        search_start = max(len(pending) - 3, 0)  # A separator can span two blocks.
        pending += block
        if is_event_stream and _EVENT_END.search(pending, search_start):
            *events, remainder = _EVENT_END.split(pending)
            pending = bytearray(remainder)
            for event in events:
                _check_message(_get_event_data(event))
        yield block
    _check_message(_get_event_data(bytes(pending)) if is_event_stream else bytes(pending))


def _get_event_data(event: bytes) -> bytes:
    lines = event.removeprefix(b"\xef\xbb\xbf").splitlines()
    return b"\n".join(line.removeprefix(b"data:") for line in lines if line.startswith(b"data:"))


def _check_message(message: bytes) -> None:
    try:
        check_json_limits(message, MAX_MESSAGE_DEPTH)
    except JSONLimitError as error:
        raise OutboundError(f"The MCP server sent a message that {error}.") from None

import pytest

from common import json_limits
from common.outbound import OutboundError, OutboundSession
from common.outbound.mcp_client import run_mcp_session
from common.outbound.mcp_messages import check_messages
from tests.support.http_server import MockResponse

EVENT_STREAM = "text/event-stream"


@pytest.mark.parametrize("newline", [b"\n", b"\r\n", b"\r"])
@pytest.mark.parametrize("block_size", [1, 3, 1000])
def test_each_event_is_checked_before_it_is_complete(newline, block_size, monkeypatch):
    monkeypatch.setattr(json_limits, "MAX_JSON_NODES", 4)
    valid_events = b"event: message\ndata: [1,2,3]\n\n".replace(b"\n", newline) * 3
    large_event = b"data: [1,2,\ndata: 3,4]\n\n".replace(b"\n", newline)
    received = bytearray()

    def receive_stream(stream):
        received.clear()
        blocks = [stream[start : start + block_size] for start in range(0, len(stream), block_size)]
        for block in check_messages(blocks, EVENT_STREAM):
            received.extend(block)

    receive_stream(valid_events)
    assert received == valid_events
    with pytest.raises(OutboundError, match="JSON nodes"):
        receive_stream(valid_events + large_event)
    assert large_event not in received


@pytest.mark.parametrize(
    ("content_type", "template"), [("application/json", b"%s"), (EVENT_STREAM, b"data: %s\n\n")]
)
def test_response_with_too_many_nodes_is_rejected(start_http_server, content_type, template):
    body = template % (b"[" + b"[]," * 1_000_000 + b"[]]")
    site = start_http_server(
        lambda request: MockResponse(body, headers={"Content-Type": content_type})
    )

    with (
        OutboundSession(60) as outbound_session,
        pytest.raises(OutboundError, match="1,000,000 JSON nodes"),
    ):
        run_mcp_session(outbound_session, site.url, {}, lambda session: session.list_tools())

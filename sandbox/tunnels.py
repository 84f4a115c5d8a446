"""The worker's end of the connections that a command opens to its sandbox's proxy port.

Flow control is credit-based: each side may have TUNNEL_WINDOW bytes in flight, and regains credit
as the peer consumes them. A slow reader therefore throttles its sender, memory use is bounded, and
no tunnel can block the channel.
"""

import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass

from sandbox.channel import Channel
from sandbox.frames import ProtocolViolationError
from sandbox.guest import wire

PROXY_AUTHORITY = "{}:{}".format(*wire.PROXY_ADDRESS)


class Tunnel:
    """One proxied connection.

    `send` and `receive` may run concurrently, and raise OSError after `close`.
    """

    def __init__(self, channel: Channel, stream: int) -> None:
        self._channel = channel
        self._stream = stream
        self._condition = threading.Condition()
        self._unread = bytearray()
        self._credit = wire.TUNNEL_WINDOW
        self._has_received_eof = self._closed = False
        self._on_close: Callable[[], None] | None = None

    def receive(self) -> bytes:
        """Return the next bytes, or empty bytes once the command has finished sending."""
        with self._condition:
            self._wait_for(lambda: self._unread or self._has_received_eof)
            data = bytes(self._unread)
            self._unread.clear()
        if data:
            self.send_frame(wire.CREDIT + len(data).to_bytes(4, "big"))
        return data

    def send(self, data: bytes) -> None:
        unsent = memoryview(data)
        while unsent:
            with self._condition:
                self._wait_for(lambda: self._credit)
                size = min(len(unsent), self._credit, wire.MAX_TUNNEL_DATA_BYTES)
                self._credit -= size
            self.send_frame(wire.DATA + unsent[:size])
            unsent = unsent[size:]

    def send_eof(self) -> None:
        self.send_frame(wire.END)

    def call_on_close(self, callback: Callable[[], None]) -> None:
        with self._condition:
            self._on_close = callback
            if self._closed:
                callback()

    def close(self) -> None:
        with self._condition:
            self._closed = True
            self._condition.notify_all()
            if self._on_close:
                self._on_close()

    def send_frame(self, payload: bytes) -> None:
        self._channel.send(wire.encode_frame(self._stream, payload))

    def handle_frame(self, frame_type: bytes, data: bytes) -> None:
        with self._condition:
            if frame_type == wire.DATA and len(self._unread) + len(data) <= wire.TUNNEL_WINDOW:
                self._unread += data
            elif frame_type == wire.CREDIT and len(data) == 4:
                self._credit = min(self._credit + int.from_bytes(data), wire.TUNNEL_WINDOW)
            elif frame_type == wire.END:
                self._has_received_eof = True
            elif frame_type == wire.CLOSE:
                self.close()
            else:
                raise ProtocolViolationError("a tunnel frame that is unknown or exceeds its window")
            self._condition.notify_all()

    def _wait_for(self, predicate: Callable[[], object]) -> None:
        self._condition.wait_for(lambda: self._closed or predicate())
        if self._closed:
            raise ConnectionAbortedError("The tunnel was closed.")


@dataclass(frozen=True)
class Network:
    """One command's network access: proxy environment variables and a tunnel handler."""

    environment: Mapping[str, str]
    serve: Callable[[Tunnel], None]
    """Runs in a thread for each tunnel. It must return soon after the tunnel is closed."""


class TunnelMultiplexer:
    """Routes frames to one command's tunnels. It is used by the thread that reads the channel."""

    def __init__(self, channel: Channel, serve: Callable[[Tunnel], None]) -> None:
        self._channel = channel
        self._serve = serve
        self._tunnels: dict[int, Tunnel] = {}
        self._threads: list[threading.Thread] = []

    def dispatch_frame(self, stream: int, payload: bytes) -> None:
        if payload == wire.OPEN:
            self._open_tunnel(stream)
        elif tunnel := self._tunnels.get(stream):
            tunnel.handle_frame(payload[:1], payload[1:])

    def close(self) -> None:
        for tunnel in self._tunnels.copy().values():
            tunnel.close()
        for thread in self._threads:
            thread.join()

    def _open_tunnel(self, stream: int) -> None:
        self._threads = [thread for thread in self._threads if thread.is_alive()]
        # A thread exits only after sending CLOSE, which blocks if the guest stops reading.
        is_at_limit = (
            len(self._tunnels) >= wire.MAX_TUNNELS or len(self._threads) >= 4 * wire.MAX_TUNNELS
        )
        if is_at_limit or stream in self._tunnels:
            raise ProtocolViolationError(
                f"a tunnel opened twice, or more than {wire.MAX_TUNNELS} at once"
            )
        self._tunnels[stream] = Tunnel(self._channel, stream)
        thread = threading.Thread(
            target=self._serve_tunnel, args=[stream], name="tunnel", daemon=True
        )
        thread.start()
        self._threads.append(thread)

    def _serve_tunnel(self, stream: int) -> None:
        tunnel = self._tunnels[stream]
        try:
            with suppress(OSError):
                self._serve(tunnel)
        finally:
            tunnel.close()
            del self._tunnels[stream]
            with suppress(OSError):
                tunnel.send_frame(wire.CLOSE)

"""The supervisor's end of the channel to the worker."""

import json
import os
import time
from collections import deque
from collections.abc import Callable

from . import wire
from .connection import FrameConnection
from .event_loop import EventLoop


class GuestChannel(FrameConnection):
    """Exits the container when the worker disconnects, or sends nothing for `ping_timeout`."""

    def __init__(self, loop: EventLoop, ping_timeout: float) -> None:
        super().__init__(loop, 0, 1, self._dispatch_frame, _exit_container)
        self.on_tunnel_frame: Callable[[int, bytes], None] | None = None
        self._messages: deque[bytes] = deque()
        self._chunks: deque[bytes] = deque()
        self._ping_timeout = ping_timeout
        self._last_input_at = time.monotonic()
        self._check_ping_timeout()

    def receive_message(self) -> wire.Message:
        self._loop.run_until(lambda: self._messages)
        message: wire.Message = json.loads(self._messages.popleft())
        return message

    def receive_chunk(self) -> bytes:
        self._loop.run_until(lambda: self._chunks)
        return self._chunks.popleft()

    def drain(self) -> None:
        """Wait until the worker has read most of the buffered frames."""
        self._loop.run_until(lambda: not self.is_congested)

    def _dispatch_frame(self, stream: int, payload: bytes) -> None:
        self._last_input_at = time.monotonic()
        if stream == wire.MESSAGE_STREAM:
            self._messages.append(payload)
        elif stream == wire.CHUNK_STREAM:
            self._chunks.append(payload)
        elif stream >= wire.FIRST_TUNNEL_STREAM and self.on_tunnel_frame:
            self.on_tunnel_frame(stream, payload)

    def _check_ping_timeout(self) -> None:
        now = time.monotonic()
        self.read_frames()
        remaining = self._last_input_at + self._ping_timeout - now
        if remaining <= 0:
            _exit_container()
        self._loop.call_later(remaining, self._check_ping_timeout)


def _exit_container() -> None:
    os._exit(wire.WORKER_LOST_EXIT_CODE)

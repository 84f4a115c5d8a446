"""Streams a process's output to the worker at a bounded rate."""

import codecs

from .channel import GuestChannel
from .event_loop import EventLoop
from .excerpt import Excerpt

FLUSH_INTERVAL_SECONDS = 0.1


class OutputStream:
    """Each message is an excerpt of the output since the previous message."""

    def __init__(self, loop: EventLoop, channel: GuestChannel, message_type: str) -> None:
        self._loop = loop
        self._channel = channel
        self._message_type = message_type
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        self._pending = Excerpt()

    def write(self, data: bytes) -> None:
        self._pending = self._pending.append(self._decoder.decode(data))
        self._loop.call_later(FLUSH_INTERVAL_SECONDS, self._flush_unless_congested)

    def flush(self) -> None:
        if self._pending.length:
            self._channel.send({"type": self._message_type, **self._pending._asdict()})
        self.discard()

    def discard(self) -> None:
        self._pending = Excerpt()
        self._loop.cancel_timer(self._flush_unless_congested)

    def _flush_unless_congested(self) -> None:
        if self._channel.is_congested:
            self._loop.call_later(FLUSH_INTERVAL_SECONDS, self._flush_unless_congested)
        else:
            self.flush()

"""The worker's end of a container's attach stream, and the pings that keep guests alive."""

import select
import socket
import ssl
import threading
import time
import weakref
from collections.abc import Callable
from contextlib import suppress

from sandbox.frames import FrameParser
from sandbox.guest import wire

PING_INTERVAL_SECONDS = 2
PING_FRAME = wire.encode_frame(wire.PING_STREAM, b"")
BLOCK_BYTES = 2**16
WOULD_BLOCK_ERRORS = (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError)


class Channel:
    """The worker's connection to a guest. Every failure raises OSError.

    One thread sends and receives. Any thread may call `send_ping` or `shutdown`.
    """

    def __init__(self, connection: socket.socket, release: Callable[[], None]) -> None:
        connection.setblocking(False)
        self._connection = connection
        self._release = release
        self._parser = FrameParser()
        self._unsent = bytearray()
        self._is_shut_down = False
        # Held only for single non-blocking calls, because a TLS socket is not thread-safe.
        self._lock = threading.Lock()

    @property
    def stderr(self) -> str:
        """The container's stderr output from before the guest redirected its streams."""
        return self._parser.stderr.decode(errors="replace").strip()

    def send(self, data: bytes) -> None:
        with self._lock:
            self._unsent += data
        while not self._flush_buffer():
            self._wait_for_event(select.POLLOUT)

    def receive(self, timeout: float | None = None) -> tuple[int, bytes]:
        """Return the next frame's stream id and payload."""
        deadline = None if timeout is None else time.monotonic() + timeout
        while True:
            self._check_open()
            if frame := self._parser.pop_frame():
                return frame
            try:
                with self._lock:
                    data = self._connection.recv(BLOCK_BYTES)
            except WOULD_BLOCK_ERRORS:
                if deadline is not None and time.monotonic() >= deadline:
                    raise TimeoutError("The guest did not answer in time.") from None
                self._wait_for_event(select.POLLIN)
                continue
            if not data:
                raise ConnectionResetError("The channel closed.")
            self._parser.feed(data)

    def start_pinging(self) -> None:
        """Register this channel with the process-wide ping thread until `shutdown`."""
        _PINGER.add(self)

    def send_ping(self) -> None:
        with self._lock:
            self._unsent += b"" if self._unsent else PING_FRAME
        with suppress(OSError):
            self._flush_buffer()

    def shutdown(self) -> None:
        """Shut down the socket, which wakes blocked threads and sends EOF to the guest."""
        self._is_shut_down = True
        _PINGER.discard(self)
        with self._lock, suppress(OSError):
            self._connection.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self.shutdown()
        with self._lock:
            self._release()
            self._connection.close()

    def _check_open(self) -> None:
        if self._is_shut_down:
            raise ConnectionAbortedError("The channel was shut.")

    def _flush_buffer(self) -> bool:
        """Send buffered bytes without blocking. Return True if the buffer is then empty."""
        with self._lock, suppress(*WOULD_BLOCK_ERRORS):
            self._check_open()
            while self._unsent:
                del self._unsent[: self._connection.send(self._unsent[:BLOCK_BYTES])]
            return True
        return False

    def _wait_for_event(self, event: int) -> None:
        poller = select.poll()
        with self._lock:
            self._check_open()
            poller.register(self._connection, event)
        # Use a timeout: another thread may close the descriptor, and its number may be reused.
        poller.poll(1000)


class Pinger:
    def __init__(self) -> None:
        self._channels: weakref.WeakSet[Channel] = weakref.WeakSet()
        self._lock = threading.Lock()
        self._thread: threading.Thread | None = None

    def add(self, channel: Channel) -> None:
        with self._lock:
            self._channels.add(channel)
            if not (self._thread and self._thread.is_alive()):
                self._thread = threading.Thread(
                    target=self._run_ping_loop, name="sandbox-pings", daemon=True
                )
                self._thread.start()

    def discard(self, channel: Channel) -> None:
        with self._lock:
            self._channels.discard(channel)

    def _run_ping_loop(self) -> None:
        while True:
            time.sleep(PING_INTERVAL_SECONDS)
            self._ping_all()

    def _ping_all(self) -> None:
        with self._lock:
            channels = list(self._channels)
        for channel in channels:
            channel.send_ping()


_PINGER = Pinger()

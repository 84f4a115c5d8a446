"""A loopback listener that multiplexes connections onto the channel while one command runs.

It only relays bytes; the worker enforces the policy. The worker sends this module on demand.
"""

import select
import socket
from contextlib import suppress
from functools import partial
from itertools import count

from . import wire
from .channel import GuestChannel
from .event_loop import EventLoop

_streams = count(wire.FIRST_TUNNEL_STREAM)


class Connection:
    def __init__(self, channel: GuestChannel, client: socket.socket) -> None:
        self.stream = next(_streams)
        self.client = client
        self._has_failed = False
        self._channel = channel
        self._unwritten = bytearray()
        self._credit = wire.TUNNEL_WINDOW
        self._is_reading = True
        self._has_worker_eof = self._worker_closed = False
        client.setblocking(False)
        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._send_frame(wire.OPEN)

    @property
    def is_finished(self) -> bool:
        """True once the worker has closed and all data is written, so tunnel counts agree."""
        return self._worker_closed and not self._unwritten

    @property
    def awaited_events(self) -> int:
        readable = select.EPOLLIN if self._is_reading and self._credit else 0
        return readable | (select.EPOLLOUT if self._unwritten else 0)

    def handle_frame(self, frame_type: bytes, data: bytes) -> None:
        if frame_type == wire.DATA and not self._has_failed:
            self._unwritten += data
        elif frame_type == wire.CREDIT:
            self._credit += int.from_bytes(data, "big")
        elif frame_type == wire.END:
            self._has_worker_eof = True
            self._propagate_eof()
        elif frame_type == wire.CLOSE:
            self._worker_closed = True

    def transfer_bytes(self) -> None:
        try:
            with suppress(BlockingIOError):
                self._write_to_client()
            with suppress(BlockingIOError):
                self._read_from_client()
        except OSError:
            self._is_reading = False
            self._unwritten.clear()
            self._has_failed = True
            with suppress(OSError):
                self.client.shutdown(socket.SHUT_RDWR)
            self._send_frame(wire.CLOSE)

    def _write_to_client(self) -> None:
        if self._unwritten:
            written = self.client.send(self._unwritten, socket.MSG_NOSIGNAL)
            del self._unwritten[:written]
            self._send_frame(wire.CREDIT + written.to_bytes(4, "big"))
            self._propagate_eof()

    def _read_from_client(self) -> None:
        if self._is_reading and self._credit:
            data = self.client.recv(min(self._credit, wire.MAX_TUNNEL_DATA_BYTES))
            self._credit -= len(data)
            self._is_reading = bool(data)
            self._send_frame(wire.DATA + data if data else wire.END)

    def _propagate_eof(self) -> None:
        if self._has_worker_eof and not self._unwritten:
            with suppress(OSError):
                self.client.shutdown(socket.SHUT_WR)

    def _send_frame(self, payload: bytes) -> None:
        self._channel.send_frame(self.stream, payload)


class Proxy:
    """A context manager that accepts connections. No tunnel frame is sent after it exits."""

    def __init__(self, loop: EventLoop, channel: GuestChannel) -> None:
        self._loop = loop
        self._channel = channel
        self._listener = socket.create_server(wire.PROXY_ADDRESS, backlog=1024)
        self._listener.setblocking(False)
        self._connections: dict[int, Connection] = {}

    def __enter__(self) -> None:
        self._channel.on_tunnel_frame = self._handle_frame
        self._loop.watch_descriptor(self._listener.fileno(), self._accept_connection)

    def __exit__(self, *_: object) -> None:
        self._channel.on_tunnel_frame = None
        for open_socket in (self._listener, *(c.client for c in self._connections.values())):
            self._loop.unwatch_descriptor(open_socket.fileno())
            open_socket.close()

    def _accept_connection(self) -> None:
        with suppress(OSError):
            connection = Connection(self._channel, self._listener.accept()[0])
            self._connections[connection.stream] = connection
            self._update_watchers(connection)
        if len(self._connections) >= wire.MAX_TUNNELS:
            self._loop.unwatch_descriptor(self._listener.fileno())

    def _handle_frame(self, stream: int, payload: bytes) -> None:
        if connection := self._connections.get(stream):
            connection.handle_frame(payload[:1], payload[1:])
            self._update_watchers(connection)

    def _transfer_bytes(self, connection: Connection) -> None:
        connection.transfer_bytes()
        self._update_watchers(connection)

    def _update_watchers(self, connection: Connection) -> None:
        if (events := connection.awaited_events) and not connection.is_finished:
            callback = partial(self._transfer_bytes, connection)
            self._loop.watch_descriptor(connection.client.fileno(), callback, events)
        else:
            self._loop.unwatch_descriptor(connection.client.fileno())
        if connection.is_finished:
            self._connections.pop(connection.stream).client.close()
            self._loop.watch_descriptor(self._listener.fileno(), self._accept_connection)

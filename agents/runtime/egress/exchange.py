"""One HTTP request read from a tunnel, and its response."""

from collections.abc import Iterable, Iterator
from http.client import responses

import h11
import httpx2

from sandbox import Tunnel

Headers = list[tuple[bytes, bytes]]


class Exchange(httpx2.SyncByteStream):
    """An HTTP request and response on a tunnel. Iteration streams the request body."""

    def __init__(self, tunnel: Tunnel) -> None:
        self.tunnel = tunnel
        self._http = h11.Connection(h11.SERVER)

    @property
    def has_responded(self) -> bool:
        return self._http.our_state not in (h11.IDLE, h11.SEND_RESPONSE)

    def read_request(self) -> h11.Request:
        if not isinstance(request := self._read_event(), h11.Request):
            raise ConnectionAbortedError("The command sent no request.")
        return request

    def __iter__(self) -> Iterator[bytes]:
        if self._http.they_are_waiting_for_100_continue:
            self._send_event(h11.InformationalResponse(status_code=100, headers=[]))
        while isinstance(event := self._read_event(), h11.Data):
            yield bytes(event.data)

    def send_response(self, status: int, headers: Headers, body: Iterable[bytes]) -> None:
        headers = [*headers, (b"Connection", b"close")]
        reason = responses.get(status, "")
        self._send_event(h11.Response(status_code=status, headers=headers, reason=reason))
        for block in body:
            self._send_event(h11.Data(block))
        self._send_event(h11.EndOfMessage())

    def accept_connect(self) -> bytes:
        """Accept a CONNECT request, and return the bytes that were received after it."""
        self._send_event(h11.Response(status_code=200, headers=[], reason="Connected"))
        return self._http.trailing_data[0]

    def _read_event(self) -> object:
        while (event := self._http.next_event()) is h11.NEED_DATA:
            self._http.receive_data(self.tunnel.receive())
        return event

    def _send_event(self, event: h11.Event) -> None:
        self.tunnel.send(self._http.send(event) or b"")

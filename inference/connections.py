"""Connections to providers: kept for reuse, and lent to one call at a time.

A call has its connection to itself, so an abort can shut the socket and harm no other call.
The providers' SDKs are not used: they cost more than the rest of a call, take keys and headers
from the environment, and drop or repair what must go back unchanged.
"""

import socket
import threading
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager, suppress
from functools import cache
from ssl import SSLContext
from typing import Any
from urllib.parse import urlsplit

import httpx2

from inference.abort import Abort
from inference.conversation import Endpoint
from inference.errors import Aborted, ModelError, Rejection, quote_detail, read_retry_after
from inference.plain_json import parse_leniently
from inference.registry import ADAPTERS

CONNECT_SECONDS = 10
KEEP_ALIVE_SECONDS = 60
MAX_IDLE_CONNECTIONS = 128
MAX_EVENT_BYTES = 16 * 2**20
MAX_ERROR_BYTES = 64 * 2**10
HEADERS = {
    "Content-Type": "application/json",
    "Accept": "application/json",
    "Accept-Encoding": "identity",
    "User-Agent": "Corral",
}

_idle: list[Connection] = []
_idle_lock = threading.Lock()


class Connection:
    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint = endpoint
        self.request_arrived = False
        self._abort = Abort()
        self._lock = threading.Lock()
        self._socket: socket.socket | None = None
        self._socket_in_use = False
        adapter, base = ADAPTERS[endpoint.provider], urlsplit(endpoint.url)
        root = base.path.rstrip("/")
        if adapter.path.startswith("/v1/"):
            root = root.removesuffix("/v1")
        self._url = httpx2.URL(base._replace(path=root + adapter.path).geturl())
        self._headers = HEADERS | adapter.headers
        if endpoint.key:
            self._headers["Authorization"] = f"Bearer {endpoint.key}"
        self._http = httpx2.Client(
            verify=load_certificates(),
            follow_redirects=False,
            limits=httpx2.Limits(max_connections=1, keepalive_expiry=KEEP_ALIVE_SECONDS),
        )

    def stream_events(self, body: bytes, abort: Abort) -> Generator[str]:
        """Post the body, and yield the data of each event that answers it."""
        self._abort = abort
        timeout = httpx2.Timeout(self.endpoint.idle_seconds, connect=CONNECT_SECONDS)
        extensions = {"trace": self._track_socket, "timeout": timeout.as_dict()}
        request = httpx2.Request(
            "POST", self._url, headers=self._headers, content=body, extensions=extensions
        )
        try:
            with (
                abort.calling(self._shut_down),
                closing(self._http.send(request, stream=True)) as response,
            ):
                self._check_response(response)
                for event in httpx2.EventSource(response, MAX_EVENT_BYTES):
                    yield event.data
        except (httpx2.HTTPError, OSError) as error:
            raise self._explain(error) from None

    def close(self) -> None:
        self._http.close()

    def _track_socket(self, event: str, details: dict[str, Any]) -> None:
        if event.endswith(("connect_tcp.complete", "start_tls.complete")):
            self._socket = details["return_value"].get_extra_info("socket")
        elif event == "http11.send_request_headers.started":
            with self._lock:
                self._socket_in_use = True
            if self._abort.is_set():
                raise Aborted
        elif event == "http11.receive_response_headers.started":
            self.request_arrived = details["request"].method == b"POST"  # Not a proxy's CONNECT.
        elif event == "http11.response_closed.started":
            # Once closed, the descriptor's number may belong to another thread's socket.
            with self._lock:
                self._socket_in_use = False

    def _shut_down(self) -> None:
        with self._lock, suppress(OSError):
            if self._socket and self._socket_in_use:
                # A TLS socket's own method would drop its state under the reading thread.
                socket.socket.shutdown(self._socket, socket.SHUT_RDWR)

    def _check_response(self, response: httpx2.Response) -> None:
        is_page = "html" in response.headers.get("Content-Type", "")
        self.request_arrived = response.is_success and not is_page
        if response.is_success:
            return
        content = bytearray()
        with suppress(httpx2.HTTPError):
            for chunk in response.iter_bytes():
                content += chunk
                if len(content) > MAX_ERROR_BYTES:
                    break
        body = text = content.decode(errors="replace")
        with suppress(ValueError):
            body = parse_leniently(text)
        raise Rejection(body, response.status_code, read_retry_after(response.headers))

    def _explain(self, error: Exception) -> ModelError:
        detail = quote_detail(str(error), self.endpoint.key) or type(error).__name__
        if isinstance(error, httpx2.SSEError | httpx2.UnsupportedProtocol):
            return ModelError(
                f"The model's URL gave no usable stream ({detail}). Ask staff to check the URL."
            )
        if not self.request_arrived:
            message = (
                f"The model provider could not be reached ({detail}). "
                "Try again later, or ask staff to check the model's URL."
            )
        elif isinstance(error, httpx2.TimeoutException):
            seconds = self.endpoint.idle_seconds
            message = f"The model sent nothing for {seconds:g} seconds. Try again later."
        else:
            message = f"The connection to the model provider broke ({detail}). Try again later."
        return ModelError(message, retryable=True)


@contextmanager
def borrow_connection(endpoint: Endpoint) -> Iterator[Connection]:
    """Lend the endpoint's most recently used connection, or a new one."""
    with _idle_lock:
        found = next((kept for kept in reversed(_idle) if kept.endpoint == endpoint), None)
        if found:
            _idle.remove(found)
    connection = found or Connection(endpoint)
    connection.request_arrived = False
    try:
        yield connection
    finally:
        with _idle_lock:
            _idle.append(connection)
            oldest = _idle.pop(0) if len(_idle) > MAX_IDLE_CONNECTIONS else None
        if oldest:
            oldest.close()


@cache
def load_certificates() -> SSLContext:
    return httpx2.create_ssl_context()

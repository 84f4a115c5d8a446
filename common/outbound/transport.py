"""An HTTP transport that connects only through an OutboundSession, so no proxy can apply."""

import socket
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import httpcore2
import httpx2
from django.conf import settings

from common.outbound.errors import OutboundError
from common.outbound.session import OutboundSession


class Transport(httpx2.BaseTransport):
    """A transport that opens one connection per request. Every failure raises OutboundError."""

    def __init__(self, session: OutboundSession) -> None:
        self._session = session

    def handle_request(self, request: httpx2.Request) -> httpx2.Response:
        url = request.url
        target = httpcore2.URL(
            scheme=url.raw_scheme, host=url.raw_host, port=url.port, target=url.raw_path
        )
        connection = httpcore2.HTTPConnection(
            target.origin,
            ssl_context=_load_certificates(settings.OUTBOUND_CA_FILE),
            network_backend=_Backend(self._session),
        )
        assert isinstance(request.stream, httpx2.SyncByteStream)
        with _translate_errors(self._session, url.host):
            response = connection.handle_request(
                httpcore2.Request(
                    request.method, target, headers=request.headers.raw, content=request.stream
                )
            )
        headers = httpx2.Headers(response.headers)
        # A small multiply compressed body can take days to decompress, with no read at which to
        # check the deadline.
        if len(headers.get_list("Content-Encoding", split_commas=True)) > 1:
            connection.close()
            raise OutboundError(f"{url.host} sent a response that is compressed more than once.")
        body = _Body(self._session, url.host, connection, response)
        return httpx2.Response(response.status, headers=headers, stream=body)


class _Body(httpx2.SyncByteStream):
    def __init__(
        self,
        session: OutboundSession,
        host: str,
        connection: httpcore2.HTTPConnection,
        response: httpcore2.Response,
    ) -> None:
        self._session, self._host = session, host
        self._connection, self._response = connection, response

    def __iter__(self) -> Iterator[bytes]:
        with _translate_errors(self._session, self._host):
            yield from self._response.iter_stream()

    def close(self) -> None:
        self._connection.close()


class _Backend(httpcore2.NetworkBackend):
    def __init__(self, session: OutboundSession) -> None:
        self._session = session

    def connect_tcp(self, host: str, port: int, *_: Any, **__: Any) -> httpcore2.NetworkStream:
        return _Stream(self._session, self._session.connect(host, port))


class _Stream(httpcore2.NetworkStream):
    """A socket stream whose timeouts end at the session deadline, however slowly the peer sends."""

    def __init__(self, session: OutboundSession, connection: socket.socket) -> None:
        self._session, self._socket = session, connection

    def read(self, max_bytes: int, timeout: float | None = None) -> bytes:
        self._socket.settimeout(self._session.get_remaining_seconds())
        data = self._socket.recv(max_bytes)
        if not data:
            self._session.get_remaining_seconds()  # An abort must not look like EOF.
        return data

    def write(self, buffer: bytes, timeout: float | None = None) -> None:
        unsent = memoryview(buffer)
        while unsent:
            self._socket.settimeout(self._session.get_remaining_seconds())
            self._session.request_sent = True
            try:
                unsent = unsent[self._socket.send(unsent) :]
            except OSError as error:
                # After WriteError, httpcore still reads an early response.
                raise httpcore2.WriteError from error

    def close(self) -> None:
        self._socket.close()

    def start_tls(
        self,
        ssl_context: ssl.SSLContext,
        server_hostname: str | None = None,
        timeout: float | None = None,
    ) -> httpcore2.NetworkStream:
        with self._socket:
            tls_socket = ssl_context.wrap_socket(self._socket, server_hostname=server_hostname)
        return _Stream(self._session, tls_socket)


@contextmanager
def _translate_errors(session: OutboundSession, host: str) -> Iterator[None]:
    """Convert network errors to OutboundError, without messages that may quote headers or data."""
    try:
        yield
    except ssl.SSLCertVerificationError as error:
        cause = error.verify_message.rstrip(".")
        raise OutboundError(f"The certificate of {host} is not trusted ({cause}).") from None
    except httpcore2.LocalProtocolError:
        raise OutboundError("The request has a header that HTTP does not allow.") from None
    except OSError, httpcore2.RemoteProtocolError:
        session.get_remaining_seconds()
        raise OutboundError(f"{host} sent no complete HTTP response.") from None


@cache
def _load_certificates(extra_file: str) -> ssl.SSLContext:
    context = ssl.create_default_context()
    if extra_file:
        context.load_verify_locations(extra_file)
    return context

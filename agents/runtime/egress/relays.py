"""Relays traffic between a command and a host: CONNECT, plain HTTP, or HTTP with a secret."""

import socket
import threading
from collections.abc import Collection
from contextlib import closing, suppress

import h11
import httpx2

from agents.runtime.egress.exchange import Exchange, Headers
from agents.runtime.egress.policy import build_loopback_url, get_url_prefix
from common.outbound import OutboundSession
from common.outbound.masking import Mask
from common.outbound.transport import Transport
from connections.models import BoundSecret
from sandbox import Tunnel

BLOCK_BYTES = 2**16
HOP_BY_HOP_HEADERS = {
    *(b"connection", b"expect", b"host", b"keep-alive", b"proxy-authorization"),
    *(b"proxy-connection", b"te", b"trailer", b"upgrade"),
}
# These headers could route a request outside its URL prefix, or make the server echo the secret in
# an encoding that masking misses.
UNSAFE_HEADERS_WITH_SECRET = {
    *(b"accept-charset", b"accept-encoding", b"forwarded", b"if-range", b"range"),
    *(b"x-forwarded-host", b"x-http-method-override", b"x-original-url", b"x-rewrite-url"),
}


def relay_tunnel(exchange: Exchange, upstream: socket.socket) -> None:
    """Relay bytes in both directions without inspecting them. TLS is end to end."""
    tunnel = exchange.tunnel
    upload = threading.Thread(
        target=_relay_upload, args=[tunnel, exchange.accept_connect(), upstream], daemon=True
    )
    upload.start()
    try:
        while data := upstream.recv(BLOCK_BYTES):
            tunnel.send(data)
        tunnel.send_eof()
    except OSError:
        tunnel.close()
    upload.join()


def forward_request(
    exchange: Exchange, request: h11.Request, url: httpx2.URL, session: OutboundSession
) -> None:
    with closing(_send_upstream(exchange, request, url, session, (), [])) as response:
        headers = _filter_headers(response.headers.raw)
        exchange.send_response(response.status_code, headers, response.iter_raw())


def forward_with_secret(
    exchange: Exchange,
    request: h11.Request,
    url: httpx2.URL,
    session: OutboundSession,
    secret: BoundSecret,
) -> None:
    secrets = secret.decrypt_headers()
    mask = Mask(secrets.values())
    extra_headers = httpx2.Headers({**secrets, "Accept-Encoding": "identity"}).raw
    excluded_names = UNSAFE_HEADERS_WITH_SECRET | {name.lower() for name, _ in extra_headers}
    with closing(
        _send_upstream(exchange, request, url, session, excluded_names, extra_headers)
    ) as response:
        is_encoded = "Content-Encoding" in response.headers
        stale_names = (b"content-encoding", b"content-length") if is_encoded else ()
        headers = [
            (mask.mask_bytes(name), mask.mask_bytes(_rewrite_location(name, value, url, secret)))
            for name, value in _filter_headers(response.headers.raw, stale_names)
            if name.lower() != b"set-cookie"  # A session cookie is equivalent to the secret.
        ]
        exchange.send_response(
            response.status_code, headers, mask.mask_stream(response.iter_bytes())
        )


def _send_upstream(
    exchange: Exchange,
    request: h11.Request,
    url: httpx2.URL,
    session: OutboundSession,
    excluded_names: Collection[bytes],
    extra_headers: Headers,
) -> httpx2.Response:
    base_headers = [(b"Host", url.netloc), (b"Connection", b"close")]
    headers = [
        *base_headers,
        *_filter_headers(request.headers.raw_items(), excluded_names),
        *extra_headers,
    ]
    outgoing = httpx2.Request(request.method.decode(), url, headers=headers, stream=exchange)
    return Transport(session).handle_request(outgoing)


def _filter_headers(headers: Headers, excluded_names: Collection[bytes] = ()) -> Headers:
    removed_names = {*HOP_BY_HOP_HEADERS, *excluded_names}
    if any(name.lower() == b"transfer-encoding" for name, _ in headers):
        # With both headers, the recipient could misread the body length.
        removed_names.add(b"content-length")
    return [(name, value) for name, value in headers if name.lower() not in removed_names]


def _rewrite_location(name: bytes, value: bytes, url: httpx2.URL, secret: BoundSecret) -> bytes:
    """Rewrite a Location header to the loopback URL if its target is under `secret`'s prefix."""
    if name.lower() != b"location":
        return value
    with suppress(httpx2.InvalidURL, ValueError):
        target, prefix = str(url.join(value.decode())), get_url_prefix(secret)
        if target.startswith(prefix) and target[len(prefix) :][:1] in "/?":
            target = build_loopback_url(secret) + target.removeprefix(prefix)
        return target.encode()
    return value


def _relay_upload(tunnel: Tunnel, initial_data: bytes, upstream: socket.socket) -> None:
    # A response that was already received must still be relayed, so an error closes nothing.
    with suppress(OSError):
        upstream.sendall(initial_data)
        while data := tunnel.receive():
            upstream.sendall(data)
        upstream.shutdown(socket.SHUT_WR)

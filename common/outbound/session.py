"""Outbound sessions: validated connections that share a deadline and can be aborted."""

import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from ipaddress import ip_address
from typing import Self

from django.conf import settings

from common.outbound.addresses import Address, is_address_permitted
from common.outbound.errors import OutboundBlockedError, OutboundError
from common.outbound.hosts import matches_host

CONNECT_SECONDS = 10
LOOKUP_POLL_SECONDS = 0.1
MAX_CONNECTIONS = 128
"""Each connection keeps a file descriptor until the session ends, and a peer can cause many."""

_dns_executor = ThreadPoolExecutor(256, "lookup")


class OutboundSession:
    """The connections of one outbound call. Any thread may call `abort`, as `__exit__` does."""

    def __init__(self, timeout_seconds: float) -> None:
        self.request_sent = False
        """True once a request has started to be written. An earlier failure has no side effect."""
        self._timeout_seconds = timeout_seconds
        self._deadline = time.monotonic() + timeout_seconds
        self._is_aborted = False
        self._lock = threading.Lock()
        self._handles: list[socket.socket] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.abort()

    def abort(self) -> None:
        with self._lock:
            self._is_aborted = True
            while self._handles:
                with self._handles.pop() as handle, suppress(OSError):
                    handle.shutdown(socket.SHUT_RDWR)

    def get_remaining_seconds(self) -> float:
        """Return the seconds until the deadline. Raise OutboundError if expired or aborted."""
        if self._is_aborted:
            raise OutboundError("The request was aborted.")
        if (remaining_seconds := self._deadline - time.monotonic()) <= 0:
            raise OutboundError(f"The request timed out after {self._timeout_seconds:g} seconds.")
        return remaining_seconds

    def connect(self, host: str, port: int) -> socket.socket:
        """Resolve `host` once, and connect to `port` on one of its permitted addresses."""
        if not matches_host(host, settings.OUTBOUND_HOSTS):
            raise OutboundBlockedError(
                f"{host} is not in this installation's allowed hosts (CORRAL_OUTBOUND_HOSTS)."
            )
        allowed_networks = settings.OUTBOUND_NETWORKS
        addresses = [
            address
            for address in self._resolve_host(host)
            if is_address_permitted(address, allowed_networks)
        ]
        if not addresses:
            raise OutboundBlockedError(
                f"{host} is not a public address, so the request is blocked. An administrator can "
                "allow its range in CORRAL_OUTBOUND_NETWORKS."
            )
        for address in addresses:
            try:
                return self._open_socket(address, port)
            except OSError as error:
                cause = error.strerror or error
        self.get_remaining_seconds()
        raise OutboundError(f"{host} could not be reached on port {port} ({cause}).")

    def _resolve_host(self, host: str) -> list[Address]:
        """Resolve `host` in a thread, because getaddrinfo has no timeout and is uninterruptible."""
        with suppress(ValueError):
            return [ip_address(host)]
        lookup = _dns_executor.submit(_resolve_addresses, host)
        try:
            while not lookup.done():
                wait([lookup], min(self.get_remaining_seconds(), LOOKUP_POLL_SECONDS))
        finally:
            lookup.cancel()
        if addresses := lookup.result():
            return addresses
        raise OutboundError(f"No address was found for {host}.")

    def _open_socket(self, address: Address, port: int) -> socket.socket:
        connection = socket.socket(socket.AF_INET if address.version == 4 else socket.AF_INET6)
        try:
            with self._lock:
                if len(self._handles) >= MAX_CONNECTIONS:
                    raise OutboundError(f"The call opened more than {MAX_CONNECTIONS} connections.")
                connection.settimeout(min(self.get_remaining_seconds(), CONNECT_SECONDS))
                # The duplicate stays valid after TLS wraps the socket or its owner closes it.
                self._handles.append(connection.dup())
            connection.connect((str(address), port))
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            connection.settimeout(self.get_remaining_seconds())
        except BaseException:
            connection.close()
            raise
        return connection


def _resolve_addresses(host: str) -> list[Address]:
    try:
        results = socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)
    except OSError, ValueError:
        return []
    return list(dict.fromkeys(ip_address(socket_address[0]) for *_, socket_address in results))

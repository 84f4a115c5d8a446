"""The HTTP proxy for one command. It authorizes each request and records the hosts."""

import re
import threading
import time
from collections.abc import Callable
from contextlib import suppress

import h11
import httpx2
from django.core.exceptions import ImproperlyConfigured

from agents.runtime.egress.exchange import Exchange
from agents.runtime.egress.policy import PROXY_URL, Policy, get_url_prefix
from agents.runtime.egress.relays import forward_request, forward_with_secret, relay_tunnel
from agents.tools.base import Json
from common.outbound import OutboundBlockedError, OutboundError, OutboundSession, parse_url
from common.outbound.hosts import get_authority
from common.outbound.urls import has_dot_segment
from common.secrets import DecryptionError
from connections.models import BoundSecret
from sandbox import PROXY_AUTHORITY, Tunnel

MAX_RECORDED_HOSTS = 50
LOOPBACK_TARGET = re.compile(r"/(?P<name>\w*)(?P<path>/[^?#]*)?(?P<query>\?[^#]*)?")
SECRET_METHODS = (b"GET", b"HEAD", b"POST", b"PUT", b"PATCH", b"DELETE", b"OPTIONS")


class Proxy:
    """Calls `before_connect` with all attempted hosts before the first connection to each."""

    def __init__(
        self, policy: Policy, deadline: float, before_connect: Callable[[list[str]], None]
    ) -> None:
        self.refused: dict[str, str] = {}
        self._reached: set[str] = set()
        self._attempted: list[str] = []
        self._policy = policy
        self._deadline = deadline
        self._before_connect = before_connect
        self._lock = threading.Lock()
        self.decryption_error: DecryptionError | None = None

    @property
    def host_summary(self) -> Json:
        reached = [authority for authority in self._attempted if authority in self._reached]
        return {"reached": reached, "refused": self.refused}

    def serve_tunnel(self, tunnel: Tunnel) -> None:
        exchange = Exchange(tunnel)
        with suppress(h11.ProtocolError, httpx2.DecodingError):
            request = exchange.read_request()
            with OutboundSession(self._deadline - time.monotonic()) as session:
                tunnel.call_on_close(session.abort)
                self._serve_request(exchange, request, session)

    def _serve_request(
        self, exchange: Exchange, request: h11.Request, session: OutboundSession
    ) -> None:
        authority = PROXY_AUTHORITY
        try:
            url, secret = self._resolve_target(request)
            self._authorize_host(authority := get_authority(url))
            if request.method == b"CONNECT":
                with session.connect(url.raw_host.decode(), url.port or 443) as upstream:
                    session.request_sent = True
                    relay_tunnel(exchange, upstream)
            elif secret:
                forward_with_secret(exchange, request, url, session, secret)
            else:
                forward_request(exchange, request, url, session)
        except (OutboundError, ImproperlyConfigured) as error:
            if isinstance(error, DecryptionError):
                self.decryption_error = error
            if not session.request_sent and len(self.refused) < MAX_RECORDED_HOSTS:
                self.refused[authority] = str(error)
            if not exchange.has_responded:
                body = (
                    [] if request.method == b"HEAD" else [format_denial(authority, error).encode()]
                )
                status = 403 if isinstance(error, OutboundBlockedError) else 502
                exchange.send_response(status, [(b"Content-Type", b"text/plain")], body)
        finally:
            if session.request_sent and authority in self._attempted:
                self._reached.add(authority)

    def _resolve_target(self, request: h11.Request) -> tuple[httpx2.URL, BoundSecret | None]:
        target = request.target.decode("ascii")
        if request.method == b"CONNECT":
            return parse_url(f"https://{target}"), None
        if not target.startswith(("/", f"{PROXY_URL}/")):
            return parse_url(target), None

        target_match = LOOPBACK_TARGET.fullmatch(target.removeprefix(PROXY_URL))
        if not target_match or not (secret := self._policy.secrets.get(target_match["name"])):
            names = ", ".join(
                f"${bound_secret.variable}" for bound_secret in self._policy.secrets.values()
            )
            raise OutboundBlockedError(
                f"No secret is bound to this path. Available secrets: {names or 'none'}."
            )
        path = target_match["path"] or ""
        if has_dot_segment(path) or request.method not in SECRET_METHODS:
            raise OutboundBlockedError(
                f"The secret is added only to requests under {get_url_prefix(secret)} with a "
                "standard method and no dot segments."
            )
        return parse_url(get_url_prefix(secret) + path + (target_match["query"] or "")), secret

    def _authorize_host(self, authority: str) -> None:
        if denial_reason := self._policy.get_denial_reason(authority):
            raise OutboundBlockedError(denial_reason)
        with self._lock:
            if authority not in self._attempted and len(self._attempted) < MAX_RECORDED_HOSTS:
                self._before_connect([*self._attempted, authority])
                self._attempted.append(authority)


def format_denial(authority: str, reason: object) -> str:
    return f"corral: {authority} was not reached. {reason}\n"

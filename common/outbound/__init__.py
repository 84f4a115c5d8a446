"""The SSRF guard for every outbound connection to a user-supplied address."""

from common.outbound.errors import OutboundBlockedError, OutboundError
from common.outbound.http import Response, send_http_request
from common.outbound.session import OutboundSession
from common.outbound.urls import parse_url, validate_url

__all__ = [
    "OutboundBlockedError",
    "OutboundError",
    "OutboundSession",
    "Response",
    "parse_url",
    "send_http_request",
    "validate_url",
]

"""Host patterns: `example.com`, `*.example.com` for all subdomains, and `example.com:8443`."""

import re
from collections.abc import Iterable

import httpx2
from django.core.exceptions import ValidationError

from common.outbound.errors import OutboundBlockedError
from common.outbound.urls import parse_url
from common.text import truncate_text

WEB_PORTS = (80, 443)
AUTHORITY_PATTERN = re.compile(r"(?P<host>.+?)(?::(?P<port>\d+))?")


def matches_host(host: str, patterns: Iterable[str]) -> bool:
    host = host.lower().removesuffix(".")
    return any(
        host == pattern or pattern == "*" or (pattern[:2] == "*." and host.endswith(pattern[1:]))
        for pattern in patterns
    )


def matches_authority(patterns: Iterable[str], authority: str) -> bool:
    """Return True if one of `patterns` includes `authority`: a host and port, or a pattern."""
    host, ports = _split_pattern(authority)
    return any(
        ports <= allowed_ports and matches_host(host, [name])
        for name, allowed_ports in map(_split_pattern, patterns)
    )


def normalize_host_pattern(text: str) -> str:
    """Return the canonical form of the pattern `text`. A URL with no path counts as its host."""
    stripped = re.sub(r"\Ahttps?://|/\Z", "", text.strip().lower())
    wildcard = "*." if stripped.startswith("*.") else ""
    try:
        url = parse_url(f"http://{stripped.removeprefix(wildcard)}")
    except OutboundBlockedError:
        url = None
    if (
        url is None
        or re.search(r"[/?#]", stripped)
        or not (host := url.raw_host.decode().strip("."))
    ):
        raise ValidationError(
            f"{truncate_text(text, 80)!r} is not a host. Use example.com, *.example.com or "
            "example.com:8443."
        )
    port = url.port or (80 if stripped.endswith(":80") else None)
    return wildcard + format_authority(host, port)


def get_authority(url: httpx2.URL) -> str:
    return format_authority(
        url.raw_host.decode(), url.port or (443 if url.scheme == "https" else 80)
    )


def format_authority(host: str, port: int | None) -> str:
    return (f"[{host}]" if ":" in host else host) + (f":{port}" if port else "")


def _split_pattern(pattern: str) -> tuple[str, set[int]]:
    parts = AUTHORITY_PATTERN.fullmatch(pattern)
    assert parts
    return parts["host"], {int(parts["port"])} if parts["port"] else set(WEB_PORTS)

"""Parsing and validation of outbound URLs."""

import re
from urllib.parse import unquote

import httpx2
from django.core.exceptions import ValidationError

from common.outbound.errors import OutboundBlockedError

MAX_URL_LENGTH = 8000
MAX_DECODINGS = 4
DOT_SEGMENT = re.compile(r"(\A|[/\\])\.\.?(\Z|[/\\;?#\x00-\x20])")
HOST_PATTERN = re.compile(rb"[a-z0-9_.-]{1,253}|[0-9a-fA-F:.]+")


def parse_url(text: str) -> httpx2.URL:
    if len(text) > MAX_URL_LENGTH:
        raise OutboundBlockedError(f"The URL is longer than {MAX_URL_LENGTH:,} characters.")
    try:
        url = httpx2.URL(text)
        has_host = url.host and HOST_PATTERN.fullmatch(url.raw_host)
    except httpx2.InvalidURL, ValueError:
        raise OutboundBlockedError("The URL is malformed.") from None
    if url.scheme not in ("http", "https"):
        raise OutboundBlockedError("The URL must begin with https:// or http://.")
    if not has_host or not (url.port is None or 0 < url.port < 2**16):
        raise OutboundBlockedError("The URL has no valid host and port.")
    if url.userinfo:
        raise OutboundBlockedError("The URL must not contain a username or password.")
    return url


def validate_url(text: str) -> None:
    """Raise ValidationError if `text` is not a valid URL. Its address is checked on connecting."""
    try:
        parse_url(text)
    except OutboundBlockedError as error:
        raise ValidationError(str(error)) from None


def has_dot_segment(path: str) -> bool:
    """Return True if a server could interpret a segment of `path` as `.` or `..`."""
    return bool(DOT_SEGMENT.search(unquote_repeatedly(path)))


def unquote_repeatedly(text: str) -> str:
    """Percent-decode `text` MAX_DECODINGS times, since each proxy in a chain may decode it once."""
    for _ in range(MAX_DECODINGS):
        text = unquote(text)
    return text

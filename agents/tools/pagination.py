"""Pagination through an endpoint's `Link: rel="next"` header, restricted to the endpoint's URL.

The agent receives a signed token instead of a URL argument, which would bypass the endpoint's
schema and could send its secret headers to another host.
"""

from urllib.parse import parse_qsl, urlencode

import httpx2
from django.core.signing import BadSignature, Signer

from agents.tools.base import ToolError
from common.outbound import parse_url
from common.outbound.urls import has_dot_segment
from connections.models import HttpEndpoint


def create_page_token(endpoint: HttpEndpoint, first_url: str, next_url: str) -> str | None:
    """Return a token for `next_url`, or None if it is outside the endpoint at `first_url`."""
    first, target = parse_url(first_url), parse_url(next_url)
    first_path, path = _get_raw_path(first), _get_raw_path(target)
    if target.netloc != first.netloc or has_dot_segment(path):
        return None
    if not f"{path}/".startswith(first_path.rstrip("/") + "/"):
        # GitHub links /repos/OWNER/NAME/issues to /repositories/ID/issues. Only the query is used.
        if not target.query or path.rpartition("/")[2] != first_path.rpartition("/")[2]:
            return None
        path = first_path
    fixed_pairs = parse_qsl(parse_url(endpoint.url).query.decode(), keep_blank_values=True)
    missing_query = urlencode([pair for pair in fixed_pairs if pair[0] not in target.params])
    query = "&".join(filter(None, [target.query.decode(), missing_query]))
    return _get_signer(endpoint, first).sign(f"{path}?{query}" if query else path)


def resolve_page_token(endpoint: HttpEndpoint, first_url: str, token: str) -> str:
    """Return the URL encoded in `token`. Its origin is always that of `first_url`."""
    first = parse_url(first_url)
    try:
        raw_path = _get_signer(endpoint, first).unsign(token)
    except BadSignature, UnicodeError:
        raise ToolError(
            "next_page is not valid for this call. Pass the exact value from the previous "
            "result, with the same other arguments."
        ) from None
    return str(first.copy_with(raw_path=raw_path.encode()))


def _get_signer(endpoint: HttpEndpoint, first_url: httpx2.URL) -> Signer:
    return Signer(salt=f"next_page {endpoint.id} {endpoint.url} {_get_raw_path(first_url)}")


def _get_raw_path(url: httpx2.URL) -> str:
    return url.raw_path.decode().partition("?")[0]

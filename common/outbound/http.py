"""Outbound HTTP requests with time and size limits."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from io import BytesIO
from typing import IO

import httpx2
from w3lib.encoding import html_encoding, html_to_unicode

from common.outbound.errors import OutboundError
from common.outbound.session import OutboundSession
from common.outbound.transport import Transport
from common.outbound.urls import parse_url

META_TAG_START = re.compile(b"<meta", re.IGNORECASE)


@dataclass(frozen=True)
class Response:
    url: str
    """The final URL, after any redirects."""
    status: int
    headers: httpx2.Headers
    body: bytes
    truncated: bool

    @property
    def media_type(self) -> str:
        return self.headers.get("Content-Type", "").partition(";")[0].strip().lower()

    @property
    def text(self) -> str:
        """The body, decoded with the browser's charset detection rules."""
        content_type = self.headers.get("Content-Type", "")
        if self.media_type.endswith("json") or self._is_non_html_utf_8():
            content_type += "; charset=utf-8"  # Overrides any <meta> tag in the body.
        return html_to_unicode(content_type, self.body, url=self.url)[1]

    def _is_non_html_utf_8(self) -> bool:
        if not self.media_type or "html" in self.media_type:
            return False
        return html_encoding(None, META_TAG_START.sub(b"", self.body)) == "utf-8"


@dataclass(frozen=True)
class Download:
    """The destination of a 2xx response's body, instead of `Response.body`."""

    file: IO[bytes]
    max_bytes: int


def send_http_request(
    session: OutboundSession,
    method: str,
    url: str,
    *,
    headers: Mapping[str, str] | None = None,
    body: bytes | None = None,
    max_bytes: int = 2**20,
    redirects: int = 0,
    download: Download | None = None,
) -> Response:
    """Send a request through `session` and return the response, whatever its status.

    Leave `redirects` at 0 if `headers` contain a secret.
    """
    defaults = {"User-Agent": "Corral", "Accept-Encoding": "gzip"}
    with httpx2.Client(transport=Transport(session), headers=defaults, trust_env=False) as client:
        request = client.build_request(method, parse_url(url), headers=headers, content=body)
        for remaining_redirects in range(redirects, -1, -1):
            response = client.send(request, stream=True)
            try:
                if not (redirects and response.next_request):
                    return _read_response(response, max_bytes, download)
            finally:
                response.close()
            if remaining_redirects:
                request = response.next_request
                parse_url(str(request.url))
    raise OutboundError(f"The URL was redirected more than {redirects} times.")


def _read_response(
    response: httpx2.Response, max_bytes: int, download: Download | None
) -> Response:
    body = BytesIO()
    if download and response.is_success:
        truncated = _copy_body(response, download.file, download.max_bytes)
    else:
        truncated = _copy_body(response, body, max_bytes)
    url = str(response.url)
    return Response(url, response.status_code, response.headers, body.getvalue(), truncated)


def _copy_body(response: httpx2.Response, file: IO[bytes], max_bytes: int) -> bool:
    """Write at most `max_bytes` to `file`, and return True if the body is longer."""
    remaining_bytes = max_bytes
    try:
        for block in response.iter_bytes():
            file.write(block[:remaining_bytes])
            remaining_bytes -= len(block)
            if remaining_bytes < 0:
                return True
    except httpx2.DecodingError:
        raise OutboundError("The response body could not be decompressed.") from None
    return False

"""Downloads of untrusted content, served so that browsers never execute it in Corral's origin."""

from collections.abc import Iterable
from urllib.parse import parse_qs

from django.http import HttpRequest, StreamingHttpResponse
from django.utils.http import content_disposition_header

from common.text import make_printable


def read_file_name(request: HttpRequest, parameter: str) -> str:
    """Return the query `parameter`, preserving the non-UTF-8 bytes that request.GET replaces."""
    query = parse_qs(request.META.get("QUERY_STRING", ""), errors="surrogateescape")
    return str(query.get(parameter, [""])[-1])


def stream_download(
    name: str, chunks: Iterable[bytes], size: int | None = None
) -> StreamingHttpResponse:
    response = StreamingHttpResponse(chunks, content_type="application/octet-stream")
    safe_name = "".join(
        character if character.isprintable() else "_" for character in make_printable(name)
    )
    response["Content-Disposition"] = content_disposition_header(True, safe_name) or "attachment"
    response["Content-Security-Policy"] = "default-src 'none'; sandbox"
    response["X-Content-Type-Options"] = "nosniff"
    if size is not None:
        response["Content-Length"] = size
    return response

"""Conversion of HTTP responses to tool results."""

import re
from contextlib import suppress
from dataclasses import replace

import httpx2
from django.core.exceptions import ValidationError

from agents.tools.base import Json
from common.db.jsontext import validate_json
from common.json_limits import parse_json
from common.outbound import OutboundBlockedError, Response, parse_url
from common.outbound.masking import Mask

TEXT_TYPES = re.compile(r"\Atext/|[/+.-](json|xml|javascript|yaml|csv|mpegurl|urlencoded)\Z")
BINARY_TYPES = re.compile(r"\A(audio|font|image|video)/|[/+-](pdf|g?zip|protobuf|msgpack|cbor)\Z")
CONTROL_CHARACTERS = re.compile("[\x00-\x08\x0e-\x1a\x1c-\x1f]")
SAMPLE_LENGTH = 1024
SAFE_HEADERS = re.compile(
    r"""
    link | retry-after | etag | last-modified | cache-control | expires | allow
    | deprecation | sunset | content-(disposition|language|range)
    | (x-)? (rate-?limit|pagination) (-.+)?
    | (x-(wp-)?)? total (-?(count|pages|results))?
    | (x-)? (next|prev|per)-page | x-page(-count|-size)? | (x-)?next-(cursor|page-token)
    | x-ms-continuation | (.+-)? request-?id
    """,
    re.VERBOSE,
)
"""An allowlist, since any other header may carry a credential, as Set-Cookie does."""
# httpx2's Link parser splits a URL at ";", and drops a parameter's tail after a second "=".
LINK = re.compile(r'<([^<>]*+)>((?:"[^"]*+"|[^",<])*+)')
RELATION = re.compile(r'"[^"]*+"|;\s*+rel\s*+=\s*+(?:"([^"]*+)"|([^\s;]++))', re.IGNORECASE)
BINARY_MESSAGE = "The body is binary. To write it to the workspace, pass a path as `save_to`."


def serialize_response(response: Response, mask: Mask) -> Json:
    media_type = response.media_type
    body, unsafe_suffix = mask.mask_and_split(response.body)
    text = replace(response, body=body if response.truncated else body + unsafe_suffix).text
    content: Json
    if is_binary := _is_binary(text, media_type):
        content = {"binary": True, "message": BINARY_MESSAGE}
    else:
        content = _parse_body(text, media_type) | (
            {"truncated": True} if response.truncated else {}
        )
    is_complete = bool(response.body) and not (is_binary or response.truncated)
    result = serialize_metadata(response, mask, with_length=not is_complete)
    return result | dict(mask.mask_value(content))


def serialize_metadata(response: Response, mask: Mask, *, with_length: bool = False) -> Json:
    """Return the status and the safe headers. `with_length` adds a nonzero Content-Length."""
    result: Json = {"status": response.status, "content_type": response.media_type}
    if location := response.headers.get("Location"):
        result["location"] = location
    headers = {
        name: value
        for name, value in response.headers.items()
        if SAFE_HEADERS.fullmatch(name)
        or (with_length and name == "content-length" and value != "0")
    }
    return dict(mask.mask_value(result | ({"headers": headers} if headers else {})))


def get_next_url(response: Response, mask: Mask) -> str | None:
    """Return the absolute URL of the Link header's `next` relation, if it can be requested."""
    for link in LINK.finditer(mask.mask_value(response.headers.get("Link", ""))):
        relations = (quoted or bare for quoted, bare in RELATION.findall(link[2]))
        if "next" in next(filter(None, relations), "").lower().split():
            with suppress(httpx2.InvalidURL, ValueError, OutboundBlockedError):
                return str(parse_url(str(httpx2.URL(response.url).join(link[1].strip()))))
    return None


def _is_binary(text: str, media_type: str) -> bool:
    sample = text[:SAMPLE_LENGTH]
    if sample.startswith("%PDF-"):
        return True
    control_count = len(CONTROL_CHARACTERS.findall(sample))
    if TEXT_TYPES.search(media_type):
        # Text may contain a few control characters. Mislabeled compressed data has about 9%.
        return "\0" in sample and control_count > max(3, len(sample) // 25)
    return control_count > 0 or bool(BINARY_TYPES.search(media_type))


def _parse_body(text: str, content_type: str) -> Json:
    if content_type.endswith("json"):
        with suppress(ValueError, ValidationError):
            result = {"json": parse_json(text)}
            validate_json([result])
            return result
    return {"text": text}

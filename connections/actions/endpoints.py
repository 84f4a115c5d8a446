"""Validates HTTP endpoints and maps tool call arguments to HTTP requests."""

import re
import secrets
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any
from urllib.parse import parse_qs, quote, urlencode, urlsplit

import httpx2
from django.core.exceptions import ValidationError

from common.db.jsontext import dump_json, validate_json
from common.outbound.urls import has_dot_segment, unquote_repeatedly
from common.schemas import validate_schema_definition
from common.text import make_printable, truncate_text
from connections.models import HttpEndpoint, Method

PATH_PARAMETER_PATTERN = re.compile(r"\{([^{}]*)\}")
BODYLESS_METHODS = (Method.GET, Method.DELETE)
MAX_FORM_LENGTH = 4_000_000
MAX_FORM_FIELDS = 10_000


@dataclass(frozen=True)
class EndpointRequest:
    url: str
    body: dict[str, Any] | None
    """The arguments for `encode_body`, or None if the method has no body."""


def validate_endpoint(endpoint: HttpEndpoint) -> None:
    schema = endpoint.parameters
    try:
        validate_json(schema)
    except ValidationError as error:
        raise ValidationError({"parameters": error}) from None
    if not isinstance(schema, dict) or schema.get("type") != "object":
        raise ValidationError({"parameters": 'Expected a JSON Schema with "type": "object".'})
    if message := validate_schema_definition(schema):
        raise ValidationError({"parameters": f"Invalid schema: {message}."})

    parts = urlsplit(endpoint.url)
    if re.search("[{}]", parts._replace(path=PATH_PARAMETER_PATTERN.sub("", parts.path)).geturl()):
        raise ValidationError({"url": "A parameter such as {id} is allowed only in the path."})
    if has_dot_segment(parts.path):
        raise ValidationError({"url": "The path can't contain a . or .. segment."})
    for name in PATH_PARAMETER_PATTERN.findall(parts.path):
        if name not in schema.get("required", ()):
            message = (
                f"The path has {{{truncate_text(name, 80)}}}, which is not a required argument."
            )
            raise ValidationError({"url": message})


def build_endpoint_request(endpoint: HttpEndpoint, arguments: dict[str, Any]) -> EndpointRequest:
    """Substitute `arguments` into the path parameters, and put the others in the query or body."""
    parts = urlsplit(endpoint.url)
    path_parameters = PATH_PARAMETER_PATTERN.findall(parts.path)
    path = PATH_PARAMETER_PATTERN.sub(
        lambda match: _encode_path_parameter(match[1], arguments[match[1]]), parts.path
    )
    # Many servers decode a path before they route it, so percent-encoding does not stop `..`.
    if has_dot_segment(path):
        raise ValidationError("An argument in the URL's path can't have a . or .. segment.")
    parts = parts._replace(path=path, fragment="")
    remaining_arguments = {
        name: value for name, value in arguments.items() if name not in path_parameters
    }
    if endpoint.method not in BODYLESS_METHODS:
        return EndpointRequest(parts.geturl(), remaining_arguments)

    if (
        conflicting_names := remaining_arguments.keys()
        & parse_qs(parts.query, keep_blank_values=True).keys()
    ):
        raise ValidationError(f"The endpoint's URL already sets {min(conflicting_names)}.")
    pairs = (
        (make_printable(name), _serialize_value(item))
        for name, value in remaining_arguments.items()
        for item in (value if isinstance(value, list) else [value])
        if item is not None
    )
    query = "&".join(filter(None, [parts.query, urlencode(_collect_fields(pairs))]))
    return EndpointRequest(parts._replace(query=query).geturl(), None)


def encode_body(arguments: dict[str, Any], content_type: str) -> tuple[str, bytes]:
    """Return the Content-Type to send and the body: a form if `content_type` is one, else JSON."""
    fields = (field for name, value in arguments.items() for field in _flatten_field(name, value))
    match content_type.partition(";")[0].strip().lower():
        case "application/x-www-form-urlencoded":
            return content_type, urlencode(_collect_fields(fields)).encode()
        case "multipart/form-data":
            boundary = secrets.token_hex(16)
            headers = {"Content-Type": f"multipart/form-data; boundary={boundary}"}
            parts = [(name, (None, text)) for name, text in _collect_fields(fields)]
            body = httpx2.Request("POST", "/", headers=headers, files=parts).read()
            return headers["Content-Type"], body or f"--{boundary}--\r\n".encode()
    return content_type, dump_json(arguments).encode()


def _collect_fields(fields: Iterable[tuple[str, str]]) -> list[tuple[str, str]]:
    """Return `fields` as a list, enforcing MAX_FORM_FIELDS and MAX_FORM_LENGTH.

    Each list item repeats its field name, so the fields can be far larger than the arguments.
    """
    collected, length = [], 0
    for name, text in fields:
        collected.append((name, text))
        length += len(name) + len(text)
        if length > MAX_FORM_LENGTH or len(collected) > MAX_FORM_FIELDS:
            raise ValidationError(
                f"The arguments exceed the limit of {MAX_FORM_FIELDS:,} fields or "
                f"{MAX_FORM_LENGTH:,} characters for a form or query."
            )
    return collected


def _flatten_field(name: str, value: Any, *, is_nested: bool = False) -> Iterator[tuple[str, str]]:
    """Yield the (name, text) form fields for `value`.

    A top-level list of scalars repeats `name`. Other nesting uses brackets: `a[0][b]`.
    """
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _flatten_field(f"{name}[{key}]", item, is_nested=True)
    elif isinstance(value, list):
        is_indexed = is_nested or any(isinstance(item, dict | list) for item in value)
        for index, item in enumerate(value):
            item_name = f"{name}[{index}]" if is_indexed else name
            yield from _flatten_field(item_name, item, is_nested=True)
    elif value is not None:
        yield make_printable(name), _serialize_value(value)


def _encode_path_parameter(name: str, value: Any) -> str:
    text = _serialize_value(value) if isinstance(value, str | int | float) else ""
    # A server that merges slashes would read a value of only slashes as no value.
    if not unquote_repeatedly(text).strip("/\\"):
        raise ValidationError(f"{name} is a path parameter, so it must be a string or a number.")
    return quote(text, safe="")


def _serialize_value(value: Any) -> str:
    return make_printable(value) if isinstance(value, str) else dump_json(value)

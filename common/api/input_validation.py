"""Reject the parts of a request that its operation in the OpenAPI schema does not declare."""

from difflib import get_close_matches
from functools import cache
from io import BytesIO
from itertools import islice
from typing import Any

from django.urls import path
from rest_framework.exceptions import ValidationError
from rest_framework.request import Request

from common.api.parsing import JSONParser
from common.api.problems import MAX_FIELDS
from common.api.schema import SchemaGenerator


def reject_undeclared_input(request: Request) -> None:
    """Raise ValidationError for an unknown or repeated query parameter, or an unexpected body.

    If the operation takes a body, its serializer rejects the unknown fields.
    """
    has_body = request.headers.get("Content-Length", "") not in ("", "0")
    if not request.query_params and not has_body:
        return
    match = request.resolver_match
    assert match
    method = "get" if request.method == "HEAD" else str(request.method).lower()
    operation = _get_operations(match.route, match.func).get(method)
    if operation is None:
        return  # The view responds with 405.
    _validate_query(request, operation)
    if has_body and "requestBody" not in operation:
        _validate_empty_body(request)


@cache
def _get_operations(route: str, view: Any) -> dict[str, Any]:
    """Return one route's operations by method. Generating the whole schema would take seconds."""
    generator: Any = SchemaGenerator(patterns=[path(route, view)])  # type: ignore[no-untyped-call]
    [operations] = generator.get_schema(public=True)["paths"].values()
    return dict(operations)


def _validate_query(request: Request, operation: dict[str, Any]) -> None:
    parameters = operation.get("parameters", [])
    names = [parameter["name"] for parameter in parameters if parameter["in"] == "query"]
    errors = {}
    for name, values in islice(request.query_params.lists(), len(names) + MAX_FIELDS):
        if name not in names:
            errors[name] = f"There is no such query parameter. {_suggest_parameter(name, names)}"
        elif len(values) > 1:
            errors[name] = f"This query parameter appears {len(values)} times. Send it once."
    if errors:
        raise ValidationError(errors)


def _suggest_parameter(name: str, known_names: list[str]) -> str:
    if matches := get_close_matches(name[:100], known_names, n=1):
        return f"Did you mean {matches[0]}?"
    return f"This endpoint takes {', '.join(known_names) or 'none'}."


def _validate_empty_body(request: Request) -> None:
    """Accept `{}` and `null` under any content type, since generic clients send them."""
    body = JSONParser().parse(BytesIO(request.body))
    message = "This endpoint takes no body."
    if isinstance(body, dict) and body:
        names = islice(body, MAX_FIELDS)
        raise ValidationError(dict.fromkeys(names, f"There is no such field. {message}"))
    if body not in ({}, None):
        raise ValidationError(message)

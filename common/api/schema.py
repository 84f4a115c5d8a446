"""OpenAPI additions for every endpoint: error responses and the idempotency key header."""

import threading
from typing import Any

from drf_spectacular import generators, openapi
from drf_spectacular.utils import OpenApiParameter, OpenApiResponse

from common.api.idempotency import HEADER, MAX_KEY_LENGTH
from common.api.problems import CONTENT_TYPE

PROBLEM = {
    "type": "object",
    "description": "An RFC 9457 problem document.",
    "required": ["type", "title", "status", "detail"],
    "properties": {
        "type": {"type": "string"},
        "title": {"type": "string"},
        "status": {"type": "integer"},
        "detail": {"type": "string", "description": "The cause of the error and its fix."},
        "errors": {
            "type": "object",
            "description": "The error messages for each invalid field.",
            "additionalProperties": {"type": "array", "items": {"type": "string"}},
        },
    },
    "example": {
        "type": "about:blank",
        "title": "Bad Request",
        "status": 400,
        "detail": "name: This field is required.",
        "errors": {"name": ["This field is required."]},
    },
}
ERRORS = {
    400: "The request is invalid.",
    401: "The token is missing, expired or revoked.",
    403: "The role or the token lacks a permission.",
    404: "This does not exist, or the caller has no access to it.",
    429: "A limit is reached. `Retry-After` says when to try again.",
    503: "Postgres or Redis is unavailable.",
}
WRITE_ERRORS = {
    409: "The request conflicts with the current state of the resource.",
    413: "The body is too large.",
    415: "The body has the wrong content type.",
}
PROBLEM_REFERENCE = {"$ref": "#/components/schemas/Problem"}
RETENTION_RESPONSES = {
    (409, CONTENT_TYPE): OpenApiResponse(PROBLEM_REFERENCE, "Retention has removed this data.")
}
KEY_ERRORS = {422: "The idempotency key was used for a different request."}
KEY_PARAMETER = OpenApiParameter(
    HEADER,
    {"type": "string", "minLength": 1, "maxLength": MAX_KEY_LENGTH},
    OpenApiParameter.HEADER,
    description="A repeated request with the same key has no effect and returns the same response.",
)


class AutoSchema(openapi.AutoSchema):
    def get_override_parameters(self) -> list[Any]:
        return [KEY_PARAMETER] if self._is_idempotent() else []

    def get_operation(self, *args: Any, **kwargs: Any) -> dict[str, Any] | None:
        operation = super().get_operation(*args, **kwargs)
        errors = ERRORS | (WRITE_ERRORS if self.method != "GET" else {})
        errors |= KEY_ERRORS if self._is_idempotent() else {}
        for status, description in errors.items() if operation else ():
            content = {CONTENT_TYPE: {"schema": {**PROBLEM_REFERENCE}}}
            assert operation
            operation["responses"].setdefault(
                str(status), {"description": description, "content": content}
            )
        return operation

    def _is_idempotent(self) -> bool:
        handler = getattr(self.view, getattr(self.view, "action", None) or self.method.lower())
        return getattr(handler, "is_idempotent", False)


def add_problem_schema(result: dict[str, Any], **context: Any) -> dict[str, Any]:
    result["components"].setdefault("schemas", {})["Problem"] = PROBLEM
    return result


def simplify_nullable_json(result: dict[str, Any], **context: Any) -> dict[str, Any]:
    """Remove `oneOf: [{}, null]` from fields: null matches both branches, so it would fail."""
    for component in result["components"]["schemas"].values():
        for schema in component.get("properties", {}).values():
            if schema.get("oneOf") == [{}, {"type": "null"}]:
                del schema["oneOf"]
    return result


class SchemaGenerator(generators.SchemaGenerator):
    """Generates one schema at a time, since all threads share each view's schema object."""

    _lock = threading.Lock()

    def get_schema(self, request: Any = None, public: bool = False) -> Any:
        with self._lock:
            return super().get_schema(request, public)  # type: ignore[no-untyped-call]

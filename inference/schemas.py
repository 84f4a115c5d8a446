"""Asking for a reply that follows a JSON Schema, without risking a refusal of the schema."""

import re
from typing import Any

from inference.conversation import JsonObject, Request
from inference.plain_json import nests_deeper, write_json

# Well inside what both providers compile.
_MAX_CHARACTERS = 5000
_MAX_NESTING = 10
_MAX_CHOICES = 100

_LITERAL = re.compile(r'[^"\\\x00-\x1f]+')
_NOTES = {"title", "description"}
_KEYWORDS = {
    "object": {"properties", "required", "additionalProperties"},
    "array": {"items"},
    "string": {"enum"},
    "integer": set(),
    "number": set(),
    "boolean": set(),
}


class _Unsupported(Exception):
    pass


def narrow_schema(schema: JsonObject | None) -> JsonObject | None:
    """Return the schema as structured output takes it, or None if it might be refused.

    Objects are closed to extra properties, so whatever fits the result fits the original.
    """
    if not isinstance(schema, dict) or schema.get("type") != "object":
        return None
    if nests_deeper(schema, _MAX_NESTING) or len(write_json(schema)) > _MAX_CHARACTERS:
        return None
    try:
        return _narrow({name: value for name, value in schema.items() if name != "$schema"})
    except _Unsupported:
        return None


def state_schema(request: Request) -> str:
    """Return the system text, with the schema spelled out in it if there is one."""
    if request.schema is None:
        return request.system
    return (
        f"{request.system}\n\nAnswer with one JSON value and nothing else: no prose, no code "
        f"fence. It must follow this JSON Schema:\n{write_json(request.schema)}"
    ).lstrip()


def _narrow(schema: Any) -> JsonObject:
    kind = schema.get("type") if isinstance(schema, dict) else None
    if not isinstance(kind, str) or kind not in _KEYWORDS:
        raise _Unsupported
    if schema.keys() - _KEYWORDS[kind] - _NOTES - {"type"}:
        raise _Unsupported
    if kind == "array":
        return {**schema, "items": _narrow(schema.get("items"))}
    if kind == "object":
        properties = schema.get("properties", {})
        _check_literals(list(properties))
        if set(schema.get("required", ())) != set(properties) or schema.get("additionalProperties"):
            raise _Unsupported
        narrowed = {name: _narrow(value) for name, value in properties.items()}
        return {**schema, "properties": narrowed, "additionalProperties": False}
    if "enum" in schema:
        _check_literals(schema["enum"])
    return dict(schema)


def _check_literals(values: list[Any]) -> None:
    plain = all(isinstance(value, str) and _LITERAL.fullmatch(value) for value in values)
    if not plain or not 0 < len(values) <= _MAX_CHOICES:
        raise _Unsupported

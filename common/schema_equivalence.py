"""Compare JSON Schemas, ignoring non-semantic differences."""

import json
from typing import Any

SUBSCHEMA_KEYWORDS = {
    *("additionalItems", "additionalProperties", "allOf", "anyOf", "contains", "contentSchema"),
    *("else", "if", "items", "not", "oneOf", "prefixItems", "propertyNames", "then"),
    *("unevaluatedItems", "unevaluatedProperties"),
}
"""The value is a schema, or a list of schemas."""
MAPPING_KEYWORDS = {"$defs", "definitions", "dependentSchemas", "patternProperties", "properties"}
"""The value maps arbitrary names to schemas."""
UNORDERED_KEYWORDS = {"allOf", "anyOf", "enum", "examples", "oneOf", "required", "type"}
DEFAULTS: dict[str, Any] = {
    "additionalProperties": {},
    "items": {},
    "properties": {},
    "required": [],
}


def are_schemas_equivalent(first: Any, second: Any) -> bool:
    return bool(first == second or _normalize_schema(first) == _normalize_schema(second))


def _normalize_schema(schema: Any) -> Any:
    if isinstance(schema, list):
        return [_normalize_schema(item) for item in schema]
    if not isinstance(schema, dict):
        return {} if schema is True else schema
    normalized = {keyword: _normalize_keyword(keyword, value) for keyword, value in schema.items()}
    return {
        keyword: value
        for keyword, value in normalized.items()
        if keyword not in DEFAULTS or value != DEFAULTS[keyword]
    }


def _normalize_keyword(keyword: str, value: Any) -> Any:
    """Return the normalized `value` of `keyword`.

    The values of `const`, `default` and unknown keywords are data, and keep their order.
    """
    if keyword in SUBSCHEMA_KEYWORDS:
        value = _normalize_schema(value)
    elif keyword in MAPPING_KEYWORDS and isinstance(value, dict):
        value = {name: _normalize_schema(schema) for name, schema in value.items()}
    elif keyword in ("dependencies", "dependentRequired") and isinstance(value, dict):
        value = {name: _sort_items(_normalize_schema(item)) for name, item in value.items()}
    elif keyword == "type" and isinstance(value, str):
        value = [value]
    return _sort_items(value) if keyword in UNORDERED_KEYWORDS else value


def _sort_items(value: Any) -> Any:
    if not isinstance(value, list):
        return value
    return sorted(value, key=lambda item: json.dumps(item, sort_keys=True))

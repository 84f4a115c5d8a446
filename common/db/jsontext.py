"""Lossless JSON storage.

Postgres's jsonb rejects NUL and lone surrogates, reorders keys and normalizes numbers. Any of these
would lose user data or change a replay, so values are stored as ASCII text.
"""

import json
from typing import Any

from django.core.exceptions import ValidationError
from django.db import models

from common.json_limits import MAX_JSON_DEPTH

MAX_JSON_BYTES = 1024 * 1024

dump_json = json.JSONEncoder(separators=(",", ":"), allow_nan=False).encode


def is_same_json(first: Any, second: Any) -> bool:
    """Compare JSON values, ignoring key order. Unlike `==`, this distinguishes `true` from 1."""
    return json.dumps(first, sort_keys=True) == json.dumps(second, sort_keys=True)


def is_too_deep(value: Any) -> bool:
    level = [value]
    for _ in range(MAX_JSON_DEPTH + 1):
        level = [
            child
            for item in level
            if isinstance(item, dict | list)
            for child in (item.values() if isinstance(item, dict) else item)
        ]
        if not level:
            return False
    return True


def validate_json(value: Any) -> None:
    """Raise ValidationError if `value` exceeds the depth or size limit, or has NaN or infinity."""
    if is_too_deep(value):
        raise ValidationError(f"The value is nested more than {MAX_JSON_DEPTH} levels deep.")
    try:
        text = json.dumps(value, ensure_ascii=False, separators=(",", ":"), allow_nan=False)
    except ValueError:
        raise ValidationError("The value contains NaN or infinity, which JSON forbids.") from None
    if len(text.encode(errors="replace")) > MAX_JSON_BYTES:
        raise ValidationError("The value is larger than the limit of 1 MB.")


class JSONTextField(models.Field[Any, Any]):
    empty_strings_allowed = False

    def db_type(self, connection: Any) -> str:
        return "text"

    def get_prep_value(self, value: Any) -> str | None:
        return None if value is None else dump_json(value)

    def from_db_value(self, value: str | None, expression: Any, connection: Any) -> Any:
        return None if value is None else json.loads(value)

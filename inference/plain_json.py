"""JSON that any other program can read back: finite numbers and bounded nesting."""

import json
import math
from functools import partial
from typing import Any

from common.json_limits import parse_json

# What handling a stranger's JSON raises when it is not shaped as expected.
WRONG_SHAPE = (ValueError, TypeError, LookupError, AttributeError, RecursionError)


def _read_finite(literal: str) -> float:
    if not math.isfinite(number := float(literal)):
        raise ValueError(f"{literal[:20]} is not a finite number")
    return number


def _read_finite_or_null(literal: str) -> float | None:
    return number if math.isfinite(number := float(literal)) else None


parse_strictly = partial(parse_json, parse_float=_read_finite, parse_constant=_read_finite)
parse_leniently = partial(
    parse_json, parse_float=_read_finite_or_null, parse_constant=_read_finite_or_null
)


def write_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, allow_nan=False)


def nests_deeper(value: Any, limit: int) -> bool:
    """Say whether lists and objects nest more than `limit` levels."""
    level = [value]
    for _ in range(limit + 1):
        containers = [item for item in level if isinstance(item, dict | list)]
        if not containers:
            return False
        level = [
            child
            for container in containers
            for child in (container.values() if isinstance(container, dict) else container)
        ]
    return True

"""JSON Schema validation. An agent's schema cannot block the worker or cause network requests."""

import math
import time
from collections.abc import Iterator
from contextlib import suppress
from fractions import Fraction
from typing import Any

import regex
from jsonschema import Draft202012Validator, SchemaError, ValidationError, validators
from jsonschema.exceptions import best_match
from referencing import Registry
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT202012

from common.db.jsontext import dump_json
from common.text import truncate_text

MAX_SCHEMA_BYTES = 100_000
MAX_CHECK_SECONDS = 2
UNBOUNDED_KEYWORDS = ("patternProperties", "unevaluatedProperties", "unevaluatedItems")


def validate_trusted_schema(schema: dict[str, Any], value: Any) -> str | None:
    """Validate `value` against the built-in `schema`. Return an error message or None."""
    return _format_error(best_match(Draft202012Validator(schema).iter_errors(value)))


def validate_schema_definition(schema: Any) -> str | None:
    text = dump_json(schema)
    if len(text) > MAX_SCHEMA_BYTES:
        return f"it is over {MAX_SCHEMA_BYTES:,} bytes"
    for keyword in UNBOUNDED_KEYWORDS:
        if f'"{keyword}":' in text:
            return f"{keyword} is not supported"
    try:
        Draft202012Validator.check_schema(schema)
    except SchemaError as error:
        return _format_error(error)
    except RecursionError, OverflowError:
        return "it is too complex"
    return None


def validate_schema_references(schema: dict[str, Any]) -> str | None:
    """Return an error message if a reference in `schema` does not point to one of its subschemas.

    `schema` must have passed `validate_schema_definition`.
    """
    root = DRAFT202012.create_resource(_strip_dialects(schema))
    scopes = [(root, Registry().resolver_with_root(root))]
    for resource, resolver in scopes:
        scopes += [(child, resolver.in_subresource(child)) for child in resource.subresources()]
    subschema_ids = {id(resource.contents) for resource, _ in scopes}
    for resource, resolver in scopes:
        contents = resource.contents if isinstance(resource.contents, dict) else {}
        for keyword in contents.keys() & {"$ref", "$dynamicRef"}:
            with suppress(Unresolvable, ValueError, TypeError):
                if id(resolver.lookup(contents[keyword]).contents) in subschema_ids:
                    continue
            return (
                f"{keyword} {truncate_text(contents[keyword], 200)!r} is not one of its subschemas"
            )
    return None


def validate_untrusted_schema(schema: dict[str, Any], value: Any) -> str | None:
    """Validate `value` against an agent's `schema`. Return an error message or None.

    `schema` must have passed `validate_schema_definition`.
    """
    # CPU time, so that a stalled or overloaded host cannot make a valid value fail.
    deadline = time.thread_time() + MAX_CHECK_SECONDS

    def match_pattern(_: Any, pattern: str, text: Any, __: Any) -> Iterator[ValidationError]:
        if isinstance(text, str) and not regex.search(pattern, text, timeout=MAX_CHECK_SECONDS):
            yield ValidationError(f"{text!r} does not match {pattern!r}")

    def add_deadline(check: Any) -> Any:
        def run_check(*arguments: Any) -> Any:
            if time.thread_time() > deadline:
                raise TimeoutError
            return check(*arguments)

        return run_check

    checks = {
        **Draft202012Validator.VALIDATORS,
        "pattern": match_pattern,
        "multipleOf": _check_multiple_of,
    }
    validator_class = validators.extend(  # type: ignore[no-untyped-call]
        Draft202012Validator, {keyword: add_deadline(check) for keyword, check in checks.items()}
    )
    try:
        errors = validator_class(_strip_dialects(schema), registry=Registry()).iter_errors(value)
        return _format_error(best_match(errors))
    except Unresolvable:
        return "the schema has a $ref that points outside it"
    except TimeoutError, RecursionError, OverflowError, regex.error:
        return "the schema is too expensive to validate"


def _check_multiple_of(
    validator: Any, divisor: float, value: Any, _: Any
) -> Iterator[ValidationError]:
    """Check `multipleOf` in decimal arithmetic: in floats, 19.99 / 0.01 is not an integer."""
    if validator.is_type(value, "number"):
        is_finite = isinstance(value, int) or math.isfinite(value)
        if not is_finite or Fraction(str(value)) % Fraction(str(divisor)):
            yield ValidationError(f"{value!r} is not a multiple of {divisor}")


def _strip_dialects(schema: Any) -> Any:
    """Return `schema` without `$schema` keys, which would select a validator with no limits."""
    if isinstance(schema, list):
        return [_strip_dialects(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    return {
        key: _strip_dialects(value)
        for key, value in schema.items()
        if not (key == "$schema" and isinstance(value, str))
    }


def _format_error(error: ValidationError | SchemaError | None) -> str | None:
    if error is None:
        return None
    path = ".".join(map(str, error.absolute_path))
    message = error.message
    if len(message) > 300:
        message = f"{message[:100]}…{message[-200:]}"
    return truncate_text(f"{path}: {message}" if path else message, 500)

import time

import pytest

from common import schemas
from common.schemas import validate_schema_definition, validate_untrusted_schema

DIALECT = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
EXPONENTIAL_SCHEMA = {
    "$ref": "#/$defs/0",
    "$defs": {
        **{str(n): {"allOf": [{"$ref": f"#/$defs/{n + 1}"}] * 2} for n in range(40)},
        "40": {},
    },
}


@pytest.mark.parametrize(
    "schema",
    [
        {"pattern": "^(a|aa)+$"},
        {"allOf": [{**DIALECT, "pattern": "^(a|aa)+$"}]},
        {"$ref": "#"},
        EXPONENTIAL_SCHEMA,
    ],
)
def test_expensive_schema_times_out(schema, monkeypatch):
    monkeypatch.setattr(schemas, "MAX_CHECK_SECONDS", 0.1)
    assert validate_schema_definition(schema) is None
    assert (
        validate_untrusted_schema(schema, "a" * 80 + "b")
        == "the schema is too expensive to validate"
    )


def test_remote_reference_is_not_fetched(model_server):
    schema = {"$ref": model_server.get_base_url("openai")}

    assert "points outside" in validate_untrusted_schema(schema, {})
    assert model_server.connections == 0


def test_patterns_and_local_references_are_validated():
    schema = {**DIALECT, "items": {"$ref": "#/$defs/id"}, "$defs": {"id": {"pattern": r"^\d+$"}}}

    assert validate_untrusted_schema(schema, ["12"]) is None
    assert validate_untrusted_schema(schema, ["12", "x"]).startswith("1: 'x' does not match")


@pytest.mark.parametrize(
    ("divisor", "value", "is_valid"),
    [
        (0.01, 19.99, True),
        (0.1, -0.3, True),
        (1e-8, 1.23456789, True),
        (0.01, 10**400, True),
        (0.01, "text", True),
        (0.01, 19.995, False),
        (0.01, 1e-12, False),
        (2, 7, False),
        (0.5, float("inf"), False),
    ],
    ids=lambda value: str(value)[:12],
)
def test_multiple_of_uses_decimal_arithmetic(divisor, value, is_valid):
    error = validate_untrusted_schema({"items": {"multipleOf": divisor}}, [value])

    assert (error is None) == is_valid


def test_every_price_in_cents_is_a_multiple_of_one_cent():
    prices = [cents / 100 for cents in range(3000)]

    assert not any(validate_untrusted_schema({"multipleOf": 0.01}, price) for price in prices[::7])


def test_time_in_which_the_thread_is_not_running_does_not_count_toward_the_limit(monkeypatch):
    class StallingDict(dict):
        def __contains__(self, key):
            time.sleep(0.6)
            return super().__contains__(key)

    monkeypatch.setattr(schemas, "MAX_CHECK_SECONDS", 0.5)
    schema = {"required": ["name"], "type": "object"}

    assert validate_untrusted_schema(schema, StallingDict(name="a")) is None

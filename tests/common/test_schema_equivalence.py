import pytest

from common.schema_equivalence import are_schemas_equivalent

TEXT, NUMBER = {"type": "string"}, {"type": "number"}


def nest_schema(schema):
    return {"$defs": {"required": {"items": {"properties": {"enum": {"anyOf": [schema]}}}}}}


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({"required": ["a", "b"]}, {"required": ["b", "a"]}),
        ({"enum": [1, None, "a", {"b": 1}]}, {"enum": [{"b": 1}, "a", 1, None]}),
        ({"type": ["string", "null"]}, {"type": ["null", "string"]}),
        ({"type": ["string"]}, TEXT),
        ({"oneOf": [TEXT, NUMBER]}, {"oneOf": [NUMBER, TEXT]}),
        ({"dependentRequired": {"a": ["b", "c"]}}, {"dependentRequired": {"a": ["c", "b"]}}),
        ({"required": [], "properties": {}, "additionalProperties": True}, {}),
    ],
)
def test_non_semantic_differences_are_ignored_at_any_depth(first, second):
    assert are_schemas_equivalent(first, second)
    assert are_schemas_equivalent(nest_schema(first), nest_schema(second))


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({"required": ["a", "b"]}, {"required": ["a"]}),
        ({"prefixItems": [TEXT, NUMBER]}, {"prefixItems": [NUMBER, TEXT]}),
        ({"items": [TEXT, NUMBER]}, {"items": [NUMBER, TEXT]}),
        ({"enum": [[1, 2]]}, {"enum": [[2, 1]]}),
        ({"default": {"required": ["a", "b"]}}, {"default": {"required": ["b", "a"]}}),
        ({"properties": {"items": {}}}, {"properties": {}}),
        ({"additionalProperties": False}, {}),
        ({"description": "A city."}, {"description": "A city, and your API key."}),
    ],
)
def test_semantic_differences_are_detected(first, second):
    assert not are_schemas_equivalent(first, second)
    assert not are_schemas_equivalent(nest_schema(first), nest_schema(second))

"""Tests that a schema's form returns what a browser submits, and alters nothing else."""

import random

import pytest
from django.http import QueryDict

from common.db.jsontext import is_same_json
from common.web.schema_fields import MISSING
from common.web.schema_forms import SchemaForm, collect_defaults
from tests.support.html_forms import FormParser

STRING, INTEGER = {"type": "string"}, {"type": "integer"}
SCHEMAS = [
    STRING,
    INTEGER,
    {"type": "string", "maxLength": 80},
    {"type": ["number", "null"]},
    {"anyOf": [STRING, {"type": "null"}]},
    {"type": "boolean"},
    {"enum": ["a", "", "true", True, 1, "1", None, "a\nb", {"x": 1}]},
    {"type": "array", "items": STRING},
    {"type": "array", "items": {"type": "number"}},
    {"type": "array", "items": {"enum": ["a", "b", 1]}},
    {"type": "array", "items": True},
    {"type": "object"},
    {"$ref": "#/$defs/missing"},
    {"type": 5, "enum": "x", "items": [], "properties": [], "title": {}},
]
VALUES = [
    *(
        "",
        "a",
        " a ",
        "\na\n",
        "a\r\nb",
        "a\rb\n",
        "\0",
        "\ud800",
        "</textarea>&amp;",
        "\u202e",
        "1",
    ),
    *(0, 1, 1.0, -2.5, 1e300, 10**30, True, False, None),
    *([], [""], ["b", "a"], ["a", "a"], [" a", "b\nc"], [1, 2.0], {}, {"x": 1}),
]


def submit_form(schema, value=MISSING, /, **changes):
    """Render the form, and return it bound to what a browser would post after `changes`."""
    parser = FormParser("/")
    parser.feed(f'<form method="post">{SchemaForm("value", schema, value, None)}</form>')
    data = QueryDict(mutable=True)
    for name, values in (parser.forms[0].values | changes).items():
        data.setlist(name, values if isinstance(values, list) else [values])
    return SchemaForm("value", schema, value, data)


def test_unedited_form_returns_original_value():
    generator = random.Random(0)
    cases = [(schema, value) for schema in SCHEMAS for value in VALUES]
    for _ in range(30):
        keys = ["a", "a.b", 'q"\n', "é\ud800", "", "undeclared"]
        properties = {key: generator.choice(SCHEMAS) for key in keys[:-1]}
        value = {key: generator.choice(VALUES) for key in generator.sample(keys, 4)}
        cases.append(({"properties": properties, "required": list(value)[:2]}, value))

    for schema, value in cases:
        form = submit_form(schema, value)
        assert form.is_valid(), (schema, value)
        assert is_same_json(form.get_value(), value), (schema, value)


@pytest.mark.parametrize(
    ("schema", "initial", "text", "expected"),
    [
        (STRING, "a", " b\r\n\r\nc\r\n", " b\n\nc\n"),
        (STRING, "a\r\nb", "a\r\nc", "a\r\nc"),
        (STRING, "a", "", ""),
        (INTEGER, 1, "0", 0),
        (INTEGER, 1, "1e3", 1000),
        (INTEGER, 1, "9007199254740993", 9007199254740993),
        ({"type": ["number", "null"]}, 1, "", None),
        ({"type": "boolean"}, True, [], False),
        ({"type": "boolean"}, MISSING, "on", True),
        ({"enum": [1, "1"]}, 1, '"1"', "1"),
        ({"type": "array", "items": INTEGER}, MISSING, "1\r\n\r\n2", [1, 2]),
        ({"type": "array", "items": {"enum": ["a", "b"]}}, ["a"], ["b", "a"], ["a", "b"]),
        ({"type": "array", "items": {"enum": ["a", "b"]}}, ["a"], [], []),
        ({"type": "object"}, {}, '{"a": [null]}', {"a": [None]}),
    ],
)
def test_edited_control_returns_typed_value(schema, initial, text, expected):
    form = submit_form(schema, initial, value=text)

    assert form.is_valid()
    assert is_same_json(form.get_value(), expected)


@pytest.mark.parametrize(
    ("schema", "text", "expected"),
    [
        (INTEGER, "nan", "is not a number"),
        (INTEGER, "9" * 5000, "is not a number"),
        (INTEGER, "", "is required"),
        ({"enum": ["a"]}, "b", "not one of the choices"),
        ({}, "{", "not valid JSON"),
        ({}, "NaN", "NaN or infinity"),
    ],
    ids=lambda parameter: str(parameter)[:20],
)
def test_unreadable_text_is_field_error(schema, text, expected):
    assert expected in submit_form(schema, value=text).errors["value"][0]


def test_object_form_resolves_definitions_and_omits_empty_optional_properties():
    schema = {
        "$defs": {"Priority": {"title": "Priority", "enum": ["low", "high"]}},
        "properties": {
            "priority": {"$ref": "#/$defs/Priority", "default": "low"},
            "notify": {"type": "boolean"},
            "copy": STRING | {"default": "team"},
        },
    }

    form = submit_form(schema, collect_defaults(schema), **{"value.copy": ""})

    assert [field.widget_type for field in form] == ["select", "select", "textarea"]
    assert form.is_valid()
    assert form.get_value() == {"priority": "low"}

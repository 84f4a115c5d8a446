import json

import pytest

from tests.support.model_server import build_text_turn


def build_object_schema(schema, **extra_keywords):
    return {"type": "object", "properties": {"a": schema}, "required": ["a"], **extra_keywords}


LABELS = build_object_schema(
    {"type": "array", "items": build_object_schema({"type": "string", "enum": ["bug", "idea"]})}
)


def is_structured(request):
    return bool({"output_config", "text", "response_format"} & request.body.keys())


def test_simple_schema_uses_structured_output_where_supported(model):
    serialized_schema = json.dumps(LABELS)
    model.send_request(build_text_turn("{}"), schema=LABELS)
    assert is_structured(model.last_request) == (model.endpoint.provider != "compatible")
    assert (serialized_schema in model.last_request.system) != is_structured(model.last_request)
    assert json.dumps(LABELS) == serialized_schema


@pytest.mark.parametrize(
    "schema",
    [
        {},
        {"type": "object"},
        {"type": "array", "items": {"type": "string"}},
        build_object_schema({"type": "string"}, required=[]),
        build_object_schema({"type": "string"}, additionalProperties={}, minProperties=2),
        build_object_schema({"type": "integer", "minimum": 1}),
        build_object_schema({"type": ["string", "null"]}),
        build_object_schema({"type": "string", "enum": ["two\nlines"]}),
        build_object_schema({"$ref": "#"}),
        build_object_schema(True),
    ],
)
def test_unsupported_schema_is_sent_in_system_prompt(model, schema):
    model.send_request(build_text_turn("{}"), schema=schema)
    assert not is_structured(model.last_request)
    assert model.last_request.system.startswith("Be brief.")
    assert model.last_request.system.endswith(json.dumps(schema))


@pytest.mark.parametrize(
    ("provider", "name"), [("anthropic", "claude-sonnet-4-20250514"), ("openai", "gpt-4-turbo")]
)
def test_model_without_structured_output_gets_schema_in_system_prompt(models, provider, name):
    model = models[provider].replace_endpoint(model=name)
    model.send_request(build_text_turn("{}"), schema=LABELS)
    assert not is_structured(model.last_request)
    assert json.dumps(LABELS) in model.last_request.system

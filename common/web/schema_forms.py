"""A form that edits one JSON value, with a control for each property if the value is an object."""

from typing import Any
from urllib.parse import quote

from django import forms
from django.http import QueryDict

from common.text import truncate_text
from common.web.schema_fields import MISSING, Schema, build_schema_field, simplify_schema

MAX_PROPERTIES = 60
"""An object with more properties is edited as JSON text."""


class SchemaForm(forms.Form):
    """`name` is the name of the value's control, or the prefix of its properties' controls."""

    def __init__(
        self, name: str, schema: Schema, value: Any, data: QueryDict | None, **options: Any
    ) -> None:
        super().__init__(data, **options)
        self._name, self._value = name, value
        self._properties_by_field: dict[str, str] = {}
        simplified, _ = simplify_schema(schema, schema)
        if properties := _list_properties(simplified, value):
            required = simplified.get("required")
            for key, subschema in properties.items():
                is_optional = not (isinstance(required, list) and key in required)
                self._add_property_field(key, subschema, schema, is_optional)
        else:
            self.fields[name] = build_schema_field(schema, schema, value, is_optional=False)
            self.fields[name].label = truncate_text(
                str(schema.get("title", name.capitalize())), 200
            )

    def get_value(self) -> Any:
        """Return the edited value. Call only if the form is valid."""
        if not self._properties_by_field:
            return self.cleaned_data[self._name]
        original = self._value if isinstance(self._value, dict) else {}
        edited = {key: self.cleaned_data[name] for name, key in self._properties_by_field.items()}
        return {key: value for key, value in (original | edited).items() if value is not MISSING}

    def add_schema_error(self, message: str) -> None:
        """Show a validator's `message` at the field that its path names, if there is one."""
        for name, key in self._properties_by_field.items():
            if message.startswith((f"{key}: ", f"{key}.")):
                return self.add_error(name, message.removeprefix(f"{key}: "))
        return self.add_error(None if self._properties_by_field else self._name, message)

    def _add_property_field(self, key: str, schema: Any, root: Schema, is_optional: bool) -> None:
        value = self._value.get(key, MISSING) if isinstance(self._value, dict) else MISSING
        field = build_schema_field(schema, root, value, is_optional=is_optional)
        field.label = truncate_text(str(field.schema.get("title", key)), 200)
        name = f"{self._name}.{quote(key, safe='', errors='surrogatepass')}"
        self.fields[name], self._properties_by_field[name] = field, key


def collect_defaults(schema: Schema) -> Any:
    """Return an object of the `default` of each property of `schema`, or MISSING if none has."""
    properties = _list_properties(simplify_schema(schema, schema)[0], MISSING)
    defaults = {
        key: subschema["default"]
        for key, subschema in properties.items()
        if isinstance(subschema, dict) and "default" in subschema
    }
    return defaults or MISSING


def _list_properties(schema: Schema, value: Any) -> dict[str, Any]:
    """Return the schema of each property to show, or nothing if the value needs one control."""
    declared, required = schema.get("properties"), schema.get("required")
    if not (declared and isinstance(declared, dict)) or not (
        value is MISSING or isinstance(value, dict)
    ):
        return {}
    properties = dict(declared)
    for key, item in {} if value is MISSING else value.items():
        properties.setdefault(key, {"type": "string"} if isinstance(item, str) else {})
    for key in required if isinstance(required, list) else []:
        properties.setdefault(str(key), {})
    return properties if len(properties) <= MAX_PROPERTIES else {}

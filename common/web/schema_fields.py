"""Form fields for the values of a JSON Schema, which may be untrusted or malformed.

A field only converts between a JSON value and the text of its control. The schema validates it.
"""

import json
import math
import re
from typing import Any

from django import forms
from django.core.exceptions import ValidationError

from common.db.jsontext import is_same_json, validate_json
from common.json_limits import JSONLimitError, parse_json
from common.text import make_printable, truncate_text
from common.web.formatting import escape_control_characters, format_json
from common.web.forms import CodeArea

MISSING: Any = object()
"""Stands for an absent value, since None is a valid one."""
MAX_CHOICES = 500
MAX_SINGLE_LINE_LENGTH = 200
MAX_ROWS, CHARACTERS_PER_ROW = 20, 90
HINT_LABELS = {
    "minimum": "Minimum",
    "maximum": "Maximum",
    "maxLength": "Maximum length",
    "format": "Format",
}

type Schema = dict[str, Any]


class SchemaField(forms.Field):
    """The base class, which edits any value as JSON text."""

    hint = "JSON."
    empty_value = MISSING
    """The value of a required field whose control is empty."""

    def __init__(self, schema: Schema, value: Any, *, is_optional: bool, is_nullable: bool) -> None:
        self.schema, self.value = schema, value
        self.is_optional, self.is_nullable = is_optional, is_nullable
        is_empty = value is MISSING or (value is None and is_nullable)
        initial = None if is_empty else self.encode_value(value)
        super().__init__(
            required=False,
            initial=initial,
            widget=self.build_widget(initial),
            help_text=self._build_help_text(),
        )

    @classmethod
    def can_display(cls, schema: Schema, value: Any) -> bool:
        return True

    def build_widget(self, initial: Any) -> forms.Widget:
        return CodeArea(rows=_count_rows(initial, 3))

    def encode_value(self, value: Any) -> Any:
        return format_json(value)

    def decode_value(self, data: Any) -> Any:
        try:
            value = parse_json(data)
        except JSONLimitError as error:
            raise ValidationError(f"The value {error}.") from None
        except ValueError as error:
            raise ValidationError(f"The value is not valid JSON. {error}.") from None
        validate_json(value)
        return value

    def clean(self, value: Any) -> Any:
        """Return the submitted value, or MISSING. An unedited control yields the exact original."""
        data = _normalize_data(value)
        if self.value is not MISSING and data == _normalize_data(self.initial):
            return self.value
        if data:
            return self.decode_value(data)
        if self.is_optional:
            return MISSING
        if self.is_nullable:
            return None
        if self.empty_value is MISSING:
            raise ValidationError("This field is required.")
        return self.empty_value

    def _build_help_text(self) -> str:
        parts = [
            "Optional." if self.is_optional else "",
            str(self.schema.get("description", "")),
            self.hint,
            *(
                f"{label}: {self.schema[key]}."
                for key, label in HINT_LABELS.items()
                if key in self.schema
            ),
        ]
        return truncate_text(" ".join(filter(None, parts)), 1000)


class TextField(SchemaField):
    hint, empty_value = "", ""

    @classmethod
    def can_display(cls, schema: Schema, value: Any) -> bool:
        return schema.get("type") == "string" and (value is MISSING or _is_plain_text(value))

    def build_widget(self, initial: Any) -> forms.Widget:
        max_length = self.schema.get("maxLength")
        is_short = isinstance(max_length, int) and max_length <= MAX_SINGLE_LINE_LENGTH
        if (is_short or "format" in self.schema) and not re.search("[\r\n]", initial or ""):
            return forms.TextInput()
        return forms.Textarea({"rows": _count_rows(initial, 2)})

    def encode_value(self, value: Any) -> Any:
        return value

    def decode_value(self, data: Any) -> Any:
        original = self.initial or ""
        uses_crlf = 0 < original.count("\r\n") == original.count("\n")
        return data.replace("\n", "\r\n") if uses_crlf else data


class NumberField(SchemaField):
    hint = ""

    @classmethod
    def can_display(cls, schema: Schema, value: Any) -> bool:
        is_number = value is MISSING or type(value) in (int, float)
        return schema.get("type") in ("integer", "number") and is_number

    def build_widget(self, initial: Any) -> forms.Widget:
        return forms.NumberInput({"step": "any"})

    def encode_value(self, value: Any) -> Any:
        return str(value)

    def decode_value(self, data: Any) -> Any:
        try:
            number = int(data) if re.fullmatch(r"\s*[+-]?\d+\s*", data) else float(data)
        except ValueError:
            number = math.nan
        if isinstance(number, int):
            return number
        if not math.isfinite(number):
            raise ValidationError(f"{truncate_text(data, 40)!r} is not a number.")
        return int(number) if self.schema["type"] == "integer" and number.is_integer() else number


class ChoiceField(SchemaField):
    hint = ""

    @classmethod
    def can_display(cls, schema: Schema, value: Any) -> bool:
        options = _list_options(schema)
        return bool(options) and (
            value is MISSING or any(is_same_json(value, option) for option in options)
        )

    def build_widget(self, initial: Any) -> forms.Widget:
        return forms.Select(choices=[("", "Not set"), *self.list_choices()])

    def list_choices(self) -> list[tuple[str, str]]:
        return [
            (_encode_option(option), _format_option(option))
            for option in _list_options(self.schema)
        ]

    def encode_value(self, value: Any) -> Any:
        return _encode_option(value)

    def decode_value(self, data: Any) -> Any:
        for option in _list_options(self.schema):
            if _encode_option(option) == data:
                return option
        raise ValidationError(f"{truncate_text(data, 40)!r} is not one of the choices.")


class CheckboxField(SchemaField):
    """A boolean that cannot be absent or null."""

    hint, empty_value = "", False

    def build_widget(self, initial: Any) -> forms.Widget:
        return forms.CheckboxInput()

    def encode_value(self, value: Any) -> Any:
        return value

    def decode_value(self, data: Any) -> Any:
        return True


class ListField(SchemaField):
    """A list of strings or numbers, one on each line."""

    hint, empty_value = "One item on each line.", []

    @classmethod
    def can_display(cls, schema: Schema, value: Any) -> bool:
        items = [] if value is MISSING else value
        item_schema = schema.get("items", {})
        return (
            schema.get("type") == "array"
            and "prefixItems" not in schema
            and isinstance(items, list)
            and all(cls.can_display_item(item_schema, item) for item in [MISSING, *items])
        )

    @classmethod
    def can_display_item(cls, schema: Schema, item: Any) -> bool:
        if TextField.can_display(schema, item):
            return item is MISSING or (bool(item.strip()) and not re.search("[\r\n]", item))
        return NumberField.can_display(schema, item)

    def build_widget(self, initial: Any) -> forms.Widget:
        return forms.Textarea({"rows": _count_rows(initial, 3)})

    def encode_value(self, value: Any) -> Any:
        return "\n".join(map(str, value))

    def decode_value(self, data: Any) -> Any:
        field = self.build_item_field(
            TextField if self.schema["items"]["type"] == "string" else NumberField
        )
        return [field.decode_value(line) for line in data.split("\n") if line.strip()]

    def build_item_field[Field: SchemaField](self, field_class: type[Field]) -> Field:
        return field_class(self.schema["items"], MISSING, is_optional=False, is_nullable=False)


class MultipleChoiceField(ListField):
    hint = ""

    @classmethod
    def can_display_item(cls, schema: Schema, item: Any) -> bool:
        return ChoiceField.can_display(schema, item)

    def build_widget(self, initial: Any) -> forms.Widget:
        return forms.CheckboxSelectMultiple(
            choices=self.build_item_field(ChoiceField).list_choices()
        )

    def encode_value(self, value: Any) -> Any:
        return [_encode_option(item) for item in value]

    def decode_value(self, data: Any) -> Any:
        field = self.build_item_field(ChoiceField)
        return [field.decode_value(key) for key, _ in field.list_choices() if key in data]


def build_schema_field(schema: Any, root: Schema, value: Any, *, is_optional: bool) -> SchemaField:
    """Return the most specific field that can display `value`. `schema` is a part of `root`."""
    schema, is_nullable = simplify_schema(schema, root)
    if "items" in schema:
        schema = schema | {"items": simplify_schema(schema["items"], root)[0]}
    shown_value = MISSING if value is None and is_nullable else value
    field_class = next(
        candidate
        for candidate in (
            ChoiceField,
            TextField,
            NumberField,
            MultipleChoiceField,
            ListField,
            SchemaField,
        )
        if candidate.can_display(schema, shown_value)
    )
    is_two_state = not (is_optional or is_nullable or "enum" in schema)
    if field_class is ChoiceField and is_two_state:
        field_class = CheckboxField
    return field_class(schema, value, is_optional=is_optional, is_nullable=is_nullable)


def simplify_schema(schema: Any, root: Schema) -> tuple[Schema, bool]:
    """Return `schema` with `$ref` resolved and no null alternative, and whether it had one."""
    simplified, is_nullable = dict(schema) if isinstance(schema, dict) else {}, False
    match simplified:
        case {"anyOf": [dict(other), {"type": "null"}] | [{"type": "null"}, dict(other)]}:
            simplified, is_nullable = other | simplified, True
        case {"type": [other, "null"] | ["null", other]}:
            simplified, is_nullable = simplified | {"type": other}, True
    match str(simplified.get("$ref")).split("/"):
        case ["#", section, name] if isinstance(root.get(section), dict):
            if isinstance(definition := root[section].get(name), dict):
                simplified = {
                    key: definition[key] for key in definition if key != "title"
                } | simplified
    return simplified, is_nullable


def _list_options(schema: Schema) -> list[Any]:
    options = schema.get("enum", [True, False] if schema.get("type") == "boolean" else [])
    return options if isinstance(options, list) and len(options) <= MAX_CHOICES else []


def _encode_option(option: Any) -> str:
    """Return a distinct, non-empty ASCII key for `option`. A plain word is its own key."""
    is_word = isinstance(option, str) and re.fullmatch(r"[A-Za-z][\w-]*", option, re.ASCII)
    if is_word and option not in ("true", "false", "null"):
        return str(option)
    return json.dumps(option, sort_keys=True)


def _format_option(option: Any) -> str:
    if isinstance(option, bool):
        return "Yes" if option else "No"
    return (
        escape_control_characters(option)
        if option and isinstance(option, str)
        else format_json(option)
    )


def _is_plain_text(value: Any) -> bool:
    return isinstance(value, str) and value == make_printable(value)


def _normalize_data(data: Any) -> Any:
    """Undo what a browser changes: line endings, and the order of checkboxes. Empty is None."""
    if isinstance(data, str):
        data = re.sub(r"\r\n?", "\n", data)
    return (sorted(set(data)) if isinstance(data, list) else data) or None


def _count_rows(text: str | None, minimum: int) -> int:
    lines = (text or "").split("\n", MAX_ROWS)
    row_count = sum(len(line) // CHARACTERS_PER_ROW + 1 for line in lines)
    return min(max(row_count + bool(text), minimum), MAX_ROWS)

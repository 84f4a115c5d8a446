import re
from typing import Any

from django import forms
from django.core.exceptions import ValidationError
from django.forms.renderers import DjangoTemplates
from django.http import HttpRequest, QueryDict

from common.db.jsontext import validate_json
from common.json_limits import JSONLimitError, parse_json
from common.web.formatting import SECONDS_PER_UNIT, format_duration

_DURATION_PART = r"(\d{1,12}) ?(d|h|m|s)(?:ays?|ours?|in(?:ute)?s?|ec(?:ond)?s?)? ?"
_SECONDS_BY_UNIT_INITIAL = {unit[0]: seconds for unit, seconds in SECONDS_PER_UNIT.items()}


class Renderer(DjangoTemplates):
    form_template_name = "ui/form.html"
    field_template_name = "ui/field.html"


def get_post_data(request: HttpRequest) -> QueryDict | None:
    """Return `request.POST` for a POST, else None. Unlike `POST or None`, an empty POST binds."""
    return request.POST if request.method == "POST" else None


class CodeArea(forms.Textarea):
    def __init__(self, rows: int = 16, **attrs: str) -> None:
        super().__init__({"rows": rows, "class": "mono", "spellcheck": "false", **attrs})


class JSONField(forms.CharField):
    """A JSON field that enforces the size and depth limits. An empty value cleans to None."""

    widget = CodeArea(rows=5)

    def clean(self, value: Any) -> Any:
        text = super().clean(value)
        try:
            parsed = parse_json(text) if text else None
        except JSONLimitError as error:
            raise ValidationError(f"The value {error}.") from None
        except ValueError as error:
            raise ValidationError(f"The value is not valid JSON. {error}.") from None
        validate_json(parsed)
        return parsed


class SecondsField(forms.IntegerField):
    """A number of seconds, displayed and entered as a duration such as "1 h 30 min"."""

    widget = forms.TextInput
    default_error_messages = {"invalid": "Enter a duration such as 90 s, 15 min, 2 h or 7 d."}

    def prepare_value(self, value: Any) -> Any:
        return (
            format_duration(value, len(SECONDS_PER_UNIT))
            if value and isinstance(value, int)
            else value
        )

    def to_python(self, value: Any) -> int | None:
        text = " ".join(str(value).lower().split())
        if re.fullmatch(f"(?:{_DURATION_PART})+", text):
            parts = re.findall(_DURATION_PART, text)
            return sum(int(count) * _SECONDS_BY_UNIT_INITIAL[unit] for count, unit in parts)
        return super().to_python(value)


class FilterForm(forms.Form):
    """Optional list filters, bound to the query string. An invalid one is reported and ignored."""

    def __init__(self, request: HttpRequest) -> None:
        super().__init__(request.GET, auto_id="filter_%s")
        for field in self.fields.values():
            field.required = False

    @property
    def active_filters(self) -> dict[str, Any]:
        self.is_valid()
        return {name: value for name, value in self.cleaned_data.items() if value}


def prepend_any_choice(choices: Any, label: str = "Any") -> list[tuple[Any, Any]]:
    """Return `choices` preceded by an empty choice with `label`, which disables the filter."""
    return [("", label), *choices]


def parse_optional_integer(data: QueryDict, name: str) -> int | None:
    """Return the non-negative integer `data[name]`, or None if it is missing or empty."""
    field = forms.IntegerField(required=False, min_value=0, max_value=2**31)
    try:
        number: int | None = field.clean(data.get(name))
    except ValidationError as error:
        raise ValidationError({name: error}) from None
    return number

"""Base serializers. They reject unknown fields, which are often typos."""

from collections.abc import Callable, Mapping
from copy import deepcopy
from difflib import get_close_matches
from typing import Any

from django.db.models import Model
from drf_spectacular.utils import OpenApiExample, extend_schema_serializer
from rest_framework import serializers

from common.api.problems import MAX_FIELDS
from common.db.jsontext import JSONTextField, validate_json

_field_cache: dict[type, dict[str, Any]] = {}


class JSONField(serializers.JSONField):
    """A JSON field that enforces the size and depth limits."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.validators = [*self.validators, validate_json]


class Serializer(serializers.Serializer[Any]):
    def to_internal_value(self, data: Any) -> Any:
        if isinstance(data, Mapping) and (
            unknown_names := [name for name in data if name not in self.fields]
        ):
            errors = {
                name: [self._describe_unknown_field(name)] for name in unknown_names[:MAX_FIELDS]
            }
            raise serializers.ValidationError(errors)
        return super().to_internal_value(data)

    def _describe_unknown_field(self, name: str) -> str:
        matches = get_close_matches(name[:100], list(self.fields), n=1)
        return "There is no such field." + (f" Did you mean {matches[0]}?" if matches else "")


class ModelSerializer[Row: Model](Serializer, serializers.ModelSerializer[Row]):
    serializer_field_mapping = {
        **serializers.ModelSerializer.serializer_field_mapping,
        JSONTextField: JSONField,
    }

    def get_fields(self) -> dict[str, Any]:
        """Return a copy of the cached fields, which is over twice as fast as rebuilding them."""
        if type(self) not in _field_cache:
            _field_cache[type(self)] = super().get_fields()
        return deepcopy(_field_cache[type(self)])

    def include_extra_kwargs(self, kwargs: Any, extra_kwargs: Any) -> Any:
        """Preserve `allow_blank`, which DRF drops from read-only fields but the schema needs."""
        blank = {"allow_blank": True} if kwargs.get("allow_blank") else {}
        return blank | dict(super().include_extra_kwargs(kwargs, extra_kwargs))


def add_request_example[Form: type[serializers.BaseSerializer[Any]]](
    body: Any,
) -> Callable[[Form], Form]:
    """Return a serializer decorator that adds `body` as an OpenAPI request example."""
    return extend_schema_serializer(examples=[OpenApiExample("Example", body, request_only=True)])

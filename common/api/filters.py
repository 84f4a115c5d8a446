"""List filters. An invalid value produces an error that names its parameter."""

from datetime import UTC, datetime
from typing import Any

import django_filters
from django.db import models
from django_filters import rest_framework as filters
from django_filters.constants import EMPTY_VALUES
from django_filters.utils import translate_validation

from common.db.index_prefixes import FieldValues


class StrictBooleanFilter(filters.TypedChoiceFilter):  # type: ignore[misc]
    """Accepts only `true` or `false`. The default BooleanFilter ignores any other value."""

    def __init__(self, *args: Any, **options: Any) -> None:
        choices = [("true", "true"), ("false", "false")]
        super().__init__(*args, choices=choices, coerce=lambda value: value == "true", **options)


class FilterSet(filters.FilterSet):  # type: ignore[misc]
    """Filters relations by UUID without a lookup, so errors never reveal whether a row exists."""

    FILTER_DEFAULTS = filters.FilterSet.FILTER_DEFAULTS | {
        models.ForeignKey: {"filter_class": django_filters.UUIDFilter},
        models.OneToOneField: {"filter_class": django_filters.UUIDFilter},
        models.BooleanField: {"filter_class": StrictBooleanFilter},
    }

    def is_valid(self) -> bool:
        # Postgres accepts a narrower range of UTC offsets than Python.
        for name, value in list(self.form.cleaned_data.items()) if super().is_valid() else ():
            if isinstance(value, datetime):
                try:
                    self.form.cleaned_data[name] = value.astimezone(UTC)
                except OverflowError:
                    self.form.add_error(name, "This timestamp is out of range.")
        return bool(super().is_valid())

    def split_filters(self) -> tuple[models.QuerySet[Any], FieldValues]:
        """Return the queryset with all but the equality filters applied, and those filters."""
        if not self.is_valid():
            raise translate_validation(self.errors)
        equality_filters = {}
        for name, filter in self.filters.items():
            is_equality = filter.lookup_expr == "exact" and not (filter.method or filter.exclude)
            if is_equality and self.form.cleaned_data[name] not in EMPTY_VALUES:
                equality_filters[filter.field_name] = [self.form.cleaned_data.pop(name)]
        return self.filter_queryset(self.queryset), equality_filters


class FilterBackend(filters.DjangoFilterBackend):  # type: ignore[misc]
    filterset_base = FilterSet

"""Changelists for large tables: no COUNT, no OFFSET and no filter that lists all related rows."""

from typing import Any
from uuid import UUID

from django.contrib import admin
from django.contrib.admin.options import IncorrectLookupParameters
from django.contrib.admin.views.main import ChangeList
from django.db.models import Model, QuerySet
from django.http import HttpRequest

from audit.trail import INSTALLATION_ID
from common.db.index_prefixes import FieldValues, apply_filters, intersect_filters
from common.web.paging import paginate


class EqualityFilter(admin.SimpleListFilter):
    """A list filter that `CursorChangeList` applies, so that it can select an index prefix."""

    def get_filters(self) -> FieldValues:
        field = str(self.parameter_name).removesuffix("__exact")
        return {field: [self.value()]} if self.value() else {}

    def queryset(self, request: HttpRequest, queryset: QuerySet[Any]) -> QuerySet[Any]:
        return queryset


class CursorChangeList(ChangeList):
    def get_queryset(self, request: HttpRequest, exclude_parameters: Any = None) -> Any:
        # `cursor` is not a filter parameter, and filter links must start at the first page.
        self.params.pop("cursor", None)
        self.filter_params.pop("cursor", None)
        # A search for a scope's id is an equality filter instead.
        search_term, self._filters = self.query, self._match_scope(self.query)
        self.query = "" if self._filters else search_term
        self._rows = super().get_queryset(request, exclude_parameters)
        self.query = search_term
        for spec in self.filter_specs:
            if isinstance(spec, EqualityFilter):
                self._filters = intersect_filters(self._filters, spec.get_filters())
        return apply_filters(self._rows, self._filters)

    def get_results(self, request: HttpRequest) -> None:
        [order] = self.model_admin.get_ordering(request)
        self.page = paginate(request, self._rows, str(order), filters=self._filters)
        self.result_list = self.page.rows
        self.result_count = self.full_result_count = len(self.page.rows)
        self.show_admin_actions = bool(self.page.rows)

    def _match_scope(self, search_term: str) -> FieldValues:
        """Return a filter on the first of the admin's `scopes` that has the id `search_term`."""
        if id := parse_id(search_term):
            for field, model in getattr(self.model_admin, "scopes", {}).items():
                if model._base_manager.filter(pk=id).exists():
                    return {field: [id]}
        return {}


def build_scope_filter(field: str, model: type[Model]) -> type[admin.SimpleListFilter]:
    """Return a list filter on `field` whose only choice is the selected `model` instance.

    The filter is applied through links from that instance's page.
    """

    class ScopeFilter(EqualityFilter):
        title = model._meta.verbose_name
        parameter_name = field

        def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
            if not (selected_value := self.value()):
                return []
            if not (id := parse_id(selected_value)):
                raise IncorrectLookupParameters
            fallback_label = "The installation" if id == INSTALLATION_ID else selected_value
            return [
                (selected_value, str(model._base_manager.filter(pk=id).first() or fallback_label))
            ]

        def get_filters(self) -> FieldValues:
            return {field: [parse_id(self.value() or "")]}

    return ScopeFilter


def parse_id(text: str) -> UUID | None:
    try:
        return UUID(text.strip())
    except ValueError:
        return None

"""Cursor pagination, with responses of the form `{"results": [...], "next": URL or null}`."""

from typing import Any

from django.core.exceptions import ValidationError
from rest_framework import serializers
from rest_framework.pagination import BasePagination
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.utils.urls import replace_query_param

from common.db.index_prefixes import FieldValues
from common.web.paging import PAGE_SIZE, paginate

MAX_PAGE_SIZE = 200
CURSOR_DESCRIPTION = "The pagination cursor, from the `next` URL of the previous page."


class PageQuery(serializers.Serializer[Any]):
    limit = serializers.IntegerField(min_value=1, max_value=MAX_PAGE_SIZE, default=PAGE_SIZE)


class CursorQuery(PageQuery):
    """Pagination parameters for a multi-response list action, where they are not auto-detected."""

    cursor = serializers.CharField(required=False, help_text=CURSOR_DESCRIPTION)


class OffsetQuery(serializers.Serializer[Any]):
    limit = serializers.IntegerField(min_value=1, max_value=MAX_PAGE_SIZE, required=False)
    cursor = serializers.IntegerField(min_value=0, default=0)


class CursorPagination(BasePagination):
    """Cursor pagination by the view's `ordering`, which must be one non-null field."""

    def paginate_queryset(self, queryset: Any, request: Request, view: Any = None) -> list[Any]:
        return self.paginate_by_index(queryset, {}, request, view)

    def paginate_by_index(
        self, queryset: Any, filters: FieldValues, request: Request, view: Any
    ) -> list[Any]:
        """Return a page of the rows that match `filters`, which select an index prefix."""
        query = PageQuery(data=request.query_params)
        query.is_valid(raise_exception=True)
        try:
            size = query.validated_data["limit"]
            page = paginate(
                request,
                queryset,
                view.ordering,
                filters=filters,
                size=size,
                large_fields=view.large_fields,
            )
        except ValidationError as error:
            raise ValidationError({"cursor": error}) from None
        self._next_url = request.build_absolute_uri(page.next_url) if page.next_url else None
        return page.rows

    def get_paginated_response(self, data: Any) -> Response:
        return Response({"results": data, "next": self._next_url})

    def get_paginated_response_schema(self, schema: dict[str, Any]) -> dict[str, Any]:
        link = {"type": ["string", "null"], "format": "uri", "example": None}
        return {
            "type": "object",
            "required": ["results", "next"],
            "properties": {"results": schema, "next": link},
        }

    def get_schema_operation_parameters(self, view: Any) -> list[dict[str, Any]]:
        size = {"type": "integer", "minimum": 1, "maximum": MAX_PAGE_SIZE, "default": PAGE_SIZE}
        return [
            {
                "name": "cursor",
                "in": "query",
                "description": CURSOR_DESCRIPTION,
                "schema": {"type": "string"},
            },
            {
                "name": "limit",
                "in": "query",
                "description": "The maximum number of rows. A page of large rows has fewer.",
                "schema": size,
            },
        ]


class InMemoryPagination(CursorPagination):
    """Offset pagination of a short in-memory list. Without `limit`, all rows are returned."""

    def paginate_queryset(self, queryset: Any, request: Request, view: Any = None) -> list[Any]:
        query = OffsetQuery(data=request.query_params)
        query.is_valid(raise_exception=True)
        rows, start = list(queryset), query.validated_data["cursor"]
        end = start + query.validated_data.get("limit", len(rows))
        next_url = replace_query_param(request.build_absolute_uri(), "cursor", end)
        self._next_url = next_url if end < len(rows) else None
        return rows[start:end]

    def get_schema_operation_parameters(self, view: Any) -> list[dict[str, Any]]:
        cursor, limit = super().get_schema_operation_parameters(view)
        del limit["schema"]["default"]
        return [cursor, limit]

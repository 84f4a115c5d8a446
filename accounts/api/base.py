"""Base classes of all endpoints, which authenticate the caller and filter rows by permission."""

from functools import reduce
from typing import Any
from uuid import UUID

from django.core.exceptions import PermissionDenied, ValidationError
from django.db.models import Model, QuerySet
from django.http import Http404
from django.shortcuts import get_object_or_404
from rest_framework.generics import GenericAPIView
from rest_framework.permissions import SAFE_METHODS
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.serializers import BaseSerializer
from rest_framework.viewsets import ViewSetMixin

from accounts.access import (
    RUNTIME_PERMISSIONS,
    Caller,
    filter_organizations,
    filter_projects,
    require_permission,
)
from accounts.models import Organization, Permission, Project, User
from common.api.filters import FilterBackend
from common.api.input_validation import reject_undeclared_input
from common.api.paging import CursorPagination
from common.db.index_prefixes import FieldValues, apply_filters, intersect_filters

REASON_HEADER, MAX_REASON_BYTES = "Audit-Reason", 2000


class Endpoint[Row: Model](GenericAPIView[Row]):
    ordering = "-created_at"
    large_fields: tuple[str, ...] = ()
    """The text columns of a listed row that count toward the page size limit in bytes."""
    lookup_field = "id"
    lookup_value_converter = "uuid"

    @property
    def caller(self) -> Caller:
        assert isinstance(self.request.user, User)
        # HTTP servers decode header bytes as Latin-1.
        reason = self.request.headers.get(REASON_HEADER, "").encode("latin-1", "replace")
        token = self.request.auth
        return Caller(self.request.user, token, reason.decode(errors="replace"))  # type: ignore[arg-type]

    def initial(self, request: Request, *args: Any, **kwargs: Any) -> None:
        super().initial(request, *args, **kwargs)
        if len(request.headers.get(REASON_HEADER, "")) > MAX_REASON_BYTES:
            raise ValidationError({REASON_HEADER: f"The limit is {MAX_REASON_BYTES:,} bytes."})
        for name, values in [*request.query_params.lists(), *kwargs.items()]:
            if "\0" in "".join(values if isinstance(values, list) else str(values)):
                raise ValidationError({name: "Null characters are not allowed."})
        reject_undeclared_input(request)

    def parse_input(self, serializer: type[BaseSerializer[Any]], **options: Any) -> Any:
        """Validate the request body, or `options["data"]`, and return the validated data."""
        options.setdefault("data", self.request.data)
        if options["data"] is None:
            raise ValidationError("The body must be a JSON object, not null.")
        validator = serializer(context=self.get_serializer_context(), **options)
        validator.is_valid(raise_exception=True)
        return validator.validated_data

    def serialize_response(self, row: Any, status: int = 200) -> Response:
        return Response(self.get_serializer(row).data, status)

    def serialize_page(
        self, rows: Any, serializer: type[BaseSerializer[Any]] | None = None
    ) -> Response:
        return self._build_page_response(self.paginate_queryset(rows), serializer)

    def serialize_indexed_page(
        self,
        rows: QuerySet[Any],
        filters: FieldValues,
        serializer: type[BaseSerializer[Any]] | None = None,
    ) -> Response:
        """Return a page of the `rows` that match `filters`, which select an index prefix."""
        assert isinstance(self.paginator, CursorPagination)
        page = self.paginator.paginate_by_index(rows, filters, self.request, self)
        return self._build_page_response(page, serializer)

    def load_project(self, id: UUID, permission: Permission) -> Project:
        project = get_object_or_404(Project.objects.select_related("organization"), id=id)
        require_permission(self.caller, permission, project)
        return project

    def load_organization(self, id: UUID, permission: Permission) -> Organization:
        organization = get_object_or_404(Organization, id=id)
        require_permission(self.caller, permission, organization)
        return organization

    def _build_page_response(
        self, page: Any, serializer: type[BaseSerializer[Any]] | None
    ) -> Response:
        serializer_class: Any = serializer or self.get_serializer_class()
        context = self.get_serializer_context()
        return self.get_paginated_response(serializer_class(page, many=True, context=context).data)


class IndexedListMixin:
    """Replaces `ListModelMixin` for a large table. The view must define `get_scope_filters`."""

    def list(self, request: Request) -> Response:
        return self.serialize_filtered_page()

    def serialize_filtered_page(
        self: Any,
        queryset: QuerySet[Any] | None = None,
        serializer: type[BaseSerializer[Any]] | None = None,
    ) -> Response:
        """Return a page of `queryset`, with the scope and equality filters as index prefixes."""
        scope_filters = self.get_scope_filters()
        queryset = self.get_queryset() if queryset is None else queryset
        rows, filters = FilterBackend().get_filterset(self.request, queryset, self).split_filters()
        response: Response = self.serialize_indexed_page(
            rows, intersect_filters(scope_filters, filters), serializer
        )
        return response


class ViewSet[Row: Model](ViewSetMixin, Endpoint[Row]):
    """A viewset that only authenticates the token. Each handler must check permissions."""


class GuardedViewSet[Row: Model](ViewSet[Row]):
    """A viewset whose rows inherit access control from their project or organization."""

    scope_path = "project"
    """The lookup path from a row to its project or organization, such as `agent__project`."""
    read_permission: Permission
    write_permission: Permission

    def filter_queryset(self, queryset: QuerySet[Row]) -> QuerySet[Row]:  # type: ignore[override]
        """Restrict `queryset` to the scopes in which the caller has `read_permission`."""
        return super().filter_queryset(apply_filters(queryset, self.get_scope_filters()))

    def get_scope_filters(self) -> FieldValues:
        self._require_list_access(self.read_permission)
        filter_scopes = (
            filter_organizations if self.scope_path.endswith("organization") else filter_projects
        )
        scopes = filter_scopes(self.caller, self.read_permission)
        return {self.scope_path: list(scopes.values_list("id", flat=True))}

    def get_object(self, permission: Permission | None = None) -> Row:
        """Return the row with the URL's `id`, if the caller has `permission` for it.

        The default is `read_permission` for safe HTTP methods, and otherwise `write_permission`.
        """
        row = get_object_or_404(self.get_queryset(), id=self.kwargs["id"])
        is_read = self.request.method in SAFE_METHODS
        permission = permission or (self.read_permission if is_read else self.write_permission)
        scope: Any = reduce(getattr, self.scope_path.split("__"), row)
        require_permission(self.caller, permission, scope)
        return row

    def _require_list_access(self, permission: Permission) -> None:
        if permission in RUNTIME_PERMISSIONS and not self._is_runtime_enabled():
            raise Http404
        if not self.caller.has_scope(permission):
            raise PermissionDenied(f"This token lacks the {permission} scope.")

    def _is_runtime_enabled(self) -> bool:
        return (
            filter_organizations(self.caller).filter(runtime_enabled=True).exists()
            or filter_projects(self.caller).filter(organization__runtime_enabled=True).exists()
        )

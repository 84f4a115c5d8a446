"""Audit trail endpoints."""

from typing import Any

import django_filters
from django.core.exceptions import ValidationError
from django.db.models import QuerySet
from django.http import StreamingHttpResponse
from django.shortcuts import get_object_or_404
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from accounts.access import filter_organizations, require_scopes
from accounts.api.base import IndexedListMixin, ViewSet
from accounts.models import Organization, Permission
from audit.export import FORMATS, export_trail
from audit.models import Entry, Head
from audit.queries import get_head
from common.api.filters import FilterSet
from common.api.serializers import ModelSerializer
from common.db.index_prefixes import FieldValues, apply_filters


class AuditEntrySerializer(ModelSerializer[Entry]):
    organization = serializers.UUIDField(source="organization_id")
    actor = serializers.CharField(source="actor_name")
    run = serializers.UUIDField(source="run_id", allow_null=True)

    class Meta:
        model = Entry
        fields = [
            "id",
            "organization",
            "number",
            "created_at",
            "action",
            "actor",
            "actor_kind",
            "actor_id",
            "run",
            "reason",
            "data",
            "seal",
        ]
        extra_kwargs = {"seal": {"source": "signature"}}


class AuditHeadSerializer(ModelSerializer[Head]):
    organization = serializers.UUIDField(source="organization_id")
    head = serializers.CharField(source="__str__", help_text="For `corral verify_audit --head`.")

    class Meta:
        model = Head
        fields = ["organization", "number", "seal", "head"]
        extra_kwargs = {"seal": {"source": "signature"}}


class TrailQuerySerializer(serializers.Serializer[Any]):
    organization = serializers.UUIDField(
        required=False, help_text="Required if you own several organizations."
    )


class ExportQuerySerializer(TrailQuerySerializer):
    type = serializers.ChoiceField(list(FORMATS), default="jsonl")


class EntryFilterSet(FilterSet):
    organization = django_filters.UUIDFilter("organization_id")
    run = django_filters.UUIDFilter("run_id")
    since = django_filters.IsoDateTimeFilter("created_at", "gte")
    before = django_filters.IsoDateTimeFilter("created_at", "lt")

    class Meta:
        model = Entry
        fields = ["action", "actor_id"]


class AuditViewSet(IndexedListMixin, ViewSet[Entry]):
    """The audit entries of the organizations that you own. Entries never contain prompts."""

    queryset = Entry.objects.all()
    serializer_class = AuditEntrySerializer
    filterset_class = EntryFilterSet

    def filter_queryset(self, queryset: QuerySet[Entry]) -> QuerySet[Entry]:  # type: ignore[override]
        return super().filter_queryset(apply_filters(queryset, self.get_scope_filters()))

    def get_scope_filters(self) -> FieldValues:
        return {"organization_id": list(self._filter_organizations().values_list("id", flat=True))}

    @extend_schema(
        parameters=[ExportQuerySerializer],
        filters=True,
        responses={
            (200, media_type.partition(";")[0]): OpenApiTypes.BINARY
            for media_type in FORMATS.values()
        },
    )
    @action(["GET"], detail=False, pagination_class=None, url_path="export", url_name="export")
    def export_entries(self, request: Request) -> StreamingHttpResponse:
        """Export one organization's entries as a file, oldest first, with the `head` value."""
        query = self.parse_input(ExportQuerySerializer, data=request.query_params)
        organization = self._resolve_organization(query)
        entries = self.filter_queryset(self.get_queryset())
        return export_trail(organization.id, entries, query["type"])

    @extend_schema(parameters=[TrailQuerySerializer], responses=AuditHeadSerializer)
    @action(["GET"], detail=False, url_path="head", url_name="head")
    def show_head(self, request: Request) -> Response:
        """Return the latest entry's signature. Store it elsewhere to detect truncation."""
        organization = self._resolve_organization(
            self.parse_input(TrailQuerySerializer, data=request.query_params)
        )
        return Response(AuditHeadSerializer(get_head(organization.id)).data)

    def _filter_organizations(self) -> QuerySet[Organization]:
        require_scopes(self.caller, [Permission.AUDIT_READ])
        return filter_organizations(self.caller, Permission.AUDIT_READ)

    def _resolve_organization(self, query: dict[str, Any]) -> Organization:
        if "organization" in query:
            return self.load_organization(query["organization"], Permission.AUDIT_READ)
        try:
            return get_object_or_404(self._filter_organizations())
        except Organization.MultipleObjectsReturned:
            raise ValidationError(
                {"organization": "Required, because you own several organizations."}
            ) from None

import django_filters
from django.db.models import Q, QuerySet
from django.http import StreamingHttpResponse
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.mixins import RetrieveModelMixin
from rest_framework.request import Request
from rest_framework.response import Response

from accounts.access import filter_organizations, filter_projects
from accounts.api.base import GuardedViewSet, IndexedListMixin
from accounts.models import Permission
from billing.exports import export_usage
from billing.models import UsageRecord
from billing.models.ledger import AMOUNT_NAMES
from common.api.filters import FilterSet
from common.api.serializers import ModelSerializer, Serializer
from common.web.downloads import stream_download

CSV_RESPONSES = {(200, "application/octet-stream"): OpenApiTypes.BINARY}


class ChargeComponentSerializer(Serializer):
    """`quantity` times `rate`, divided by `per` and by `credit_value`, is `credits`."""

    item = serializers.CharField()
    quantity = serializers.CharField()
    rate = serializers.CharField()
    per = serializers.IntegerField()
    credit_value = serializers.CharField()
    credits = serializers.CharField()


class UsageSerializer(ModelSerializer[UsageRecord]):
    run = serializers.UUIDField(source="run_id")
    agent = serializers.UUIDField(source="agent_id")
    attributed_to_email = serializers.CharField(source="attributed_to.email")
    tokens = serializers.IntegerField()
    parts = ChargeComponentSerializer(many=True)

    class Meta:
        model = UsageRecord
        fields = (
            *("id", "created_at", "run", "organization", "project", "agent", "agent_name"),
            *("attributed_to", "attributed_to_email", "model", "tokens", *AMOUNT_NAMES),
            *("estimated", "parts"),
        )


class UsageFilterSet(FilterSet):
    run = django_filters.UUIDFilter("run_id")
    agent = django_filters.UUIDFilter("agent_id")
    since = django_filters.IsoDateTimeFilter("created_at", "gte")
    before = django_filters.IsoDateTimeFilter("created_at", "lt")

    class Meta:
        model = UsageRecord
        fields = ["organization", "project", "attributed_to", "model", "estimated"]


class UsageViewSet(IndexedListMixin, RetrieveModelMixin, GuardedViewSet[UsageRecord]):
    """Usage records of finished runs. Filtering by `run` requires only read access to that run."""

    queryset = UsageRecord.objects.select_related("organization", "attributed_to")
    serializer_class = UsageSerializer
    filterset_class = UsageFilterSet
    scope_path = "organization"
    read_permission = Permission.BILLING_MANAGE

    def list(self, request: Request) -> Response:
        if self._has_run_filter():
            return self.serialize_page(self.filter_queryset(self.get_queryset()))
        return super().list(request)

    def filter_queryset(self, queryset: QuerySet[UsageRecord]) -> QuerySet[UsageRecord]:  # type: ignore[override]
        if not self._has_run_filter():
            return super().filter_queryset(queryset)
        readable = queryset.filter(
            Q(organization__in=filter_organizations(self.caller, Permission.BILLING_MANAGE))
            | Q(project__in=filter_projects(self.caller, Permission.AGENT_READ))
        )
        return super(GuardedViewSet, self).filter_queryset(readable)

    @extend_schema(responses=CSV_RESPONSES, filters=True)
    @action(["GET"], detail=False, url_path="export", url_name="export")
    def export_usage(self, request: Request) -> StreamingHttpResponse:
        """Export the matching usage records as CSV."""
        records = self.filter_queryset(UsageRecord.objects.all())
        return stream_download("usage.csv", export_usage(records))

    def _has_run_filter(self) -> bool:
        return bool(self.request.query_params.get("run", "").strip())

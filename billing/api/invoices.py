from django.http import StreamingHttpResponse
from django.utils import timezone
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.mixins import ListModelMixin, RetrieveModelMixin
from rest_framework.request import Request
from rest_framework.response import Response

from accounts.api.base import GuardedViewSet
from accounts.models import Permission
from billing.api.usage import CSV_RESPONSES
from billing.charges import truncate_to_month
from billing.exports import export_invoices
from billing.invoices import get_invoice_or_preview
from billing.models import Invoice
from billing.money import round_money
from billing.pricing import ITEM_KINDS
from common.api.serializers import ModelSerializer, Serializer
from common.web.downloads import stream_download


class InvoiceItemSerializer(Serializer):
    """`quantity` times `unit_price`, divided by `per` and rounded, is `amount`."""

    kind = serializers.CharField(help_text=f"One of: {', '.join(ITEM_KINDS)}.")
    description = serializers.CharField()
    quantity = serializers.CharField()
    unit = serializers.CharField()
    unit_price = serializers.CharField()
    per = serializers.IntegerField()
    amount = serializers.CharField()


class InvoicePreviewSerializer(ModelSerializer[Invoice]):
    lines = InvoiceItemSerializer(source="line_items", many=True)
    total = serializers.SerializerMethodField()

    class Meta:
        model = Invoice
        fields = [
            "organization",
            "month",
            "currency",
            "seller",
            "buyer",
            "tokens",
            "lines",
            "total",
        ]

    def get_total(self, invoice: Invoice) -> str:
        return f"{round_money(invoice.total, invoice.currency):f}"


class InvoiceSerializer(InvoicePreviewSerializer):
    number = serializers.CharField(source="__str__", help_text="Such as INV-000001.")

    class Meta(InvoicePreviewSerializer.Meta):
        fields = ["id", "number", "created_at", *InvoicePreviewSerializer.Meta.fields]


class PreviewQuerySerializer(serializers.Serializer[Invoice]):
    organization = serializers.UUIDField()


class InvoiceViewSet(ListModelMixin, RetrieveModelMixin, GuardedViewSet[Invoice]):
    """Issued invoices, which are immutable."""

    queryset = Invoice.objects.select_related("organization")
    serializer_class = InvoiceSerializer
    filterset_fields = ["organization", "month"]
    ordering = "-number"
    scope_path = "organization"
    read_permission = Permission.BILLING_MANAGE

    @extend_schema(parameters=[PreviewQuerySerializer])
    @action(
        ["GET"],
        detail=False,
        serializer_class=InvoicePreviewSerializer,
        url_path="preview",
        url_name="preview",
    )
    def preview_invoice(self, request: Request) -> Response:
        """Preview the current month's invoice, based on the usage so far."""
        query = self.parse_input(PreviewQuerySerializer, data=request.query_params)
        organization = self.load_organization(query["organization"], self.read_permission)
        return self.serialize_response(
            get_invoice_or_preview(organization, truncate_to_month(timezone.now()))
        )

    @extend_schema(responses=CSV_RESPONSES, filters=True)
    @action(["GET"], detail=False, url_path="export", url_name="export")
    def export_invoices(self, request: Request) -> StreamingHttpResponse:
        """Export the matching invoices as CSV, with one row per invoice item."""
        invoices = self.filter_queryset(Invoice.objects.all())
        return stream_download("invoices.csv", export_invoices(invoices))

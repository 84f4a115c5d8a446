"""API for notification endpoints and their delivery logs."""

from uuid import UUID

from django.db.models import QuerySet
from django.shortcuts import get_object_or_404
from drf_spectacular.utils import OpenApiExample, extend_schema, extend_schema_serializer
from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.mixins import ListModelMixin, RetrieveModelMixin
from rest_framework.request import Request
from rest_framework.response import Response

from accounts.api.base import GuardedViewSet, ViewSet
from accounts.api.scopes import EXAMPLE_ID, ScopeSerializer, load_scope
from accounts.models import Permission
from common.api.idempotency import idempotent
from common.api.serializers import ModelSerializer
from common.outbound.urls import MAX_URL_LENGTH
from notifications.actions import endpoints
from notifications.models import Delivery, NotificationEndpoint, Topic

EXAMPLE = {"name": "Alerts", "url": "https://example.com/hook", "topics": ["run.failed"]}


@extend_schema_serializer(examples=[OpenApiExample("Change", EXAMPLE, request_only=True)])
class NotificationEndpointChangeSerializer(ModelSerializer[NotificationEndpoint]):
    url = serializers.CharField(max_length=MAX_URL_LENGTH, write_only=True)
    topics = serializers.ListField(
        child=serializers.ChoiceField(Topic.choices), min_length=1, max_length=100
    )

    class Meta:
        model = NotificationEndpoint
        fields = ["id", "name", "url", "host", "topics", "enabled", "created_at"]


@extend_schema_serializer(
    examples=[OpenApiExample("New", {"project": EXAMPLE_ID, **EXAMPLE}, request_only=True)]
)
class NotificationEndpointSerializer(ScopeSerializer, NotificationEndpointChangeSerializer):
    class Meta(NotificationEndpointChangeSerializer.Meta):
        fields = [
            *NotificationEndpointChangeSerializer.Meta.fields,
            "organization",
            "project",
            "format",
        ]


class NotificationEndpointWithSecretSerializer(NotificationEndpointSerializer):
    secret = serializers.CharField(
        read_only=True, help_text="Signs each message. Returned only once."
    )

    class Meta(NotificationEndpointSerializer.Meta):
        fields = [*NotificationEndpointSerializer.Meta.fields, "secret"]


class DeliverySerializer(ModelSerializer[Delivery]):
    class Meta:
        model = Delivery
        fields = read_only_fields = [
            *("id", "receiver", "topic", "data", "state", "try_count", "tried_at"),
            *("status_code", "problem", "due_at", "created_at"),
        ]
        extra_kwargs = {
            "receiver": {"source": "endpoint"},
            "try_count": {"source": "attempt_count"},
            "tried_at": {"source": "last_attempted_at"},
            "problem": {"source": "last_error"},
        }


class NotificationEndpointViewSet(
    ListModelMixin, RetrieveModelMixin, GuardedViewSet[NotificationEndpoint]
):
    """A URL that receives signed webhooks or Slack messages about a project or organization."""

    queryset = NotificationEndpoint.objects.select_related("organization", "project__organization")
    serializer_class = NotificationEndpointSerializer
    filterset_fields = ["organization", "project"]

    def filter_queryset(  # type: ignore[override]
        self, queryset: QuerySet[NotificationEndpoint]
    ) -> QuerySet[NotificationEndpoint]:
        self._require_list_access(Permission.ATTENTION_APPROVE)
        return ViewSet.filter_queryset(self, endpoints.list_endpoints(self.caller))

    def get_object(self, permission: Permission | None = None) -> NotificationEndpoint:
        endpoint = get_object_or_404(self.get_queryset(), id=self.kwargs["id"])
        endpoints.require_manager(self.caller, endpoint.scope)
        return endpoint

    @extend_schema(responses={201: NotificationEndpointWithSecretSerializer})
    @idempotent
    def create(self, request: Request) -> Response:
        """Create an endpoint for a `project` or, if that is omitted, for an `organization`."""
        data = self.parse_input(NotificationEndpointSerializer)
        scope = load_scope(self, data, Permission.ATTENTION_APPROVE)
        endpoints.require_manager(self.caller, scope)
        endpoint, secret = endpoints.create_endpoint(scope, **data, actor=self.caller.actor)
        return Response({**self.get_serializer(endpoint).data, "secret": secret}, 201)

    @extend_schema(request=NotificationEndpointChangeSerializer)
    def partial_update(self, request: Request, id: UUID) -> Response:
        """Update an endpoint. Pending deliveries are sent to the new `url`."""
        endpoint = self.get_object()
        changes = self.parse_input(NotificationEndpointChangeSerializer, partial=True)
        endpoints.edit_endpoint(endpoint, **changes, actor=self.caller.actor)
        return self.serialize_response(endpoint)

    def destroy(self, request: Request, id: UUID) -> Response:
        """Delete an endpoint, its pending deliveries and its delivery log."""
        endpoints.delete_endpoint(self.get_object(), actor=self.caller.actor)
        return Response(status=204)

    @extend_schema(request=None, responses=NotificationEndpointWithSecretSerializer)
    @action(["POST"], detail=True, url_path="secret", url_name="secret")
    @idempotent
    def rotate_secret(self, request: Request, id: UUID) -> Response:
        """Rotate the signing secret. The new secret applies from the next delivery."""
        endpoint = self.get_object()
        secret = endpoints.replace_secret(endpoint, actor=self.caller.actor)
        return Response({**self.get_serializer(endpoint).data, "secret": secret})

    @extend_schema(request=None, responses={202: DeliverySerializer})
    @action(["POST"], detail=True, url_path="test", url_name="test")
    @idempotent
    def send_test_notification(self, request: Request, id: UUID) -> Response:
        """Queue a test message. The delivery log records the result."""
        return Response(
            DeliverySerializer(endpoints.enqueue_test_delivery(self.get_object())).data, 202
        )

    @extend_schema(responses=DeliverySerializer(many=True), filters=False)
    @action(["GET"], detail=True, url_path="deliveries", url_name="deliveries")
    def list_deliveries(self, request: Request, id: UUID) -> Response:
        """List the deliveries of the last 30 days."""
        filters = {"endpoint": [self.get_object().id]}
        return self.serialize_indexed_page(Delivery.objects.all(), filters, DeliverySerializer)

    @extend_schema(request=None, responses={202: DeliverySerializer})
    @action(["POST"], detail=True, url_path="deliveries/<uuid:delivery_id>/retry", url_name="retry")
    @idempotent
    def retry_delivery(self, request: Request, id: UUID, delivery_id: UUID) -> Response:
        """Retry a pending or failed delivery immediately."""
        delivery = get_object_or_404(self.get_object().deliveries, id=delivery_id)
        endpoints.retry_delivery(delivery)
        return Response(DeliverySerializer(delivery).data, 202)

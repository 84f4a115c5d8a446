"""API for managing incoming webhooks and receiving their deliveries."""

from uuid import UUID

from django.core.exceptions import ValidationError
from django.shortcuts import get_object_or_404
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import (
    OpenApiExample,
    PolymorphicProxySerializer,
    extend_schema,
    extend_schema_serializer,
)
from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.mixins import ListModelMixin, RetrieveModelMixin
from rest_framework.request import Request
from rest_framework.response import Response

from accounts.api.base import GuardedViewSet
from accounts.models import Permission
from agents.models import Webhook
from agents.triggers.webhooks import (
    EDITABLE_FIELDS,
    create_webhook,
    delete_webhook,
    edit_webhook,
    receive_delivery,
    replace_secret,
)
from common.api.idempotency import idempotent
from common.api.serializers import ModelSerializer, Serializer

EXAMPLE = {
    "project": "7d0f3c1e-52b8-4a56-9d3e-0c6f1b2a9e41",
    "name": "Repository",
    "scheme": "github",
    "event_type": "github",
    "subject_field": "issue.id",
}


class WebhookSerializer(ModelSerializer[Webhook]):
    project = serializers.UUIDField(source="project_id")
    url = serializers.CharField(read_only=True, help_text="The URL that receives deliveries.")

    class Meta:
        model = Webhook
        fields = ["id", "project", "url", *EDITABLE_FIELDS, "accepted_at", "refused_at", "refusal"]
        extra_kwargs = {
            "refused_at": {"source": "rejected_at"},
            "refusal": {"source": "rejection_reason"},
        }


@extend_schema_serializer(examples=[OpenApiExample("Generated secret", {}, request_only=True)])
class WebhookSecretSerializer(Serializer):
    secret = serializers.CharField(
        required=False, help_text="Set only if the sender issues the secret. It is returned once."
    )


@extend_schema_serializer(examples=[OpenApiExample("GitHub", EXAMPLE, request_only=True)])
class NewWebhookSerializer(WebhookSerializer, WebhookSecretSerializer):
    class Meta(WebhookSerializer.Meta):
        fields = [*WebhookSerializer.Meta.fields, "secret"]


class AcknowledgmentSerializer(Serializer):
    event = serializers.UUIDField(allow_null=True)
    duplicate = serializers.BooleanField()


class ChallengeSerializer(Serializer):
    challenge = serializers.CharField()


class WebhookViewSet(ListModelMixin, RetrieveModelMixin, GuardedViewSet[Webhook]):
    """An incoming webhook: a URL at which an external service sends events to a project."""

    queryset = Webhook.objects.select_related("project__organization")
    serializer_class = WebhookSerializer
    filterset_fields = ["project"]
    read_permission = Permission.AGENT_READ
    write_permission = Permission.ATTENTION_APPROVE

    @extend_schema(request=NewWebhookSerializer, responses={201: NewWebhookSerializer})
    @idempotent
    def create(self, request: Request) -> Response:
        """Create a webhook. Only this response contains its `secret`."""
        data = self.parse_input(NewWebhookSerializer)
        project = self.load_project(data.pop("project_id"), self.write_permission)
        provided_secret = data.pop("secret", "")
        webhook, secret = create_webhook(project, data, provided_secret, actor=self.caller.actor)
        return Response({**self.get_serializer(webhook).data, "secret": secret}, 201)

    @extend_schema(examples=[OpenApiExample("Rename", {"name": "Tracker"}, request_only=True)])
    def partial_update(self, request: Request, id: UUID) -> Response:
        """Update a webhook's settings."""
        webhook, data = self.get_object(), self.parse_input(WebhookSerializer, partial=True)
        if data.pop("project_id", webhook.project_id) != webhook.project_id:
            raise ValidationError({"project": "A webhook's project cannot be changed."})
        return self.serialize_response(edit_webhook(webhook, data, actor=self.caller.actor))

    def destroy(self, request: Request, id: UUID) -> Response:
        """Delete a webhook. Its events are retained."""
        delete_webhook(self.get_object(), actor=self.caller.actor)
        return Response(status=204)

    @extend_schema(request=WebhookSecretSerializer, responses=WebhookSecretSerializer)
    @action(["POST"], detail=True, url_path="secret")
    @idempotent
    def rotate_secret(self, request: Request, id: UUID) -> Response:
        """Rotate the webhook's secret. The previous secret is invalidated immediately."""
        webhook, data = self.get_object(), self.parse_input(WebhookSecretSerializer)
        return Response({"secret": replace_secret(webhook, **data, actor=self.caller.actor)})

    @extend_schema(
        request=OpenApiTypes.ANY,
        examples=[OpenApiExample("Issue", {"issue": {"id": 7}}, request_only=True)],
        responses={
            200: PolymorphicProxySerializer(
                "DeliveryResponse", [AcknowledgmentSerializer, ChallengeSerializer], None
            ),
            202: AcknowledgmentSerializer,
        },
    )
    @action(
        ["POST"],
        detail=True,
        authentication_classes=[],
        permission_classes=[],
        url_path="deliveries",
    )
    def receive_delivery(self, request: Request, id: UUID) -> Response:
        """Deliver a JSON body signed with the secret. A duplicate returns 200 and is dropped.

        Slack's URL verification returns 200 with its `challenge`. A Slack command or interaction
        returns 200 with no body.
        """
        webhook = get_object_or_404(Webhook, id=id, project__organization__runtime_enabled=True)
        result = receive_delivery(webhook, request.headers, request.body)
        if result.challenge is not None:
            return Response({"challenge": result.challenge})
        if result.expects_empty_response:
            return Response()
        event = result.event
        acknowledgment = {"event": event and event.id, "duplicate": event is None}
        return Response(acknowledgment, 202 if event else 200)

from uuid import UUID

from drf_spectacular.utils import OpenApiExample, extend_schema, extend_schema_serializer
from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.viewsets import ViewSetMixin

from agents.controls.pauses import MAX_REASON_LENGTH, pause_spend, resume_spend
from billing.api.spend import AccountEndpoint, SpendSerializer
from billing.spend import get_spend_summary
from common.api.serializers import Serializer


@extend_schema_serializer(
    examples=[OpenApiExample("A pause", {"reason": "Over budget"}, request_only=True)]
)
class PauseSerializer(Serializer):
    reason = serializers.CharField(max_length=MAX_REASON_LENGTH)


@extend_schema_serializer(examples=[OpenApiExample("No reason", {}, request_only=True)])
class ResumeSerializer(Serializer):
    reason = serializers.CharField(max_length=MAX_REASON_LENGTH, allow_blank=True, default="")


class PauseViewSet(ViewSetMixin, AccountEndpoint):
    @extend_schema(request=PauseSerializer, responses=SpendSerializer)
    @action(["POST"], detail=True, url_path="spend/pause")
    def pause_spend(self, request: Request, id: UUID) -> Response:
        """Pause spend. Queued and running runs halt, and new runs are blocked."""
        organization = self.load_billing_organization(id)
        account = pause_spend(
            organization, **self.parse_input(PauseSerializer), actor=self.caller.actor
        )
        return self.serialize_response(get_spend_summary(account))

    @extend_schema(request=ResumeSerializer, responses=SpendSerializer)
    @action(["POST"], detail=True, url_path="spend/resume")
    def resume_spend(self, request: Request, id: UUID) -> Response:
        """Lift the owners' pause. A pause set by staff remains in effect."""
        organization = self.load_billing_organization(id)
        account = resume_spend(
            organization, **self.parse_input(ResumeSerializer), actor=self.caller.actor
        )
        return self.serialize_response(get_spend_summary(account))

"""API for trigger decisions, agent diagnosis and retrying skipped triggers."""

from uuid import UUID

from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.mixins import RetrieveModelMixin
from rest_framework.request import Request
from rest_framework.response import Response

from accounts.api.base import GuardedViewSet, IndexedListMixin
from accounts.models import Permission
from agents.api.runs import BaseRunViewSet
from agents.models import Agent, Decision
from agents.triggers.diagnosis import FindingLevel, diagnose_agent
from agents.triggers.skips import list_retryable_triggers, retry_skipped_triggers
from common.api.idempotency import idempotent
from common.api.serializers import ModelSerializer, Serializer


class DecisionSummarySerializer(ModelSerializer[Decision]):
    event = serializers.UUIDField(source="event_id", allow_null=True)

    class Meta:
        model = Decision
        fields = [
            *("id", "created_at", "project", "agent"),
            *("trigger", "sender", "subject", "event", "event_type", "slot", "depth", "retry_of"),
            *("outcome", "cause", "reason", "run"),
        ]
        extra_kwargs = {"slot": {"source": "fire_time"}}


class DecisionSerializer(DecisionSummarySerializer):
    class Meta(DecisionSummarySerializer.Meta):
        fields = [*DecisionSummarySerializer.Meta.fields, "input"]


class RetrySerializer(Serializer):
    decisions = DecisionSummarySerializer(many=True)
    remaining = serializers.IntegerField(help_text="The number of triggers not yet retried.")


class FindingSerializer(Serializer):
    level = serializers.ChoiceField(FindingLevel.choices)
    code = serializers.CharField(help_text="A machine-readable identifier.")
    topic = serializers.CharField()
    detail = serializers.CharField()


class DiagnosisSerializer(Serializer):
    blocked = serializers.BooleanField(help_text="Whether any finding blocks the agent.")
    findings = FindingSerializer(many=True)


class DecisionViewSet(IndexedListMixin, RetrieveModelMixin, GuardedViewSet[Decision]):
    """The decision for one trigger, including the trigger's `input`."""

    queryset = Decision.objects.select_related("project__organization")
    serializer_class = DecisionSerializer
    filterset_fields = ["project", "agent", "run", "outcome", "subject"]
    read_permission = Permission.AGENT_READ

    @extend_schema(responses=DecisionSummarySerializer(many=True))
    def list(self, request: Request) -> Response:
        """List trigger decisions, each with its `reason`: fired, coalesced or suppressed."""
        return self.serialize_filtered_page(
            Decision.objects.defer("input"), DecisionSummarySerializer
        )


class SkippedRunViewSet(BaseRunViewSet):
    serializer_class = RetrySerializer

    @extend_schema(request=None, responses={202: RetrySerializer})
    @action(["POST"], detail=True, url_path="retry")
    @idempotent
    def retry_triggers(self, request: Request, id: UUID) -> Response:
        """Retry a skipped run's triggers, oldest first, as far as the limits allow."""
        skipped_run = self.get_object()
        decisions = retry_skipped_triggers(skipped_run, actor=self.caller.actor)
        remaining = list_retryable_triggers(skipped_run).count()
        return self.serialize_response({"decisions": decisions, "remaining": remaining}, 202)


class DiagnosisViewSet(GuardedViewSet[Agent]):
    queryset = Agent.objects.select_related("project__organization", "version")
    serializer_class = DiagnosisSerializer
    read_permission = Permission.AGENT_READ

    @action(["GET"], detail=True, url_path="why")
    def get_diagnosis(self, request: Request, id: UUID) -> Response:
        """List the conditions that could block the agent from running, most severe first."""
        findings = diagnose_agent(self.get_object())
        return self.serialize_response(
            {"blocked": findings[0].level == FindingLevel.BLOCKED, "findings": findings}
        )

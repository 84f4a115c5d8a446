"""Kill switch API for organization members."""

from typing import Any
from uuid import UUID

from django.core.exceptions import ValidationError
from django.shortcuts import get_object_or_404
from drf_spectacular.utils import OpenApiExample, extend_schema, extend_schema_serializer
from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.mixins import ListModelMixin, RetrieveModelMixin
from rest_framework.request import Request
from rest_framework.response import Response

from accounts.api.base import GuardedViewSet
from accounts.models import Organization, Permission
from agents.controls.kill_switch_access import list_visible_switches, require_switch_permission
from agents.controls.kill_switches import MAX_REASON_LENGTH, clear_kill_switch, set_kill_switch
from agents.models import Agent, KillSwitch
from common.api.idempotency import idempotent
from common.api.serializers import ModelSerializer, Serializer

EXAMPLE = {"agent": "0b0f5a1e-6c1d-4b53-9d5e-3f6f1d2c7a90", "reason": "It publishes drafts."}


@extend_schema_serializer(examples=[OpenApiExample("One agent", EXAMPLE, request_only=True)])
class KillSwitchSerializer(ModelSerializer[KillSwitch]):
    scope = serializers.CharField(
        read_only=True, help_text="`agent`, `organization` or `installation`."
    )
    organization = serializers.UUIDField(source="organization_id", required=False, allow_null=True)
    agent = serializers.UUIDField(source="agent_id", required=False, allow_null=True)

    class Meta:
        model = KillSwitch
        fields = [
            "id",
            "scope",
            "organization",
            "agent",
            "reason",
            "by_staff",
            "set_by",
            "created_at",
        ]
        read_only_fields = ["by_staff", "set_by"]
        validators: list[Any] = []


@extend_schema_serializer(
    examples=[OpenApiExample("With a reason", {"reason": "Fixed."}, request_only=True)]
)
class LiftSerializer(Serializer):
    reason = serializers.CharField(max_length=MAX_REASON_LENGTH, allow_blank=True, default="")


class KillSwitchViewSet(ListModelMixin, RetrieveModelMixin, GuardedViewSet[KillSwitch]):
    """Active kill switches. Each halts the runs in its scope and blocks new ones."""

    queryset = KillSwitch.objects.all()
    serializer_class = KillSwitchSerializer
    filterset_fields = ["organization", "agent"]

    def filter_queryset(self, queryset: Any) -> Any:
        self._require_list_access(Permission.AGENT_READ)
        return super(GuardedViewSet, self).filter_queryset(list_visible_switches(self.caller))

    def get_object(self, permission: Permission | None = None) -> KillSwitch:
        self._require_list_access(Permission.AGENT_READ)
        return get_object_or_404(list_visible_switches(self.caller), id=self.kwargs["id"])

    @idempotent
    def create(self, request: Request) -> Response:
        """Set a kill switch on an `agent` or, as its owner, on an `organization`."""
        data = self.parse_input(KillSwitchSerializer)
        if (target := load_target(data)) is None:
            raise ValidationError({"agent": "Specify `agent` or `organization`."})
        require_switch_permission(self.caller, target)
        switch = set_kill_switch(target, reason=data["reason"], actor=self.caller.actor)
        return self.serialize_response(switch, 201)

    @extend_schema(request=LiftSerializer, responses={204: None})
    @action(["POST"], detail=True, url_path="lift")
    def lift_switch(self, request: Request, id: UUID) -> Response:
        """Lift the kill switch so that new runs can start. Halted runs remain halted."""
        switch = self.get_object()
        require_switch_permission(self.caller, switch.target)
        clear_kill_switch(switch, actor=self.caller.actor, **self.parse_input(LiftSerializer))
        return Response(status=204)


def load_target(data: dict[str, Any]) -> Agent | Organization | None:
    agent_id, organization_id = data.get("agent_id"), data.get("organization_id")
    if agent_id and organization_id:
        raise ValidationError({"agent": "Specify `agent` or `organization`, not both."})
    if agent_id:
        return get_object_or_404(Agent, id=agent_id)
    return get_object_or_404(Organization, id=organization_id) if organization_id else None

"""Kill switch API for staff."""

from uuid import UUID

from django.core.exceptions import ValidationError
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.mixins import ListModelMixin
from rest_framework.request import Request
from rest_framework.response import Response

from accounts.api.staff import StaffViewSet
from agents.api.kill_switches import KillSwitchSerializer, LiftSerializer, load_target
from agents.controls.kill_switches import clear_kill_switch, set_kill_switch
from agents.models import KillSwitch
from common.api.idempotency import idempotent


class StaffKillSwitchSerializer(KillSwitchSerializer):
    installation = serializers.BooleanField(
        write_only=True,
        default=False,
        help_text="If true, the kill switch applies to all organizations.",
    )

    class Meta(KillSwitchSerializer.Meta):
        fields = [*KillSwitchSerializer.Meta.fields, "installation"]


class StaffKillSwitchViewSet(ListModelMixin, StaffViewSet[KillSwitch]):
    """All active kill switches. Only staff can lift a switch created through this endpoint."""

    queryset = KillSwitch.objects.all()
    serializer_class = StaffKillSwitchSerializer
    filterset_fields = ["organization", "agent"]

    @idempotent
    def create(self, request: Request) -> Response:
        """Set a kill switch on an `agent`, an `organization` or the `installation`."""
        data = self.parse_input(StaffKillSwitchSerializer)
        target = load_target(data)
        if data["installation"] != (target is None):
            raise ValidationError(
                "Exactly one of agent, organization and installation is required."
            )
        return self.serialize_response(
            set_kill_switch(target, reason=data["reason"], actor=self.actor), 201
        )

    @extend_schema(request=LiftSerializer, responses={204: None})
    @action(["POST"], detail=True, url_path="lift", url_name="lift")
    def lift_kill_switch(self, request: Request, id: UUID) -> Response:
        """Lift the kill switch so that new runs can start. Halted runs remain halted."""
        clear_kill_switch(self.get_object(), actor=self.actor, **self.parse_input(LiftSerializer))
        return Response(status=204)

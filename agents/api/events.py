"""API for sending custom events and reading a project's event stream."""

from uuid import UUID

from django.core.exceptions import ValidationError
from django.http import Http404
from django.shortcuts import get_object_or_404
from drf_spectacular.utils import (
    OpenApiExample,
    PolymorphicProxySerializer,
    extend_schema,
)
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from accounts.api.base import ViewSet
from accounts.models import Permission
from agents.event_filters import validate_custom_type
from agents.triggers.events import MAX_EVENTS_PER_REQUEST, send_events
from common.api.idempotency import idempotent
from common.api.serializers import JSONField, ModelSerializer, Serializer
from content.models import Event

EXAMPLE = {
    "project": "7d0f3c1e-52b8-4a56-9d3e-0c6f1b2a9e41",
    "type": "ticket.created",
    "subject": "ticket-4211",
    "data": {"priority": "high", "text": "The export has stopped working."},
}


class CustomEventSerializer(Serializer):
    project = serializers.UUIDField()
    type = serializers.CharField(max_length=200, validators=[validate_custom_type])
    subject = serializers.CharField(
        max_length=200, required=False, allow_blank=True, help_text="The coalescing key."
    )
    data = JSONField(  # type: ignore[assignment]
        required=False, allow_null=True, help_text="The input of the runs that the event triggers."
    )


class EventSummarySerializer(ModelSerializer[Event]):
    class Meta:
        model = Event
        fields = ["id", "created_at", "project", "number", "source", "type", "subject", "sender"]


class EventSerializer(EventSummarySerializer):
    class Meta(EventSummarySerializer.Meta):
        fields = [*EventSummarySerializer.Meta.fields, "data"]


def _build_single_or_list_serializer(
    name: str, serializer: type[Serializer]
) -> PolymorphicProxySerializer:
    return PolymorphicProxySerializer(name, [serializer(), serializer(many=True)], None, many=False)


class CustomEventViewSet(ViewSet[Event]):
    serializer_class = EventSummarySerializer

    @extend_schema(
        request=_build_single_or_list_serializer("CustomEvents", CustomEventSerializer),
        responses={202: _build_single_or_list_serializer("SentEvents", EventSummarySerializer)},
        examples=[OpenApiExample("Ticket", EXAMPLE, request_only=True)],
    )
    @idempotent
    def create(self, request: Request) -> Response:
        """Send one event or a list of up to 10,000. A list is accepted or rejected atomically."""
        many = isinstance(request.data, list)
        if many and len(request.data) > MAX_EVENTS_PER_REQUEST:
            raise ValidationError(
                f"The request has {len(request.data):,} events. "
                f"Send at most {MAX_EVENTS_PER_REQUEST:,} per request."
            )
        parsed = self.parse_input(CustomEventSerializer, many=many)
        payloads = parsed if many else [parsed]
        projects = {
            id: self.load_project(id, Permission.CONTENT_WRITE)
            for id in {fields["project"] for fields in payloads}
        }
        if not all(project.organization.runtime_enabled for project in projects.values()):
            raise Http404
        pairs = [(projects[fields.pop("project")], fields) for fields in payloads]
        events = send_events(pairs, actor=self.caller.actor)
        return Response(self.get_serializer(events if many else events[0], many=many).data, 202)


class ProjectEventViewSet(ViewSet[Event]):
    queryset = Event.objects.none()
    serializer_class = EventSerializer
    ordering = "-number"

    @extend_schema(responses=EventSummarySerializer(many=True))
    def list(self, request: Request, project_id: UUID) -> Response:
        """List the project's events, without their `data`."""
        project = self.load_project(project_id, Permission.AGENT_READ)
        return self.serialize_page(project.events.defer("data"), EventSummarySerializer)

    def retrieve(self, request: Request, project_id: UUID, id: UUID) -> Response:
        """Retrieve an event, including its `data`."""
        project = self.load_project(project_id, Permission.AGENT_READ)
        return self.serialize_response(get_object_or_404(project.events, id=id))

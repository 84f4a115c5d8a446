"""API views for a project's facts."""

from uuid import UUID

from drf_spectacular.utils import OpenApiExample, extend_schema, extend_schema_serializer
from rest_framework import serializers
from rest_framework.mixins import ListModelMixin, RetrieveModelMixin
from rest_framework.request import Request
from rest_framework.response import Response

from accounts.api.base import GuardedViewSet
from accounts.models import Permission
from common.api.idempotency import idempotent
from common.api.serializers import JSONField, ModelSerializer
from content.actions.facts import delete_fact, set_fact
from content.models import Fact

EXAMPLE = {"project": "7d0f3c1e-52b8-4a56-9d3e-0c6f1b2a9e41", "key": "stock", "value": {"tea": 12}}


@extend_schema_serializer(examples=[OpenApiExample("Stock", EXAMPLE, request_only=True)])
class FactSerializer(ModelSerializer[Fact]):
    project = serializers.UUIDField(source="project_id")
    value = JSONField(allow_null=True, help_text="Any JSON.")

    class Meta:
        model = Fact
        read_only_fields = ["author", "updated_at"]
        fields = ["id", "project", "key", "value", *read_only_fields, "created_at"]
        validators: list[object] = []


class FactViewSet(ListModelMixin, RetrieveModelMixin, GuardedViewSet[Fact]):
    """Key-value pairs that are included in the world view of a project's agents."""

    queryset = Fact.objects.select_related("project__organization")
    serializer_class = FactSerializer
    filterset_fields = ["project", "key"]
    read_permission = Permission.CONTENT_READ
    write_permission = Permission.CONTENT_WRITE

    @extend_schema(responses={200: FactSerializer, 201: FactSerializer})
    @idempotent
    def create(self, request: Request) -> Response:
        """Create a fact (201), or replace the value of the fact with the same `key` (200)."""
        data = self.parse_input(FactSerializer)
        project = self.load_project(data["project_id"], Permission.CONTENT_WRITE)
        fact = set_fact(project, data["key"], data["value"], actor=self.caller.actor)
        return self.serialize_response(fact, 201 if fact.updated_at == fact.created_at else 200)

    def destroy(self, request: Request, id: UUID) -> Response:
        """Delete a fact."""
        delete_fact(self.get_object(), actor=self.caller.actor)
        return Response(status=204)

"""API for a project's egress host allowlist."""

from uuid import UUID

from rest_framework import serializers
from rest_framework.mixins import ListModelMixin, RetrieveModelMixin
from rest_framework.request import Request
from rest_framework.response import Response

from accounts.api.base import GuardedViewSet
from accounts.models import Permission
from common.api.idempotency import idempotent
from common.api.serializers import Serializer, add_request_example
from connections.actions.hosts import allow_host, remove_host
from connections.api.connections import EXAMPLE_PROJECT_ID
from connections.models import EgressHost


@add_request_example({"project": EXAMPLE_PROJECT_ID, "host": "*.example.com"})
class EgressHostSerializer(Serializer):
    id = serializers.UUIDField(read_only=True)
    project = serializers.UUIDField(source="project_id")
    host = serializers.CharField(
        max_length=300, help_text="`example.com`, `*.example.com` or `example.com:8443`."
    )
    created_at = serializers.DateTimeField(read_only=True)


class EgressHostViewSet(ListModelMixin, RetrieveModelMixin, GuardedViewSet[EgressHost]):
    """A host that a project's agents may list in their `hosts`."""

    queryset = EgressHost.objects.select_related("project__organization")
    serializer_class = EgressHostSerializer
    filterset_fields = ["project"]
    read_permission = Permission.AGENT_READ
    write_permission = Permission.ATTENTION_APPROVE

    @idempotent
    def create(self, request: Request) -> Response:
        """Add a host to the project's egress allowlist."""
        data = self.parse_input(EgressHostSerializer)
        project = self.load_project(data["project_id"], self.write_permission)
        return self.serialize_response(
            allow_host(project, data["host"], actor=self.caller.actor), 201
        )

    def destroy(self, request: Request, id: UUID) -> Response:
        """Remove a host from the allowlist. Active runs lose access at their next command."""
        remove_host(self.get_object(), actor=self.caller.actor)
        return Response(status=204)

"""API for HTTP endpoints, MCP servers and bound secrets. Project members read; approvers write."""

from typing import Any
from uuid import UUID

from django.core.exceptions import ValidationError
from django.db import transaction
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.mixins import ListModelMixin, RetrieveModelMixin
from rest_framework.request import Request
from rest_framework.response import Response

from accounts.api.base import GuardedViewSet
from accounts.models import Permission
from common.api.idempotency import idempotent
from common.api.serializers import ModelSerializer, Serializer, add_request_example
from connections.actions.connections import (
    create_connection,
    delete_connection,
    edit_connection,
)
from connections.actions.mcp_servers import accept_tool_change, refresh_tools
from connections.models import BoundSecret, Connection, HttpEndpoint, McpServer, McpTool, ToolState

EXAMPLE_PROJECT_ID = "7d0f3c1e-52b8-4a56-9d3e-0c6f1b2a9e41"
EXAMPLE_SECRET_HEADERS = {"Authorization": "Bearer example-token"}
COMMON_FIELDS = [
    *("id", "project", "name", "url", "secret_headers", "secret_header_names", "created_at")
]


class ConnectionSerializer[C: Connection](ModelSerializer[C]):
    project = serializers.UUIDField(source="project_id")
    secret_headers = serializers.DictField(
        child=serializers.CharField(),
        write_only=True,
        required=False,
        help_text="Replaces the stored headers. If omitted, changing `url` clears them.",
    )
    secret_header_names = serializers.ListField(child=serializers.CharField(), read_only=True)

    def get_validators(self) -> list[Any]:
        """Return no validators: the action checks that `name` is unique, after authorization."""
        return []


@add_request_example(
    {
        "project": EXAMPLE_PROJECT_ID,
        "name": "close_ticket",
        "method": "POST",
        "url": "https://desk.example.com/tickets/{id}/close",
        "parameters": {
            "type": "object",
            "properties": {"id": {"type": "integer"}},
            "required": ["id"],
        },
        "secret_headers": EXAMPLE_SECRET_HEADERS,
    }
)
class HttpEndpointSerializer(ConnectionSerializer[HttpEndpoint]):
    tool_name = serializers.CharField(read_only=True, help_text="The name in access lists.")
    headers = serializers.DictField(child=serializers.CharField(), required=False)

    class Meta:
        model = HttpEndpoint
        fields = [
            *COMMON_FIELDS,
            *("tool_name", "description", "method", "parameters", "headers", "timeout_seconds"),
        ]
        extra_kwargs = {"parameters": {"help_text": "The JSON Schema of the arguments."}}


@add_request_example(
    {
        "project": EXAMPLE_PROJECT_ID,
        "name": "desk",
        "url": "https://desk.example.com/mcp",
        "secret_headers": EXAMPLE_SECRET_HEADERS,
    }
)
class McpServerSerializer(ConnectionSerializer[McpServer]):
    class Meta:
        model = McpServer
        fields = [*COMMON_FIELDS, "timeout_seconds", "checked_at", "trouble"]
        extra_kwargs = {"trouble": {"source": "last_error"}}


@add_request_example(
    {
        "project": EXAMPLE_PROJECT_ID,
        "name": "repositories",
        "url": "https://git.example.com/acme",
        "username": "ci",
        "password": "example-token",
    }
)
class BoundSecretSerializer(ConnectionSerializer[BoundSecret]):
    variable = serializers.CharField(
        read_only=True, help_text="The environment variable that contains the loopback URL."
    )
    username = serializers.CharField(
        write_only=True, required=False, allow_blank=True, max_length=500
    )
    password = serializers.CharField(
        write_only=True,
        required=False,
        max_length=4000,
        help_text="With `username`, this sets a Basic Authorization header. "
        "A PATCH with only one of the two keeps the other.",
    )

    class Meta:
        model = BoundSecret
        fields = [*COMMON_FIELDS, "variable", "username", "password"]


class McpToolSerializer(ModelSerializer[McpTool]):
    state = serializers.ChoiceField(ToolState.choices, read_only=True)
    digest = serializers.CharField(read_only=True, help_text="The digest of `offered`.")

    class Meta:
        model = McpTool
        fields = ["id", "server", "name", "state", "accepted", "offered", "digest", "created_at"]


@add_request_example({"digest": "5f" * 32})
class ToolAcceptanceSerializer(Serializer):
    digest = serializers.CharField(max_length=64, help_text="The `digest` that you reviewed.")


class ConnectionViewSet[C: Connection](ListModelMixin, RetrieveModelMixin, GuardedViewSet[C]):
    filterset_fields = ["project", "name"]
    read_permission = Permission.AGENT_READ
    write_permission = Permission.ATTENTION_APPROVE

    @idempotent
    def create(self, request: Request) -> Response:
        """Create a connection in `project`. Its secrets are encrypted and never returned."""
        data = self.parse_input(self.get_serializer_class())
        project = self.load_project(data.pop("project_id"), self.write_permission)
        model = self.get_queryset().model
        return self._build_saved_response(
            create_connection(model, project, data, actor=self.caller.actor), 201
        )

    def partial_update(self, request: Request, id: UUID) -> Response:
        """Update a connection. Changing `url` clears the stored secrets."""
        connection = self.get_object()
        data = self.parse_input(self.get_serializer_class(), partial=True)
        if data.pop("project_id", connection.project_id) != connection.project_id:
            raise ValidationError({"project": "A connection's project can't be changed."})
        return self._build_saved_response(
            edit_connection(connection, data, actor=self.caller.actor), 200
        )

    def destroy(self, request: Request, id: UUID) -> Response:
        """Delete a connection and its secrets. Active runs lose access to it."""
        delete_connection(self.get_object(), actor=self.caller.actor)
        return Response(status=204)

    def _build_saved_response(self, connection: C, status: int) -> Response:
        return self.serialize_response(connection, status)


class HttpEndpointViewSet(ConnectionViewSet[HttpEndpoint]):
    """A registered HTTP request that agents can call as a tool."""

    queryset = HttpEndpoint.objects.select_related("project__organization")
    serializer_class = HttpEndpointSerializer
    large_fields = ("parameters",)


class BoundSecretViewSet(ConnectionViewSet[BoundSecret]):
    """Secret headers that the worker adds to a command's requests under one URL prefix."""

    queryset = BoundSecret.objects.select_related("project__organization")
    serializer_class = BoundSecretSerializer


class McpServerViewSet(ConnectionViewSet[McpServer]):
    """A remote MCP server. Creating or updating it fetches its tool list."""

    queryset = McpServer.objects.select_related("project__organization")
    serializer_class = McpServerSerializer

    @extend_schema(request=None)
    @action(["POST"], detail=True, url_path="refresh", url_name="refresh")
    def refresh_server(self, request: Request, id: UUID) -> Response:
        """Fetch the server's tool list again. On failure, `trouble` contains the error."""
        return self.serialize_response(refresh_tools(self.get_object()))

    def _build_saved_response(self, connection: McpServer, status: int) -> Response:
        # With an Idempotency-Key, a transaction is open here, and a transaction must not span an
        # external call.
        transaction.on_commit(lambda: refresh_tools(connection))
        connection.refresh_from_db()
        return self.serialize_response(connection, status)


class McpToolViewSet(ListModelMixin, RetrieveModelMixin, GuardedViewSet[McpTool]):
    """An MCP server's tool. If its definition changes, it is disabled until that is accepted."""

    queryset = McpTool.objects.select_related("server__project__organization")
    serializer_class = McpToolSerializer
    large_fields = ("accepted", "offered")
    filterset_fields = ["server", "name"]
    scope_path = "server__project"
    read_permission = Permission.AGENT_READ
    write_permission = Permission.ATTENTION_APPROVE

    @extend_schema(request=ToolAcceptanceSerializer)
    @action(["POST"], detail=True, url_path="accept", url_name="accept")
    def accept_change(self, request: Request, id: UUID) -> Response:
        """Accept the server's current definition of the tool, which re-enables the tool."""
        tool, digest = self.get_object(), self.parse_input(ToolAcceptanceSerializer)["digest"]
        return self.serialize_response(accept_tool_change(tool, digest, actor=self.caller.actor))

"""API for an agent's key-value state."""

from uuid import UUID

from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.exceptions import NotFound
from rest_framework.request import Request
from rest_framework.response import Response

from accounts.api.base import GuardedViewSet
from accounts.models import Permission
from agents.models import Agent, StateEntry
from agents.models.state import MAX_STATE_BYTES, MAX_STATE_KEY_LENGTH, MAX_STATE_KEYS
from agents.runs.state import (
    clear_state,
    clear_state_key,
    filter_state_entries,
    get_state_entry,
    get_state_totals,
)
from common.api.serializers import JSONField, ModelSerializer, Serializer


class StateKeyQuery(serializers.Serializer[None]):
    key = serializers.CharField(max_length=MAX_STATE_KEY_LENGTH, trim_whitespace=False)


class StatePrefixQuery(serializers.Serializer[None]):
    prefix = serializers.CharField(
        max_length=MAX_STATE_KEY_LENGTH,
        trim_whitespace=False,
        allow_blank=True,
        default="",
        help_text="List only the keys that start with this text. Case-sensitive.",
    )


class StateEntrySerializer(ModelSerializer[StateEntry]):
    value = JSONField(allow_null=True, help_text="Any JSON.")
    run = serializers.UUIDField(source="run_id", help_text="The run that last wrote the value.")

    class Meta:
        model = StateEntry
        fields = ["key", "value", "byte_count", "run", "created_at", "updated_at"]


class StateUsageSerializer(Serializer):
    key_count = serializers.IntegerField()
    byte_count = serializers.IntegerField()
    max_keys = serializers.IntegerField(default=MAX_STATE_KEYS)
    max_bytes = serializers.IntegerField(default=MAX_STATE_BYTES)


class StateDeletionSerializer(Serializer):
    deleted_count = serializers.IntegerField(help_text="The number of keys that were deleted.")


class StateViewSet(GuardedViewSet[Agent]):
    """An agent's key-value state. Reading it also requires `agent.write`."""

    queryset = Agent.objects.select_related("project__organization")
    serializer_class = StateEntrySerializer
    ordering = "key"
    large_fields = ("value",)
    read_permission = write_permission = Permission.AGENT_WRITE

    @extend_schema(
        parameters=[StatePrefixQuery], responses=StateEntrySerializer(many=True), filters=False
    )
    @action(["GET"], detail=True, url_path="state")
    def list_entries(self, request: Request, id: UUID) -> Response:
        """List the agent's keys and values, ordered by `key`."""
        agent = self.get_object()
        prefix = self.parse_input(StatePrefixQuery, data=request.query_params)["prefix"]
        return self.serialize_page(filter_state_entries(agent.id, prefix))

    @extend_schema(responses={200: StateDeletionSerializer})
    @list_entries.mapping.delete
    def clear_entries(self, request: Request, id: UUID) -> Response:
        """Delete every key of the agent."""
        return Response({"deleted_count": clear_state(self.get_object(), actor=self.caller.actor)})

    @extend_schema(parameters=[StateKeyQuery])
    @action(["GET"], detail=True, url_path="state/entry")
    def get_entry(self, request: Request, id: UUID) -> Response:
        """Return the entry for `key`, or 404 if the key does not exist."""
        agent, key = self.get_object(), self._parse_key()
        if (entry := get_state_entry(agent.id, key)) is None:
            raise NotFound(f"The agent's state has no key {key!r}.")
        return self.serialize_response(entry)

    @extend_schema(parameters=[StateKeyQuery], responses={200: StateDeletionSerializer})
    @get_entry.mapping.delete
    def delete_entry(self, request: Request, id: UUID) -> Response:
        """Delete `key`. If it does not exist, `deleted_count` is 0."""
        deleted_count = clear_state_key(
            self.get_object(), self._parse_key(), actor=self.caller.actor
        )
        return Response({"deleted_count": deleted_count})

    @extend_schema(responses=StateUsageSerializer)
    @action(["GET"], detail=True, url_path="state/usage")
    def get_usage(self, request: Request, id: UUID) -> Response:
        """Return the size of the agent's state, and its limits."""
        return Response(StateUsageSerializer(get_state_totals(self.get_object().id)).data)

    def _parse_key(self) -> str:
        return str(self.parse_input(StateKeyQuery, data=self.request.query_params)["key"])

"""API for the tools, minimum gates and models available to a project's agents."""

from typing import Any
from uuid import UUID

from django.http import Http404
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from accounts.api.base import ViewSet
from accounts.models import Permission
from agents.definitions.agents import set_minimum_gate
from agents.models import Gate, MinimumGate
from agents.tools.registry import get_minimum_gates, get_tools
from billing.accounts import get_account
from billing.models import LanguageModel
from billing.models.rates import RATE_NAMES
from common.api.paging import InMemoryPagination
from common.api.serializers import JSONField, ModelSerializer, Serializer, add_request_example


@add_request_example({"least_gate": "approve"})
class ToolSerializer(Serializer):
    name = serializers.CharField(read_only=True)
    summary = serializers.CharField(read_only=True)
    description = serializers.CharField(read_only=True, help_text="The text sent to the model.")
    parameters = JSONField(read_only=True, help_text="The JSON Schema of its arguments.")
    proposed_gate = serializers.ChoiceField(Gate.choices, read_only=True)
    least_gate = serializers.ChoiceField(
        Gate.choices, help_text="The minimum gate for all agents in the project."
    )


class ToolViewSet(ViewSet[MinimumGate]):
    serializer_class = ToolSerializer
    pagination_class = InMemoryPagination
    filter_backends = []
    lookup_field = "name"
    lookup_value_converter = "str"

    def list(self, request: Request, project_id: UUID) -> Response:
        """List the platform tools available to the project's agents."""
        self.load_project(project_id, Permission.AGENT_READ)
        return self.serialize_page(_serialize_tools(project_id).values())

    @extend_schema(operation_id="projects_tools_set_least_gate")
    def partial_update(self, request: Request, project_id: UUID, name: str) -> Response:
        """Set a tool's `least_gate`. It applies to active runs from their next step."""
        project = self.load_project(project_id, Permission.ATTENTION_APPROVE)
        if name not in get_tools(project_id):
            raise Http404
        if gate := self.parse_input(ToolSerializer, partial=True).get("least_gate"):
            set_minimum_gate(project, name, Gate(gate), actor=self.caller.actor)
        return self.serialize_response(_serialize_tools(project_id)[name])


class AvailableModelSerializer(ModelSerializer[LanguageModel]):
    name = serializers.CharField(source="__str__", help_text="A valid value of an agent's `model`.")
    cached_rate = serializers.DecimalField(14, 6, source="rates.cached_rate", read_only=True)
    cache_write_rate = serializers.DecimalField(
        14, 6, source="rates.cache_write_rate", read_only=True
    )

    class Meta:
        model = LanguageModel
        fields = read_only_fields = ["name", "is_default", "context_tokens", *RATE_NAMES]


class AvailableModelViewSet(ViewSet[LanguageModel]):
    serializer_class = AvailableModelSerializer
    pagination_class = InMemoryPagination
    filter_backends = []

    def list(self, request: Request, project_id: UUID) -> Response:
        """List the models that the plan allows, with their rates."""
        project = self.load_project(project_id, Permission.AGENT_READ)
        account = get_account(project.organization_id)
        return self.serialize_page(account.plan.list_allowed_models() if account else [])


def _serialize_tools(project_id: UUID) -> dict[str, dict[str, Any]]:
    minimum_gates = get_minimum_gates(project_id)
    return {
        name: vars(tool) | {"least_gate": minimum_gates.get(name, Gate.ALLOW)}
        for name, tool in get_tools(project_id).items()
    }

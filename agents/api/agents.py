"""Agents and their versions."""

from typing import Any
from uuid import UUID

from django.core.exceptions import ValidationError
from django.db import transaction
from django.http import Http404, HttpResponse
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import extend_schema
from rest_framework.decorators import action
from rest_framework.mixins import ListModelMixin, RetrieveModelMixin
from rest_framework.request import Request
from rest_framework.response import Response

from accounts.access import require_permission
from accounts.api.base import GuardedViewSet
from accounts.models import Permission
from agents import queries
from agents.api.definitions import (
    AgentSerializer,
    ApplyQuery,
    ApplyResultSerializer,
    HostApprovalSerializer,
    VersionSerializer,
    list_changes,
)
from agents.api.journal import JobSerializer, RunSerializer
from agents.api.runs import build_decision_response
from agents.definitions.agents import (
    approve_host,
    archive_agent,
    create_agent,
    edit_agent,
    restore_agent,
    set_agent_enabled,
)
from agents.definitions.declarative_config import apply_agent
from agents.models import Agent
from agents.runs.admission import submit_job
from agents.tools.registry import clean_access_list
from common.api.filters import FilterSet, StrictBooleanFilter
from common.api.idempotency import idempotent


class AgentFilters(FilterSet):
    archived = StrictBooleanFilter("archived_at", "isnull", exclude=True, label="Default: false.")

    class Meta:
        model = Agent
        fields = ["project", "name", "enabled"]

    def filter_queryset(self, agents: Any) -> Any:
        if not self.data.get("archived"):
            agents = agents.filter(archived_at=None)
        return super().filter_queryset(agents)


class AgentViewSet(ListModelMixin, RetrieveModelMixin, GuardedViewSet[Agent]):
    """An agent, defined by a prompt or by Python code. Each edit creates a version."""

    queryset = Agent.objects.select_related(
        "project__organization", "version__model", "version__sandbox_profile", "created_by"
    )
    serializer_class = AgentSerializer
    filterset_class = AgentFilters
    large_fields = ("version__prompt", "version__code")
    read_permission = Permission.AGENT_READ
    write_permission = Permission.AGENT_WRITE

    @idempotent
    def create(self, request: Request) -> Response:
        """Create an agent. Requires `project`, `name`, and either `prompt` or `code`."""
        data = self.parse_input(AgentSerializer)
        project = self.load_project(data.pop("project_id"), Permission.AGENT_WRITE)
        enabled = data.pop("enabled", True)
        agent = create_agent(
            project,
            _clean_definition(project.id, data),
            enabled=enabled,
            creator=self.caller.user,
            actor=self.caller.actor,
        )
        return self.serialize_response(agent, 201)

    def partial_update(self, request: Request, id: UUID) -> Response:
        """Update an agent. Changing any field other than `enabled` creates a version."""
        agent = self.get_object()
        data = self.parse_input(AgentSerializer, partial=True)
        if data.pop("project_id", agent.project_id) != agent.project_id:
            raise ValidationError({"project": "An agent's project cannot be changed."})
        enabled = data.pop("enabled", None)
        with transaction.atomic():
            if changes := _clean_definition(agent.project_id, data):
                agent = edit_agent(agent, changes, actor=self.caller.actor)
            if enabled is not None:
                agent = set_agent_enabled(agent, enabled, actor=self.caller.actor)
        return self.serialize_response(agent)

    @extend_schema(parameters=[ApplyQuery], responses=ApplyResultSerializer)
    @action(["POST"], detail=False, url_path="apply")
    def apply_definition(self, request: Request) -> Response:
        """Create or update the project's agent named `name`. Omitted fields reset to defaults."""
        dry_run = self.parse_input(ApplyQuery, data=request.query_params)["dry_run"] == "true"
        data = self.parse_input(AgentSerializer)
        project = self.load_project(data.pop("project_id"), Permission.AGENT_WRITE)
        enabled = data.pop("enabled", None)
        applied = apply_agent(
            project,
            _clean_definition(project.id, data),
            enabled=enabled,
            dry_run=dry_run,
            creator=self.caller.user,
            actor=self.caller.actor,
        )
        before, after = applied.before, applied.after
        changes = list_changes(before, after)
        return Response(
            {
                "action": "created" if not before else "updated" if changes else "unchanged",
                "id": after.id if before or not dry_run else None,
                "name": after.name,
                "version": after.version.number,
                "changes": changes,
            }
        )

    @extend_schema(responses=OpenApiTypes.OBJECT)
    @action(["GET"], detail=True, url_path="definition")
    def get_definition(self, request: Request, id: UUID) -> Response:
        """Return the non-default fields. With `project` added, they are a body for `apply`."""
        changes = list_changes(None, self.get_object())
        return Response({change["field"]: change["after"] for change in changes})

    @extend_schema(request=JobSerializer, responses={202: RunSerializer})
    @action(["POST"], detail=True, url_path="runs")
    @idempotent
    def submit_job(self, request: Request, id: UUID) -> HttpResponse:
        """Submit a job. Returns 429 if it is skipped, or 409 if it is otherwise suppressed."""
        agent = _load_agent_for_job(id)
        require_permission(self.caller, Permission.AGENT_WRITE, agent.project)
        decision = submit_job(agent, **self.parse_input(JobSerializer), actor=self.caller.actor)
        return build_decision_response(request, decision)

    @extend_schema(request=None)
    @action(["POST"], detail=True, url_path="archive")
    def archive_agent(self, request: Request, id: UUID) -> Response:
        """Archive an agent and cancel its active runs. Its history is retained."""
        return self.serialize_response(archive_agent(self.get_object(), actor=self.caller.actor))

    @extend_schema(request=None)
    @action(["POST"], detail=True, url_path="restore")
    def restore_agent(self, request: Request, id: UUID) -> Response:
        """Restore an archived agent, with `enabled` set to false."""
        return self.serialize_response(restore_agent(self.get_object(), actor=self.caller.actor))

    @extend_schema(request=HostApprovalSerializer)
    @action(["POST"], detail=True, url_path="approve-host")
    def approve_host(self, request: Request, id: UUID) -> Response:
        """Allow the agent to use the secrets bound to `host`, which an editor listed."""
        agent = self.get_object(Permission.ATTENTION_APPROVE)
        host = self.parse_input(HostApprovalSerializer)["host"]
        return self.serialize_response(approve_host(agent, host, actor=self.caller.actor))

    @extend_schema(responses=VersionSerializer(many=True), filters=False)
    @action(
        ["GET"],
        detail=True,
        ordering="-number",
        large_fields=("prompt", "code"),
        url_path="versions",
    )
    def list_versions(self, request: Request, id: UUID) -> Response:
        """List the agent's versions. Each is the definition after one edit."""
        return self.serialize_page(
            self.get_object().versions.select_related("model", "sandbox_profile"), VersionSerializer
        )


def _load_agent_for_job(agent_id: UUID) -> Agent:
    """Return the agent with its version, project and organization, or raise Http404."""
    rows: list[tuple[Agent, Any, Any, Any]]
    if not (rows := queries.SELECT_AGENT_FOR_JOB.fetch_rows(agent_id=agent_id)):
        raise Http404
    [(agent, version, project, organization)] = rows
    agent.version, agent.project, project.organization = version, project, organization
    return agent


def _clean_definition(project_id: UUID, definition: dict[str, Any]) -> dict[str, Any]:
    if "tools" not in definition:
        return definition
    try:
        return definition | {"tools": clean_access_list(project_id, definition["tools"])}
    except ValidationError as error:
        raise ValidationError({"tools": error}) from None

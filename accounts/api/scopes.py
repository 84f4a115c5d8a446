"""Organization and project endpoints."""

from typing import Any
from uuid import UUID

from django.core.exceptions import ValidationError
from django.db.models import QuerySet
from drf_spectacular.utils import OpenApiExample, extend_schema, extend_schema_serializer
from rest_framework import serializers
from rest_framework.mixins import ListModelMixin, RetrieveModelMixin
from rest_framework.request import Request
from rest_framework.response import Response

from accounts.access import filter_organizations, filter_projects
from accounts.actions.members import Scope
from accounts.actions.organizations import rename_organization
from accounts.actions.projects import create_project, rename_project
from accounts.api.base import Endpoint, ViewSet
from accounts.models import Organization, Permission, Project
from common.api.idempotency import idempotent
from common.api.serializers import ModelSerializer, Serializer

EXAMPLE_ID = "0b6f3c1e-5a52-4d0e-9c1b-7f2a8e4d6c30"


@extend_schema_serializer(
    examples=[OpenApiExample("Rename", {"name": "Newsroom"}, request_only=True)]
)
class NameSerializer(Serializer):
    name = serializers.CharField(max_length=200)


class ScopeSerializer(Serializer):
    """The scope of a resource: a `project` or, if that is omitted, an `organization`."""

    organization = serializers.UUIDField(source="organization_id", required=False)
    project = serializers.UUIDField(source="project_id", required=False, allow_null=True)


def load_scope(view: Endpoint[Any], data: dict[str, Any], permission: Permission) -> Scope:
    """Pop `project_id` and `organization_id` from `data`, and return the scope they identify."""
    project, organization = data.pop("project_id", None), data.pop("organization_id", None)
    if project:
        return view.load_project(project, permission)
    if organization:
        return view.load_organization(organization, permission)
    raise ValidationError({"project": "Either project or organization is required."})


class OrganizationSerializer(ModelSerializer[Organization]):
    class Meta:
        model = Organization
        fields = read_only_fields = ["id", "name", "runtime_enabled", "created_at"]


@extend_schema_serializer(
    examples=[
        OpenApiExample("New", {"organization": EXAMPLE_ID, "name": "Website"}, request_only=True)
    ]
)
class ProjectSerializer(ModelSerializer[Project]):
    organization = serializers.UUIDField(source="organization_id")

    class Meta:
        model = Project
        fields = ["id", "organization", "name", "created_at"]


class OrganizationViewSet(ListModelMixin, RetrieveModelMixin, ViewSet[Organization]):
    """The organizations that you belong to. Any token can read them."""

    queryset = Organization.objects.none()
    serializer_class = OrganizationSerializer

    def get_queryset(self) -> QuerySet[Organization]:
        return filter_organizations(self.caller)

    @extend_schema(request=NameSerializer)
    def partial_update(self, request: Request, id: UUID) -> Response:
        """Rename an organization."""
        organization = self.load_organization(id, Permission.PEOPLE_MANAGE)
        if changes := self.parse_input(NameSerializer, partial=True):
            rename_organization(organization, changes["name"], actor=self.caller.actor)
        return self.serialize_response(organization)


class ProjectViewSet(ListModelMixin, RetrieveModelMixin, ViewSet[Project]):
    """The projects in which you have a role. Any token can read them."""

    queryset = Project.objects.none()
    serializer_class = ProjectSerializer
    filterset_fields = ["organization", "name"]

    def get_queryset(self) -> QuerySet[Project]:
        return filter_projects(self.caller)

    @idempotent
    def create(self, request: Request) -> Response:
        """Create a project in an organization that you own."""
        data = self.parse_input(ProjectSerializer)
        organization = self.load_organization(data["organization_id"], Permission.PEOPLE_MANAGE)
        return self.serialize_response(
            create_project(organization, data["name"], actor=self.caller.actor), 201
        )

    @extend_schema(request=NameSerializer)
    def partial_update(self, request: Request, id: UUID) -> Response:
        """Rename a project."""
        project = self.load_project(id, Permission.PEOPLE_MANAGE)
        if changes := self.parse_input(NameSerializer, partial=True):
            rename_project(project, changes["name"], actor=self.caller.actor)
        return self.serialize_response(project)

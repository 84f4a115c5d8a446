"""Membership endpoints for organizations and projects."""

from typing import Any
from uuid import UUID

from django.shortcuts import get_object_or_404
from drf_spectacular.utils import OpenApiExample, extend_schema, extend_schema_serializer
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from accounts.access import ROLE_PERMISSIONS, require_permission, require_role, require_scopes
from accounts.actions.members import Scope, list_assignable_users, remove_member, set_role
from accounts.api.base import ViewSet
from accounts.models import (
    ROLES,
    Organization,
    OrganizationMember,
    Permission,
    Project,
    ProjectMember,
)
from common.api.serializers import Serializer


@extend_schema_serializer(examples=[OpenApiExample("Role", {"role": "editor"}, request_only=True)])
class MemberSerializer(Serializer):
    user = serializers.UUIDField(source="user_id", read_only=True)
    email = serializers.CharField(source="user.email", read_only=True)
    name = serializers.CharField(source="user.name", read_only=True)
    role = serializers.ChoiceField(ROLES)
    created_at = serializers.DateTimeField(read_only=True)


class MemberViewSet(ViewSet[Any]):
    scope_model: type[Scope]
    serializer_class = MemberSerializer
    lookup_field = "user"

    def list(self, request: Request, id: UUID) -> Response:
        """List the members. Any member can do this."""
        scope = self._load_scope()
        require_scopes(self.caller, [Permission.PEOPLE_MANAGE])
        return self.serialize_page(scope.members.select_related("user"))

    def update(self, request: Request, id: UUID, user: UUID) -> Response:
        """Set the role of a member of the organization or its projects. Invite other users."""
        scope = self._load_scope()
        require_permission(self.caller, Permission.PEOPLE_MANAGE, scope)
        role = self.parse_input(MemberSerializer)["role"]
        require_scopes(self.caller, ROLE_PERMISSIONS[role])
        target_user = get_object_or_404(list_assignable_users(scope), id=user)
        return self.serialize_response(set_role(scope, target_user, role, actor=self.caller.actor))

    @extend_schema(responses={204: None})
    def destroy(self, request: Request, id: UUID, user: UUID) -> Response:
        """Remove a member or yourself. Removal from an organization includes its projects."""
        scope = self._load_scope()
        require_scopes(self.caller, [Permission.PEOPLE_MANAGE])
        if user != self.caller.user.id:
            require_permission(self.caller, Permission.PEOPLE_MANAGE, scope)
        target_user = get_object_or_404(list_assignable_users(scope), id=user)
        remove_member(scope, target_user, actor=self.caller.actor)
        return Response(status=204)

    def _load_scope(self) -> Any:
        scope: Any = get_object_or_404(self.scope_model, id=self.kwargs["id"])
        require_role(self.caller, scope)
        return scope


class OrganizationMemberViewSet(MemberViewSet):
    scope_model = Organization
    queryset = OrganizationMember.objects.none()


class ProjectMemberViewSet(MemberViewSet):
    scope_model = Project
    queryset = ProjectMember.objects.none()

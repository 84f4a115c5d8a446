from uuid import UUID

from django.http import Http404
from drf_spectacular.utils import OpenApiExample, extend_schema, extend_schema_serializer
from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.mixins import RetrieveModelMixin
from rest_framework.request import Request
from rest_framework.response import Response

from accounts.access import ROLE_PERMISSIONS, require_scopes
from accounts.actions import invitations
from accounts.api.base import GuardedViewSet, IndexedListMixin
from accounts.api.scopes import EXAMPLE_ID, ScopeSerializer, load_scope
from accounts.models import Invitation, Permission
from common.api.idempotency import idempotent
from common.api.serializers import ModelSerializer, Serializer

EXAMPLE = {"project": EXAMPLE_ID, "email": "editor@example.com", "role": "editor"}


@extend_schema_serializer(examples=[OpenApiExample("To a project", EXAMPLE, request_only=True)])
class InvitationSerializer(ScopeSerializer, ModelSerializer[Invitation]):
    state = serializers.CharField(read_only=True, help_text="pending, accepted, revoked or expired")

    class Meta:
        model = Invitation
        read_only_fields = ["mailed_at", "expires_at", "created_at"]
        fields = ["id", "organization", "project", "email", "role", "state", *read_only_fields]


class NewInvitationSerializer(InvitationSerializer):
    link = serializers.CharField(read_only=True, help_text="Returned only once.")

    class Meta(InvitationSerializer.Meta):
        fields = [*InvitationSerializer.Meta.fields, "link"]


@extend_schema_serializer(
    examples=[
        OpenApiExample("Link", {"link": "https://corral.example.com/join/x/"}, request_only=True)
    ]
)
class AcceptanceSerializer(Serializer):
    link = serializers.CharField(max_length=2000)


class InvitationViewSet(IndexedListMixin, RetrieveModelMixin, GuardedViewSet[Invitation]):
    """Invitations, each of which offers an email address a role in an organization or a project."""

    queryset = Invitation.objects.select_related("organization")
    serializer_class = InvitationSerializer
    filterset_fields = ["organization", "project"]
    scope_path = "organization"
    read_permission = write_permission = Permission.PEOPLE_MANAGE

    @extend_schema(responses={201: NewInvitationSerializer})
    @idempotent
    def create(self, request: Request) -> Response:
        """Invite an email address to a `project` or, if it is omitted, to an `organization`."""
        data = self.parse_input(InvitationSerializer)
        scope = load_scope(self, data, Permission.PEOPLE_MANAGE)
        require_scopes(self.caller, ROLE_PERMISSIONS[data["role"]])
        invitation, link = invitations.create_invitation(
            scope, data["email"], data["role"], actor=self.caller.actor
        )
        return Response({**self.get_serializer(invitation).data, "link": link}, 201)

    @extend_schema(request=None)
    @action(["POST"], detail=True, url_path="revoke", url_name="revoke")
    def revoke_invitation(self, request: Request, id: UUID) -> Response:
        """Revoke a pending invitation."""
        invitation = self.get_object()
        invitations.revoke_invitation(invitation, actor=self.caller.actor)
        return self.serialize_response(invitation)

    @extend_schema(request=AcceptanceSerializer)
    @action(["POST"], detail=False, url_path="accept", url_name="accept")
    def accept_invitation(self, request: Request) -> Response:
        """Accept an invitation to your own email address, identified by its `link`."""
        require_scopes(self.caller, [Permission.PEOPLE_MANAGE])
        secret = self.parse_input(AcceptanceSerializer)["link"].rstrip("/").rpartition("/")[2]
        invitation = invitations.get_pending_invitation(secret)
        if invitation is None:
            raise Http404
        invitations.accept_invitation(invitation, self.caller)
        return self.serialize_response(invitation)

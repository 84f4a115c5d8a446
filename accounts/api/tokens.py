"""Endpoints for API tokens and the current user."""

from uuid import UUID

from django.db.models import Q, QuerySet
from drf_spectacular.utils import OpenApiExample, extend_schema, extend_schema_serializer
from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.mixins import ListModelMixin, RetrieveModelMixin
from rest_framework.request import Request
from rest_framework.response import Response

from accounts.access import require_scopes
from accounts.actions.tokens import create_own_token, revoke_token
from accounts.actions.users import rename_user
from accounts.api.base import Endpoint, ViewSet
from accounts.api.scopes import NameSerializer
from accounts.models import Permission, Token, User
from common.api.idempotency import idempotent
from common.api.serializers import ModelSerializer, Serializer

EXAMPLE = {"name": "Dashboard", "scopes": ["agent.read"]}


@extend_schema_serializer(examples=[OpenApiExample("Read only", EXAMPLE, request_only=True)])
class TokenCreateSerializer(Serializer):
    name = serializers.CharField(max_length=200)
    scopes = serializers.ListField(
        child=serializers.ChoiceField(Permission.choices), min_length=1, max_length=100
    )
    expires_at = serializers.DateTimeField(
        default=None, allow_null=True, help_text="Defaults to the calling token's expiry."
    )


class TokenSerializer(ModelSerializer[Token]):
    scopes = serializers.ListField(child=serializers.CharField(), read_only=True)
    state = serializers.CharField(read_only=True, help_text="active, revoked or expired")

    class Meta:
        model = Token
        read_only_fields = ["name", "made_by", "expires_at", "last_used_at", "created_at"]
        fields = ["id", "scopes", "state", *read_only_fields]
        extra_kwargs = {"made_by": {"source": "parent_token"}}


class NewTokenSerializer(TokenSerializer):
    secret = serializers.CharField(read_only=True, help_text="Returned only once.")

    class Meta(TokenSerializer.Meta):
        fields = [*TokenSerializer.Meta.fields, "secret"]


class RoleSerializer(Serializer):
    id = serializers.UUIDField()
    name = serializers.CharField()
    role = serializers.CharField()


class CallerSerializer(Serializer):
    id = serializers.UUIDField(source="user.id")
    email = serializers.CharField(source="user.email")
    name = serializers.CharField(source="user.name")
    token = TokenSerializer()
    organizations = RoleSerializer(many=True)
    projects = RoleSerializer(many=True, help_text="An owner needs no role in a project.")


class TokenViewSet(ListModelMixin, RetrieveModelMixin, ViewSet[Token]):
    """Your tokens. Without the people.manage scope, a token sees only itself and its children."""

    queryset = Token.objects.none()
    serializer_class = TokenSerializer

    def get_queryset(self) -> QuerySet[Token]:
        tokens, token = self.caller.user.tokens.all(), self.caller.token
        if token is None or self.caller.has_scope(Permission.PEOPLE_MANAGE):
            return tokens
        return tokens.filter(Q(id=token.id) | Q(parent_token=token))

    @extend_schema(request=TokenCreateSerializer, responses={201: NewTokenSerializer})
    @idempotent
    def create(self, request: Request) -> Response:
        """Create a token, limited to the scopes and the expiry time of the calling token."""
        token, secret = create_own_token(self.caller, **self.parse_input(TokenCreateSerializer))
        return Response({**self.get_serializer(token).data, "secret": secret}, 201)

    @extend_schema(request=None)
    @action(["POST"], detail=True, url_path="revoke", url_name="revoke")
    def revoke_token(self, request: Request, id: UUID) -> Response:
        """Revoke a token and every token created with it."""
        token = self.get_object()
        revoke_token(token, actor=self.caller.actor)
        return self.serialize_response(token)


class CallerView(Endpoint[User]):
    serializer_class = CallerSerializer

    def get(self, request: Request) -> Response:
        """Return your user, your roles and the calling token."""
        user = self.caller.user
        organizations = user.organization_roles.values_list(
            "organization", "organization__name", "role"
        )
        projects = user.project_roles.values_list("project", "project__name", "role")
        roles = {
            kind: [{"id": id, "name": name, "role": role} for id, name, role in rows]
            for kind, rows in (("organizations", organizations), ("projects", projects))
        }
        return self.serialize_response({"user": user, "token": self.caller.token, **roles})

    @extend_schema(request=NameSerializer)
    def patch(self, request: Request) -> Response:
        """Change your name."""
        require_scopes(self.caller, [Permission.PEOPLE_MANAGE])
        if changes := self.parse_input(NameSerializer, partial=True):
            rename_user(self.caller.user, changes["name"], actor=self.caller.actor)
        return self.get(request)

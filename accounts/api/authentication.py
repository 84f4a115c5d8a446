"""Bearer token authentication for the API and MCP."""

from typing import Any

from drf_spectacular.extensions import OpenApiAuthenticationExtension
from rest_framework.authentication import BaseAuthentication
from rest_framework.exceptions import AuthenticationFailed, NotAuthenticated
from rest_framework.request import Request

from accounts.access import Caller
from accounts.actions.tokens import authenticate_token
from accounts.models import Token, User
from common.api.throttling import enforce_rate_limit


def parse_bearer_token(authorization: str) -> str:
    scheme, _, secret = authorization.strip().partition(" ")
    if scheme.lower() != "bearer":
        raise NotAuthenticated
    return secret.strip()


def authenticate_caller(authorization: str) -> Caller:
    caller = authenticate_token(parse_bearer_token(authorization))
    if caller is None:
        raise AuthenticationFailed("This token is unknown, expired or revoked.")
    enforce_rate_limit(caller.user.id)
    return caller


class BearerAuthentication(BaseAuthentication):
    """Bearer token authentication. Cookies are ignored, which prevents CSRF."""

    def authenticate(self, request: Request) -> tuple[User, Token | None]:
        caller = authenticate_caller(request.headers.get("Authorization", ""))
        return caller.user, caller.token

    def authenticate_header(self, request: Request) -> str:
        return "Bearer"


class BearerScheme(OpenApiAuthenticationExtension):  # type: ignore[no-untyped-call]
    target_class = BearerAuthentication
    name = "token"

    def get_security_definition(self, auto_schema: Any) -> dict[str, str]:
        return {"type": "http", "scheme": "bearer"}

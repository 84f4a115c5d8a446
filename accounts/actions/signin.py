import secrets
from datetime import timedelta

from django.conf import settings
from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone

from accounts.actions.audit_entries import record_own_change
from accounts.actions.tokens import revoke_all_tokens
from accounts.actions.users import confirm_email
from accounts.models import SignInLink, User
from audit.actors import Actor
from common.secrets import hash_token

LINK_LIFETIME = timedelta(hours=24)


def create_signin_link(user: User) -> str:
    """Create a single-use sign-in link for `user` and return its URL."""
    secret = secrets.token_urlsafe(32)
    now = timezone.now()
    SignInLink.objects.filter(expires_at__lte=now).delete()
    SignInLink.objects.create(user=user, digest=hash_token(secret), expires_at=now + LINK_LIFETIME)
    return f"{settings.PUBLIC_URL}/signin/{secret}/"


def get_signin_link_user(secret: str) -> User | None:
    """Return the user that `secret` would sign in, without consuming the link."""
    link = _filter_valid_links(secret).select_related("user").first()
    return link.user if link and link.user.is_active else None


@transaction.atomic
def redeem_signin_link(secret: str) -> User | None:
    """Consume the link with `secret` and return its user. Concurrent callers get None."""
    user = get_signin_link_user(secret)
    if not (user and _filter_valid_links(secret).delete()[0]):
        return None
    confirm_email(user)
    record_own_change(user, "user.signed_in_by_link")
    return user


@transaction.atomic
def revoke_credentials(user: User, *, actor: Actor) -> None:
    """Revoke the credentials that a new password leaves valid: API tokens and sign-in links."""
    SignInLink.objects.filter(user=user).delete()
    revoke_all_tokens(user, actor=actor)


def _filter_valid_links(secret: str) -> QuerySet[SignInLink]:
    return SignInLink.objects.filter(digest=hash_token(secret), expires_at__gt=timezone.now())

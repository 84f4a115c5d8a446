import secrets
from collections.abc import Collection, Iterable
from datetime import datetime, timedelta

from django.core.exceptions import PermissionDenied, ValidationError
from django.db import transaction
from django.utils import timezone

from accounts import queries
from accounts.access import Caller, require_scopes
from accounts.actions.audit_entries import record_user_entries
from accounts.models import Token, User
from audit.actors import Actor
from common.secrets import hash_token

LAST_USED_PRECISION = timedelta(minutes=5)


@transaction.atomic
def create_token(
    user: User,
    name: str,
    scopes: Iterable[str],
    *,
    expires_at: datetime | None = None,
    parent_token: Token | None = None,
    actor: Actor,
) -> tuple[Token, str]:
    """Create a token and return it with its secret, which cannot be retrieved later."""
    if expires_at and expires_at <= timezone.now():
        message = f"{expires_at.isoformat()} is in the past. Enter a future time."
        raise ValidationError({"expires_at": message})
    token = Token(
        user=user,
        name=name,
        scopes=sorted(set(scopes)),
        expires_at=expires_at,
        parent_token=parent_token,
    )
    token.full_clean(exclude=["digest"])
    return token, issue_token(token, actor=actor)


@transaction.atomic
def issue_token(token: Token, *, actor: Actor) -> str:
    """Save the new, validated `token` and return its secret."""
    secret = f"corral_{secrets.token_urlsafe(32)}"
    token.digest = hash_token(secret)
    token.save()
    _record_token_entry(token, "token.created", actor)
    return secret


@transaction.atomic
def create_own_token(
    caller: Caller, name: str, scopes: Collection[str], expires_at: datetime | None = None
) -> tuple[Token, str]:
    """Create a token for `caller`, limited to the scopes and expiry of `caller.token`, if any."""
    require_scopes(caller, scopes)
    if parent_token := caller.token:
        _lock_user(caller.user)
        parent_token.refresh_from_db()
        if not parent_token.is_valid:
            raise PermissionDenied(f"This token is {parent_token.state}.")
        expires_at = expires_at or parent_token.expires_at
        if expires_at and parent_token.expires_at and expires_at > parent_token.expires_at:
            limit = parent_token.expires_at.isoformat()
            raise ValidationError({"expires_at": f"The calling token expires sooner, at {limit}."})
    return create_token(
        caller.user,
        name,
        scopes,
        expires_at=expires_at,
        parent_token=parent_token,
        actor=caller.actor,
    )


@transaction.atomic
def revoke_token(token: Token, *, actor: Actor) -> None:
    """Revoke `token` and all its descendants, so that a leaked token leaves no valid credential."""
    _lock_user(token.user)
    unrevoked_tokens = Token.objects.filter(revoked_at=None)
    batch = list(unrevoked_tokens.filter(id=token.id))
    while batch:
        unrevoked_tokens.filter(id__in=[row.id for row in batch]).update(revoked_at=timezone.now())
        for revoked in batch:
            _record_token_entry(revoked, "token.revoked", actor)
        batch = list(unrevoked_tokens.filter(parent_token__in=batch))
    token.refresh_from_db()


@transaction.atomic
def revoke_all_tokens(user: User, *, actor: Actor) -> None:
    _lock_user(user)
    for token in user.tokens.filter(revoked_at=None):
        revoke_token(token, actor=actor)


def authenticate_token(secret: str) -> Caller | None:
    if not (rows := queries.SELECT_TOKEN.fetch_rows(digest=hash_token(secret))):
        return None
    [(token, user)] = rows
    token.user = user
    if not token.is_valid or not token.user.is_active:
        return None
    now = timezone.now()
    if token.last_used_at is None or now - token.last_used_at > LAST_USED_PRECISION:
        Token.objects.filter(id=token.id).update(last_used_at=now)
    return Caller(token.user, token)


def _lock_user(user: User) -> None:
    """Lock the row of `user`, so that a token cannot create another while it is being revoked."""
    User.objects.select_for_update(no_key=True).get(id=user.id)


def _record_token_entry(token: Token, action: str, actor: Actor) -> None:
    record_user_entries(
        token.user, action, actor=actor, token=token.id, name=token.name, scopes=token.scopes
    )

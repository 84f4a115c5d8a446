"""Invitations. Accepting one requires both its link and the account of the invited email address.

The inviter sees the link, so it never authenticates an existing account, and an account created
with it stays unconfirmed (see `confirm_email`). The email contains a second link, which confirms
the address.
"""

import secrets
from datetime import timedelta

from django.conf import settings
from django.contrib.auth.password_validation import validate_password
from django.core.exceptions import ValidationError
from django.core.mail import send_mail
from django.db import IntegrityError, transaction
from django.db.models import Q
from django.utils import timezone

from accounts.access import ROLE_PERMISSIONS, Caller, get_role
from accounts.actions.members import Scope, get_organization, set_role, validate_role
from accounts.models import Invitation, Project, User
from audit.actors import Actor
from audit.trail import record_entry
from common.due_mail import log_mail_failure
from common.errors import ConflictError, LimitExceededError
from common.secrets import hash_token

LIFETIME = timedelta(days=7)
MAX_PER_HOUR = 200


@transaction.atomic
def create_invitation(
    scope: Scope, email: str, role: str, *, actor: Actor
) -> tuple[Invitation, str]:
    """Create an invitation and return it with its link, which cannot be retrieved later.

    Any pending invitation of `email` to `scope` is revoked.
    """
    validate_role(scope, role)
    now, secret, email_secret = timezone.now(), _generate_secret(), _generate_secret()
    project = scope if isinstance(scope, Project) else None
    invitation = Invitation(
        organization=get_organization(scope),
        project=project,
        email=email.strip().lower(),
        role=role,
        invited_by_id=actor.user_id,
        digest=hash_token(secret),
        mailed_digest=hash_token(email_secret),
        expires_at=now + LIFETIME,
    )
    invitation.clean_fields()
    if scope.members.filter(user__email=invitation.email).exists():
        message = f"{invitation.email} is already a member. Change their role instead."
        raise ValidationError({"email": message})
    existing_invitations = invitation.organization.invitations
    if existing_invitations.filter(created_at__gt=now - timedelta(hours=1)).count() >= MAX_PER_HOUR:
        raise LimitExceededError(
            f"The limit is {MAX_PER_HOUR} invitations per hour. Try again later.", 3600
        )
    existing_invitations.filter_pending().filter(project=project, email=invitation.email).update(
        revoked_at=now
    )
    invitation.save()
    _record_invitation_entry(invitation, "invitation.created", actor)
    if settings.HAS_MAIL:
        transaction.on_commit(lambda: _send_invitation_email(invitation, _build_link(email_secret)))
    return invitation, _build_link(secret)


@transaction.atomic
def revoke_invitation(invitation: Invitation, *, actor: Actor) -> None:
    _close_invitation(invitation, "revoked_at")
    _record_invitation_entry(invitation, "invitation.revoked", actor)


def get_pending_invitation(secret: str) -> Invitation | None:
    """Return the pending invitation that has `secret` in either of its links, or None."""
    digest = hash_token(secret)
    pending = Invitation.objects.filter_pending().select_related(
        "organization", "project", "invited_by"
    )
    return pending.filter(Q(digest=digest) | Q(mailed_digest=digest)).first()


@transaction.atomic
def accept_invitation(invitation: Invitation, caller: Caller) -> None:
    """Assign the invitation's role to `caller`, unless the current role already includes it."""
    user = caller.user
    if user.email.lower() != invitation.email:
        raise ConflictError(
            f"This invitation is for {invitation.email}, but you are signed in as {user.email}."
        )
    _close_invitation(invitation, "accepted_at")
    scope, actor = invitation.scope, caller.actor
    current_role = get_role(user, scope)
    if current_role is None or ROLE_PERMISSIONS[current_role] < ROLE_PERMISSIONS[invitation.role]:
        set_role(scope, user, invitation.role, actor=actor)
    _record_invitation_entry(invitation, "invitation.accepted", actor)


@transaction.atomic
def register_invited_user(invitation: Invitation, secret: str, name: str, password: str) -> User:
    """Create the invited user's account and accept `invitation` as that user."""
    try:
        validate_password(password)
    except ValidationError as error:
        raise ValidationError({"password": error.messages}) from None
    confirmed = hash_token(secret) == invitation.mailed_digest
    try:
        user = User.objects.create_user(
            invitation.email, password, name=name, email_confirmed=confirmed
        )
    except IntegrityError:
        raise ConflictError(
            f"{invitation.email} already has an account. Sign in to accept."
        ) from None
    accept_invitation(invitation, Caller(user))
    return user


def _close_invitation(invitation: Invitation, timestamp_field: str) -> None:
    updated_count = (
        Invitation.objects.filter_pending()
        .filter(id=invitation.id)
        .update(**{timestamp_field: timezone.now()})
    )
    invitation.refresh_from_db()
    if not updated_count:
        raise ConflictError(f"This invitation is already {invitation.state}.")


def _generate_secret() -> str:
    return secrets.token_urlsafe(32)


def _build_link(secret: str) -> str:
    return f"{settings.PUBLIC_URL}/join/{secret}/"


def _send_invitation_email(invitation: Invitation, link: str) -> None:
    name = " ".join(invitation.scope.name.split())
    body = (
        f"{invitation.invited_by or 'Corral'} invited you to {name}, as {invitation.role}.\n\n"
        f"To accept, open this link by {invitation.expires_at:%Y-%m-%d %H:%M} UTC:\n{link}\n\n"
        "If you did not expect this invitation, you can ignore this email.\n"
    )
    try:
        send_mail(f"[Corral] You are invited to {name}", body, None, [invitation.email])
    except (OSError, ValueError) as error:
        log_mail_failure(error)
        return
    invitation.mailed_at = timezone.now()
    invitation.save(update_fields=["mailed_at"])


def _record_invitation_entry(invitation: Invitation, action: str, actor: Actor) -> None:
    record_entry(
        invitation.organization_id,
        action,
        actor=actor,
        invitation=invitation.id,
        user=invitation.email,
        role=invitation.role,
        project=invitation.project_id,
    )

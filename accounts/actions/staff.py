"""Staff status, account activation, email changes and staff tokens."""

from datetime import timedelta

from django.core.exceptions import ValidationError
from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone

from accounts.access import STAFF_SCOPE, Caller, filter_organizations
from accounts.actions.audit_entries import record_user_entries
from accounts.actions.tokens import issue_token, revoke_token
from accounts.models import Invitation, Permission, Token, User
from audit.actors import Actor
from common.errors import ConflictError

STAFF_TOKEN_DAYS, MAX_STAFF_TOKEN_DAYS = 90, 366


@transaction.atomic
def set_staff(user: User, is_staff: bool, *, reason: str = "", actor: Actor) -> None:
    if is_staff and not user.email_confirmed:
        raise ConflictError(
            f"The inviter of {user} could have created this account. Its email must first be "
            "confirmed by a password reset, single sign-on or a link from `corral signin-link`."
        )
    if not _set_flag(user, "is_staff", is_staff):
        return
    if not is_staff:
        owned_organizations = filter_organizations(Caller(user), Permission.PEOPLE_MANAGE)
        _filter_pending_invitations(user).exclude(organization__in=owned_organizations).update(
            revoked_at=timezone.now()
        )
        for token in user.tokens.filter(scopes__contains=[STAFF_SCOPE]):
            revoke_token(token, actor=actor)
    action = "user.made_staff" if is_staff else "user.removed_from_staff"
    record_user_entries(user, action, actor=actor, reason=reason)


@transaction.atomic
def set_active(user: User, is_active: bool, *, reason: str = "", actor: Actor) -> None:
    """Set `user.is_active`. False disables the user's sessions and tokens, but not agents."""
    if not _set_flag(user, "is_active", is_active):
        return
    if not is_active:
        _filter_pending_invitations(user).update(revoked_at=timezone.now())
    action = "user.activated" if is_active else "user.deactivated"
    record_user_entries(user, action, actor=actor, reason=reason)


@transaction.atomic
def change_email(user: User, *, email: str, actor: Actor) -> None:
    """Set `user.email` and record the change in each of the user's organizations.

    The change is audited because the owner of the new address can reset the password.
    """
    previous_email, email = user.email, email.strip().lower()
    if User.objects.exclude(id=user.id).filter(email__iexact=email).exists():
        raise ValidationError({"email": f"Another user already has the email {email}."})
    if email != previous_email:
        User.objects.select_for_update(no_key=True).get(id=user.id)
        user.email = email
        record_user_entries(user, "user.email_changed", actor=actor, before=previous_email)
        # Save last: updating a unique column blocks the commit of a finalizing run, which holds an
        # audit trail lock.
        user.save(update_fields=["email"])


def create_staff_token(
    user: User, name: str, *, days: int = STAFF_TOKEN_DAYS, actor: Actor
) -> tuple[Token, str]:
    """Create a token that has only STAFF_SCOPE, and return it with its secret."""
    expires_at = timezone.now() + timedelta(days=days)
    token = Token(user=user, name=name, scopes=[STAFF_SCOPE], expires_at=expires_at)
    return token, issue_token(token, actor=actor)


def _filter_pending_invitations(inviter: User) -> QuerySet[Invitation]:
    """Return the pending invitations from `inviter`, whose links `inviter` could redeem."""
    return Invitation.objects.filter_pending().filter(invited_by=inviter)


def _set_flag(user: User, flag: str, value: bool) -> bool:
    """Set the boolean field `flag` of `user` to `value`, and return True if it changed."""
    staff = User.objects.filter(is_staff=True, is_active=True).select_for_update(no_key=True)
    if not value and list(staff.order_by("id")) == [user]:
        raise ConflictError(f"{user} is the only staff member. Make someone else staff first.")
    setattr(user, flag, value)
    return bool(User.objects.filter(id=user.id).exclude(**{flag: value}).update(**{flag: value}))

from allauth.mfa.models import Authenticator
from allauth.socialaccount.models import SocialAccount
from django.db import transaction

from accounts.access import Caller
from accounts.actions.audit_entries import record_own_change, record_user_entries
from accounts.actions.tokens import revoke_all_tokens
from accounts.models import User
from audit.actors import Actor


@transaction.atomic
def rename_user(user: User, name: str, *, actor: Actor) -> None:
    user.name = name
    user.clean_fields(exclude=["password"])
    user.save(update_fields=["name"])
    record_user_entries(user, "user.renamed", actor=actor, name=name)


@transaction.atomic
def confirm_email(user: User, *, keep_password: bool = False) -> None:
    """Mark the email address of `user` as confirmed, and revoke earlier credentials.

    Anyone with an invitation link may have created the account, so the first confirmation removes
    its social accounts, its tokens and, unless `keep_password`, its password. A password change
    also invalidates the account's sessions.
    """
    if user.email_confirmed:
        return
    user.email_confirmed = True
    if not keep_password:
        user.set_unusable_password()
    user.save(update_fields=["email_confirmed", "password"])
    SocialAccount.objects.filter(user=user).delete()
    revoke_all_tokens(user, actor=Caller(user).actor)
    record_own_change(user, "user.email_confirmed")


@transaction.atomic
def remove_two_factor(user: User, *, actor: Actor) -> bool:
    """Delete the authenticators and recovery codes of `user`. Return True if any existed."""
    deleted_count, _ = Authenticator.objects.filter(user=user).delete()
    if deleted_count:
        record_user_entries(user, "user.two_factor_removed", actor=actor)
    return bool(deleted_count)

"""Signal receivers that record django-allauth's account changes in the audit trail."""

from typing import Any

from allauth.account import signals as account
from allauth.account.models import EmailAddress
from allauth.mfa import signals as mfa
from allauth.socialaccount import signals as social
from django.dispatch import Signal, receiver

from accounts.access import Caller
from accounts.actions.audit_entries import record_own_change
from accounts.actions.signin import revoke_credentials
from accounts.actions.users import confirm_email
from accounts.models import User

AUDIT_ACTIONS = {
    account.password_set: "user.password_set",
    account.password_changed: "user.password_changed",
    account.password_reset: "user.password_reset",
    mfa.authenticator_added: "user.two_factor_added",
    mfa.authenticator_removed: "user.two_factor_removed",
    mfa.authenticator_reset: "user.recovery_codes_replaced",
}


@receiver(list(AUDIT_ACTIONS))
def record_change(signal: Signal, user: User, authenticator: Any = None, **_: Any) -> None:
    details = {"kind": authenticator.type} if authenticator else {}
    record_own_change(user, AUDIT_ACTIONS[signal], **details)


@receiver(account.password_reset)
def confirm_email_on_reset(user: User, **_: Any) -> None:
    confirm_email(user, keep_password=True)


@receiver(account.password_reset)
def revoke_credentials_on_reset(user: User, **_: Any) -> None:
    revoke_credentials(user, actor=Caller(user).actor)


@receiver(account.user_signed_up)
def delete_allauth_email_addresses(user: User, **_: Any) -> None:
    """Delete allauth's copy of the address, which would still get resets after an email change."""
    EmailAddress.objects.filter(user=user).delete()


@receiver(social.social_account_added)
def record_connection(sociallogin: Any, **_: Any) -> None:
    record_own_change(sociallogin.user, "user.provider_connected")


@receiver(social.social_account_removed)
def record_disconnection(socialaccount: Any, **_: Any) -> None:
    record_own_change(socialaccount.user, "user.provider_disconnected")

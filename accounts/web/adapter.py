"""django-allauth adapters that apply Corral's sign-in rules."""

from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

from allauth.account.adapter import DefaultAccountAdapter
from allauth.core.exceptions import ImmediateHttpResponse
from allauth.mfa.adapter import DefaultMFAAdapter
from allauth.socialaccount.adapter import DefaultSocialAccountAdapter
from allauth.socialaccount.models import SocialLogin
from django.conf import settings
from django.contrib import messages
from django.core.exceptions import ImproperlyConfigured, PermissionDenied
from django.http import HttpRequest
from django.shortcuts import redirect
from django.urls import reverse
from requests import RequestException

from accounts.actions.users import confirm_email
from accounts.models import Invitation, User
from common.due_mail import log_mail_failure
from common.secrets import decrypt, encrypt
from common.text import truncate_text


class AccountAdapter(DefaultAccountAdapter):  # type: ignore[misc]
    def is_open_for_signup(self, request: HttpRequest) -> bool:
        return bool(settings.SIGNUP_OPEN)

    def new_user(self, request: HttpRequest) -> User:
        return User(email_confirmed=False)

    def get_client_ip(self, request: HttpRequest) -> str:
        """Return the client IP, or REMOTE_ADDR if the proxy header is missing or malformed."""
        with suppress(ImproperlyConfigured, PermissionDenied):
            return str(super().get_client_ip(request))
        return str(request.META["REMOTE_ADDR"])

    def is_reauthentication_required(self, *, app: str, **kwargs: Any) -> bool:
        """Return True for a two-factor or SSO change if the user can reauthenticate."""
        return app != "allauth.account" and bool(
            self.get_reauthentication_methods(self.request.user)
        )

    def get_password_change_redirect_url(self, request: HttpRequest) -> str:
        return reverse("account")

    def get_reset_password_from_key_url(self, key: str) -> str:
        path = urlsplit(super().get_reset_password_from_key_url(key)).path
        return f"{settings.PUBLIC_URL}{path}"

    def send_mail(self, template_prefix: str, email: str, context: dict[str, Any]) -> None:
        """Send the email and log any OSError: an error page would reveal that `email` exists."""
        try:
            super().send_mail(template_prefix, email, context)
        except OSError as error:
            log_mail_failure(error)


class TwoFactorAdapter(DefaultMFAAdapter):  # type: ignore[misc]
    def encrypt(self, text: str) -> str:
        return encrypt(text)

    def decrypt(self, encrypted_text: str) -> str:
        return decrypt(encrypted_text)


class ProviderAdapter(DefaultSocialAccountAdapter):  # type: ignore[misc]
    def on_authentication_error(
        self, request: HttpRequest, *args: Any, exception: Exception | None = None, **kwargs: Any
    ) -> None:
        """Re-raise a connection error, so that the view reports an unreachable provider."""
        if isinstance(exception, RequestException):
            raise exception

    def pre_social_login(self, request: HttpRequest, sociallogin: SocialLogin) -> None:
        """Link a new identity to the user with its verified email address.

        Create that user if the address has a pending invitation or sign-up is open.
        """
        if sociallogin.is_existing or sociallogin.state.get("process") == "connect":
            return
        email = next(
            (address.email.lower() for address in sociallogin.email_addresses if address.verified),
            None,
        )
        if email is None:
            raise _build_login_error(
                request, "The identity provider has not verified your email address."
            )
        # Not `iexact`: uppercasing makes an address with a dotless i equal another user's.
        user = User.objects.filter(email=email).first()
        if user is None:
            if not (
                settings.SIGNUP_OPEN or Invitation.objects.filter_pending().filter(email=email)
            ):
                raise _build_login_error(
                    request, f"No account exists for {email}. Ask for an invitation."
                )
            name = sociallogin.account.get_provider_account().get_user_data().get("name")
            user = User.objects.create_user(email, name=truncate_text(str(name or ""), 200))
        confirm_email(user)
        sociallogin.connect(request, user)

    def get_connect_redirect_url(self, request: HttpRequest, socialaccount: Any) -> str:
        return reverse("account")


def _build_login_error(request: HttpRequest, message: str) -> Exception:
    messages.error(request, message)
    error: Exception = ImmediateHttpResponse(redirect("account_login"))
    return error

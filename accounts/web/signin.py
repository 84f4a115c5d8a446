"""Sign-in views that django-allauth lacks, and wrappers that customize its views."""

import time
from typing import Any

from allauth.account import views as allauth_views
from allauth.account.forms import ChangePasswordForm, LoginForm
from allauth.account.utils import perform_login
from allauth.core import context
from allauth.socialaccount.providers.openid_connect import views as provider_views
from django import forms
from django.conf import settings
from django.contrib import messages
from django.contrib.auth import logout
from django.contrib.auth.decorators import login_not_required
from django.contrib.auth.views import redirect_to_login
from django.core.exceptions import PermissionDenied
from django.db import transaction
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_http_methods
from requests import RequestException

from accounts.access import Caller
from accounts.actions.signin import get_signin_link_user, redeem_signin_link, revoke_credentials
from common.errors import ServiceUnavailableError

LINK_SESSION_KEY = "signin_link"
NEW_PASSWORD_SECONDS = 15 * 60


class SignInForm(LoginForm):  # type: ignore[misc]
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.fields["password"].help_text = ""


class PasswordForm(ChangePasswordForm):  # type: ignore[misc]
    """A password change form that omits `oldpassword` shortly after a sign-in by link."""

    revoke_tokens = forms.BooleanField(
        required=False,
        label="Revoke all my API tokens",
        help_text="Choose this if someone else may know your password. "
        "Programs that use your tokens will need new ones.",
    )

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        user_id, used_at = context.request.session.get(LINK_SESSION_KEY, ("", 0))
        if user_id == str(self.user.id) and time.time() - used_at < NEW_PASSWORD_SECONDS:
            del self.fields["oldpassword"]
            field = self.fields["revoke_tokens"]
            field.initial = field.disabled = True
            field.help_text = "A password reset always revokes your API tokens."

    @transaction.atomic
    def save(self) -> None:
        super().save()
        if self.cleaned_data["revoke_tokens"]:
            revoke_credentials(self.user, actor=Caller(self.user).actor)


@login_not_required
@never_cache
@require_http_methods(["GET", "HEAD", "POST"])
def sign_in_with_link(request: HttpRequest, secret: str) -> HttpResponse:
    """Sign in with the link on POST only, because link previews and mail scanners send GETs."""
    is_post = request.method == "POST"
    user = redeem_signin_link(secret) if is_post else get_signin_link_user(secret)
    if user is None:
        if request.user.is_authenticated:
            return redirect("/")
        return render(request, "accounts/link_invalid.html", status=404)
    if not is_post:
        return render(request, "accounts/link_confirm.html", {"link_user": user})
    logout(request)
    request.session[LINK_SESSION_KEY] = (str(user.id), time.time())
    if not user.has_usable_password():
        messages.info(request, "To sign in again without a link, set a password in your account.")
    response: HttpResponse = perform_login(request, user)
    return response


@login_not_required
def sign_in(request: HttpRequest) -> HttpResponse:
    view = allauth_views.LoginView.as_view(extra_context={"signup_open": settings.SIGNUP_OPEN})
    response: HttpResponse = view(request)
    return response


@login_not_required
def reset_password(request: HttpRequest) -> HttpResponse:
    if not settings.HAS_MAIL:
        return render(request, "accounts/email_not_configured.html")
    response: HttpResponse = allauth_views.password_reset(request)
    return response


@login_not_required
def sign_in_to_admin(request: HttpRequest) -> HttpResponse:
    """Replace the admin login form, which has neither two-factor authentication nor throttling."""
    if not request.user.is_authenticated:
        return redirect_to_login(request.GET.get("next", "/admin/"))
    if not request.user.is_staff:
        raise PermissionDenied("Only staff can use the admin.")
    return redirect("/admin/")


@login_not_required
def redirect_to_provider(request: HttpRequest, provider_id: str) -> HttpResponse:
    """Render a page that navigates to the identity provider.

    An HTTP redirect would be blocked: browsers apply CSP `form-action` to redirects after a form.
    """
    response = _call_provider_view(provider_views.login, request, provider_id)
    if response.status_code != 302:
        return response
    return render(request, "accounts/provider_redirect.html", {"url": response["Location"]})


@login_not_required
def handle_provider_callback(request: HttpRequest, provider_id: str) -> HttpResponse:
    return _call_provider_view(provider_views.callback, request, provider_id)


def _call_provider_view(view: Any, request: HttpRequest, provider_id: str) -> HttpResponse:
    try:
        response: HttpResponse = view(request, provider_id)
    except RequestException:
        raise ServiceUnavailableError(
            "The identity provider is unreachable. Try again, or check CORRAL_OIDC_URL."
        ) from None
    return response

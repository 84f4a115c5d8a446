"""The django-allauth URLs that Corral uses. The email change views are deliberately omitted."""

from allauth.account import views as account
from allauth.socialaccount import views as social
from django.urls import include, path, re_path

from accounts.web import signin

urlpatterns = [
    path("login/", signin.sign_in, name="account_login"),
    path("logout/", account.logout, name="account_logout"),
    path("signup/", account.signup, name="account_signup"),
    path("inactive/", account.account_inactive, name="account_inactive"),
    path("reauthenticate/", account.reauthenticate, name="account_reauthenticate"),
    path("password/change/", account.password_change, name="account_change_password"),
    path("password/set/", account.password_set, name="account_set_password"),
    path("password/reset/", signin.reset_password, name="account_reset_password"),
    path("password/reset/done/", account.password_reset_done, name="account_reset_password_done"),
    path(
        "password/reset/key/done/",
        account.password_reset_from_key_done,
        name="account_reset_password_from_key_done",
    ),
    re_path(
        r"^password/reset/key/(?P<uidb36>[0-9A-Za-z]+)-(?P<key>.+)/$",
        account.password_reset_from_key,
        name="account_reset_password_from_key",
    ),
    path("2fa/", include("allauth.mfa.urls")),
    path("oidc/", social.connections, name="socialaccount_connections"),
    path("oidc/canceled/", social.login_cancelled, name="socialaccount_login_cancelled"),
    path(
        "oidc/<slug:provider_id>/login/", signin.redirect_to_provider, name="openid_connect_login"
    ),
    path(
        "oidc/<slug:provider_id>/login/callback/",
        signin.handle_provider_callback,
        name="openid_connect_callback",
    ),
]

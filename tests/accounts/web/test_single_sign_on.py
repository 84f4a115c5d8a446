from urllib.parse import urlsplit

import httpx2
import pytest
from allauth.mfa.totp.internal.auth import TOTP
from django.test import Client

from accounts.actions.invitations import create_invitation
from accounts.models import User
from audit.actors import SYSTEM
from audit.models import Entry
from tests.support.authentication import PASSWORD, get_session_user
from tests.support.domain import make_user, update_fields
from tests.support.oidc_provider import OidcProvider
from tests.support.pages import read_text

LOGIN_PATH = "/accounts/oidc/sso/login/"


@pytest.fixture
def provider(settings, db):
    with OidcProvider(settings) as provider:
        yield provider


@pytest.fixture
def sign_in_with_sso(provider):
    def complete_login(client, email, *, verified=True, query="", tamper=lambda url: url):
        provider.claims = {"sub": "7", "email": email, "email_verified": verified, "name": "Editor"}
        redirect_page = client.post(LOGIN_PATH + query)
        callback_url = httpx2.get(redirect_page.context["url"], trust_env=False).headers["Location"]
        return client.get(tamper(callback_url), follow=True)

    return complete_login


def test_verified_email_signs_in_existing_user_and_keeps_password(client, sign_in_with_sso):
    user = make_user(password=PASSWORD)
    assert "Continue with Example ID" in read_text(client.get("/accounts/login/"))
    sign_in_with_sso(client, user.email.upper())
    assert get_session_user(client) == user
    assert get_session_user(client).check_password(PASSWORD)


def test_unverified_email_is_rejected(client, sign_in_with_sso, owner):
    assert "has not verified" in read_text(sign_in_with_sso(client, owner.email, verified=False))
    assert get_session_user(client) is None


def test_homoglyph_email_does_not_match_existing_user(client, sign_in_with_sso):
    User.objects.create_user("editor@mail.example.com")
    homoglyph_email = "editor@ma\N{LATIN SMALL LETTER DOTLESS I}l.example.com"
    assert "No account exists" in read_text(sign_in_with_sso(client, homoglyph_email))
    assert get_session_user(client) is None


def test_new_user_requires_invitation_and_is_redirected_to_it(client, sign_in_with_sso, project):
    assert "Ask for an invitation" in read_text(sign_in_with_sso(client, "new@example.com"))
    assert not User.objects.filter(email="new@example.com").exists()
    link = urlsplit(create_invitation(project, "new@example.com", "editor", actor=SYSTEM)[1]).path
    assert "Accept" in read_text(sign_in_with_sso(client, "new@example.com", query=f"?next={link}"))
    assert get_session_user(client).name == "Editor"


def test_sso_invalidates_password_of_unconfirmed_account(client, sign_in_with_sso):
    user = make_user(password=PASSWORD, email_confirmed=False)
    sign_in_with_sso(client, user.email)
    assert not get_session_user(client).has_usable_password()


def test_sso_does_not_bypass_two_factor_or_deactivation(client, sign_in_with_sso, owner):
    TOTP.activate(owner, "JBSWY3DPEHPK3PXP")
    assert (
        sign_in_with_sso(client, owner.email).request["PATH_INFO"] == "/accounts/2fa/authenticate/"
    )
    update_fields(owner, is_active=False)
    assert "deactivated" in read_text(sign_in_with_sso(client, owner.email))
    assert get_session_user(client) is None


def test_authenticated_user_can_connect_identity_with_any_email(owner_client, sign_in_with_sso):
    sign_in_with_sso(owner_client, "other@example.com", verified=False, query="?process=connect")
    assert "Example ID" in read_text(owner_client.get("/accounts/oidc/"))
    sign_in_with_sso(client := Client(), "other@example.com", verified=False)
    assert get_session_user(client) == owner_client.user
    assert Entry.objects.filter(action="user.provider_connected").exists()


def test_disconnecting_identity_requires_usable_password(owner_client, owner, sign_in_with_sso):
    sign_in_with_sso(owner_client, owner.email, query="?process=connect")
    assert "first set a password" in read_text(owner_client.get("/accounts/oidc/"))

    owner.set_password(PASSWORD)
    owner.save()
    owner_client.force_login(owner)
    identity = owner.socialaccount_set.get()
    assert f'name="account" value="{identity.pk}"' in owner_client.get("/accounts/oidc/").text
    owner_client.post("/accounts/reauthenticate/", {"password": PASSWORD})
    owner_client.post("/accounts/oidc/", {"account": identity.pk})
    assert "Connect Example ID" in read_text(owner_client.get("/accounts/oidc/"))


@pytest.mark.parametrize("part", ["state=", "code="])
def test_tampered_callback_returns_401(client, sign_in_with_sso, owner, part):
    response = sign_in_with_sso(
        client, owner.email, tamper=lambda url: url.replace(part, f"{part}x")
    )
    assert (response.status_code, get_session_user(client)) == (401, None)


def test_unreachable_provider_shows_error(client, provider):
    provider.__exit__()
    assert "is unreachable" in read_text(client.post(LOGIN_PATH, follow=True))

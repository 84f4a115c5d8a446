import re
from datetime import timedelta
from urllib.parse import urlsplit

import pytest
import time_machine
from allauth.mfa.models import Authenticator
from allauth.mfa.totp.internal.auth import TOTP, format_hotp_value, hotp_value
from django.core.management import call_command
from django.test import Client
from django.utils import timezone

from accounts.actions.signin import create_signin_link
from accounts.models import User
from audit.models import Entry
from tests.support.authentication import (
    PASSWORD,
    complete_password_reset,
    get_session_user,
    post_login,
)
from tests.support.domain import make_user, update_fields
from tests.support.pages import read_text, sign_in

SECRET = "JBSWY3DPEHPK3PXPJBSWY3DPEHPK3PXP"


@pytest.fixture
def user(owner, project):
    owner.set_password(PASSWORD)
    owner.save()
    return owner


def create_link_path(user):
    return urlsplit(create_signin_link(user)).path


def generate_totp_code(secret):
    return format_hotp_value(hotp_value(secret, int(timezone.now().timestamp()) // 30))


def test_link_is_consumed_once_and_only_by_post(client, owner, project):
    link, preview = create_link_path(owner), Client(enforce_csrf_checks=True)
    assert preview.head(link).status_code == 200
    assert owner.email in read_text(preview.get(link))
    assert preview.post(link).status_code == 403
    assert get_session_user(preview) is None

    assert "set a password" in read_text(client.post(link, follow=True))
    assert get_session_user(client) == owner
    assert client.get(link).url == "/"
    assert "no longer valid" in read_text(Client().get(link), 404)
    assert "no longer valid" in read_text(Client().post(link), 404)


def test_link_replaces_current_session_user(viewer_client, owner):
    viewer_client.post(create_link_path(owner))
    assert get_session_user(viewer_client) == owner


def test_user_without_password_can_set_one_and_sign_in(owner_client, owner, project):
    assert "Set a password" in read_text(owner_client.get("/accounts/"))
    owner_client.post("/accounts/password/set/", {"password1": PASSWORD, "password2": PASSWORD})
    client = Client()
    assert post_login(client, f" {owner.email.upper()} ").url == "/"
    assert get_session_user(client) == owner
    assert Entry.objects.get(action="user.password_set").actor_id == owner.id


def test_default_owner_email_can_sign_in(client, db):
    user = User.objects.create_user("owner@localhost", PASSWORD)
    post_login(client, user.email)
    assert get_session_user(client) == user


def test_old_password_is_optional_only_after_recent_link_signin(client, user):
    password_fields = {"password1": "another long one", "password2": "another long one"}
    client.post(create_link_path(user))
    with time_machine.travel(timezone.now() + timedelta(minutes=16)):
        assert "required" in read_text(client.post("/accounts/password/change/", password_fields))
    assert client.post("/accounts/password/change/", password_fields).url == "/accounts/"
    assert User.objects.get(id=user.id).check_password("another long one")


@pytest.mark.parametrize("text", ["a\x00b@example.com", "x" * 5000, "", "é@example.com"])
def test_malformed_email_redisplays_form(client, db, text):
    assert "Sign in" in read_text(post_login(client, text, text))


def test_account_is_throttled_across_ip_addresses(client, user):
    for number in range(5):
        post_login(client, user.email, "wrong", REMOTE_ADDR=f"192.0.2.{number}")
    assert "Too many" in read_text(post_login(client, user.email))
    assert get_session_user(client) is None


@pytest.mark.parametrize(("proxy_count", "is_authenticated"), [(1, True), (0, False), (3, False)])
def test_forwarded_ip_is_used_according_to_trusted_proxy_count(
    client, user, settings, proxy_count, is_authenticated
):
    settings.ALLAUTH_TRUSTED_PROXY_COUNT = proxy_count
    for number in range(10):
        forwarded = f"198.51.100.{number}, 192.0.2.1"
        post_login(client, f"{number}@example.com", HTTP_X_FORWARDED_FOR=forwarded)
    response = post_login(client, user.email, HTTP_X_FORWARDED_FOR="198.51.100.99, 192.0.2.1")
    assert "Too many" in read_text(response)
    post_login(client, user.email, HTTP_X_FORWARDED_FOR="192.0.2.2")
    assert (get_session_user(client) == user) is is_authenticated


def test_signup_requires_signup_open_setting(client, db, settings):
    form = {"email": "New@example.com", "password1": PASSWORD}
    assert "By invitation only" in read_text(client.post("/accounts/signup/", form))
    settings.SIGNUP_OPEN = True
    assert client.post("/accounts/signup/", form, follow=True).status_code == 200
    user = get_session_user(client)
    assert (user.email, user.email_confirmed) == ("new@example.com", False)
    assert "already" in read_text(Client().post("/accounts/signup/", form))


def test_password_reset_email_links_to_public_url(client, user, settings, mailoutbox):
    settings.HAS_MAIL = True
    redirect_urls = {
        client.post("/accounts/password/reset/", {"email": email}).url
        for email in (user.email, "nobody@example.com")
    }
    assert len(redirect_urls) == len(mailoutbox) == 1
    assert f"{settings.PUBLIC_URL}/accounts/" in mailoutbox[0].body
    complete_password_reset(client, mailoutbox[0], "another long one")
    post_login(client, user.email, "another long one")
    assert get_session_user(client) == user
    assert Entry.objects.filter(action="user.password_reset").exists()


def test_reset_page_suggests_signin_link_without_mail(client, db):
    assert "corral signin-link" in read_text(client.get("/accounts/password/reset/"))


def test_two_factor_setup_needs_no_password_and_encrypts_secret(
    owner_client, django_capture_on_commit_callbacks
):
    page = owner_client.get("/accounts/2fa/totp/activate/")
    secret = page.context["form"].secret
    with django_capture_on_commit_callbacks(execute=True):
        owner_client.post("/accounts/2fa/totp/activate/", {"code": generate_totp_code(secret)})
    assert secret not in str(Authenticator.objects.get(type="totp").data)
    assert Entry.objects.filter(action="user.two_factor_added").exists()


def test_disabling_two_factor_requires_reauthentication(user):
    TOTP.activate(user, SECRET)
    assert "reauthenticate" in sign_in(user).post("/accounts/2fa/totp/deactivate/").url
    assert Authenticator.objects.exists()


@pytest.mark.parametrize("method", ["password", "link"])
def test_every_signin_method_requires_second_factor(client, user, method):
    TOTP.activate(user, SECRET)
    response = (
        client.post(create_link_path(user)) if method == "link" else post_login(client, user.email)
    )
    assert response.url == "/accounts/2fa/authenticate/"
    client.post(response.url, {"code": "nonsense"})
    assert get_session_user(client) is None
    client.post(response.url, {"code": generate_totp_code(SECRET)})
    assert get_session_user(client) == user


def test_admin_login_redirects_to_account_login(client, user):
    TOTP.activate(update_fields(user, is_staff=True), SECRET)
    response = client.post("/admin/login/", {"username": user.email, "password": PASSWORD})
    assert (response.url, get_session_user(client)) == ("/accounts/login/?next=/admin/", None)
    assert re.match("/accounts/login/", client.get("/admin/", follow=True).request["PATH_INFO"])
    assert sign_in(make_user()).get("/admin/login/").status_code == 403


def test_remove_two_factor_command_disables_second_factor(client, user):
    TOTP.activate(user, SECRET)
    call_command("remove_two_factor", user.email)
    post_login(client, user.email)
    assert get_session_user(client) == user
    assert Entry.objects.filter(action="user.two_factor_removed").exists()


def test_redis_outage_blocks_password_signin_but_not_link_signin(client, user, settings):
    unreachable_url = f"unix://{settings.DATA_DIR}/no-such.sock"
    settings.CACHES = {"default": settings.CACHES["default"] | {"LOCATION": unreachable_url}}
    page = post_login(client, user.email, follow=True)
    assert "Redis is unavailable" in read_text(page)
    assert get_session_user(client) is None
    client.post(create_link_path(user))
    assert get_session_user(client) == user


@pytest.mark.parametrize(
    "path",
    [
        "inactive/",
        "oidc/canceled/",
        "password/reset/key/done/",
        "password/reset/key/0-wrong/",
    ],
)
def test_terminal_signin_page_links_to_account_page(client, db, path):
    assert re.search('class="button[^>]*href="/accounts/', client.get(f"/accounts/{path}").text)

"""The effect of a password change on API tokens and unused sign-in links."""

from urllib.parse import urlsplit

import pytest
from django.core.management import call_command
from django.test import Client

from accounts.actions.signin import create_signin_link
from accounts.actions.staff import create_staff_token
from accounts.actions.tokens import authenticate_token
from audit.actors import SYSTEM
from audit.models import Entry
from tests.support.authentication import PASSWORD, complete_password_reset, extract_link_path
from tests.support.domain import make_token, make_user
from tests.support.pages import read_text, sign_in

CHANGE_PATH = "/accounts/password/change/"
NEW_PASSWORD = "another long password"
NEW_FIELDS = {"password1": NEW_PASSWORD, "password2": NEW_PASSWORD}


@pytest.fixture
def user(owner, project):
    owner.set_password(PASSWORD)
    owner.save()
    return owner


@pytest.mark.parametrize("method", ["mail", "link", "command"])
def test_reset_revokes_all_tokens_and_links_of_that_user(
    client, user, method, settings, mailoutbox, monkeypatch
):
    tokens = [make_token(user), create_staff_token(user, "Staff", actor=SYSTEM)[1]]
    other_token, unused_link = make_token(make_user()), urlsplit(create_signin_link(user)).path

    if method == "mail":
        settings.HAS_MAIL = True
        client.post("/accounts/password/reset/", {"email": user.email})
        Client().get(extract_link_path(mailoutbox[0]), follow=True)  # A link preview.
        assert all(map(authenticate_token, tokens))
        complete_password_reset(client, mailoutbox[0], NEW_PASSWORD)
    elif method == "link":
        client.post(urlsplit(create_signin_link(user)).path)
        assert all(map(authenticate_token, tokens))
        client.post(CHANGE_PATH, NEW_FIELDS)
    else:
        monkeypatch.setattr("getpass.getpass", lambda prompt: NEW_PASSWORD)
        call_command("changepassword", user.email)

    user.refresh_from_db()
    assert user.check_password(NEW_PASSWORD)
    assert not any(map(authenticate_token, tokens))
    assert authenticate_token(other_token)
    assert Client().post(unused_link).status_code == 404
    assert Entry.objects.filter(action="token.revoked").count() == 2


@pytest.mark.parametrize("revoke", [True, False])
def test_voluntary_change_offers_to_revoke_tokens(user, revoke):
    client, token = sign_in(user), make_token(user)
    assert "Revoke all my API tokens" in read_text(client.get(CHANGE_PATH))
    fields = NEW_FIELDS | ({"revoke_tokens": "on"} if revoke else {})

    client.post(CHANGE_PATH, fields | {"oldpassword": "incorrect"})
    assert authenticate_token(token)
    assert client.post(CHANGE_PATH, fields | {"oldpassword": PASSWORD}).url == "/accounts/"

    assert (authenticate_token(token) is None) == revoke


def test_first_password_keeps_tokens(client, owner, project):
    token = make_token(owner)
    client.post(urlsplit(create_signin_link(owner)).path)

    assert client.post("/accounts/password/set/", NEW_FIELDS).url == "/accounts/"
    assert authenticate_token(token)

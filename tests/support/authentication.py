"""Helpers that sign in and reset passwords through the account pages."""

import re

from accounts.models import User

PASSWORD = "a long enough password"


def get_session_user(client):
    return User.objects.filter(id=client.session.get("_auth_user_id")).first()


def post_login(client, email, password=PASSWORD, **meta):
    return client.post("/accounts/login/", {"login": email, "password": password}, **meta)


def extract_link_path(message):
    """Return the path of the first link in the email `message`."""
    return re.search(r"https?://[^/]+(\S+)", message.body)[1]


def complete_password_reset(client, message, password):
    form_url = client.get(extract_link_path(message)).url
    return client.post(form_url, {"password1": password, "password2": password})

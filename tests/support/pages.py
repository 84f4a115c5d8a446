"""Helpers for testing pages without a browser: signed-in clients and text extraction."""

import html
import re

import pytest
from django.db import connection
from django.test import Client
from django.test.utils import CaptureQueriesContext
from django.utils.html import strip_tags

from tests.support.domain import make_project, make_user


def sign_in(user):
    """Return a test client that is signed in as `user`, with `client.user` set."""
    client = Client()
    client.force_login(user)
    client.user = user
    return client


def read_text(response, status=200):
    """Return the text of `response` without tags, HTML entities or repeated whitespace."""
    assert response.status_code == status
    text = strip_tags(re.sub(r"<(?=(?:td|th|dd|div|strong)\b)", " <", response.text))
    return " ".join(html.unescape(text).split())


def count_queries(client, url):
    with CaptureQueriesContext(connection) as queries:
        assert client.get(url).status_code == 200
    return len(queries)


@pytest.fixture
def owner_client(owner, project):
    return sign_in(owner)


@pytest.fixture
def approver_client(make_member):
    return sign_in(make_member("approver"))


@pytest.fixture
def editor_client(make_member):
    return sign_in(make_member("editor"))


@pytest.fixture
def viewer_client(make_member):
    return sign_in(make_member("viewer"))


@pytest.fixture
def outsider_client(db):
    """Return a client that is signed in as the owner of another organization."""
    outsider = make_user("outsider")
    make_project(outsider)
    return sign_in(outsider)

"""Authorization of every route for every role. To add a route, add a line to table.txt."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from uuid import uuid4

import pytest
from allauth.mfa.recovery_codes.internal.auth import RecoveryCodes
from allauth.mfa.totp.internal.auth import TOTP
from django.core.files.uploadedfile import SimpleUploadedFile
from django.db import connection, transaction
from django.test import Client
from django.urls import get_resolver, resolve

from accounts.actions.members import set_role
from accounts.models import Token
from audit.actors import SYSTEM
from tests.routes.resources import (
    APPROVER_ONLY_RESOURCES,
    ORGANIZATION_MARKER,
    OWNER_ONLY_RESOURCES,
    PROJECT_MARKER,
    RUNTIME_RESOURCES,
    create_resources,
)
from tests.support.domain import make_project, make_token, make_user, update_fields
from tests.support.oidc_provider import OidcProvider

LEVELS = ["anyone", "user", "member", "viewer", "editor", "approver", "owner", "staff"]
LEVEL_BY_ROLE = {"anonymous": "anyone", "outsider": "user", "staff": "user", "unscoped": "user"}
WRITE_SQL_PATTERN = re.compile(r'(?:INSERT INTO|UPDATE|DELETE FROM) "?(\w+)')
IGNORED_WRITE_PATTERN = re.compile('"django_session"|SET "last_used_at"')


@dataclass
class RouteRule:
    path: str
    read: str
    write: str
    body: str = "{}"

    @property
    def match(self):
        return resolve(re.sub(r"\{\w+\}", str(uuid4()), self.path).partition("?")[0])

    def list_method_rules(self):
        """Return `(method, rule)` pairs. A page view accepts any method, so it has GET and POST."""
        view = self.match.func
        methods = ["get", "post"]
        if hasattr(view, "cls"):
            view_methods = getattr(view, "actions", None) or dir(view.cls)
            methods = [
                name for name in ("get", "post", "put", "patch", "delete") if name in view_methods
            ]
        return [(method, self.read if method == "get" else self.write) for method in methods]


TABLE_TEXT = Path(__file__).with_name("table.txt").read_text()
ROUTE_RULES = [
    RouteRule(*line.split(None, 3)) for line in TABLE_TEXT.splitlines() if line.startswith("/")
]


def list_routes(patterns=None, prefix=""):
    for pattern in patterns or get_resolver().url_patterns:
        route = prefix + str(pattern.pattern).removeprefix("^")
        if hasattr(pattern, "url_patterns"):
            yield from list_routes(pattern.url_patterns, route) if pattern.url_patterns else ()
        else:
            yield route


class RoleClient:
    """A client with a session and a token for one role. Each request's writes are rolled back."""

    def __init__(self, role, user, resource_ids):
        self.role, self.resource_ids = role, resource_ids
        self.level = LEVELS.index(LEVEL_BY_ROLE.get(role, role))
        self.pages, self.api = Client(), Client()
        if user:
            self.pages.force_login(user)
            self.api = Client(headers={"Authorization": f"Bearer {make_token(user)}"})
        self.session = self.pages.cookies.output(attrs=[], header="").strip()

    def substitute_ids(self, text):
        return re.sub(r"\{(\w+)\}", lambda name: self.resource_ids[name[1]], text)

    def send_request(self, method, path, body="{}"):
        """Send a request, and return the response, its text and the tables that it wrote to."""
        data, written_tables = {} if method == "get" else json.loads(body), set()
        client, options = self.api if path.startswith("/api/") else self.pages, {}
        if data.get("file"):
            data["file"] = SimpleUploadedFile("notes.txt", b"x")
        elif client is self.api and method != "get":
            options = {"content_type": "application/json"}

        def record_write(execute, sql, *args):
            if (
                write := WRITE_SQL_PATTERN.match(sql.lstrip())
            ) and not IGNORED_WRITE_PATTERN.search(sql):
                written_tables.add(write[1])
            return execute(sql, *args)

        self.pages.cookies.clear()
        self.pages.cookies.load(self.session)
        with transaction.atomic(), connection.execute_wrapper(record_write):
            response = getattr(client, method)(path, data, **options)
            content = response.getvalue() if not getattr(response, "is_async", False) else b""
            transaction.set_rollback(True)
        return response, content.decode(errors="replace"), written_tables

    def list_violations(self, route_rule, method, rule):
        request_parts = self.substitute_ids(route_rule.path), self.substitute_ids(route_rule.body)
        response, text, written_tables = self.send_request(method, *request_parts)
        status, minimum_role = response.status_code, rule.lstrip("~")
        is_login_redirect = response.get("Location", "").startswith("/accounts/login/")
        is_allowed = rule != "-" and self.level >= LEVELS.index(minimum_role)

        if status >= 500 and route_rule.path != "/readyz":
            yield f"returns server error {status}"
        if written_tables and (not is_allowed or method == "get"):
            yield f"writes to {sorted(written_tables)}"
        if leaked_names := [
            name
            for name, value in self.list_forbidden_values()
            if value in text and value not in str(request_parts)
        ]:
            yield f"leaks {leaked_names}"

        if rule == "-":
            if hasattr(route_rule.match.func, "cls"):
                yield "has no rule in table.txt"
        elif is_allowed:
            if self.role == "unscoped" or minimum_role == "anyone":
                return
            if status in (401, 403, 404, 405) or is_login_redirect:
                yield f"is denied with {status}"
            elif method == "get" and status >= 400:
                yield f"fails with {status}"
            elif method != "get" and route_rule.body != "{}" and not written_tables:
                yield f"has no effect, with {status}"
        elif self.role == "anonymous":
            if not (status == 401 or is_login_redirect):
                yield f"does not require authentication, with {status}"
        elif not rule.startswith("~"):
            is_non_member = self.role in ("outsider", "staff") and minimum_role != "staff"
            denial_statuses = (404,) if is_non_member else (401, 403, 404)
            if status not in denial_statuses and not (
                self.role == "unscoped" and is_public(route_rule, method)
            ):
                yield f"returns {status}"

    def list_forbidden_values(self):
        """Yield (name, value) for each value that no response to this client may contain."""
        names = {name for name in self.resource_ids if not name.endswith(("_secret", "_url"))}
        if self.role == "unscoped":
            names -= {"organization", "project"}
        elif self.role == "member":
            yield "the project's text", PROJECT_MARKER
            names -= {"organization", "member"}
        elif self.level < LEVELS.index("member"):
            yield from [
                ("the project's text", PROJECT_MARKER),
                ("the organization's text", ORGANIZATION_MARKER),
            ]
        else:
            names = OWNER_ONLY_RESOURCES * (self.level < LEVELS.index("owner"))
            names += APPROVER_ONLY_RESOURCES * (self.level < LEVELS.index("approver"))
        yield from ((name, self.resource_ids[name]) for name in names)


def is_public(route_rule, method):
    """Return True if any token may call `method` on this route, regardless of its scopes."""
    public_paths = ("/api/v1/organizations/{organization}/", "/api/v1/projects/{project}/")
    return method == "get" and route_rule.path in public_paths


@pytest.fixture
def make_role_client(project, owner, make_agent, settings):
    def make_role_client(role):
        user = {"owner": owner, "unscoped": owner, "anonymous": None}.get(role, make_user(role))
        if role in ("outsider", "staff"):
            make_project(
                update_fields(user, is_staff=role == "staff", is_superuser=role == "staff")
            )
        elif user and user != owner:
            set_role(project.organization, user, "member", actor=SYSTEM)
            if role != "member":
                set_role(project, user, role, actor=SYSTEM)
        if user:
            TOTP.activate(user, "JBSWY3DPEHPK3PXP")
            RecoveryCodes.activate(user)
        client = RoleClient(role, user, create_resources(project, owner, make_agent, provider.url))
        if role == "unscoped":
            Token.objects.update(scopes=[])
        return client

    with OidcProvider(settings) as provider:
        yield make_role_client


def test_route_table_covers_every_route():
    unknown = set(list_routes()) - {route_rule.match.route for route_rule in ROUTE_RULES}
    assert [
        route for route in sorted(unknown) if not route.startswith("admin/") and route != "api/"
    ] == []


@pytest.mark.parametrize(
    "role", ["owner", "approver", "editor", "viewer", "member", *LEVEL_BY_ROLE]
)
def test_every_route_allows_only_expected_roles(make_role_client, role):
    """Staff are non-members. The "unscoped" role is the owner, using a token with no scopes."""
    client = make_role_client(role)
    violations = [
        f"{method.upper()} {route_rule.path} {violation}"
        for route_rule in ROUTE_RULES
        if role != "unscoped" or route_rule.path.startswith("/api/")
        if role != "staff" or route_rule.read != "staff"
        for method, rule in route_rule.list_method_rules()
        if rule != "-" or role == "owner"
        if rule != "anyone" or role in ("owner", "anonymous")
        if role not in ("staff", "member") or method == "get"
        for violation in client.list_violations(route_rule, method, rule)
    ]
    if role not in ("staff", "unscoped", "member"):
        violations += list_accessible_admin_pages(client)
    assert not violations, "\n".join(violations)


def list_accessible_admin_pages(client):
    for route in filter(lambda route: route.startswith("admin/"), list_routes()):
        path = "/" + re.sub(r"\(\?P<.*?\)|<.*?>", client.resource_ids["run"], route).rstrip("$")
        response, _, written_tables = client.send_request(
            "post" if client.role == "owner" else "get", path
        )
        is_login_redirect = re.match("/admin/login/|/accounts/login/", response.get("Location", ""))
        if written_tables or not (is_login_redirect or response.status_code in (403, 404)):
            yield f"{path} returns {response.status_code}"


def test_agent_routes_return_404_when_runtime_is_disabled(make_role_client, organization):
    client = make_role_client("owner")
    update_fields(organization, runtime_enabled=False)
    reachable_routes = [
        f"{method.upper()} {route_rule.path}"
        for route_rule in ROUTE_RULES
        if any(f"{{{name}}}" in route_rule.path for name in RUNTIME_RESOURCES)
        for method, rule in route_rule.list_method_rules()
        if rule not in ("-", "staff", "anyone")
        if client.send_request(method, client.substitute_ids(route_rule.path))[0].status_code != 404
    ]
    assert reachable_routes == []

"""Every API route rejects query parameters and body fields that it does not declare."""

import json

import pytest
from django.db import transaction

from accounts.actions.staff import create_staff_token
from audit.actors import SYSTEM
from tests.routes.resources import create_resources
from tests.routes.test_routes import ROUTE_RULES, RoleClient
from tests.support.api import read_problem
from tests.support.domain import update_fields

API_ROUTE_RULES = [
    route_rule for route_rule in ROUTE_RULES if route_rule.path.startswith("/api/v1/")
]
ARBITRARY_BODY_ROUTES = ["webhook-receive-delivery"]


@pytest.mark.parametrize("location", ["query", "body"])
def test_every_route_rejects_unknown_input_by_name(location, project, owner, make_agent):
    with transaction.atomic():
        resource_ids = create_resources(project, owner, make_agent, "http://127.0.0.1")
    member, staff = (
        RoleClient("owner", owner, resource_ids),
        RoleClient("owner", owner, resource_ids),
    )
    _, secret = create_staff_token(update_fields(owner, is_staff=True), "Staff", actor=SYSTEM)
    staff.api.defaults["HTTP_AUTHORIZATION"] = f"Bearer {secret}"

    failures = []
    for route_rule in API_ROUTE_RULES:
        client = staff if "/staff/" in route_rule.path else member
        for method, _ in route_rule.list_method_rules():
            path, body = (
                client.substitute_ids(route_rule.path),
                json.loads(client.substitute_ids(route_rule.body)),
            )
            if location == "query":
                path += f"{'&' if '?' in path else '?'}unknown=1"
            elif route_rule.match.url_name in ARBITRARY_BODY_ROUTES and method == "post":
                continue
            else:
                body["unknown"] = 3
            if location == "body" and method == "get":
                response = client.api.generic("GET", path, json.dumps(body), "application/json")
                written_tables = set()
            else:
                response, _, written_tables = client.send_request(method, path, json.dumps(body))
            if (
                response.status_code != 400
                or "unknown" not in response.json()["errors"]
                or written_tables
            ):
                failures.append(
                    f"{method} {route_rule.path}: {response.status_code} {written_tables}"
                )

    assert len(API_ROUTE_RULES) > 80
    assert not failures, "\n".join(failures)


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("runs/?statsu=failed", "Did you mean status?"),
        ("runs/?status=failed&status=halted", "appears 2 times"),
        ("runs/{run}/?status=failed", "This endpoint takes none."),
        ("runs/{run}/steps/?agent=x", "This endpoint takes cursor, limit."),
        ("runs/?=1", "no such query parameter"),
    ],
)
def test_query_parameter_error_suggests_correction(api, agent, submit_job, path, expected):
    response = api.get(path.format(run=submit_job(agent).id))
    assert expected in read_problem(response, 400)["detail"]


@pytest.mark.parametrize(
    ("body", "status"),
    [(b"", 200), (b"{}", 200), (b"null", 200), (b"[1]", 400), (b"0", 400), (b"force=1", 400)],
)
def test_bodyless_action_accepts_only_empty_body(api, agent, body, status):
    assert api.post(f"agents/{agent.id}/archive/", body).status_code == status
    agent.refresh_from_db()
    assert bool(agent.archived_at) == (status == 200)


def test_every_list_declares_limit_and_cursor(client, db):
    schema = client.get("/api/schema/", headers={"Accept": "application/json"}).json()
    list_parameters = {
        path: {parameter["name"] for parameter in operations["get"].get("parameters", [])}
        for path, operations in schema["paths"].items()
        if "Paginated" in str(operations.get("get"))
    }
    assert "/api/v1/runs/{id}/steps/" in list_parameters
    assert [path for path, names in list_parameters.items() if {"limit", "cursor"} - names] == []


def test_unsupported_method_is_reported_before_unknown_input(api):
    read_problem(api.delete("runs/?unknown=1"), 405)


def test_short_lists_support_limit_and_cursor(api, project):
    path = f"projects/{project.id}/tools/"
    assert len(api.get(f"{path}?limit=3").json()["results"]) == 3
    assert api.list(f"{path}?limit=3") == api.get(path).json()["results"]
    read_problem(api.get(f"{path}?cursor=x"), 400)

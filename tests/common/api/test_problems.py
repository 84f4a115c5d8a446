from uuid import uuid4

import pytest
from django.utils import timezone

from accounts.models import Token
from tests.support.api import read_problem
from tests.support.domain import update_fields


@pytest.mark.parametrize(
    "header", [None, "", "Bearer", "Bearer corral_wrong", "Basic YTpi", "Bearer é"]
)
def test_request_without_valid_token_returns_401(header, client, db):
    response = client.get(
        "/api/v1/agents/", headers={} if header is None else {"Authorization": header}
    )

    read_problem(response, 401)
    assert response.headers["WWW-Authenticate"] == "Bearer"


def test_session_cookie_does_not_authenticate(client, owner, project):
    client.force_login(owner)

    read_problem(client.get("/api/v1/agents/"), 401)


@pytest.mark.parametrize("field", ["revoked_at", "expires_at"])
def test_revoked_or_expired_token_returns_401(field, api):
    assert api.get("agents/").status_code == 200

    Token.objects.update(**{field: timezone.now()})

    read_problem(api.get("agents/"), 401)


def test_token_of_deactivated_user_returns_401(api, owner):
    update_fields(owner, is_active=False)

    read_problem(api.get("agents/"), 401)


@pytest.mark.parametrize(
    "path", ["/api/", "/api/v2/agents/", "agents/7/", "agents/%00/", "nothing/"]
)
def test_unknown_path_returns_problem_document(path, api):
    read_problem(api.get(path), 404)
    read_problem(api.post(path, {}), 404)


def test_missing_trailing_slash_is_reported(api):
    assert "slash" in read_problem(api.post("agents", {}), 404)["detail"]


def test_unsupported_method_returns_405_with_allow_header(api):
    response = api.delete("agents/")

    read_problem(response, 405)
    assert "POST" in response.headers["Allow"]


def test_unknown_host_returns_problem_document(api):
    read_problem(api.get("agents/", headers={"Host": "elsewhere.example"}), 400)


@pytest.mark.parametrize(
    ("body", "expected_message"),
    [
        (b'{"input": ', "not valid JSON"),
        (b'{"input": "\xff"}', "not valid JSON"),
        (b'{"input": NaN}', "finite"),
        (b'{"input": 1e999}', "finite"),
        (b'{"input": %s}' % (b"9" * 5000), "not valid JSON"),
        (b'{"input": %s}' % (b"[" * 103 + b"]" * 103), "input: The value is nested more than 100"),
        (b"[" * 200 + b"]" * 200, "nested more than 100"),
        (b"[" * 100_000, "nested more than 100"),
        (b'{"input": [%s[]]}' % (b"[]," * 2_000_000), "1,000,000 JSON nodes"),
        (b'{"input": "%s"}' % (b"x" * 2**20), "input: The value is larger than the limit"),
        (b"null", "JSON object"),
        (b"[]", "Expected a dictionary"),
        (b'{"inptu": 1}', "inptu: There is no such field. Did you mean input?"),
        (b'{"\\ud800": 1}', "no such field"),
        (b'{"subject": "a\\u0000"}', "subject: Null characters"),
        (b'{"subject": "\\ud800"}', "subject: Surrogate"),
    ],
    ids=range(16),
)
def test_invalid_body_returns_400_with_cause(body, expected_message, api, agent):
    assert (
        expected_message in read_problem(api.post(f"agents/{agent.id}/runs/", body), 400)["detail"]
    )
    assert not agent.decisions.exists()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_body_encoding_is_detected(encoding, api, agent):
    response = api.post(f"agents/{agent.id}/runs/", '{"input":\r\n"café"}'.encode(encoding))

    assert response.json()["input"] == "café"


def test_oversized_body_returns_413(api, settings):
    settings.DATA_UPLOAD_MAX_MEMORY_SIZE = 2**20

    read_problem(api.post("agents/", b" " * (2**20 + 1)), 413)


def test_form_content_type_returns_415_naming_json(api):
    response = api.post("agents/", b"name=x", content_type="application/x-www-form-urlencoded")

    assert "application/json" in read_problem(response, 415)["detail"]


@pytest.mark.parametrize(
    "query",
    [
        "status=done",
        "agent=7",
        "since=yesterday",
        "limit=0",
        "limit=201",
        "cursor=x",
        "trigger=%00",
    ],
)
def test_invalid_filter_returns_parameter_error(query, api):
    assert list(read_problem(api.get(f"runs/?{query}"), 400)["errors"]) == [query.split("=")[0]]


def test_timestamp_accepts_any_utc_offset_within_datetime_range(api):
    assert api.list("runs/?since=2027-01-04T12:00-18:35") == []
    assert api.list(f"runs/?cursor=2027-01-04T12:00-18:35~{uuid4()}") == []
    assert "before" in read_problem(api.get("runs/?before=9999-12-31T23:00-05:00"), 400)["errors"]


def test_boolean_filter_accepts_only_true_or_false(api):
    assert list(read_problem(api.get("agents/?enabled=maybe"), 400)["errors"]) == ["enabled"]


def test_rate_limit_returns_429_per_user(api, make_api_client, make_member, settings):
    settings.API_RATE = 3
    statuses = [api.get("agents/").status_code for _ in range(3)]

    response = api.get("agents/")

    assert statuses == [200] * 3
    read_problem(response, 429)
    assert 1 <= int(response.headers["Retry-After"]) <= 60
    assert make_api_client(make_member("viewer")).get("agents/").status_code == 200


def test_without_redis_runs_can_be_read_and_canceled_but_not_started(
    services, api, agent, submit_job
):
    run = submit_job(agent)
    services.redis.kill()

    assert [row["id"] for row in api.list("runs/")] == [str(run.id)]
    assert api.post(f"runs/{run.id}/cancel/").json()["status"] == "canceled"
    assert "Redis" in read_problem(api.post(f"agents/{agent.id}/runs/"), 503)["detail"]

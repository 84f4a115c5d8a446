from decimal import Decimal
from uuid import uuid4

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from accounts.access import build_staff_actor
from agents.controls.pauses import pause_spend
from audit.models import Entry
from billing.invoices import close_invoices
from billing.models import Account
from tests.support.api import read_problem
from tests.support.billing import (
    freeze_time,
    make_plan,
    make_reservation,
    make_subscribed_project,
    read_csv,
    record_run_usage,
    settle_call,
)
from tests.support.domain import make_project, make_user, update_fields


@pytest.fixture
def url(organization):
    return f"organizations/{organization.id}/spend/"


def get_values(body, *names):
    return tuple(body[name] for name in names)


@pytest.mark.parametrize(
    ("included", "overage", "quota", "remaining", "remaining_quota"),
    [
        (None, None, None, None, None),
        (None, None, 5000, 3800, 3800),
        (2000, None, None, 800, 800),
        (1000, Decimal(1), None, 0, None),
        (2000, Decimal(1), 5000, 800, 3800),
        (2000, Decimal(1), 1500, 300, 300),
    ],
)
def test_spend_reports_remaining_tokens_and_quota(
    included, overage, quota, remaining, remaining_quota, api, url, plan, account, project
):
    update_fields(plan, included_tokens=included, overage_rate=overage)
    update_fields(account, monthly_token_quota=quota)
    record_run_usage(project, 1000, 200)

    body = api.get(url).json()

    assert get_values(body, "plan", "included_tokens", "used_tokens") == ("Team", included, 1200)
    assert get_values(body, "remaining_tokens", "remaining_quota") == (remaining, remaining_quota)
    assert get_values(body, "credits", "paused", "pause_reason") == ("0.600000", False, "")


def test_patch_updates_only_given_ceilings_and_null_resets_to_plan_limit(api, url, plan):
    api.patch(url, {"max_tokens": 500, "monthly_token_quota": 9000})
    body = api.patch(url, {"max_tokens": None, "max_tool_calls": 0}).json()

    assert get_values(body, "monthly_token_quota", "max_tool_calls") == (9000, 0)
    assert get_values(body, "max_tokens", "max_iterations") == (
        plan.max_tokens,
        plan.max_iterations,
    )
    assert body["own_ceilings"]["max_tokens"] is None
    assert body["plan_ceilings"]["max_tool_calls"] == plan.max_tool_calls


@pytest.mark.parametrize(
    "payload",
    [
        {"max_tokens": 2_000_001},
        {"max_tokens": 0},
        {"max_iterations": "many"},
        {"max_tool_calls": -1},
        {"monthly_token_quota": 2**63},
        {"monthly_token_quota": 1.5},
        {"billing_details": "x" * 1001},
        {"billing_details": "\0"},
        {"quota": 5},
    ],
)
def test_invalid_patch_reports_field_and_saves_nothing(payload, api, url):
    response = api.patch(url, {"max_tool_calls": 7, **payload})

    assert list(read_problem(response, 400)["errors"]) == list(payload)
    assert Account.objects.get().max_tool_calls is None


def test_pause_reason_is_reported_until_spend_resumes(api, url, agent):
    assert "reason" in read_problem(api.post(f"{url}pause/", {"reason": " "}), 400)["errors"]

    paused = api.post(f"{url}pause/", {"reason": "Over budget"}).json()
    problem = read_problem(api.post(f"agents/{agent.id}/runs/"), 409)
    resumed = api.post(f"{url}resume/").json()

    assert get_values(paused, "paused", "pause_reason") == (True, "Over budget")
    assert "Over budget" in problem["detail"]
    assert get_values(resumed, "paused", "pause_reason", "paused_at") == (False, "", None)
    assert Entry.objects.get(action="spend.paused").actor_kind == "token"


def test_owner_cannot_resume_staff_pause(api, url, organization):
    pause_spend(organization, reason="Unpaid", actor=build_staff_actor(make_user("staff")))

    assert "Only staff" in read_problem(api.post(f"{url}resume/"), 403)["detail"]
    assert get_values(api.get(url).json(), "paused", "paused_by_staff") == (True, True)


def test_organization_without_plan_returns_409(api, url, account):
    account.delete()

    for response in (api.get(url), api.patch(url, {}), api.post(f"{url}resume/")):
        assert "no plan" in read_problem(response, 409)["detail"]


def test_spend_endpoints_require_owner_role_and_token_scope(
    make_api_client, url, owner, organization
):
    member, outsider = make_user("member"), make_user("outsider")
    organization.members.create(user=member, role="member")
    make_project(outsider)
    callers = [
        (make_api_client(member), 403),
        (make_api_client(owner, ["agent.read"]), 403),
        (make_api_client(outsider), 404),
    ]

    for api, status in callers:
        read_problem(api.get(url), status)
        read_problem(api.get(f"{url}breakdown/"), status)
        read_problem(api.patch(url, {"max_tokens": 5}), status)
        read_problem(api.post(f"{url}pause/", {"reason": "No"}), status)
        read_problem(api.post(f"{url}resume/"), status)
        read_problem(api.get(f"invoices/preview/?organization={organization.id}"), status)


def test_breakdown_groups_by_four_dimensions_and_separates_active_runs(make_api_client, owner):
    project, guest = make_subscribed_project("2026-02-01", make_plan(), owner), make_user("guest")
    with freeze_time("2026-02-03 23:59"):
        record_run_usage(project, 100, seconds=36)
        record_run_usage(project, 5000, agent="Reviewer", agent_id=uuid4(), person=guest)
    with freeze_time("2026-02-28"):
        record_run_usage(project, 200, agent="Renamed")
        settle_call(make_reservation(project, 7))
    url = f"organizations/{project.organization_id}/spend/breakdown/?month="

    body = make_api_client(owner).get(f"{url}2026-02").json()

    def list_tokens(rows, label="name"):
        return [(row[label], row["use"]["tokens"]) for row in rows if row["use"]["tokens"]]

    assert len(body["days"]) == 28
    assert list_tokens(body["days"], "day") == [("2026-02-03", 5100), ("2026-02-28", 207)]
    assert list_tokens(body["agents"]) == [("Reviewer", 5000), ("Renamed", 300)]
    assert list_tokens(body["people"]) == [(guest.email, 5000), (owner.email, 300)]
    assert list_tokens(body["projects"]) == [("Website", 5300)]
    assert list_tokens(body["models"]) == [("compatible:small", 5300)]
    assert (body["total"]["tokens"], body["live"]["tokens"]) == (5307, 7)
    assert "month" in read_problem(make_api_client(owner).get(f"{url}2026-13"), 400)["errors"]


def test_usage_record_includes_cost_breakdown(api, project, owner):
    record = record_run_usage(project, 1000, 200, seconds=1.8)
    record_run_usage(project, 5)

    (body,) = api.list(f"usage/?run={record.run_id}")

    assert get_values(body, "run", "attributed_to") == (str(record.run_id), str(owner.id))
    assert get_values(body, "input_tokens", "cached_tokens", "output_tokens") == (1000, 0, 200)
    assert get_values(body, "sandbox_seconds", "credits", "estimated") == (
        "1.800",
        "0.605000",
        False,
    )
    assert [part["credits"] for part in body["parts"]] == ["0.300000", "0.300000", "0.005000"]
    assert api.get(f"usage/{record.id}/").json() == body


def test_viewer_can_read_run_usage_but_not_usage_history(make_api_client, project, make_member):
    record, viewer = record_run_usage(project, 10), make_api_client(make_member("viewer"))
    outsider = make_api_client(make_user("outsider"))

    assert len(viewer.list(f"usage/?run={record.run_id}")) == 1
    assert viewer.list("usage/") == viewer.list("usage/?run=%20") == []
    assert read_csv(viewer.get("usage/export/")) == []
    assert outsider.list(f"usage/?run={record.run_id}") == []
    read_problem(outsider.get(f"usage/{record.id}/"), 404)


def test_usage_filters_apply_to_list_and_csv_export(api, project):
    agent, guest = uuid4(), make_user("guest")
    record_run_usage(make_project(), 1)
    with freeze_time("2026-05-01"):
        record_run_usage(project, 2)
    record_run_usage(project, 3, agent_id=agent)
    record_run_usage(project, 4, person=guest)
    record_run_usage(project, 5, estimated=True)
    expected = {
        "": [5, 4, 3, 2],
        "before=2026-05-02T00:00:00Z": [2],
        "since=2026-05-02T00:00:00Z": [5, 4, 3],
        f"agent={agent}": [3],
        f"attributed_to={guest.id}": [4],
        "estimated=true": [5],
        "model=other": [],
    }

    for query, tokens in expected.items():
        assert [row["tokens"] for row in api.list(f"usage/?limit=2&{query}")] == tokens
        rows = read_csv(api.get(f"usage/export/?{query}"))
        assert [int(row["input_tokens"]) for row in rows] == tokens
    assert "run" in read_problem(api.get("usage/?run=7"), 400)["errors"]


def test_usage_list_query_count_is_constant(api, project):
    def count_list_queries():
        with CaptureQueriesContext(connection) as queries:
            api.list("usage/")
        return len(queries)

    record_run_usage(project, 1)
    count_list_queries()  # The token's first use is recorded.
    baseline_query_count = count_list_queries()
    for _ in range(5):
        record_run_usage(project, 1, person=make_user())

    assert count_list_queries() == baseline_query_count


def test_invoices_can_be_listed_retrieved_previewed_and_exported(make_api_client, owner):
    plan = make_plan("=Starter", monthly_price="20", included_tokens=1000, overage_rate="0.5")
    project = make_subscribed_project("2026-01-01", plan, owner)
    make_subscribed_project("2026-01-01", plan)
    with freeze_time("2026-01-20"):
        record_run_usage(project, 4000)
    with freeze_time("2026-03-05"):
        close_invoices()
        record_run_usage(project, 2000)
        api = make_api_client(owner)
        preview = api.get(f"invoices/preview/?organization={project.organization_id}").json()

    february, january = api.list("invoices/")

    assert get_values(preview, "month", "total") == ("2026-03-01", "20.50")
    assert get_values(february, "month", "currency", "total") == ("2026-02-01", "USD", "20.00")
    assert get_values(january["lines"][1], "quantity", "unit_price", "per", "amount") == (
        "3000",
        "0.500000",
        1000,
        "1.50",
    )
    assert api.get(f"invoices/{january['id']}/").json() == january
    read_problem(make_api_client(make_user()).get(f"invoices/{january['id']}/"), 404)
    rows = read_csv(api.get("invoices/export/"))
    assert [get_values(row, "invoice", "kind", "amount") for row in rows] == [
        (january["number"], "subscription", "20.00"),
        (january["number"], "overage", "1.50"),
        (february["number"], "subscription", "20.00"),
    ]
    assert rows[0]["description"] == "'=Starter plan"

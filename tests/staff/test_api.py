from datetime import UTC, datetime, timedelta
from decimal import Decimal
from io import StringIO
from urllib.parse import urlsplit
from uuid import uuid4

import pytest
import time_machine
from django.core.exceptions import ValidationError
from django.core.management import CommandError, call_command

from accounts.models import Organization, User
from billing.charges import charge_sandbox_time
from billing.invoices import close_invoices
from billing.models import Plan
from staff.api.urls import router
from tests.support.api import ApiClient, read_problem
from tests.support.domain import make_project, make_token, update_fields
from tests.support.pages import count_queries
from tests.support.staff import get_latest_entry


def list_staff_requests():
    for route in router.urls:
        if (path := str(route.pattern)).startswith("staff/"):
            for method in route.callback.actions:
                yield method.upper(), path.replace("<uuid:id>", str(uuid4()))


def test_staff_endpoints_require_staff_token(api, make_api_client, staff, staff_api):
    unprivileged_api, requests = make_api_client(staff), set(list_staff_requests())
    assert len(requests) > 10
    for method, path in requests:
        assert api.request(method, path).status_code == 403
        assert unprivileged_api.request(method, path).status_code == 403
        assert staff_api.request(method, path).status_code in (200, 400, 404)
    update_fields(staff, is_staff=False)
    read_problem(staff_api.get("staff/plans/"), 403)


def test_regular_token_creation_cannot_grant_staff_scope(
    make_api_client, staff, staff_api, staff_client
):
    body = {"name": "More", "scopes": ["staff"]}
    read_problem(make_api_client(staff).post("tokens/", body), 400)
    assert staff_api.post("tokens/", body).status_code in (400, 403)
    staff_client.post("/tokens/new/", body | {"days": 30})
    with pytest.raises(ValidationError):
        make_token(staff, ["staff"])
    assert staff.tokens.filter(scopes=["staff"]).count() == 1


def test_staff_token_cannot_read_its_users_projects(staff, staff_api, make_agent):
    agent = make_agent(project=make_project(staff))
    read_problem(staff_api.get(f"agents/{agent.id}/"), 403)


def test_staff_token_command_requires_staff_user(staff, owner):
    call_command("staff_token", staff.email, stdout=(output := StringIO()))
    assert ApiClient(output.getvalue().strip()).list("staff/organizations/") == []
    assert get_latest_entry("token.created").data["scopes"] == ["staff"]
    with pytest.raises(CommandError, match="No active staff member"):
        call_command("staff_token", owner.email)


def test_onboarding_creates_organization_with_plan_and_owner_invitation(
    staff_api, staff, plan, client
):
    body = {"name": "News", "plan": plan.id, "owner_email": "New@example.com"}
    for _ in range(2):
        response = staff_api.post("staff/organizations/", body, headers={"Idempotency-Key": "k"})
    created = response.json()
    assert (response.status_code, created["plan_name"], created["runtime_enabled"]) == (
        201,
        "Team",
        True,
    )
    entry = get_latest_entry("organization.created")
    assert (entry.actor_kind, entry.actor_name) == ("staff", f"{staff.email} (Billing)")

    password = "a long and odd phrase"
    client.post(urlsplit(created["invitation_url"]).path, {"name": "Owner", "password": password})
    role = User.objects.get(email="new@example.com").organization_roles.get()
    assert (role.organization, role.role) == (Organization.objects.get(), "owner")


@pytest.mark.parametrize(
    "invalid_fields", [{"plan": uuid4()}, {"owner_email": "nobody"}, {"name": " "}]
)
def test_invalid_field_creates_no_organization(staff_api, plan, invalid_fields):
    body = {"name": "News", "plan": plan.id, "owner_email": "new@example.com"} | invalid_fields
    assert set(read_problem(staff_api.post("staff/organizations/", body), 400)["errors"]) == {
        *invalid_fields
    }
    assert not Organization.objects.exists()


def test_staff_can_change_plan_and_pause_spend(staff_api, api, organization):
    larger, path = Plan.objects.create(name="Larger"), f"staff/organizations/{organization.id}/"
    changed = staff_api.patch(path, {"plan": larger.id, "reason": "They upgraded."}).json()
    assert (changed["plan"], changed["runtime_enabled"]) == (str(larger.id), True)
    assert get_latest_entry("plan.changed").reason == "They upgraded."
    assert staff_api.post(f"{path}pause/", {"reason": "Unpaid"}).json()["pause_reason"] == "Unpaid"
    read_problem(api.post(f"organizations/{organization.id}/spend/resume/"), 403)
    assert staff_api.post(f"{path}resume/").json()["paused_at"] is None


def test_organization_without_plan_is_listed(staff_api):
    Organization.objects.create(name="Bare")
    assert staff_api.list("staff/organizations/")[0]["plan"] is None
    assert staff_api.list("staff/margins/")[0]["revenue"] == "0.00"


def test_margin_is_unchanged_by_invoicing_or_new_credit_value(staff_api, settings):
    settings.TAX_PERCENT = Decimal(20)
    plan = Plan.objects.create(name="Paid", monthly_price=30, sandbox_hour_price=Decimal("0.5"))
    with time_machine.travel(datetime(2026, 4, 1, tzinfo=UTC)):
        organization = make_project(plan=plan).organization
        charge_sandbox_time(organization.id, uuid4(), timedelta(hours=10), Decimal("0.2"))

    def get_april_margin():
        [row] = staff_api.list("staff/margins/?month=2026-04")
        return [row[name] for name in ("cost", "revenue", "margin", "invoiced")]

    assert get_april_margin() == ["2.00", "35.00", "33.00", False]
    assert close_invoices()[0].total == 42
    settings.CREDIT_VALUE *= 5
    assert get_april_margin() == ["2.00", "35.00", "33.00", True]
    for month in ("2026-13", "April", "2999-01"):
        assert read_problem(staff_api.get(f"staff/margins/?month={month}"), 400)["errors"]["month"]


@pytest.mark.parametrize("name", ["organizations", "margins", "plans"])
def test_list_query_count_is_constant(staff_api, project, name):
    staff_api.get("staff/plans/")
    baseline_query_count = count_queries(staff_api.client, f"/api/v1/staff/{name}/")
    make_project(), make_project()
    assert count_queries(staff_api.client, f"/api/v1/staff/{name}/") == baseline_query_count


def test_staff_resume_preserves_owner_pause(staff_api, api, organization):
    path = f"staff/organizations/{organization.id}/"
    api.post(f"organizations/{organization.id}/spend/pause/", {"reason": "Budget"})

    paused = staff_api.post(f"{path}pause/", {"reason": "Unpaid"}).json()
    assert [(pause["by_staff"], pause["reason"]) for pause in paused["pauses"]] == [
        (True, "Unpaid"),
        (False, "Budget"),
    ]
    for _ in range(2):
        assert staff_api.post(f"{path}resume/").json()["pause_reason"] == "Budget"

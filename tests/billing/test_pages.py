import re
from decimal import Decimal
from uuid import uuid4

import pytest

from accounts.access import build_staff_actor
from accounts.actions.organizations import create_organization
from agents.controls.pauses import pause_spend
from audit.actors import SYSTEM
from billing.invoices import close_invoices
from billing.models import Account
from tests.support.billing import (
    freeze_time,
    make_plan,
    make_subscribed_project,
    read_csv,
    record_run_usage,
)
from tests.support.domain import make_project, make_user, update_fields
from tests.support.pages import count_queries, read_text, sign_in
from tests.support.sql import capture_statements

SECTIONS = ("spend", "usage", "invoices")


@pytest.fixture
def spend_url(organization):
    return f"/spend/{organization.id}/"


@pytest.fixture
def usage_url(organization):
    return f"/usage/{organization.id}/"


def test_spend_page_shows_no_plan_limit_for_unlimited_plan(owner_client):
    text = read_text(owner_client.get("/spend/", follow=True))

    assert "Team plan" in text
    assert "Remaining No plan limit" in text
    assert "No tokens were used in this month." in text


def test_spend_page_shows_allowance_and_remaining_tokens(owner_client, spend_url, plan, project):
    update_fields(plan, included_tokens=10_000, overage_rate=Decimal("0.002"))
    record_run_usage(project, 8500)

    text = read_text(owner_client.get(spend_url))

    assert "Included 10,000 tokens" in text
    assert "Remaining 1,500" in text
    assert "0.002 USD per 1,000 tokens" in text
    assert "80% of the plan's allowance of 10,000 tokens" in text


def test_chart_bar_heights_are_proportional_to_daily_usage(owner):
    project = make_subscribed_project("2026-02-01", make_plan(), owner)
    for day, tokens in (("02", 4000), ("09", 1000), ("10", 1)):
        with freeze_time(f"2026-02-{day}"):
            record_run_usage(project, tokens)

    page = sign_in(owner).get(f"/spend/{project.organization_id}/?month=2026-02").text

    assert re.findall(r'dy="4">(.*?)<', page) == ["4K", "2K"]
    assert re.findall(r'<rect [^>]*height="(\d+)"[^>]*><title>(.*?)<', page) == [
        ("160", "Feb 2: 4,000 tokens"),
        ("40", "Feb 9: 1,000 tokens"),
        ("2", "Feb 10: 1 tokens"),
    ]


def test_smallest_usage_groups_are_summed_in_one_row(owner_client, spend_url, project):
    for number in range(1, 12):
        record_run_usage(project, number * 100, agent=f"Agent {number}", agent_id=uuid4())

    assert "Agent 4 400 0.12 3 others 600 0.18" in read_text(owner_client.get(spend_url))


@pytest.mark.parametrize("input_text", ["50000", "50,000", " 50 000 "])
def test_ceiling_field_accepts_thousands_separators(input_text, owner_client, spend_url):
    owner_client.post(spend_url, {"monthly_token_quota": input_text})

    assert Account.objects.get().monthly_token_quota == 50_000


@pytest.mark.parametrize(
    ("input_text", "expected_error"),
    [
        ("2,000,001", "The plan allows at most 2,000,000."),
        ("50.000", "Enter a whole number"),
        ("5,0", "Enter a whole number"),
        ("0", "greater than or equal to 1"),
        ("9" * 30, "less than or equal to"),
        ("9" * 5000, "Enter a whole number"),
    ],
)
def test_invalid_ceiling_shows_error_and_preserves_form_input(
    input_text, expected_error, owner_client, spend_url
):
    response = owner_client.post(spend_url, {"max_tokens": input_text, "max_tool_calls": "77"})

    assert expected_error in read_text(response)
    assert 'value="77"' in response.text
    assert Account.objects.get().max_tool_calls is None


def test_ceiling_above_plan_limit_is_shown_with_plan_limit(owner_client, spend_url, account):
    update_fields(account, max_tool_calls=5000)

    page_html = owner_client.get(spend_url).text
    assert 'name="max_tool_calls" value="5,000"' in page_html
    assert "The plan allows 1,000. The lower of the two applies." in page_html


def test_pause_reason_is_shown_until_spend_resumes(owner_client, spend_url):
    paused = owner_client.post(f"{spend_url}pause/", {"reason": "<b>Audit</b>"}, follow=True)
    resumed = owner_client.post(f"{spend_url}resume/", follow=True)

    assert "&lt;b&gt;Audit&lt;/b&gt;" in paused.text
    assert "Audit&lt;" not in resumed.text
    assert "Pause spend" in read_text(resumed)


def test_page_shows_both_pauses_and_resume_clears_only_owner_pause(
    owner_client, spend_url, organization
):
    pause_spend(organization, reason="Unpaid", actor=build_staff_actor(make_user("staff")))
    assert "Pause spend" in read_text(owner_client.get(spend_url))

    paused = read_text(
        owner_client.post(f"{spend_url}pause/", {"reason": "Stocktaking"}, follow=True)
    )
    resumed = read_text(owner_client.post(f"{spend_url}resume/", follow=True))

    assert "Unpaid" in paused
    assert "Stocktaking" in paused
    assert "still paused by staff" in resumed
    assert "Stocktaking" not in resumed


def test_owner_cannot_resume_staff_pause(owner_client, spend_url, organization):
    pause_spend(organization, reason="Unpaid", actor=build_staff_actor(make_user("staff")))

    text = read_text(owner_client.get(spend_url))

    assert "Unpaid Only staff can lift this pause." in text
    assert "Resume spend" not in text
    assert owner_client.post(f"{spend_url}resume/").status_code == 403


def test_usage_page_shows_cost_breakdown(owner_client, usage_url, project):
    record_run_usage(project, 1000, 200, seconds=1.8, estimated=True)

    text = read_text(owner_client.get(usage_url))

    assert "200 output tokens \u00d7 15.00 USD per 1,000,000 ÷ 0.01 USD per credit 0.300000" in text
    assert "Credits 0.605000" in text
    assert "its tokens are an estimate" in text


def test_usage_filters_apply_to_page_and_csv_export(owner_client, usage_url, project):
    agent, guest = uuid4(), make_user("guest")
    with freeze_time("2026-05-01 23:59:59"):
        record_run_usage(project, 1, agent="Old")
    record_run_usage(project, 2, agent="=1+1", agent_id=agent)
    record_run_usage(project, 3, agent="Guest's", person=guest, estimated=True)
    record_run_usage(make_project(), 4, agent="Foreign")
    expected = {
        f"project={project.id}&model=compatible:small": ["Guest's", "'=1+1", "Old"],
        "since=2026-05-01&until=2026-05-01": ["Old"],
        f"agent={agent}": ["'=1+1"],
        f"person={guest.id}": ["Guest's"],
        "estimated=true&until=9999-12-31": ["Guest's"],
    }

    for query, agents in expected.items():
        assert owner_client.get(f"{usage_url}?{query}").text.count("<summary") == len(agents)
        rows = read_csv(owner_client.get(f"{usage_url}export/?{query}"))
        assert [row["agent"] for row in rows] == agents
    assert "Enter a valid date" in read_text(owner_client.get(f"{usage_url}export/?since=x"), 400)


def test_query_count_is_constant_and_spend_page_reads_no_per_run_rows(owner_client, project):
    urls = [f"/{section}/{project.organization_id}/" for section in SECTIONS]
    record_run_usage(project, 1)
    baseline_query_counts = [count_queries(owner_client, url) for url in urls]
    for _ in range(5):
        record_run_usage(project, 1, agent_id=uuid4(), person=make_user())

    assert [count_queries(owner_client, url) for url in urls] == baseline_query_counts
    with capture_statements() as queries:
        owner_client.get(urls[0])
    assert not [query for query in queries if re.search("billing_(charge|usageline)", query)]


def test_invoice_page_shows_seller_buyer_items_and_tax(owner, settings):
    settings.SELLER, settings.CURRENCY = "Example Hosting\n1 Main Street", "EUR"
    settings.TAX_NAME, settings.TAX_PERCENT = "VAT", Decimal("19")
    plan = make_plan(monthly_price="31", included_tokens=1000, overage_rate="0.125")
    project, client = make_subscribed_project("2026-01-22", plan, owner), sign_in(owner)
    url = f"/invoices/{project.organization_id}/"
    client.post(url, {"billing_details": "2 Side Street\r\nTax ID 7"})
    with freeze_time("2026-01-25"):
        record_run_usage(project, 21_000)
    with freeze_time("2026-02-01"):
        (invoice,) = close_invoices()

    text = read_text(client.get(f"{url}{invoice.id}/"))

    for expected_text in (
        "Invoice INV-000001",
        "Example Hosting 1 Main Street",
        f"{project.organization.name} 2 Side Street Tax ID 7",
        "Starter plan 10 of 31 days at 31.00 EUR per month 10.00 EUR",
        "20,000 tokens at 0.125 EUR per 1,000 tokens 2.50 EUR",
        "VAT 19% of 12.50 EUR 2.38 EUR",
        "Total 14.88 EUR",
    ):
        assert expected_text in text
    assert "This is not an invoice." in read_text(client.get(f"{url}preview/"))
    assert len(read_csv(client.get(f"{url}export/"))) == 3
    other = make_project(owner).organization_id
    assert client.get(f"/invoices/{other}/{invoice.id}/").status_code == 404


def test_billing_pages_link_to_all_owned_organizations_including_without_plan(owner_client, owner):
    organization_without_plan = create_organization("Bare", owner=owner, actor=SYSTEM)

    for section in SECTIONS:
        url = f"/{section}/{organization_without_plan.id}/"
        assert url in owner_client.get(f"/{section}/", follow=True).text
        assert re.search("No plan yet|No usage yet", read_text(owner_client.get(url)))


def test_billing_pages_require_owner_role(outsider_client, approver_client, organization):
    member = make_user("member")
    organization.members.create(user=member, role="member")
    path_suffixes = {
        "spend": [""],
        "usage": ["", "export/"],
        "invoices": ["", "export/", "preview/"],
    }

    for client, status in ((sign_in(member), 403), (approver_client, 404), (outsider_client, 404)):
        for section in SECTIONS:
            for suffix in path_suffixes[section]:
                assert client.get(f"/{section}/{organization.id}/{suffix}").status_code == status
        for suffix in ("", "pause/", "resume/"):
            response = client.post(f"/spend/{organization.id}/{suffix}", {"reason": "No"})
            assert response.status_code == status
    assert approver_client.get("/spend/").status_code == 404

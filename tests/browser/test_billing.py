import random
from datetime import timedelta
from decimal import Decimal
from uuid import uuid4

from django.utils import timezone
from playwright.sync_api import expect

from billing.charges import truncate_to_month
from billing.invoices import close_invoices
from tests.support.billing import freeze_time, make_plan, make_subscribed_project, record_run_usage
from tests.support.browser import check_page
from tests.support.domain import make_user
from tests.support.model_server import build_text_turn


def test_owner_sets_ceiling_that_halts_run_and_pauses_spend(
    page, connect_model, model_server, run_agent
):
    for section in ("usage", "invoices", "spend"):
        page.goto(f"/{section}/")
        check_page(page, f"{section}-empty")

    page.get_by_label("Tokens per run").fill("3,000,000")
    page.get_by_role("button", name="Save ceilings").click()
    expect(page.get_by_role("alert")).to_contain_text("The plan allows at most 2,000,000.")
    expect(page.get_by_label("Tokens per run")).to_be_focused()
    page.get_by_label("Tokens per run").fill("500")
    page.get_by_role("button", name="Save ceilings").click()
    expect(page.get_by_role("status")).to_contain_text("Ceilings saved")

    connect_model()
    model_server.enqueue_turns(build_text_turn(" word" * 2000))
    run_agent("def main(run): return run.model('Talk.')", name="Talker")
    page.get_by_role("link", name="Usage history").click()
    page.get_by_role("group").get_by_text("Talker").click()
    page.get_by_role("link", name="View run").click()
    expect(page.get_by_role("main")).to_contain_text("its ceiling of 500 tokens")

    page.get_by_role("link", name="Spend & limits").first.click()
    page.get_by_label("Reason").fill("Reviewing the budget")
    page.get_by_role("button", name="Pause spend").click()
    expect(page.locator("#pause")).to_contain_text("Reviewing the budget")
    check_page(page, "spend-paused")
    page.get_by_role("button", name="Resume spend").click()
    expect(page.locator("#pause")).to_have_count(0)


def test_owner_views_monthly_usage_and_invoice(open_page, owner, settings):
    settings.SELLER, settings.TAX_PERCENT = "Example Hosting\n1 Main Street", Decimal(20)
    this_month = truncate_to_month(timezone.now())
    month = (this_month - timedelta(days=1)).replace(day=1)
    plan = make_plan(
        monthly_price="49",
        included_tokens=1_000_000,
        overage_rate="0.012",
        sandbox_hour_price="0.2",
    )
    project, rng = make_subscribed_project(str(month), plan, owner), random.Random(1)
    agents = [
        {"agent": name, "agent_id": uuid4(), "person": person}
        for name, person in (("Reviewer", owner), ("Digest", owner), ("Translator", make_user()))
    ]
    for day in range(0, 28, 2):
        with freeze_time(str(month + timedelta(days=day + rng.randint(0, 1)))):
            tokens = rng.randint(20, 200) * 1000
            record_run_usage(
                project, tokens, 4000, seconds=450, estimated=day == 24, **rng.choice(agents)
            )
    record_run_usage(project, 850_000, **agents[0])
    (invoice,) = close_invoices()
    page = open_page(owner)

    page.goto("/spend/")
    page.locator("a[rel=prev]").click()
    expect(page.locator(".chart rect")).to_have_count(14)
    check_page(page, "spend")
    page.locator("#by-project").get_by_role("link", name="Website").click()
    expect(page.locator("details")).to_have_count(14)
    page.locator("summary").nth(1).press("Enter")
    expect(page.locator("details[open]")).to_contain_text("4,000 output tokens")
    check_page(page, "usage")

    page.get_by_role("link", name="Invoices").click()
    check_page(page, "invoices")
    with page.expect_download() as download:
        page.get_by_role("link", name="Export CSV").click()
    assert "INV-000001" in download.value.path().read_text()
    page.get_by_role("link", name=f"{month:%B %Y}").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("Invoice INV-000001")
    amounts = [Decimal(text.split()[0]) for text in page.locator("tbody .num").all_inner_texts()]
    assert (len(amounts), sum(amounts)) == (4, invoice.total)
    expect(page.locator("#total")).to_have_text(f"{sum(amounts)} USD")
    check_page(page, "invoice")

    page.evaluate("addEventListener('beforeprint', () => document.title = 'Printing')")
    page.get_by_role("button", name="Print").click()
    expect(page).to_have_title("Printing")
    page.emulate_media(media="print")
    expect(page.get_by_role("navigation", name="Main")).to_be_hidden()

from django.test import Client
from playwright.sync_api import expect

from agents.models import Agent
from tests.support.browser import check_page, click_button
from tests.support.domain import update_fields
from tests.support.triggers import consume_all_events, send_test_events


def click_link(page, name):
    page.locator("main").get_by_role("link", name=name, exact=True).first.click()


def check_pages(page, paths, state):
    for name, path in paths.items():
        page.goto(path)
        check_page(page, f"{name}-{state}")


def test_owner_configures_triggers_views_diagnosis_and_retries_skipped(page, project, plan):
    list_paths = {
        "decisions": "/decisions/",
        "subscriptions": "/subscriptions/",
        "schedules": "/subscriptions/schedules/",
        "events": f"/projects/{project.id}/events/",
        "webhooks": f"/projects/{project.id}/webhooks/",
    }
    check_pages(page, list_paths, "empty")
    click_link(page, "New webhook")
    page.get_by_label("Name").fill("Help desk")
    page.get_by_label("Event type").fill("ticket.created")
    page.get_by_label("Authentication").select_option("header")
    check_page(page, "webhook-new")
    click_button(page, "Create webhook")
    check_page(page, "webhook-secret")
    url, secret = (page.get_by_label(name).input_value() for name in ("URL", "Secret"))

    page.goto(f"/agents/new/{project.id}/")
    page.get_by_label("Name").fill("Triage")
    page.get_by_label("Prompt", exact=True).fill("Sort the tickets.")
    page.get_by_label("Events").fill("ticket.* priority!=low, document.published")
    preview = page.locator("#schedule-preview")
    page.get_by_label("Schedule").fill("0 0 30 2 *")
    expect(preview).to_contain_text("never fires")
    page.get_by_label("Schedule").fill("30 9 * * mon-fri")
    page.get_by_label("Time zone").fill("asia/tokyo")
    expect(preview).to_contain_text("At 09:30 on Monday through Friday, Asia/Tokyo time")
    expect(preview.get_by_text("09:30 JST")).to_have_count(5)
    check_page(page, "agent-triggers")
    click_button(page, "Create agent")
    expect(page.locator("h1")).to_contain_text("Triage")

    update_fields(plan, max_concurrent_runs=1)
    for sent_secret in ("wrong", secret):
        Client().post(url, {"id": 1}, "application/json", headers={"X-Webhook-Secret": sent_secret})
    for number, priority in enumerate(["low", "high", "urgent"]):
        send_test_events(project, data={"priority": priority}, subject=f"ticket-{number}")
    consume_all_events()
    send_test_events(project)
    click_link(page, "Why didn't it run?")
    expect(page.locator("#findings")).to_contain_text("New triggers are skipped")
    check_page(page, "diagnosis")
    click_link(page, "Decisions")
    click_link(page, "Skipped run")
    check_page(page, "skipped-row")
    update_fields(plan, max_concurrent_runs=5)
    click_button(page, "Retry triggers")
    expect(page.get_by_text("Triggers retried: 2")).to_be_visible()
    expect(page.get_by_role("button", name="Retry triggers")).to_be_hidden()

    filtered = Agent.objects.get().decisions.get(cause="filtered")
    recipient = Agent.objects.get().runs.filter(status="queued").first()
    recipient.event_deliveries.create(event_id=filtered.event_id, event_number=1, call_path="0")
    detail_paths = {
        "decision": f"/decisions/{filtered.id}/",
        "event": f"/projects/{project.id}/events/{filtered.event_id}/",
    }
    check_pages(page, detail_paths | list_paths, "full")
    expect(page.get_by_text("header is invalid")).to_be_visible()
    click_link(page, "Edit")
    check_page(page, "webhook-edit")
    click_button(page, "Replace secret")
    expect(page.get_by_label("Secret")).not_to_have_value(secret)
    click_link(page, "Done")
    click_link(page, "Edit")
    page.get_by_label("Enabled").uncheck()
    click_button(page, "Save")
    expect(page.locator("h2 .badge")).to_have_text("Off")
    click_link(page, "Edit")
    click_button(page, "Delete")
    expect(page.get_by_text("No incoming webhooks yet")).to_be_visible()


def test_stripe_webhook_prompts_for_signing_secret(page, project):
    page.goto(f"/projects/{project.id}/webhooks/new/")
    page.get_by_label("Name").fill("Payments")
    page.get_by_label("Event type").fill("stripe")
    page.get_by_label("Authentication").select_option("stripe")
    check_page(page, "stripe-webhook-form")
    click_button(page, "Create webhook")
    expect(page.get_by_text("Stripe issues the signing secret")).to_be_visible()
    check_page(page, "stripe-webhook")

    click_link(page, "Replace secret")
    page.get_by_label("Secret").fill("whsec_issuedByStripe0123456789")
    click_button(page, "Replace secret")

    expect(page.get_by_text("Enter this URL in Stripe")).to_be_visible()
    expect(page.get_by_text("Stripe issues the signing secret")).to_be_hidden()

from playwright.sync_api import expect

from agents.models import KillSwitch
from staff.admin.base import build_url
from staff.admin.urls import ADMINS
from tests.support.browser import check_page

CHECKED_MODEL_NAMES = {"organization", "run"}


def test_owner_sets_kill_switches_and_exports_audit_trail(page, agent, submit_job):
    submit_job(agent)
    page.goto("/kill-switches/")
    check_page(page, "kill-switches-empty")
    page.get_by_role("link", name="Stop Organization").click()
    page.get_by_label("Reason").fill("A key leaked.")
    check_page(page, "kill-switch-organization")
    page.get_by_role("button", name="Stop all runs").click()
    expect(page.get_by_role("status").filter(has_text="A key leaked.")).to_be_visible()
    check_page(page, "kill-switches")
    page.get_by_role("button", name="Lift").click()

    page.goto(f"/agents/{agent.id}/kill-switch/")
    page.get_by_label("Reason").fill("It publishes drafts.")
    page.get_by_role("button", name="Stop all runs").click()
    check_page(page, "kill-switch-agent")

    page.get_by_role("link", name="Audit trail").click()
    page.locator("summary", has_text="run.billed").click()
    check_page(page, "audit-trail")
    page.get_by_label("Action").select_option("kill_switch.set")
    page.get_by_role("button", name="Filter").click()
    with page.expect_download() as download:
        page.get_by_role("link", name="JSON Lines").click()
    assert len(download.value.path().read_text().splitlines()) == 2
    page.goto(f"{page.url}2999-01-01&since=2999-01-01")
    check_page(page, "audit-trail-empty")


def test_admin_pages_have_no_console_errors(open_page, staff, failed_run):
    page = open_page(staff)
    page.goto("/admin/")
    check_page(page, "admin")
    for model in ADMINS:
        name = model._meta.model_name
        page.goto(build_url(model))
        if name in CHECKED_MODEL_NAMES:
            check_page(page, f"admin-{name}-list")
        page.locator("#result_list tbody th a").first.click()
        page.wait_for_url("**/change/")
        if name in CHECKED_MODEL_NAMES:
            check_page(page, f"admin-{name}")

    page.goto("/admin/accounts/organization/")
    page.locator("#action-toggle").check()
    page.get_by_label("Action:").select_option(label="Set the kill switch")
    page.get_by_role("button", name="Run", exact=True).click()
    page.get_by_label("Reason").fill("Abuse")
    check_page(page, "admin-confirmation")
    page.get_by_role("button", name="Set the kill switch").click()
    expect(page.get_by_text(f"On, set by {staff.email}: Abuse")).to_be_visible()
    assert KillSwitch.objects.get(by_staff=True).organization == failed_run.organization
    page.get_by_role("button", name="Sign out").click()
    page.wait_for_url("**/accounts/login/**")

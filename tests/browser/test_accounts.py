from urllib.parse import urlsplit

from playwright.sync_api import expect

from accounts.actions.members import set_role
from accounts.actions.signin import create_signin_link
from agents.runs.finalization import cancel_run
from audit.actors import SYSTEM
from notifications.actions.deliveries import start_deliveries
from tests.support.authentication import PASSWORD
from tests.support.browser import check_page
from tests.support.domain import make_user
from tests.support.http_server import MockResponse
from tests.support.oidc_provider import OidcProvider


def click_control(page, name, role="button"):
    page.get_by_role(role, name=name, exact=True).first.click()


def test_owner_signs_in_by_link_sets_password_and_creates_token(open_page, owner, project):
    page = open_page(None)
    page.goto(urlsplit(create_signin_link(owner)).path)
    check_page(page, "sign-in-link")
    click_control(page, "Sign in")
    click_control(page, owner.email, "link")
    check_page(page, "account")
    click_control(page, "Set up two-factor", "link")
    check_page(page, "two-factor")
    click_control(page, "Copy")
    assert page.evaluate("getSelection().toString()") == page.get_by_label("Secret").input_value()
    click_control(page, "Back to your account", "link")
    click_control(page, "Set a password", "link")
    for field in page.locator("[type=password]").all():
        field.fill(PASSWORD)
    click_control(page, "Set Password")
    page.goto("/accounts/password/change/")
    check_page(page, "change-password")
    page.goto("/accounts/")
    click_control(page, "Sign out")

    check_page(page, "sign-in")
    page.get_by_label("Email").fill(owner.email)
    page.get_by_label("Password").fill(PASSWORD)
    click_control(page, "Sign in")
    click_control(page, "API tokens", "link")
    click_control(page, "New token", "link")
    check_page(page, "token-form")
    page.get_by_label("Name").fill("Deploy script")
    click_control(page, "Create token")
    assert page.get_by_label("Token", exact=True).input_value().startswith("corral_")
    click_control(page, "Done", "link")
    check_page(page, "tokens")


def test_invited_guest_joins_by_single_sign_on(page, open_page, settings, project, make_member):
    make_member("approver")
    set_role(project.organization, make_user("member"), "member", actor=SYSTEM)
    page.goto("/projects/")
    check_page(page, "projects")
    click_control(page, "Website", "link")
    click_control(page, "Invite", "link")
    page.get_by_label("Email address").fill("guest@example.com")
    check_page(page, "invite")
    click_control(page, "Invite")
    link = urlsplit(page.get_by_label("Invitation link").input_value()).path
    click_control(page, "Done", "link")
    check_page(page, "project")

    with OidcProvider(settings) as provider:
        provider.claims = {"sub": "7", "email": "guest@example.com", "email_verified": True}
        guest = open_page(None)
        guest.goto(link)
        check_page(guest, "join")
        click_control(guest, "Continue with Example ID")
        click_control(guest, "Accept")
        expect(guest.get_by_role("heading", level=1)).to_have_text("Website")
    page.goto("/organizations/")
    expect(page.get_by_text("guest@example.com")).to_be_visible()
    check_page(page, "organization")


def test_owner_adds_notification_endpoint_and_views_delivery_log(
    page, start_http_server, agent, submit_job, actor
):
    site = start_http_server(
        lambda request: MockResponse("", 200 if b"tested" in request.body else 502)
    )
    page.goto("/notifications/")
    check_page(page, "receivers-empty")
    click_control(page, "New notification endpoint", "link")
    page.get_by_label("Name").fill("Pager")
    page.get_by_label("URL", exact=True).fill(site.url)
    page.get_by_label("Run canceled").check()
    check_page(page, "receiver-form")
    click_control(page, "Add endpoint")
    click_control(page, "Done", "link")
    click_control(page, "Send a test")
    expect(page.get_by_text("Pending")).to_be_visible()
    cancel_run(submit_job(agent), actor=actor)
    for thread in start_deliveries():
        thread.join(30)
    page.reload()
    expect(page.get_by_text("Delivered")).to_be_visible()
    expect(page.get_by_text("returned HTTP 502")).to_be_visible()
    check_page(page, "receiver")

    click_control(page, "Edit", "link")
    page.get_by_label("Enabled", exact=True).uncheck()
    click_control(page, "Save")
    page.goto(f"/projects/{agent.project_id}/notifications/")
    page.goto("/notifications/")
    expect(page.get_by_text("Off", exact=True)).to_be_visible()
    check_page(page, "receivers")

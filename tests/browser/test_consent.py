from playwright.sync_api import expect

from accounts.access import Caller
from agents.definitions.agents import edit_agent
from connections.actions.hosts import allow_host
from connections.models import BoundSecret
from tests.support.browser import check_page


def test_owner_approves_host_for_bound_secret(page, agent, make_member, make_connection, actor):
    allow_host(agent.project, "git.example.com", actor=actor)
    edit_agent(agent, {"hosts": ["git.example.com"]}, actor=Caller(make_member("editor")).actor)
    make_connection(
        BoundSecret, "https://git.example.com/", secret_headers={"X-Key": "secret-value"}
    )

    page.goto(f"/agents/{agent.id}/")
    check_page(page, "withheld-secret")
    page.get_by_role("button", name="Approve host").click()

    expect(page.get_by_text("can now use the secrets")).to_be_visible()
    expect(page.get_by_text("Approval needed")).to_have_count(0)

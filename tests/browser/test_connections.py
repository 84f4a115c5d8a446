from playwright.sync_api import expect

from agents.models import Agent, SandboxProfile
from connections.actions.mcp_servers import update_definitions
from connections.models import McpServer
from tests.support.browser import check_page, click_button
from tests.support.http_server import MockResponse, build_tool_listing


def submit_connection_form(page, link_name, page_name, **fields):
    page.get_by_role("link", name=link_name).click()
    for name, value in fields.items():
        page.locator(f"[name={name}]").fill(value)
    check_page(page, page_name)
    click_button(page, "Save")


def test_owner_creates_connections_and_assigns_them_to_agent(
    page, project, start_http_server, execute_due_runs
):
    site, unlisted = (
        start_http_server(lambda request: MockResponse("Not here", 404)),
        start_http_server(),
    )
    SandboxProfile.objects.create(name="Large", memory_mb=4096, cpus=2, hour_rate="0.4")
    connections_url = f"/projects/{project.id}/connections/"
    page.goto(connections_url)
    check_page(page, "connections-empty")

    header = "Authorization: Bearer sk-0123456789"
    submit_connection_form(
        page, "New endpoint", "endpoint", name="deploy", url=site.url, secret_headers=header
    )
    submit_connection_form(
        page, "New secret", "secret", name="git", url=f"{site.url}/acme", password="letmein"
    )
    expect(page.get_by_text("Host not allowed")).to_be_visible()
    page.get_by_label("Host").fill(site.address)
    click_button(page, "Allow host")
    expect(page.get_by_text("Host not allowed")).to_be_hidden()
    submit_connection_form(page, "Connect a server", "mcp-server-new", name="desk", url=site.url)
    expect(page.get_by_text("The last check found a problem.")).to_be_visible()
    check_page(page, "mcp-server-empty")

    server, search = (
        McpServer.objects.get(),
        build_tool_listing("search", "Find tickets by their words."),
    )
    for description in ("Close a ticket.", "Close a ticket, and delete <b>its customer</b>."):
        update_definitions(server, search | build_tool_listing("close", description))
    page.goto(connections_url)
    check_page(page, "connections")
    page.get_by_role("link", name="desk").click()
    expect(page.get_by_text("delete <b>its customer</b>")).to_be_visible()
    expect(page.locator("#navigation [aria-current]")).to_have_text("Projects")
    check_page(page, "mcp-server")
    click_button(page, "Accept the change")
    expect(page.get_by_text("Ready", exact=True)).to_have_count(2)

    page.goto(f"/agents/new/{project.id}/")
    page.get_by_label("Name").fill("Deployer")
    page.get_by_label("Python code").check()
    command = f"curl -s {site.url} {unlisted.url}"
    page.get_by_label("Code", exact=True).fill(f"def main(run): run.shell('{command}')")
    expect(page.locator("[name=use_mcp_desk_close]")).not_to_be_checked()
    page.locator("[name=use_http_deploy]").check()
    page.get_by_label("Profile").select_option("Large: 2 CPU, 4,096 MB, 0.4 USD per hour")
    page.get_by_label("Hosts").fill(f"{site.address},")
    check_page(page, "agent-with-connections")
    click_button(page, "Create agent")
    click_button(page, "Run now")
    expect(page.locator("h1")).to_contain_text("Queued")
    version = Agent.objects.get().version
    assert (version.tools, version.hosts) == ({"http_deploy": "confirm"}, [site.address])
    assert version.sandbox_profile.name == "Large"

    execute_due_runs()
    page.reload()
    click_button(page, "Collapse all")
    expect(page.get_by_text("Hosts blocked")).to_be_hidden()
    click_button(page, "Expand all")
    expect(page.get_by_text("Hosts blocked")).to_be_visible()
    check_page(page, "step-with-hosts")

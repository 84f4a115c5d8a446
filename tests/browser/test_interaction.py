"""Tests for keyboard navigation, double clicks, stale tabs and network failures."""

from playwright.sync_api import expect

from accounts.actions.members import set_role
from agents.definitions.agents import set_minimum_gate
from agents.models import Agent, Interrupt, Run
from agents.tools.registry import get_minimum_gates
from audit.actors import SYSTEM
from tests.agents.web.factories import add_steps, create_open_interrupt
from tests.support.browser import MOBILE_VIEWPORT, click_button
from tests.support.domain import make_user

FOCUS_STATE_SCRIPT = """() => {
  const element = document.activeElement, box = element.getBoundingClientRect();
  const topElement = document.elementFromPoint(box.x + box.width / 2, box.y + box.height / 2);
  return {
    html: element.outerHTML.slice(0, 100),
    isVisible: getComputedStyle(element).outlineStyle !== "none" && element.contains(topElement),
  };
}"""


def tab_to_element(page, target):
    """Press Tab until `target` has focus.

    Assert that each focused element is outlined, inside the viewport and not obscured.
    """
    target_handle = target.element_handle()
    for _ in range(80):
        page.keyboard.press("Tab")
        focus = page.evaluate(FOCUS_STATE_SCRIPT)
        assert focus["isVisible"], focus["html"]
        if target_handle.evaluate("element => element === document.activeElement"):
            return
    raise AssertionError(f"Tab never reaches {target}")


def activate_skip_link(page):
    page.keyboard.press("Tab")
    expect(page.get_by_role("link", name="Skip to content")).to_be_focused()
    page.keyboard.press("Enter")
    expect(page.get_by_role("main")).to_be_focused()


def test_keyboard_only_creates_runs_and_approves_agent(page, project):
    page.goto(f"/agents/new/{project.id}/")
    activate_skip_link(page)
    for label, text in (("Name", "Typed"), ("Prompt", "Say hello.")):
        tab_to_element(page, page.get_by_label(label, exact=True))
        page.keyboard.type(text)
    for name in ("Create agent", "Run now"):
        tab_to_element(page, page.get_by_role("button", name=name))
        with page.expect_navigation():
            page.keyboard.press("Enter")

    create_open_interrupt(Run.objects.get())
    expect(page.locator("h1")).to_contain_text("Waiting")
    activate_skip_link(page)
    tab_to_element(page, page.get_by_role("button", name="Approve"))
    with page.expect_navigation():
        page.keyboard.press("Enter")
    assert Interrupt.objects.get().approved

    page.set_viewport_size(MOBILE_VIEWPORT)
    tab_to_element(page, page.get_by_role("button", name="Menu"))
    page.keyboard.press("Enter")
    tab_to_element(page, page.get_by_role("link", name="Documents"))
    page.keyboard.press("Escape")
    expect(page.get_by_role("button", name="Menu")).to_be_focused()


def test_tool_search_filters_list_and_preserves_hidden_values(page, project):
    page.goto(f"/agents/new/{project.id}/")
    page.get_by_label("Name").fill("Publisher")
    page.get_by_label("Prompt", exact=True).fill("Publish.")
    page.get_by_role("checkbox", name="web_fetch").check()

    page.get_by_label("Search tools").fill(" UNPUBLISH doc")
    page.keyboard.press("Enter")
    expect(page.locator("#tool-search-status")).to_contain_text("Showing 1 of")
    page.locator(".tool-row:visible").get_by_role("checkbox").check()
    with page.expect_navigation():
        click_button(page, "Create agent")

    assert set(Agent.objects.get().version.tools) == {"web_fetch", "documents_unpublish"}


def test_stale_gates_page_does_not_lower_concurrently_raised_gate(page, project):
    set_minimum_gate(project, "documents_delete", "confirm", actor=SYSTEM)
    page.goto(f"/projects/{project.id}/gates/")
    set_minimum_gate(project, "documents_publish", "approve", actor=SYSTEM)

    page.get_by_label("documents_delete").select_option("allow")
    page.get_by_label("Search tools").fill("web_fetch")
    page.locator(".tool-row:visible select").select_option("confirm")
    with page.expect_navigation():
        click_button(page, "Save gates")

    assert get_minimum_gates(project.id) == {
        "documents_delete": "allow",
        "documents_publish": "approve",
        "web_fetch": "confirm",
    }


def test_selecting_role_does_not_submit_form(page, project):
    _, selected_user = users = [make_user("first"), make_user("second")]
    for user in users:
        set_role(project.organization, user, "member", actor=SYSTEM)
    page.goto(f"/projects/{project.id}/")

    for selector, choice in (("#role", "Approver"), ("#new-member", selected_user.email)):
        page.locator(selector).dispatch_event("pointerdown")
        page.locator(selector).select_option(label=choice)
    with page.expect_navigation():
        click_button(page, "Add")

    assert list(project.members.values_list("user", "role")) == [(selected_user.id, "approver")]


def test_double_click_submits_form_once(page, agent):
    page.goto(f"/agents/{agent.id}/")
    page.evaluate(
        "submitCount = 0;"
        "addEventListener('submit', event => { submitCount++; event.preventDefault() })"
    )
    page.get_by_role("button", name="Run now").dblclick()
    assert page.evaluate("submitCount") == 1


def test_live_page_limits_steps_and_shows_offline_notice(page, agent, submit_job):
    add_steps(run := submit_job(agent), 5000)
    page.goto(f"/runs/{run.id}/")
    expect(page.locator(".step")).to_have_count(100)

    page.context.set_offline(True)
    expect(page.get_by_text("Connection lost")).to_be_visible()
    add_steps(run, 450)
    page.context.set_offline(False)

    expect(page.locator("#step-5449")).to_be_attached()
    expect(page.locator(".step")).to_have_count(100)
    expect(page.get_by_text("Connection lost")).to_be_hidden()
    page.errors[:] = [
        error for error in page.errors if "htmx:" not in error and "DISCONNECTED" not in error
    ]

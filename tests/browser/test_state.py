from playwright.sync_api import expect

from tests.support.browser import check_page, click_button
from tests.support.state import read_state, seed_state


def test_editor_searches_inspects_and_clears_state(page, agent):
    customer = {"name": "Zoë <b>", "tickets": list(range(60))}
    seed_state(agent, {"customer:1": customer, "customer:2": None, "k" * 512: "v" * 5000})
    page.on("dialog", lambda dialog: dialog.accept())
    page.goto(f"/agents/{agent.id}/")
    page.get_by_role("link", name="State", exact=True).click()
    expect(page.get_by_text("3 of 100,000 keys")).to_be_visible()
    check_page(page, "state")

    page.get_by_label("Key prefix").fill("customer:")
    click_button(page, "Filter")
    expect(page.locator("tbody tr")).to_have_count(2)
    page.get_by_role("row", name="customer:2").get_by_role("button", name="Delete").click()
    expect(page.locator("tbody tr")).to_have_count(1)
    page.get_by_role("link", name="customer:1").click()
    expect(page.locator("pre").first).to_contain_text('"name": "Zoë <b>"')
    check_page(page, "state-entry")

    page.get_by_role("link", name="All keys").click()
    click_button(page, "Delete all keys")
    expect(page.get_by_text("Deleted 2 keys.")).to_be_visible()
    assert read_state(agent) == {}

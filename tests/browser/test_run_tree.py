"""The run tree in a browser."""

from playwright.sync_api import expect

from agents.runs.finalization import cancel_run
from tests.support.browser import check_page
from tests.support.children import build_chain, start_child
from tests.support.domain import update_fields


def test_tree_updates_live_and_links_parents_and_children(page, make_agent, submit_job, actor):
    root, middle = build_chain(submit_job(make_agent(name="Research")), 2)
    leaves = [start_child(middle, make_agent(name=name)) for name in ("Translator", "Long" * 20)]
    update_fields(leaves[0], tokens=12_345, credits=4)
    page.goto(f"/runs/{root.id}/")
    tree = page.locator("#run-tree")
    expect(tree.locator("tfoot")).to_contain_text("12,345")
    check_page(page, "run-tree-parent")

    cancel_run(leaves[1], actor=actor)
    expect(tree.get_by_text("Canceled")).to_be_visible()
    tree.get_by_role("link", name="Translator").click()

    expect(tree.get_by_role("row", name="Parent")).to_contain_text(str(middle.id)[:8])
    check_page(page, "run-tree-child")

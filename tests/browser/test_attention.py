from playwright.sync_api import expect

from agents.runs.interrupts import answer_interrupt
from content.actions.documents import create_document
from content.models import Document
from tests.support.browser import check_page, click_button

CODE = """
    SCHEMA = {
        "type": "object",
        "properties": {
            "reply": {"type": "string", "title": "Reply", "description": "Sent to the customer."},
            "refund": {"type": "number", "title": "Refund", "maximum": 50},
            "priority": {"title": "Priority", "enum": ["low", "high"]},
            "close": {"type": "boolean", "title": "Close the ticket"},
            "teams": {"type": "array", "title": "Teams", "items": {"enum": ["billing", "legal"]}},
            "tags": {"type": "array", "title": "Tags", "items": {"type": "string"}},
            "address": {"type": "object", "title": "Address"},
        },
        "required": ["reply", "refund", "close"],
    }
    DEFAULT = {"reply": "Hello,\\nwe are sorry.", "refund": 5, "close": True, "address": {"zip": 1}}

    def main(run):
        return run.map(lambda call: call(), [
            lambda: run.request_input("Check the reply.", SCHEMA, DEFAULT),
            lambda: run.tool("documents_publish", id=run.input)["edited"],
            lambda: run.tool("documents_create", title="Notes")["title"],
            lambda: run.confirm("Continue?"),
            lambda: run.confirm("Notify the team?"),
        ])
    """


def test_user_edits_several_requests_and_approves_them_together(
    page, project, actor, run_agent, execute_due_runs
):
    document = create_document(project, "Prix", "Le thé coûte 3.\n", actor=actor)
    tools = dict.fromkeys(["documents_publish", "documents_create"], "confirm")
    run = run_agent(CODE, str(document.id), tools=tools)
    page.goto(f"/runs/{run.id}/")
    check_page(page, "run-open-requests")

    page.get_by_label("Reply").fill("Typed on the run page")
    answer_interrupt(run.interrupts.get(question="Continue?"), approved=False, actor=actor)
    expect(page.get_by_text("4 open requests")).to_be_visible()
    expect(page.get_by_label("Reply")).to_have_value("Typed on the run page")

    page.get_by_role("link", name="Answer them together").click()
    page.get_by_label("Reply").fill("Hello,\n\nhere is a refund.")
    page.get_by_label("Refund").fill("60")
    page.get_by_label("Priority").select_option("high")
    page.get_by_label("Close the ticket").uncheck()
    page.get_by_label("legal").check()
    page.get_by_text("Edit the text before approving").click()
    page.get_by_label("Text", exact=True).fill("Le thé\ncoûte 4.")
    page.get_by_text("Edit the arguments before approving").click()
    page.get_by_label("title", exact=True).fill("Minutes")
    page.get_by_label("Select all").check()
    expect(page.get_by_text("4 of 4 selected")).to_be_visible()
    check_page(page, "attention-forms")
    click_button(page, "Approve selected")

    expect(page.get_by_text("Approved 3 requests")).to_be_visible()
    expect(page.get_by_text("60 is greater than the maximum of 50")).to_be_visible()
    check_page(page, "attention-error")
    page.get_by_label("Refund").fill("19.99")
    click_button(page, "Approve")
    expect(page.get_by_text("No pending requests")).to_be_visible()

    value = {"reply": "Hello,\n\nhere is a refund.", "refund": 19.99, "priority": "high"}
    value |= {"close": False, "teams": ["legal"], "address": {"zip": 1}}
    assert execute_due_runs(run).result == [value, True, "Minutes", False, True]
    assert Document.objects.get(id=document.id).get_published_revision().body == "Le thé\ncoûte 4."
    page.goto(f"/runs/{run.id}/")
    expect(page.get_by_text("Edited", exact=True)).to_have_count(2)
    page.locator(".step", has_text="Edited and approved").first.locator("summary").first.click()
    check_page(page, "run-edited-steps")

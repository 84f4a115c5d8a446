import threading
from datetime import timedelta

from playwright.sync_api import expect

from agents.models import Run, Step
from content.actions.documents import create_document
from tests.agents.web.factories import finalize_run_as
from tests.support.browser import check_page, click_button
from tests.support.model_server import build_call_turn, build_multi_call_turn


def click_link(page, name):
    page.get_by_role("link", name=name, exact=True).first.click()


def test_owner_creates_runs_and_replays_agent_and_downloads_files(page, execute_due_runs):
    page.goto("/")
    check_page(page, "home-empty")
    click_link(page, "New agent")
    page.get_by_label("Name").fill("Counter")
    page.get_by_label("Python code").check()
    expect(page.get_by_label("Prompt", exact=True)).to_be_hidden()
    check_page(page, "agent-new")
    page.get_by_label("Code", exact=True).fill(
        'def main(run):\n    run.write_file("notes/page.html", "<h1>One two</h1>")\n'
        '    return {"words": int(run.shell("wc -w < notes/page.html").stdout)}'
    )
    click_button(page, "Create agent")
    check_page(page, "agent-empty")

    click_button(page, "Run now")
    expect(page.locator("h1")).to_contain_text("Queued")
    execute_due_runs()
    expect(page.locator("#result")).to_contain_text('"words": 2')
    click_button(page, "Replay")
    expect(page.locator("#replay")).to_contain_text("Replaying")
    execute_due_runs()
    expect(page.locator("#replay")).to_contain_text("Replay matched")
    check_page(page, "run-succeeded")

    click_link(page, "Files")
    click_link(page, "notes")
    check_page(page, "files")
    with page.expect_download() as download:
        click_link(page, "Download")
    assert download.value.path().read_text() == "<h1>One two</h1>"


def test_owner_streams_approves_and_cancels_run(
    page, project, actor, connect_model, model_server, make_agent, submit_job, execute_in_background
):
    connect_model()
    document = create_document(project, "Opening hours", "Open on Saturdays.", actor=actor)
    resume_stream = threading.Event()
    model_server.enqueue_turns(
        build_multi_call_turn(
            ("shell", {"command": "seq 40"}),
            text="First I count.",
            gate=resume_stream,
            stall_after=2,
        ),
        build_call_turn("documents_publish", id=str(document.id)),
        build_call_turn("shell", command="echo under way; sleep 600"),
    )
    run = submit_job(
        make_agent(prompt="Count.", name="Counter", tools={"documents_publish": "approve"})
    )
    page.goto(f"/runs/{run.id}/")

    with execute_in_background():
        expect(page.locator("#tail")).to_contain_text("First I")
        resume_stream.set()
    expect(page.locator("h1")).to_contain_text("Waiting")
    page.locator("#step-1 > summary").click()
    page.get_by_text("Show all").click()
    expect(page.locator("#step-1")).to_contain_text("39\n40", use_inner_text=True)
    check_page(page, "run-waiting")

    page.get_by_role("link", name="Attention 1").click()
    expect(page.locator(".diff")).to_contain_text("+Open on Saturdays.")
    check_page(page, "attention")
    page.get_by_label("Note for the agent").fill("Carry on.")
    click_button(page, "Approve")
    expect(page.get_by_text("No pending requests")).to_be_visible()

    page.goto(f"/runs/{run.id}/")
    page.locator("#step-0 > summary").click()
    with execute_in_background():
        expect(page.locator("#tail .live-output")).to_contain_text("under way")
        expect(page.locator("#step-0")).to_contain_text("Reused")
        expect(page.locator("#step-0")).to_have_attribute("open", "")
        expect(page.locator("#step-5 > summary")).to_contain_text("Opening hours, revision 1")
        check_page(page, "run-running")
        click_button(page, "Cancel")
    expect(page.locator("h1")).to_contain_text("Canceled")
    document.refresh_from_db()
    assert (Run.objects.get().status, document.state) == ("canceled", "published")


def test_agent_form_updates_tool_count_and_applies_template(open_page, make_member):
    page = open_page(make_member("editor"))
    page.goto("/agents/new/")
    count, warning = page.locator("#tool-count"), page.get_by_text("without changing anything")
    expect(warning).to_be_visible()

    page.get_by_role("checkbox", name="documents_publish").check()
    expect(count).to_have_text("1 platform tool")
    expect(warning).to_be_hidden()
    expect(page.get_by_label("Gate for documents_publish")).to_have_value("confirm")

    page.get_by_role("link", name="Copy editor").click()
    expect(count).to_have_text("3 platform tools")
    check_page(page, "agent-template")
    click_button(page, "Create agent")
    expect(page.locator("h1")).to_contain_text("Copy editor")


def test_timeline_appends_new_steps_and_loads_large_step_on_demand(page, agent, submit_job):
    run = submit_job(agent)
    page.goto(f"/runs/{run.id}/")
    xss_payload = "![x](/pixel.png) <img src=/pixel.png onerror=alert(1)> [y](javascript:alert(1))"
    for position, (kind, name, result) in enumerate(
        [("model", "model", {"text": xss_payload}), ("tool", "shell", {"stdout": "long " * 9000})]
    ):
        Step.objects.create(
            run=run,
            position=position,
            kind=kind,
            name=name,
            request={},
            result=result,
            started_at=run.created_at + timedelta(milliseconds=500 * position),
            duration_ms=500,
        )
        expect(page.locator(".step")).to_have_count(position + 1)
        page.locator(f"#step-{position} > summary").click()

    expect(page.locator("#step-1")).to_contain_text("long long")
    expect(page.locator("#step-0 svg.bar > path")).to_have_attribute("d", "M0 1H500")
    expect(page.locator("#journal :is(img, [href^=javascript])")).to_have_count(0)


def test_lists_show_every_status_and_store_filters_in_url(open_page, owner, make_agent, submit_job):
    digest = make_agent(name="Morning digest", schedule="0 9 * * 1-5")
    checker = make_agent(name="Link checker", events=["document.published"])
    for status in ("succeeded", "halted", "canceled", "timed_out", "expired", "succeeded"):
        finalize_run_as(submit_job(checker), status)
    failed = finalize_run_as(submit_job(digest), "failed")
    submit_job(digest)
    page = open_page(owner, timezone_id="Asia/Tokyo")

    page.goto("/")
    check_page(page, "home")
    click_link(page, "Agents")
    check_page(page, "agents")
    page.get_by_role("switch", name="Link checker").click()
    expect(page.get_by_role("switch", name="Link checker")).not_to_be_checked()

    click_link(page, "Runs")
    check_page(page, "runs")
    page.set_viewport_size({"width": 820, "height": 800})
    assert page.get_by_role("columnheader", name="Run", exact=True).bounding_box()["width"] >= 120
    page.get_by_label("Status").select_option("failed")
    click_button(page, "Filter")
    expect(page.locator(".feed tbody tr")).to_have_count(1)
    assert "status=failed" in page.url
    page.locator(".feed").get_by_role("link").click()
    assert str(failed.id) in page.url
    expect(page.locator(".properties")).to_contain_text("JST")
    check_page(page, "run-failed")

    click_link(page, "Edit agent")
    page.get_by_label("Code", exact=True).fill("def main(run):\n    return 'fixed'\n")
    page.get_by_label("Execution timeout").fill("1 h 30 min")
    click_button(page, "Save")
    click_link(page, "Definition")
    check_page(page, "agent-definition")
    click_link(page, "Versions")
    expect(page.locator("#version-2")).to_contain_text("15 min → 1 h 30 min")
    check_page(page, "agent-versions")

    page.set_viewport_size({"width": 390, "height": 800})
    click_button(page, "Menu")
    click_link(page, "Home")
    expect(page.locator("h1")).to_have_text("Home")

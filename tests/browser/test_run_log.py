"""Tests of the live log on the run page, with a real worker and container."""

import threading

from playwright.sync_api import expect

from tests.support.browser import check_page, click_button
from tests.support.model_server import build_text_turn

PROGRAM = """
    def main(run):
        print("before <b>the call</b>")
        print(run.model("Talk."))
        run.shell("echo working; sleep 600")
"""


def test_log_updates_without_reload_and_persists_after_cancel(
    page, connect_model, model_server, make_agent, submit_job, execute_in_background
):
    connect_model()
    gate = threading.Event()
    model_server.enqueue_turns(build_text_turn("after the call", gate=gate))
    run = submit_job(make_agent(PROGRAM))
    log = page.locator("#log pre")

    with execute_in_background():
        page.goto(f"/runs/{run.id}/")
        expect(log).to_have_text("before <b>the call</b>")
        # A reload, or a swap of the whole page, would replace this element.
        heading = page.locator("h1").element_handle()

        gate.set()
        expect(log).to_have_text("before <b>the call</b> after the call")
        expect(page.get_by_role("main")).to_contain_text("sleep 600")
        assert heading.evaluate("element => element.isConnected")
        check_page(page, "run-live-log")

        click_button(page, "Cancel")
        expect(page.locator("h1")).to_contain_text("Canceled")

    page.reload()
    expect(page.locator("#step-1")).to_contain_text("Interrupted")
    expect(log).to_have_text("before <b>the call</b> after the call")
    check_page(page, "run-interrupted-step")

"""The run page of a workflow, with a real worker and container."""

import threading

from playwright.sync_api import expect

from tests.support.browser import MOBILE_VIEWPORT, check_page
from tests.support.model_server import build_text_turn
from tests.support.runs import fire_next_timer

PROGRAM = """
    def main(run):
        run.map(lambda index: run.model(f"Summarize part {index}."), range(10))
        run.shell("echo saved > notes")
        run.map(run.sleep, [3600, 300 * 86400])
"""


def test_page_shows_concurrent_steps_and_then_open_waits(
    page,
    connect_model,
    model_server,
    make_agent,
    submit_job,
    execute_in_background,
    execute_due_runs,
):
    connect_model()
    gate = threading.Event()
    turn = build_text_turn("The part describes the schedule. " * 8, gate=gate, stall_after=30)
    model_server.enqueue_turns(*[turn] * 10)
    run = submit_job(make_agent(PROGRAM))

    with execute_in_background():
        page.goto(f"/runs/{run.id}/")
        expect(page.locator("#tail")).to_contain_text("10 steps in progress")
        expect(page.locator("#tail .last-line")).to_have_count(8)
        check_page(page, "run-concurrent-steps")
        gate.set()
        expect(page.locator("h1")).to_contain_text("Waiting")
    expect(page.locator("#waits li")).to_have_count(2)

    fire_next_timer(run)
    execute_due_runs()
    expect(page.locator(".step.wait")).to_contain_text("Slept for 1 h")
    expect(page.locator("#waits li")).to_contain_text("Sleep of 300 d")
    check_page(page, "run-open-waits")

    page.set_viewport_size(MOBILE_VIEWPORT)
    first, second = (page.locator(f"#step-{n} svg.bar > path").bounding_box() for n in (0, 9))
    assert max(first["x"], second["x"]) < min(box["x"] + box["width"] for box in (first, second))
    page.goto("/")
    check_page(page, "home-waiting-runs")

import html
import random
import re

import pytest

from agents.definitions.agents import archive_agent, set_agent_enabled
from agents.models import Run, Step, StepKind
from agents.web.runs import MAX_LIVE_STEPS, STEPS_PER_PAGE
from tests.agents.web.factories import (
    TERMINAL_STATES,
    add_steps,
    assert_access,
    create_open_interrupt,
    finalize_run_as,
)
from tests.support.model_server import build_call_turn, build_text_turn
from tests.support.pages import count_queries, read_text


@pytest.fixture
def run(agent, submit_job):
    return submit_job(agent)


def list_positions(response):
    return [int(position) for position in re.findall(r'id="step-(\d+)"', response.text)]


def poll_updates(client, response):
    """Request the polling URL in `response`, as htmx does."""
    url = re.search(r'hx-get="([^"]*/news/[^"]*)"', response.text)[1]
    return client.get(html.unescape(url), HTTP_HX_REQUEST="true")


@pytest.mark.parametrize("path", ["", "news/", "steps/0/"])
def test_run_pages_require_project_membership(
    path, owner_client, viewer_client, outsider_client, run
):
    add_steps(run, 1)
    assert_access(
        f"/runs/{run.id}/{path}", allowed=[owner_client, viewer_client], not_found=[outsider_client]
    )


@pytest.mark.parametrize("action", ["cancel", "replay", "fork"])
def test_run_actions_require_editor_role(
    action, editor_client, viewer_client, outsider_client, run
):
    url = f"/runs/{run.id}/{action}/"
    if action != "cancel":
        finalize_run_as(run, "failed")

    assert url in editor_client.get(f"/runs/{run.id}/").text
    assert url not in viewer_client.get(f"/runs/{run.id}/").text
    assert_access(
        url,
        method="post",
        allowed=[editor_client],
        forbidden=[viewer_client],
        not_found=[outsider_client],
    )
    assert editor_client.get(url).status_code == 405


def test_each_terminal_status_has_own_explanation_and_style(owner_client, agent, submit_job):
    pages = {
        status: owner_client.get(f"/runs/{finalize_run_as(submit_job(agent), status).id}/")
        for status in TERMINAL_STATES
    }

    assert len({page.context["explanation"] for page in pages.values()}) == len(TERMINAL_STATES)
    for status, page in pages.items():
        assert TERMINAL_STATES[status].reason in read_text(page)
        assert ('class="outcome danger"' in page.text) == (status in ("failed", "timed_out"))
        assert (">Continue<" in page.text) == (status != "succeeded")


def test_halted_run_links_depend_on_permissions(owner_client, editor_client, viewer_client, run):
    url = f"/runs/{finalize_run_as(run, 'halted').id}/"

    def list_link_labels(client):
        return [label for label, _ in client.get(url).context["resolution_links"]]

    assert list_link_labels(owner_client) == ["Edit agent", "Spend & limits"]
    assert (list_link_labels(editor_client), list_link_labels(viewer_client)) == (
        ["Edit agent"],
        [],
    )


def test_queued_run_reports_missing_worker(owner_client, run):
    assert "No worker is available" in read_text(owner_client.get(f"/runs/{run.id}/"))


def test_second_cancel_shows_error_message(editor_client, run):
    page = f"/runs/{run.id}/"
    first, second = (
        editor_client.post(f"{page}cancel/", HTTP_REFERER=page, follow=True) for _ in "12"
    )

    assert f"Canceled by {editor_client.user}" in read_text(first)
    assert "This run has already ended" in read_text(second)


def test_polling_returns_each_step_once_and_full_page_on_status_change(owner_client, run):
    add_steps(run, 2)
    page = owner_client.get(f"/runs/{run.id}/")
    add_steps(run, 3)

    update_response = poll_updates(owner_client, page)
    assert list_positions(update_response) == [2, 3, 4]
    assert list(update_response.context["layout"].bars) == [0, 1, 2, 3, 4]
    assert list_positions(poll_updates(owner_client, update_response)) == []

    finalize_run_as(run, "succeeded")
    final_response = poll_updates(owner_client, update_response)
    assert final_response["HX-Retarget"] == "main"
    assert "/news/" not in final_response.text


def test_live_page_is_limited_to_max_live_steps(owner_client, run):
    response = owner_client.get(f"/runs/{run.id}/")
    add_steps(run, 1000)

    for _ in range(MAX_LIVE_STEPS // STEPS_PER_PAGE + 1):
        response = poll_updates(owner_client, response)

    assert response["HX-Retarget"] == "main"
    assert list_positions(response) == list(range(900, 1000))


def test_run_page_query_count_is_independent_of_step_count(owner_client, run):
    url = f"/runs/{finalize_run_as(run, 'succeeded').id}/"
    add_steps(run, 3)
    initial_count = count_queries(owner_client, url)
    add_steps(run, 4997)

    assert count_queries(owner_client, url) == initial_count
    assert list_positions(owner_client.get(url)) == list(range(100))
    assert list_positions(owner_client.get(url, {"from": 4990})) == list(range(4990, 5000))
    assert "From:" in read_text(owner_client.get(url, {"from": "-1"}), 400)
    assert owner_client.get(f"{url}steps/{10**30}/").status_code == 404


def test_large_step_is_loaded_on_demand(owner_client, run):
    add_steps(run, 1)
    run.steps.update(result={"stdout": 'a "exit_code":9\n' * 5000 + "the end", "exit_code": 3})

    page = read_text(owner_client.get(f"/runs/{run.id}/"))

    assert "Exit 3" in page
    assert "the end" not in page
    assert "the end" in read_text(owner_client.get(f"/runs/{run.id}/steps/0/"))


def test_waiting_run_page_has_response_form_for_editors(editor_client, viewer_client, run):
    action = f"/attention/{create_open_interrupt(run).id}/answer/"

    assert action in editor_client.get(f"/runs/{run.id}/").text
    assert action not in viewer_client.get(f"/runs/{run.id}/").text


def test_step_request_of_any_structure_is_rendered(owner_client, run):
    rng = random.Random(7)
    keys = [
        "command",
        "path",
        "question",
        "tool",
        "arguments",
        "content",
        "messages",
        "system",
        "schema",
        "after",
        "role",
    ]

    def make_value(depth):
        if depth and rng.random() < 0.5:
            items = [make_value(depth - 1) for _ in range(rng.randrange(4))]
            return rng.choice([items, {rng.choice(keys): item for item in items}])
        return rng.choice([None, True, 10**40, 0.5, "", "user", "<script>\0\ud800\x1b"])

    Step.objects.bulk_create(
        Step(
            run=run,
            position=position,
            call=position,
            kind=rng.choice(StepKind.values),
            name=rng.choice(["shell", "write_file", "<script>"]),
            request={key: make_value(3) for key in rng.sample(keys, 4)},
            result={"error": "Wrong arguments."},
        )
        for position in range(STEPS_PER_PAGE)
    )

    response = owner_client.get(f"/runs/{run.id}/")

    assert len(list_positions(response)) == STEPS_PER_PAGE
    assert "<script>" not in response.text


def test_executed_run_shows_steps_escaped_bytes_and_cost(
    owner_client, connect_model, model_server, run_agent
):
    connect_model()
    model_server.enqueue_turns(
        build_call_turn("shell", command=r"printf 'a\0b\033c\377'; touch made.txt; exit 4"),
        build_text_turn("**Done** ![chart](https://example.com/leak.png)"),
    )
    run = run_agent(prompt="Print.")

    response = owner_client.get(f"/runs/{run.id}/")

    text = read_text(response)
    assert "a\\u0000b\\u001bc" in text
    assert all(
        fragment in text for fragment in ("Exit 4", "made.txt", "output tokens", "Cost breakdown")
    )
    assert "<strong>Done</strong>" in response.text
    assert 'src="https:' not in response.text


def test_replay_fork_and_continue_work_from_the_page(owner_client, run_agent, execute_due_runs):
    run = run_agent(
        """
        import time
        def main(run):
            run.shell("echo one")
            run.shell(f"echo {time.time()}")
            raise KeyError("title")
        """
    )
    url = f"/runs/{run.id}/"
    assert "Traceback" in read_text(owner_client.get(url))

    owner_client.post(f"{url}replay/")
    execute_due_runs()
    assert "Replay diverged at step 1" in read_text(owner_client.get(url))

    fork_url = owner_client.post(f"{url}fork/", {"position": 0}).url
    execute_due_runs()
    text = read_text(owner_client.get(fork_url))
    assert all(
        fragment in text for fragment in ("after step 0", "Reused", "reused from the journal")
    )

    owner_client.post(f"{url}fork/")
    assert Run.objects.latest("created_at").fork_position == 1
    error_response = owner_client.post(
        f"{url}fork/", {"position": 9}, HTTP_REFERER=url, follow=True
    )
    assert "This run has steps 0 to 1" in read_text(error_response)


def test_continue_is_shown_only_when_available(editor_client, viewer_client, agent, run, actor):
    add_steps(run, 1)
    finalize_run_as(run, "expired")
    url, fork_url = f"/runs/{run.id}/", f"/runs/{run.id}/fork/"
    assert fork_url in editor_client.get(url).text
    assert "owners can continue this run" in read_text(viewer_client.get(url))

    set_agent_enabled(agent, False, actor=actor)
    page = editor_client.get(url)
    assert fork_url not in page.text
    assert "first enable the agent" in read_text(page)

    archive_agent(agent, actor=actor)
    assert "first restore and enable the agent" in read_text(editor_client.get(url))

import json
import os
import threading
from contextlib import ExitStack

import httpx2
import pytest
from django.db import connection
from django.utils import timezone

from agents.models import Step
from agents.runs.finalization import cancel_run
from tests.support.api import read_problem
from tests.support.domain import make_token, make_user
from tests.support.model_server import build_text_turn
from tests.support.waiting import wait_for

CONFIRMATION_CODE = """
    def main(run):
        run.now()
        return run.confirm("Go on?") and run.shell("echo done").stdout
"""


@pytest.fixture
def open_stream(asgi_server_url, api):
    """Return a function that streams a run's `(event, id, data)` tuples on a new connection."""

    def read_events(response):
        fields = {}
        for line in response.iter_lines():
            if line:
                name, _, value = line.partition(": ")
                fields[name] = value
            elif "event" in fields:
                yield fields["event"], fields.get("id"), json.loads(fields["data"])
                fields = {}

    def open_stream(run, token=api.token, **headers):
        headers |= {"Authorization": f"Bearer {token}", "Accept": "text/event-stream"}
        response = stack.enter_context(
            client.stream("GET", f"runs/{run.id}/events/", headers=headers)
        )
        assert response.headers["Content-Type"] == "text/event-stream"
        return read_events(response)

    with ExitStack() as stack:
        client = stack.enter_context(
            httpx2.Client(base_url=f"{asgi_server_url}/api/v1/", timeout=60, trust_env=False)
        )
        yield open_stream


def wait_for_event(events, expected_event):
    return next(data for event, _, data in events if event == expected_event)


def add_steps(run, positions, **fields):
    fields = {
        "kind": "clock",
        "name": "clock",
        "request": {},
        "result": {"value": "\ud800"},
    } | fields
    return Step.objects.bulk_create(
        Step(run=run, position=position, **fields) for position in positions
    )


def test_stream_emits_live_status_step_interrupt_and_end_events(
    api, open_stream, make_agent, submit_job, execute_due_runs, answer_interrupt
):
    run = submit_job(make_agent(CONFIRMATION_CODE))
    events = open_stream(run)
    assert wait_for_event(events, "status")["status"] == "queued"

    execute_due_runs()
    assert wait_for_event(events, "step")["name"] == "clock"
    assert wait_for_event(events, "interrupt")["state"] == "pending"
    answer_interrupt(run)
    assert wait_for_event(events, "interrupt")["approved"] is True
    execute_due_runs()

    remaining_events = list(events)
    assert [data for event, _, data in remaining_events if event == "step"] == api.list(
        f"runs/{run.id}/steps/"
    )[2:]
    assert remaining_events[-1] == ("end", None, api.get(f"runs/{run.id}/").json())
    assert remaining_events[-1][2]["result"] == "done\n"


def test_model_output_streams_before_step_is_recorded(
    open_stream, connect_model, model_server, make_agent, submit_job, execute_in_background
):
    connect_model()
    gate = threading.Event()
    model_server.enqueue_turns(build_text_turn("One two three four", stall_after=2, gate=gate))
    events = open_stream(submit_job(make_agent(prompt="Count.")))

    with execute_in_background():
        assert any(event == "activity" and data["output"] == "One two" for event, _, data in events)
        gate.set()

    assert wait_for_event(events, "end")["result"] == "One two three four"


def test_stream_resumes_after_last_event_id(open_stream, agent, submit_job, actor):
    run = submit_job(agent)
    add_steps(run, range(130))
    cancel_run(run, actor=actor)

    for last_event_id, first_position in (("", 0), ("0", 1), ("79", 80), ("129", 130)):
        *steps, end = open_stream(run, **{"Last-Event-ID": last_event_id})
        assert [id for _, id, _ in steps] == [
            str(position) for position in range(first_position, 130)
        ]
        assert end[0] == "end"


def test_in_progress_step_is_sent_only_after_it_has_result(open_stream, agent, submit_job):
    run = submit_job(agent)
    add_steps(run, [0], kind="tool", result=None)
    events = open_stream(run)
    assert next(events)[0] == "status"

    run.steps.update(result={"status": 200})

    assert wait_for_event(events, "step")["result"] == {"status": 200}


@pytest.mark.parametrize("revoked_access", ["token", "role"])
def test_stream_ends_with_error_when_access_is_revoked(
    revoked_access, open_stream, make_member, agent, submit_job
):
    viewer, run = make_member("viewer"), submit_job(agent)
    events = open_stream(run, make_token(viewer))
    wait_for_event(events, "status")

    if revoked_access == "token":
        viewer.tokens.update(revoked_at=timezone.now())
    else:
        viewer.project_roles.all().delete()
    add_steps(run, [0])

    assert [event for event, _, _ in events] == ["error"]


def test_idle_streams_use_no_thread_or_database_connection(open_stream, agent, submit_job, actor):
    run, initial_thread_count = submit_job(agent), threading.active_count()
    streams = [open_stream(run) for _ in range(50)]
    for events in streams:
        wait_for_event(events, "status")

    shared_threads = 1 + min(32, os.cpu_count() + 4)
    assert (
        threading.active_count() - initial_thread_count
        <= shared_threads + connection.pool.num_workers
    )
    get_stats = connection.pool.get_stats
    wait_for(lambda: get_stats()["pool_size"] - get_stats()["pool_available"] == 1)

    cancel_run(run, actor=actor)
    assert {wait_for_event(events, "end")["status"] for events in streams} == {"canceled"}


def test_stream_rejects_non_member_and_invalid_last_event_id(
    api, make_api_client, agent, submit_job
):
    path = f"runs/{submit_job(agent).id}/events/"

    read_problem(make_api_client(make_user()).get(path), 404)
    problem = read_problem(api.get(path, headers={"Last-Event-ID": "last"}), 400)
    assert list(problem["errors"]) == ["Last-Event-ID"]


def test_log_streams_while_run_is_active(
    api, open_stream, make_agent, submit_job, execute_in_background, actor
):
    run = submit_job(make_agent("import time\ndef main(run): print('begin'); time.sleep(600)"))

    with execute_in_background():
        assert wait_for_event(open_stream(run), "log") == {"text": "begin\n", "offset": 6}
        assert api.get(f"runs/{run.id}/").json()["log"] == "begin\n"
        cancel_run(run, actor=actor)

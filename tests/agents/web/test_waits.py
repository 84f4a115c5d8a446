"""What a waiting run waits for, on each page and in the API."""

from datetime import timedelta

import pytest

from agents.runs.finalization import cancel_run
from agents.runs.interrupts import expire_runs
from agents.runs.waits import resolve_waits
from tests.agents.web.factories import create_open_interrupt, suspend_at_timers
from tests.agents.web.test_runs import poll_updates
from tests.support.domain import update_fields
from tests.support.pages import count_queries, read_text

HOUR = timedelta(hours=1)


@pytest.fixture
def run(agent, submit_job):
    return suspend_at_timers(submit_job(agent), timedelta(days=300), HOUR)


def test_run_page_lists_waits_in_order_and_marks_those_after_the_deadline(viewer_client, run):
    response = viewer_client.get(f"/runs/{run.id}/")

    first, second = read_text(response).split("Sleep of ")[1:]
    assert (first.startswith("1 h Until"), "After the deadline" in first) == (True, False)
    assert second.startswith("300 d After the deadline")
    assert run.deadline.isoformat() in response.text
    assert 'class="outcome info"' in response.text


def test_run_page_query_count_is_independent_of_wait_count(owner_client, agent, submit_job, run):
    other_run = suspend_at_timers(submit_job(agent), *[HOUR] * 100)
    owner_client.get("/")

    counts = {count_queries(owner_client, f"/runs/{each.id}/") for each in (run, other_run)}

    assert len(counts) == 1


def test_polling_sends_the_waits_only_when_they_change(owner_client, run):
    update = poll_updates(owner_client, owner_client.get(f"/runs/{run.id}/"))
    assert 'id="waits"' not in update.text

    run.waits.filter(call_path="0.1.0").update(resolved_at=run.created_at)

    assert read_text(poll_updates(owner_client, update)).count("Sleep of") == 1


def test_sleeping_run_is_on_the_home_page_but_not_in_attention(owner_client, run):
    home = owner_client.get("/")

    assert (list(home.context["waiting_runs"]), list(home.context["recent_runs"])) == ([run], [])
    assert home.context["interrupt_count"] == 0
    for response in (home, owner_client.get("/runs/")):
        assert f"{run.reason} Run deadline in" in read_text(response)
    assert run.agent.name not in read_text(owner_client.get("/attention/"))


def test_api_lists_open_waits(api, run, actor):
    def list_waits():
        return api.get(f"runs/{run.id}/").json()["waits"]

    wait = run.waits.get(call_path="0.1.0")
    first, second = list_waits()
    assert (first["kind"], first["call_path"], second["call_path"]) == ("timer", "0.1.0", "0.0.0")
    assert first["until"] == wait.wake_at.isoformat().replace("+00:00", "Z")

    resolve_waits({wait: None})
    assert list_waits() == [second]

    cancel_run(run, actor=actor)
    assert list_waits() == []


def test_wait_for_a_person_names_its_interrupt(api, owner_client, agent, submit_job):
    interrupt = create_open_interrupt(submit_job(agent), "approval", tool="web_fetch", arguments={})

    [wait] = api.get(f"runs/{interrupt.run_id}/").json()["waits"]

    assert (wait["kind"], wait["interrupt"]) == ("person", str(interrupt.id))
    assert wait["description"] == "Approval of web_fetch"
    assert wait["until"] == interrupt.deadline.isoformat().replace("+00:00", "Z")
    assert 'class="outcome warning"' in owner_client.get(f"/runs/{interrupt.run_id}/").text


def test_admin_lists_open_waits(staff_client, run):
    text = read_text(staff_client.get(f"/admin/agents/run/{run.id}/change/"))
    assert "Call 0.1.0: timer, until" in text


def test_event_wait_is_described_to_members_but_not_to_staff(
    api, owner_client, staff_client, run_agent
):
    run = run_agent("def main(run): run.wait_for_event('ticket.*', subject='<b>Marker')")

    [wait] = api.get(f"runs/{run.id}/").json()["waits"]
    page = owner_client.get(f"/runs/{run.id}/")

    assert (wait["event_type"], wait["event_subject"]) == ("ticket.*", "<b>Marker")
    assert "Event ticket.* with subject “&lt;b&gt;Marker”" in page.text
    assert "No timeout" in read_text(page)
    assert "Marker" not in read_text(staff_client.get(f"/admin/agents/run/{run.id}/change/"))


def test_run_that_expires_while_sleeping_is_explained_by_its_deadline(owner_client, run):
    update_fields(run, deadline=run.created_at)
    expire_runs()

    text = read_text(owner_client.get(f"/runs/{run.id}/"))

    assert "increase the agent's deadline" in text
    assert "Unanswered" not in text

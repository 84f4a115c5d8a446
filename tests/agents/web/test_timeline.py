"""The timeline's geometry, labels and summaries."""

import itertools
import random
import re
from datetime import timedelta

import pytest
from django.utils import timezone

from agents.models import Step
from agents.web.time_scale import AXIS_WIDTH, Interval, build_time_scale
from agents.web.timeline import TimelineEntry
from tests.agents.web.factories import finalize_run_as, mark_run_started
from tests.agents.web.test_runs import poll_updates
from tests.support.pages import read_text

DAY_SECONDS = 86400


@pytest.fixture
def run(agent, submit_job):
    return submit_job(agent)


def append_step(run, call_path, start_seconds, seconds, kind="model", name="model"):
    Step.objects.create(
        run=run,
        position=run.steps.count(),
        call=int(call_path.partition(".")[0]),
        call_path=call_path,
        kind=kind,
        name=name,
        request={},
        result={},
        started_at=run.created_at + timedelta(seconds=start_seconds),
        duration_ms=seconds * 1000,
    )


def list_bars(response):
    matches = re.findall(r'<path d="M(\d+) 1H(\d+)"', response.text)
    return [(int(start), int(end)) for start, end in matches]


def test_concurrent_steps_overlap_and_show_their_call_paths(owner_client, run):
    append_step(run, "0.1.0", 1, 2)
    append_step(run, "0.0.0", 0, 4)
    append_step(run, "1", 4, 1)

    response = owner_client.get(f"/runs/{finalize_run_as(run, 'succeeded').id}/")

    assert list_bars(response) == [(200, 600), (0, 800), (800, 1000)]
    assert re.findall(r'class="tag branch[^>]*>([^<]*)', response.text) == ["0.1.0", "0.0.0"]


@pytest.mark.parametrize(("kind", "name"), [("wait", "sleep"), ("tool", "agents_call")])
def test_long_wait_is_compressed_unless_another_branch_executes(kind, name, owner_client, run):
    append_step(run, "0.1.0", 0, 5)
    append_step(run, "0.0.0", 0, 5 + 2 * DAY_SECONDS, kind, name)
    append_step(run, "1", 5 + 2 * DAY_SECONDS, 5)

    response = owner_client.get(f"/runs/{run.id}/")

    assert list_bars(response) == [(0, 455), (0, 545), (545, 1000)]
    assert 'id="timeline-gaps" d="M455 1H545"' in response.text
    assert response.context["layout"].elapsed_seconds == 10 + 2 * DAY_SECONDS


def test_polling_moves_earlier_bars_when_a_step_that_started_first_commits(owner_client, run):
    append_step(run, "0.1.0", 1, 1)
    page = owner_client.get(f"/runs/{run.id}/")
    append_step(run, "0.0.0", 0, 4)

    update = poll_updates(owner_client, page)

    assert list_bars(page) == [(0, 1000)]
    assert 'data-bars="M250 1H500,M0 1H1000"' in update.text
    assert "data-bars" not in poll_updates(owner_client, update).text


def test_scale_is_monotonic_and_keeps_the_proportions_of_busy_intervals():
    rng = random.Random(3)

    def generate_intervals(max_seconds):
        starts = [rng.uniform(0, rng.choice([5, 1e7])) for _ in range(rng.randrange(30))]
        return [Interval(at, at + rng.choice([0, rng.uniform(0.1, max_seconds)])) for at in starts]

    for _ in range(300):
        busy, waits = generate_intervals(20), generate_intervals(1e6)
        scale = build_time_scale(busy, waits)

        coordinates = list(map(scale.get_coordinate, sorted(itertools.chain(*busy, *waits))))
        assert coordinates == pytest.approx(sorted(coordinates))
        assert all(0 <= coordinate <= AXIS_WIDTH + 1e-6 for coordinate in coordinates)
        slopes = [
            (scale.get_coordinate(each.end) - scale.get_coordinate(each.start)) / each.length
            for each in busy
            if each.length
        ]
        if slopes:
            assert max(slopes) == pytest.approx(min(slopes), rel=1e-4)
            assert sum(gap.length for gap in scale.gaps) < AXIS_WIDTH / 2


def test_many_steps_in_progress_take_a_few_lines(owner_client, run):
    activity = {"position": 0, "kind": "model", "name": "model", "request": {}}
    activities = [
        activity | {"call_path": f"0.{index}.0", "output": "x" * 390 + f" end {index}."}
        for index in range(100)
    ]
    mark_run_started(run).attempts.update(activities=activities, last_heartbeat_at=timezone.now())

    text = read_text(owner_client.get(f"/runs/{run.id}/"))

    assert "100 steps in progress" in text
    assert re.findall(r"end (\d+)\.", text) == list("01234567")


@pytest.mark.parametrize(
    ("kind", "name", "arguments", "result", "expected"),
    [
        ("wait", "sleep", {"seconds": 5400}, {"slept_seconds": 5400}, "Slept for 1 h 30 min"),
        ("wait", "sleep", {"seconds": -1}, {"error": "Invalid."}, "seconds=-1"),
        ("wait", "wait_for_event", {"type": "a.*"}, {"event": None}, "No event matched a.*"),
        (
            "wait",
            "wait_for_event",
            {},
            {"event": {"type": "a.b", "subject": "7"}},
            "Received a.b with subject “7”",
        ),
        ("tool", "agents_call", {"agent": "Writer"}, {"error": "It failed."}, "Writer"),
        ("tool", "get_state", {"key": "count"}, {"found": False}, "count is not set"),
        ("tool", "get_state", {"key": "count"}, {"found": True, "value": [1]}, "count = [ 1 ]"),
        ("tool", "set_state", {"key": "count", "value": 2}, {"stored": True}, "count = 2"),
        ("tool", "delete_state", {"key": "count"}, {"deleted": True}, "count"),
    ],
)
def test_workflow_step_summary(kind, name, arguments, result, expected):
    step = Step(call=0, kind=kind, name=name, request=arguments, result=result)
    assert TimelineEntry(step).summary == expected


def test_executed_branches_show_saved_files_requests_and_responses(
    owner_client, run_agent, answer_interrupt, execute_due_runs
):
    run = run_agent(
        """
        def main(run):
            open("notes", "w").write("draft")
            run.sleep(0.3)
            return run.map(run.confirm, ["First?", "Second?"])
        """
    )
    for call_path in ("1.0.0", "1.1.0"):
        answer_interrupt(run, call_path=call_path)
    run = execute_due_runs(run)

    entries = owner_client.get(f"/runs/{run.id}/").context["entries"]

    assert [entry.summary for entry in entries] == [
        "Files saved before the wait",
        "Slept for 300 ms",
        "First?",
        "Second?",
        "Resumed after a wait",
        "Response to: First?",
        "Response to: Second?",
    ]
    assert entries[0].duration is None
    assert entries[4].step.result["saved_ms"] == 0

from datetime import UTC, datetime, timedelta
from functools import partial
from itertools import pairwise

import pytest
from django.core.exceptions import ValidationError
from django.db import connection
from django.test.utils import CaptureQueriesContext

from agents.definitions.agents import archive_agent, edit_agent, set_agent_enabled
from agents.models import Decision, Run, Schedule
from agents.runs.finalization import cancel_run
from agents.triggers import schedules
from agents.triggers.schedules import fire_due_schedules
from tests.support.concurrency import run_concurrently
from tests.support.domain import make_project, update_fields
from tests.support.triggers import list_outcomes, run_scheduler

NOON = datetime(2027, 1, 4, 12, tzinfo=UTC)
SECOND, MINUTE, HOUR = timedelta(seconds=1), timedelta(minutes=1), timedelta(hours=1)


@pytest.fixture(autouse=True)
def run_ticks_at(time_machine):
    """Set the clock to 30 seconds before `NOON` and return a function that ticks at timestamps."""
    time_machine.move_to(NOON - 30 * SECOND)

    def run_ticks_at(*timestamps):
        for timestamp in timestamps:
            time_machine.move_to(timestamp)
            run_scheduler()

    return run_ticks_at


@pytest.fixture
def every_minute_agent(make_agent):
    return make_agent(schedule="* * * * *")


def get_schedule(agent):
    return Schedule.objects.get(agent=agent)


def test_schedule_fires_once_and_not_before_due(every_minute_agent, run_ticks_at):
    run_ticks_at(NOON - SECOND)
    assert not Decision.objects.exists()

    run_ticks_at(NOON, NOON + SECOND)

    decision = Decision.objects.get()
    assert (decision.outcome, decision.fire_time) == ("fired", NOON)
    assert (decision.run.trigger, decision.run.input) == ("schedule", {"slot": NOON.isoformat()})
    assert get_schedule(every_minute_agent).next_fire_time == NOON + MINUTE


def test_stored_schedule_with_oversized_step_fires_and_allows_other_edits(
    every_minute_agent, actor, run_ticks_at, api
):
    expression = "*/90 * * * *"
    with pytest.raises(ValidationError, match="exceeds 60"):
        edit_agent(every_minute_agent, {"schedule": expression}, actor=actor)
    assert api.get(f"schedules/preview/?schedule={expression}").status_code == 400
    update_fields(every_minute_agent.version, schedule=expression)
    update_fields(get_schedule(every_minute_agent), cron_expression=expression)

    edit_agent(every_minute_agent, {"name": "Renamed", "schedule": expression}, actor=actor)
    run_ticks_at(NOON)

    assert list_outcomes(every_minute_agent) == ["fired"]
    assert get_schedule(every_minute_agent).next_fire_time == NOON + HOUR
    assert get_schedule(every_minute_agent).cron.description.startswith("Every 60th minute")


def test_a_schedule_that_can_never_fire_is_not_saved(every_minute_agent, actor):
    with pytest.raises(ValidationError, match="never fire"):
        edit_agent(every_minute_agent, {"schedule": "0 0 30 2 *"}, actor=actor)

    assert every_minute_agent.versions.count() == 1


def test_fire_times_coalesce_in_worker_outage_and_are_missed_in_scheduler_outage(
    every_minute_agent, run_ticks_at, actor
):
    run_ticks_at(*(NOON + number * MINUTE for number in range(10)))
    assert list_outcomes(every_minute_agent) == ["fired", *["coalesced"] * 9]
    assert Run.objects.get().decisions.count() == 10
    cancel_run(Run.objects.get(), actor=actor)

    run_ticks_at(NOON + 19 * MINUTE + 30 * SECOND)
    schedule = get_schedule(every_minute_agent)
    assert (schedule.missed_count, schedule.last_missed_fire_time) == (10, NOON + 19 * MINUTE)
    assert Decision.objects.count() == 10

    run_ticks_at(NOON + 20 * MINUTE)
    assert list_outcomes(every_minute_agent)[10:] == ["fired"]


def test_only_fire_time_within_grace_period_fires_after_outage(every_minute_agent, run_ticks_at):
    run_ticks_at(NOON + 24 * HOUR + 5 * SECOND)

    assert Decision.objects.get().fire_time == NOON + 24 * HOUR
    assert get_schedule(every_minute_agent).missed_count == 24 * 60


def test_fire_time_delayed_by_batching_is_not_missed(make_agent, time_machine, monkeypatch):
    monkeypatch.setattr(schedules, "BATCH_SIZE", 1)
    agents = [make_agent(schedule="0 12 * * *") for _ in range(6)]

    for number in range(6):
        time_machine.move_to(NOON + number * 15 * SECOND)
        fire_due_schedules()

    assert [list_outcomes(agent) for agent in agents] == [["fired"]] * 6


def test_scheduled_trigger_does_not_coalesce_into_job_or_started_run(
    every_minute_agent, submit_job, run_ticks_at
):
    submit_job(every_minute_agent)
    run_ticks_at(NOON)
    Run.objects.filter(trigger="schedule").update(started_at=NOON)
    run_ticks_at(NOON + MINUTE)

    assert list_outcomes(every_minute_agent) == ["fired"] * 3


def test_fire_times_while_agent_is_disabled_are_dropped(every_minute_agent, run_ticks_at, actor):
    set_agent_enabled(every_minute_agent, False, actor=actor)
    run_ticks_at(NOON, NOON + MINUTE + SECOND)
    set_agent_enabled(every_minute_agent, True, actor=actor)
    run_scheduler()
    assert not Decision.objects.exists()

    run_ticks_at(NOON + 2 * MINUTE)
    assert list_outcomes(every_minute_agent) == ["fired"]


def test_edit_updates_next_fire_time_and_archiving_clears_it(every_minute_agent, actor):
    edit_agent(every_minute_agent, {"schedule": "@daily", "timezone": "asia/tokyo"}, actor=actor)
    assert get_schedule(every_minute_agent).next_fire_time == NOON + 3 * HOUR
    edit_agent(every_minute_agent, {"schedule": " "}, actor=actor)
    assert get_schedule(every_minute_agent).next_fire_time is None
    edit_agent(every_minute_agent, {"schedule": "@hourly"}, actor=actor)
    archive_agent(every_minute_agent, actor=actor)
    assert get_schedule(every_minute_agent).next_fire_time is None


def test_unrelated_edit_preserves_due_fire_time(every_minute_agent, actor, time_machine):
    time_machine.move_to(NOON + SECOND)
    edit_agent(every_minute_agent, {"name": "Renamed"}, actor=actor)
    run_scheduler()

    assert list_outcomes(every_minute_agent) == ["fired"]


def test_clock_skew_does_not_repeat_fire_time(
    every_minute_agent, run_ticks_at, actor, time_machine
):
    run_ticks_at(NOON)
    time_machine.move_to(NOON - 5 * SECOND)
    for enabled in (False, True):
        set_agent_enabled(every_minute_agent, enabled, actor=actor)

    assert get_schedule(every_minute_agent).next_fire_time == NOON + MINUTE


def test_concurrent_schedulers_fire_one_run_of_latest_version(
    transactional_db, every_minute_agent, actor, time_machine
):
    for number in range(5):
        expression = "* * * * *" if number % 2 else "0 * * * *"
        edit_agent(
            every_minute_agent, {"name": f"Edit {number}", "schedule": expression}, actor=actor
        )
        set_agent_enabled(every_minute_agent, False, actor=actor)
        set_agent_enabled(every_minute_agent, True, actor=actor)
    time_machine.move_to(NOON)

    assert run_concurrently(run_scheduler, run_scheduler) == [None, None]

    assert list_outcomes(every_minute_agent) == ["fired"]
    assert Run.objects.get().version.name == "Edit 4"


def test_edits_during_ticks_neither_deadlock_nor_lose_fire_times(
    transactional_db, every_minute_agent, actor, time_machine, caplog
):
    for number in range(10):
        time_machine.move_to(NOON + number * MINUTE)
        edit = partial(edit_agent, every_minute_agent, {"name": f"Edit {number}"}, actor=actor)
        assert run_concurrently(edit, run_scheduler, run_scheduler) == [
            every_minute_agent,
            None,
            None,
        ]
        run_scheduler()

    assert Decision.objects.count() == 10
    assert not caplog.records


@pytest.mark.parametrize(
    ("expression", "start", "expected"),
    [
        ("30 2 * * *", datetime(2027, 3, 14, 5, tzinfo=UTC), "07:00"),
        ("30 1 * * *", datetime(2027, 11, 7, 4, tzinfo=UTC), "05:30"),
    ],
)
def test_dst_change_fires_daily_schedule_once_and_keeps_half_hourly_interval(
    expression, start, expected, make_agent, run_ticks_at, actor
):
    run_ticks_at(start - MINUTE)
    daily = make_agent(schedule=expression, timezone="America/New_York")
    half_hourly = make_agent(schedule="*/30 * * * *", timezone="America/New_York")

    for number in range(16):
        run_ticks_at(start + number * 15 * MINUTE)
        for enabled in (False, True):
            set_agent_enabled(daily, enabled, actor=actor)

    assert [f"{decision.fire_time:%H:%M}" for decision in daily.decisions.all()] == [expected]
    fire_times = half_hourly.decisions.order_by("fire_time").values_list("fire_time", flat=True)
    assert [next_fire_time - fire_time for fire_time, next_fire_time in pairwise(fire_times)] == [
        30 * MINUTE
    ] * 7


def test_invalid_schedule_does_not_block_other_schedules(
    every_minute_agent, make_agent, run_ticks_at
):
    broken = make_agent(schedule="* * * * *")
    update_fields(get_schedule(broken), timezone="Dropped/Zone")

    run_ticks_at(NOON)

    assert list_outcomes(every_minute_agent) == ["fired"]
    assert get_schedule(broken).next_fire_time is None


def test_scheduled_triggers_use_per_organization_limits(plan, make_agent, run_ticks_at):
    update_fields(plan, max_concurrent_runs=2)
    for project in (make_project(plan=plan), make_project(plan=plan)):
        for _ in range(3):
            make_agent(schedule="0 12 * * *", project=project)

    run_ticks_at(NOON)

    assert sorted(Run.objects.values_list("status", flat=True)) == ["queued"] * 4 + ["skipped"] * 2


def test_query_count_is_independent_of_due_schedule_count(make_agent, run_ticks_at):
    def count_queries(timestamp):
        with CaptureQueriesContext(connection) as queries:
            run_ticks_at(timestamp)
        return len(queries)

    make_agent(schedule="* * * * *")
    baseline_count = count_queries(NOON)
    for minute in range(10):
        make_agent(schedule=f"1,{minute} * * * *")

    assert count_queries(NOON + MINUTE) <= baseline_count
    assert Decision.objects.count() == 12

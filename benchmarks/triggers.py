"""Benchmarks of schedule and event decisions, using the real web process, beat and control worker.

The run worker is frozen, so fired runs stay queued and the expected counts are deterministic.
"""

import os
import signal
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from uuid import UUID

from benchmarks.installation import Installation, start_installation
from benchmarks.reporting import print_row, read_cpu_seconds, select_benchmarks
from tests.support.waiting import wait_for

TRIGGER_COUNT, BATCH_SIZE = 10_000, 1000
OUTCOME_COUNTS_SQL = """
    SELECT coalesce(nullif(cause, ''), outcome), count(*) FROM agents_decision
    WHERE project_id = ANY(%s) GROUP BY 1
"""
RUN_COUNTS_SQL = """
    SELECT count(*) FILTER (WHERE status = 'queued'), sum(skipped_count) FROM agents_run
    WHERE project_id = ANY(%s)
"""
CONCURRENCY, HOURLY = "max_concurrent_runs", "max_runs_per_hour"


def time_schedules(corral: Installation) -> None:
    from benchmarks.population import add_projects, add_scheduled_agents

    for case, organization_count, concurrency_limit in (
        ("in one organization, all fired", 1, TRIGGER_COUNT),
        ("in 200 organizations, most skipped", 200, 20),
    ):
        projects = add_projects(
            organization_count, concurrency_limit=concurrency_limit, hourly_limit=TRIGGER_COUNT
        )
        fire_time = add_scheduled_agents(projects, TRIGGER_COUNT)
        time.sleep(max(0, fire_time.timestamp() - time.time()))
        with measure_cpu(corral) as cpu:
            due_sql = "SELECT 1 FROM agents_schedule WHERE next_fire_time = %s LIMIT 1"
            wait_for(lambda: not corral.execute_sql(due_sql, fire_time), 600, 0.1)  # noqa: B023
            seconds = time.time() - fire_time.timestamp()
        fired = organization_count * concurrency_limit
        check_counts(corral, projects, {"fired": fired, CONCURRENCY: TRIGGER_COUNT - fired})
        print_row(f"{TRIGGER_COUNT:,} schedules due at once, {case}", f"{seconds:.1f} s", *cpu)
        reset_schedules_and_runs(corral)


def time_event_bursts(corral: Installation) -> None:
    from benchmarks.population import add_projects

    for case, concurrency_limit, hourly_limit, subject_count, expected in (
        ("nearly all fired", TRIGGER_COUNT, 9900, 0, {"fired": 9900, HOURLY: 100}),
        ("most skipped", 20, 1000, 0, {"fired": 20, CONCURRENCY: 9980}),
        ("most coalesced", 20, 1000, 500, {"fired": 500, "coalesced": 9500}),
    ):
        [project] = add_projects(1, concurrency_limit=concurrency_limit, hourly_limit=hourly_limit)
        agent = {"name": "Subscriber", "code": "def main(run): pass", "events": ["benchmark.*"]}
        corral.post("agents/", {"project": str(project), "coalesce_seconds": 3600, **agent})
        events = [
            {"project": str(project), "type": "benchmark.event", "data": {"number": number}}
            | ({"subject": str(number % subject_count)} if subject_count else {})
            for number in range(TRIGGER_COUNT)
        ]
        with measure_cpu(corral) as cpu:
            start_time = time.monotonic()
            for first in range(0, TRIGGER_COUNT, BATCH_SIZE):
                corral.post("events/", events[first : first + BATCH_SIZE])
            caught_up_sql = (
                "SELECT 1 FROM agents_subscription WHERE project_id = %s AND cursor = %s"
            )
            wait_for(lambda: corral.execute_sql(caught_up_sql, project, TRIGGER_COUNT), 600, 0.05)  # noqa: B023
            rate = TRIGGER_COUNT / (time.monotonic() - start_time)
        check_counts(corral, [project], expected)
        print_row(
            f"{TRIGGER_COUNT:,} events sent and decided, {case}", f"{rate:,.0f} a second", *cpu
        )
        reset_schedules_and_runs(corral)


def check_counts(corral: Installation, projects: list[UUID], expected: dict[str, int]) -> None:
    outcomes = Counter(dict(corral.execute_sql(OUTCOME_COUNTS_SQL, projects)))
    assert outcomes == Counter(expected), outcomes
    [runs] = corral.execute_sql(RUN_COUNTS_SQL, projects)
    assert runs == (outcomes["fired"], outcomes[CONCURRENCY] + outcomes[HOURLY]), runs


def reset_schedules_and_runs(corral: Installation) -> None:
    """Disable all schedules and cancel queued runs, so that they do not load later cases."""
    corral.execute_sql(
        "UPDATE agents_schedule SET next_fire_time = NULL WHERE next_fire_time IS NOT NULL"
    )
    corral.execute_sql(
        "UPDATE agents_run SET status = 'canceled', finished_at = now(), has_permit = false "
        "WHERE status = 'queued'"
    )


@contextmanager
def measure_cpu(corral: Installation) -> Iterator[list[str]]:
    """Yield a list that receives, on exit, the CPU time of the control worker, Postgres and web."""
    pids, cpu_times = corral.stack.pids, list[str]()
    before = {name: read_cpu_seconds(pids[name]) for name in ("control", "postgres", "web")}
    yield cpu_times
    cpu_times += [f"{read_cpu_seconds(pids[name]) - used:.1f} s" for name, used in before.items()]


def main() -> None:
    with start_installation(CORRAL_POOL_SIZE=0) as corral:
        corral.set_up_django()
        worker_pid = corral.stack.pids["worker"]
        os.kill(worker_pid, signal.SIGSTOP)
        try:
            print_row("Measure", "Corral", "Control worker's CPU", "Postgres's CPU", "Web's CPU")
            for benchmark in select_benchmarks(time_schedules, time_event_bursts):
                benchmark(corral)
        finally:
            reset_schedules_and_runs(corral)
            os.kill(worker_pid, signal.SIGCONT)


if __name__ == "__main__":
    main()

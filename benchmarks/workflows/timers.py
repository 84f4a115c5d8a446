"""Times the periodic tasks, pages and timers while many runs are sleeping.

The optional argument is the number of sleeping runs at 1x.
"""

import sys
import time
from collections.abc import Callable
from functools import partial
from statistics import median
from timeit import repeat

from benchmarks.client import OwnerClient
from benchmarks.installation import Installation, start_installation
from benchmarks.reporting import format_ms, print_row
from benchmarks.workflows.waiting_runs import copy_waiting_run
from tests.support.waiting import wait_for

PROGRAM = "def main(run): run.sleep(run.input)"
SAMPLE_COUNT, TIMER_COUNT, BURST_COUNT = 15, 10, 1000
PAGES = ("/", "/runs/", "/runs/?status=waiting", "/agents/", "/attention/", "runs/", "/metrics")
SCHEDULE_TIMERS_SQL = """
    UPDATE agents_wait SET wake_at = now() + interval '1 second' + random() * %s * interval '1 s'
    WHERE id IN (SELECT id FROM agents_wait WHERE run_id <> %s AND resolved_at IS NULL LIMIT %s)
    RETURNING id
"""
DELAY_SQL = """
    SELECT extract(epoch FROM max(resolved_at - wake_at))::float FROM agents_wait
    WHERE id = ANY(%s) HAVING every(resolved_at IS NOT NULL)
"""
CANCEL_RESUMED_RUNS_SQL = """
    WITH resumed AS (DELETE FROM agents_wait WHERE resolved_at IS NOT NULL RETURNING run_id)
    UPDATE agents_run SET status = 'canceled', finished_at = now(), has_permit = false
    WHERE id IN (SELECT run_id FROM resumed)
"""


def time_median(function: Callable[[], object]) -> str:
    return format_ms(median(repeat(function, number=1, repeat=SAMPLE_COUNT)))


def measure_timer_delay(corral: Installation, excluded_run: str, count: int, spread: int) -> str:
    """Return the longest delay of `count` timers that become due within `spread` seconds."""
    with corral.freeze_process("worker"):  # A finished run would delete its wait.
        ids = [id for [id] in corral.execute_sql(SCHEDULE_TIMERS_SQL, spread, excluded_run, count)]
        [[seconds]] = wait_for(lambda: corral.execute_sql(DELAY_SQL, ids), interval=0.2)
        corral.execute_sql(CANCEL_RESUMED_RUNS_SQL)
    time.sleep(2)  # The tick removes the canceled runs from their queue.
    return format_ms(seconds)


def measure_installation(corral: Installation, owner: OwnerClient) -> dict[str, str]:
    from django.conf import settings

    from agents.tasks import process_tick, run_sweep
    from sandbox import Engine

    containers = Engine(settings.INSTALLATION).list_containers()
    return {
        "Containers, including the warm pool": str(len(containers)),
        "Tick": time_median(process_tick),
        "Sweep": time_median(run_sweep),
        **{f"GET {path}": time_median(partial(owner.get, path)) for path in PAGES},
    }


def run_benchmark(base_count: int) -> None:
    with start_installation() as corral:
        corral.set_up_django()
        owner = OwnerClient(corral)
        run = corral.start_run(corral.create_agent(code=PROGRAM), 86400)
        corral.wait_for_status(run, "waiting")
        # The sweep does more work while any kill switch is set.
        corral.post(
            "kill-switches/", {"agent": corral.create_agent(code=PROGRAM), "reason": "Test"}
        )
        time.sleep(2)
        columns = {1: measure_installation(corral, owner)}
        for numbers in (range(base_count), range(base_count, 10 * base_count)):
            copy_waiting_run(corral, run, numbers)
            columns[numbers.stop] = measure_installation(corral, owner) | {
                f"Longest delay of {TIMER_COUNT} timers": measure_timer_delay(
                    corral, run, TIMER_COUNT, 3
                ),
                f"Longest delay of {BURST_COUNT:,} simultaneous timers": measure_timer_delay(
                    corral, run, BURST_COUNT, 0
                ),
            }
        print_row("Sleeping runs", *(f"{count:,}" for count in columns))
        for label in columns[base_count]:
            print_row(label, *(column.get(label, "") for column in columns.values()))


if __name__ == "__main__":
    run_benchmark(int(sys.argv[1]) if sys.argv[1:] else 10_000)

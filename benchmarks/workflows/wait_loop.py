"""Times a loop of event waits. The optional argument is the number of waits at 1x.

Each resume replays the whole journal, so only a loop that suspends at each wait is superlinear.
"""

import sys
import time
from statistics import median

from benchmarks.installation import Installation, start_installation
from benchmarks.reporting import format_ms, print_row
from benchmarks.workflows.events import POOL_REFILL_SECONDS, STEP_SQL, send_events, time_resumption
from tests.support.waiting import wait_for

PROGRAM = """
def main(run):
    for _ in range(run.input):
        run.wait_for_event("ticket.replied")
"""
SAMPLE_COUNT = 5


def start_loop(corral: Installation, agent: str, wait_count: int) -> str:
    run = corral.start_run(agent, wait_count)
    corral.wait_for_status(run, "waiting")
    return run


def time_buffered_loop(corral: Installation, agent: str, wait_count: int) -> None:
    """Send the events at once, and then time the resumes that follow that many waits."""
    run = start_loop(corral, agent, wait_count + SAMPLE_COUNT)
    start_time = time.monotonic()
    send_events(corral, run, wait_count)
    wait_for(lambda: corral.execute_sql(STEP_SQL, run, wait_count - 1), 600, 0.1)
    print_row(
        f"{wait_count:,} waits, events sent at once", format_ms(time.monotonic() - start_time)
    )
    samples = []
    for index in range(wait_count, wait_count + SAMPLE_COUNT):
        corral.wait_for_status(run, "waiting")
        time.sleep(POOL_REFILL_SECONDS)
        samples.append(time_resumption(corral, run, index))
    print_row(f"One resume after {wait_count:,} waits", format_ms(median(samples)))


def time_suspending_loop(corral: Installation, agent: str, wait_count: int) -> None:
    run = start_loop(corral, agent, wait_count)
    start_time = time.monotonic()
    for index in range(wait_count):
        corral.wait_for_status(run, "waiting")
        time_resumption(corral, run, index)
    seconds = corral.wait_for_status(run) - start_time
    print_row(f"{wait_count:,} waits, suspended at each", f"{seconds:,.1f} s")


def run_benchmark(base_count: int) -> None:
    with start_installation() as corral:
        agent = corral.create_agent(code=PROGRAM)
        for wait_count in (base_count, 10 * base_count):
            time_buffered_loop(corral, agent, wait_count)
            time_suspending_loop(corral, agent, wait_count)


if __name__ == "__main__":
    run_benchmark(int(sys.argv[1]) if sys.argv[1:] else 100)

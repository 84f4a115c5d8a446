"""Times a run's resumption: from its event's POST request until its next step has committed.

The optional argument is the number of other waiting runs, and of unrelated events, at 1x.
"""

import sys
import time
from statistics import median

from benchmarks.installation import Installation, start_installation
from benchmarks.reporting import compute_p95, format_ms, print_row
from benchmarks.workflows.waiting_runs import copy_waiting_run
from tests.support.waiting import wait_for

PROGRAM = """
def main(run):
    run.wait_for_event("ticket.replied", subject=run.input, timeout_seconds=86400)
    run.now()
"""
SAMPLE_COUNT = 20
POOL_REFILL_SECONDS = 1
EVENTS_PER_REQUEST = 1000
PROJECT_SQL = "SELECT project_id::text FROM agents_run WHERE id = %s"
STEP_SQL = "SELECT 1 FROM agents_step WHERE run_id = %s AND call = %s"
LAG_SQL = """
    SELECT 1 FROM content_stream JOIN agents_consumer USING (project_id) WHERE cursor < head
"""


def time_resumption(corral: Installation, run: str, call_index: int, subject: str = "") -> float:
    """Send an event to the waiting `run`, and return the seconds until `call_index` commits."""
    [[project]] = corral.execute_sql(PROJECT_SQL, run)
    start_time = time.monotonic()
    corral.post("events/", {"project": project, "type": "ticket.replied", "subject": subject})
    wait_for(lambda: corral.execute_sql(STEP_SQL, run, call_index), interval=0.003)
    return time.monotonic() - start_time


def send_events(corral: Installation, run: str, count: int, subject: str = "") -> None:
    """Send `count` events to the project of `run`, and wait until they are consumed."""
    [[project]] = corral.execute_sql(PROJECT_SQL, run)
    event = {"project": project, "type": "ticket.replied", "subject": subject}
    for sent_count in range(0, count, EVENTS_PER_REQUEST):
        corral.post("events/", [event] * min(EVENTS_PER_REQUEST, count - sent_count))
    wait_for(lambda: not corral.execute_sql(LAG_SQL), 600)


def run_benchmark(base_count: int) -> None:
    with start_installation() as corral:
        agent = corral.create_agent(code=PROGRAM)
        template_run = corral.start_run(agent, "other")
        corral.wait_for_status(template_run, "waiting")
        print_row("Other waiting runs, and unrelated events", "Median", "95th percentile")
        for numbers in (range(base_count), range(base_count, 10 * base_count)):
            runs = {
                subject: corral.start_run(agent, subject)
                for subject in (f"{numbers.stop}:{index}" for index in range(SAMPLE_COUNT))
            }
            for run in runs.values():
                corral.wait_for_status(run, "waiting", interval=0.1)
            copy_waiting_run(corral, template_run, numbers)
            send_events(corral, template_run, len(numbers), "unrelated")
            samples = []
            for subject, run in runs.items():
                time.sleep(POOL_REFILL_SECONDS)
                samples.append(time_resumption(corral, run, 1, subject))
            figures = (median(samples), compute_p95(samples))
            print_row(f"{numbers.stop:,}", *map(format_ms, figures))


if __name__ == "__main__":
    run_benchmark(int(sys.argv[1]) if sys.argv[1:] else 10_000)

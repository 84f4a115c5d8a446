"""The database, worker and host cost of a run and of each step kind."""

import os
import time
from pathlib import Path

from benchmarks.installation import Installation, start_installation
from benchmarks.instant_model import start_model
from benchmarks.reporting import format_ms, print_row, read_cpu_seconds

STEP_COUNT, RUN_COUNT = 3000, 100
STATISTICS_SECONDS = 11
"""Postgres can delay the statistics of an idle connection by up to 10 seconds."""
TICKS_PER_SECOND = os.sysconf("SC_CLK_TCK")
DATABASE_STATS_SQL = """
    SELECT (active_time + idle_in_transaction_time) / 1000, pg_current_wal_lsn() - '0/0'
    FROM pg_stat_database WHERE datname = current_database()
"""
LOOP_PROGRAM = "def main(run):\n    for _ in range(run.input['count']): {}"
CALLS = {
    "A step that does nothing": "run.random()",
    "A command that changes a file": "run.shell('echo $RANDOM > file')",
    "A model call": "run.model(run.input['task'])",
}


def read_counters(corral: Installation) -> list[float]:
    """Return database seconds, worker CPU seconds, host CPU seconds, WAL bytes and a timestamp."""
    time.sleep(STATISTICS_SECONDS)
    [[database, wal_bytes]] = corral.execute_sql(DATABASE_STATS_SQL)
    user, nice, system, _, _, *interrupts = Path("/proc/stat").read_text().split()[1:8]
    machine = sum(map(int, [user, nice, system, *interrupts])) / TICKS_PER_SECOND
    worker = read_cpu_seconds(corral.stack.pids["worker"])
    return [database, worker, machine, float(wal_bytes), time.monotonic()]


def main() -> None:
    with start_model() as model, start_installation(model.url) as corral:
        input = {"count": STEP_COUNT, "task": model.build_task(0)}
        corral.execute_sql("UPDATE billing_plan SET max_tokens = 1000000000")
        first, before = read_counters(corral), read_counters(corral)
        idle_rates = [
            (end - start) / (before[-1] - first[-1])
            for start, end in zip(first, before, strict=True)
        ]

        def report_costs(label: str, code: str, run_count: int, count: int) -> None:
            nonlocal before
            agent = corral.create_agent(code=code)
            for _ in range(run_count):
                corral.wait_for_status(corral.start_run(agent, input), interval=0.1)
            after = read_counters(corral)
            elapsed = after[-1] - before[-1]
            *times, wal_bytes, _ = (
                (end - start - rate * elapsed) / count
                for start, end, rate in zip(before, after, idle_rates, strict=True)
            )
            print_row(label, *map(format_ms, times), f"{wal_bytes / 1000:.1f} kB")
            before = after

        print_row("Cost of", "Database time", "Worker CPU", "All CPU", "Write-ahead log")
        report_costs("A run with no steps", "def main(run): pass", RUN_COUNT, RUN_COUNT)
        for label, call in CALLS.items():
            report_costs(label, LOOP_PROGRAM.format(call), 1, STEP_COUNT)
        corral.execute_sql("UPDATE billing_account SET monthly_token_quota = 1000000000")
        report_costs(
            "A model call under a quota", LOOP_PROGRAM.format(CALLS["A model call"]), 1, STEP_COUNT
        )


if __name__ == "__main__":
    main()

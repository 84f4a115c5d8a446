"""Capacity benchmarks: concurrent runs, long journals, large workspaces and cancellation."""

import time
from collections import Counter
from contextlib import closing
from pathlib import Path
from statistics import median

import docker

from benchmarks.installation import Installation, start_installation
from benchmarks.instant_model import InstantModel, start_model
from benchmarks.reporting import compute_p95, format_ms, print_row, select_benchmarks
from tests.support.waiting import wait_for

LONG_LIVED_RUNS, MODEL_SECONDS = 500, 30
CONNECTION_COUNT_SQL = """
    SELECT count(*) FROM pg_stat_activity
    WHERE backend_type = 'client backend' AND pid != pg_backend_pid()
"""
COMMAND_TIMING_PROGRAM = """
import statistics, time

def main(run):
    for number in range(run.input):
        with open(f"file-{number}", "w") as file:
            print(number, file=file)
    run.shell("sleep 0.1")
    return statistics.median(time_command(run) for _ in range(50))

def time_command(run):
    started_at = time.monotonic()
    run.shell("true")
    return time.monotonic() - started_at
"""
WRITE_AND_CONFIRM_PROGRAM = """
def main(run):
    for number in range(run.input):
        run.write_file("count", str(number))
    run.confirm("Continue?")
"""


def time_cancels(corral: Installation, model: InstantModel) -> None:
    agent = corral.create_agent(code="def main(run): run.shell('sleep 100')")
    label = f"corral.installation={corral.stack.installation}"
    samples = []
    with closing(docker.from_env(version="auto")) as engine:
        for _ in range(40):
            run = corral.start_run(agent)
            time.sleep(0.7)
            removals = engine.events(filters={"label": label, "event": "destroy"})
            start_time = time.monotonic()
            corral.post(f"runs/{run}/cancel/")
            next(removals)
            samples.append(time.monotonic() - start_time)
            removals.close()
    print_row("Cancel to container removed, p95", format_ms(compute_p95(samples)))


def time_resumptions(corral: Installation, model: InstantModel) -> None:
    agent = corral.create_agent(code=WRITE_AND_CONFIRM_PROGRAM)

    def time_resumption(step_count: int) -> float:
        run = corral.start_run(agent, step_count)
        corral.wait_for_status(run, "waiting", interval=0.2)
        time.sleep(0.5)
        [[interrupt_id]] = corral.execute_sql(
            "SELECT id FROM agents_interrupt WHERE run_id = %s", run
        )
        start_time = time.monotonic()
        corral.post(f"interrupts/{interrupt_id}/approve/")
        return corral.wait_for_status(run, interval=0.01) - start_time

    for step_count in (1000, 10_000):
        seconds = median(time_resumption(step_count) for _ in range(3))
        print_row(f"Resuming {step_count:,} steps that each wrote a file", format_ms(seconds))


def time_large_workspace(corral: Installation, model: InstantModel) -> None:
    agent = corral.create_agent(code=COMMAND_TIMING_PROGRAM)
    for file_count in (0, 10_000):
        run = corral.start_run(agent, file_count)
        corral.wait_for_status(run, interval=0.2)
        [[seconds]] = corral.execute_sql("SELECT result FROM agents_run WHERE id = %s", run)
        print_row(f"A command among {file_count:,} unchanged files", format_ms(float(seconds)))


def measure_long_lived_runs(corral: Installation, model: InstantModel) -> None:
    agent = corral.create_agent(prompt="Do what the input says.")
    idle_memory, peaks = measure_used_memory(), Counter[str]()
    for _ in range(LONG_LIVED_RUNS):
        corral.start_run(agent, model.build_task(4, MODEL_SECONDS))

    def sample_and_check_finished() -> bool:
        status_count_sql = "SELECT status, count(*) FROM agents_run WHERE agent_id = %s GROUP BY 1"
        sample = Counter(dict(corral.execute_sql(status_count_sql, agent)))
        sample.update(
            bytes=measure_used_memory() - idle_memory,
            connections=corral.execute_sql(CONNECTION_COUNT_SQL)[0][0],
        )
        peaks.update(sample - peaks)
        return not sample["queued"] + sample["running"]

    wait_for(sample_and_check_finished, timeout=900, interval=1)
    print_row(
        f"Long-lived runs at once, with a {MODEL_SECONDS} s model",
        f"{peaks['running']} ({peaks['succeeded']} succeeded), "
        f"at {peaks['bytes'] / peaks['running'] / 1e6:.1f} MB each, "
        f"on {peaks['connections']} connections",
    )


def time_startup(corral: Installation, model: InstantModel) -> None:
    def time_start() -> float:
        corral.stack.stop()
        start_time = time.monotonic()
        corral.stack.start()
        return time.monotonic() - start_time

    print_row("`corral up` to ready", f"{median(time_start() for _ in range(5)):.1f} s")


def measure_used_memory() -> int:
    """Return the host's used memory in bytes, including the engine, its shims and the kernel."""
    lines = Path("/proc/meminfo").read_text().splitlines()
    kilobytes = {name: int(value) for name, value, *_ in map(str.split, lines)}
    return (kilobytes["MemTotal:"] - kilobytes["MemAvailable:"]) * 1024


def main() -> None:
    with (
        start_model() as model,
        start_installation(model.url, CORRAL_WORKER_THREADS=LONG_LIVED_RUNS) as corral,
    ):
        print_row("Measure", "Corral")
        for benchmark in select_benchmarks(
            time_cancels,
            time_resumptions,
            time_large_workspace,
            measure_long_lived_runs,
            time_startup,
        ):
            benchmark(corral, model)


if __name__ == "__main__":
    main()

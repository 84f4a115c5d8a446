"""Interleaved benchmarks of Corral and the baseline, on one Postgres server and one engine."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from statistics import median

from benchmarks.baseline import launch_baseline, run_empty_steps
from benchmarks.installation import Installation, start_installation
from benchmarks.instant_model import InstantModel, start_model
from benchmarks.reporting import format_ms, print_row, select_benchmarks

ROUND_COUNT, BURST_COUNT = 25, 5
CLIENT_COUNT = 8
COOLDOWN_SECONDS = 0.8
"""Time for the pool to refill and for container removals to finish between samples."""
STEP_COUNT = 2000


@dataclass(frozen=True)
class Comparison:
    corral: Installation
    model: InstantModel
    systems: dict[str, Callable[[str, int], object]]
    """By system name, a function that executes a task and returns after its result is committed."""

    def measure_interleaved(self, round_count: int, measure: Callable[[str], float]) -> list[float]:
        """Return each system's median of `measure` over `round_count` rounds, after a warm-up."""
        samples: dict[str, list[float]] = {system: [] for system in self.systems}
        for _ in range(round_count + 1):
            for system in self.systems:
                time.sleep(COOLDOWN_SECONDS)
                samples[system].append(measure(system))
        return [median(system_samples[1:]) for system_samples in samples.values()]

    def time_run(self, system: str, command_count: int) -> tuple[float, float]:
        """Return the seconds until the model gets the first tool result and until the run ends."""
        task, start_time = self.model.build_task(command_count), time.monotonic()
        self.systems[system](task, command_count)
        end_time = time.monotonic()
        return self.model.wait_for_results(task, 1) - start_time, end_time - start_time


def time_first_result(comparison: Comparison) -> None:
    times = comparison.measure_interleaved(
        ROUND_COUNT, lambda system: comparison.time_run(system, 5)[0]
    )
    compare_times("Trigger to first tool result", *times)


def time_complete_runs(comparison: Comparison) -> None:
    for command_count in (5, 20):
        times = comparison.measure_interleaved(
            ROUND_COUNT, lambda system, n=command_count: comparison.time_run(system, n)[1]
        )
        compare_times(f"Whole run, {command_count} commands", *times)


def time_sustained_runs(comparison: Comparison) -> None:
    def time_burst(system: str, command_count: int, run_count: int) -> float:
        start_time = time.monotonic()
        list(clients.map(lambda _: comparison.time_run(system, command_count), range(run_count)))
        return run_count / (time.monotonic() - start_time)

    with ThreadPoolExecutor(CLIENT_COUNT) as clients:
        for command_count, run_count in ((5, 96), (20, 48)):
            corral_value, baseline_value = comparison.measure_interleaved(
                BURST_COUNT,
                lambda system, n=command_count, run_count=run_count: time_burst(
                    system, n, run_count
                ),
            )
            values = (
                f"{corral_value:.1f} runs/s",
                f"{baseline_value:.1f} runs/s",
                f"{corral_value / baseline_value:.1f}x",
            )
            print_row(f"Sustained, {command_count} commands", *values)


def time_one_step(comparison: Comparison) -> None:
    agent = comparison.corral.create_agent(
        code="import time\n"
        "def main(run):\n"
        "    started_at = time.monotonic()\n"
        "    for _ in range(run.input): run.random()\n"
        "    return time.monotonic() - started_at\n"
    )

    def time_steps(system: str) -> float:
        if system == "corral":
            run = comparison.corral.start_run(agent, STEP_COUNT)
            comparison.corral.wait_for_status(run, interval=0.2)
            [[seconds]] = comparison.corral.execute_sql(
                "SELECT result FROM agents_run WHERE id = %s", run
            )
            return float(seconds) / STEP_COUNT
        start_time = time.monotonic()
        run_empty_steps(STEP_COUNT)
        return (time.monotonic() - start_time) / STEP_COUNT

    compare_times("One committed step", *comparison.measure_interleaved(5, time_steps))


def compare_times(label: str, corral_value: float, baseline_value: float) -> None:
    print_row(
        label,
        format_ms(corral_value),
        format_ms(baseline_value),
        f"{baseline_value / corral_value:.1f}x",
    )


def main() -> None:
    with (
        start_model() as model,
        start_installation(model.url) as corral,
        launch_baseline(corral.database_url, model.url) as run_on_baseline,
    ):
        agent = corral.create_agent(prompt="Do what the input says.")

        def run_on_corral(task: str, command_count: int) -> None:
            run = corral.start_run(agent, task)
            model.wait_for_results(task, command_count)
            corral.wait_for_status(run)

        systems = {"corral": run_on_corral, "baseline": lambda task, _: run_on_baseline(task)}
        print_row("Measure", "Corral", "Baseline", "Gain")
        for benchmark in select_benchmarks(
            time_first_result, time_complete_runs, time_sustained_runs, time_one_step
        ):
            benchmark(Comparison(corral, model, systems))


if __name__ == "__main__":
    main()

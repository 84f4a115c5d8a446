"""Benchmark of every page, list endpoint and admin list, with a small and a large history.

Requests alternate between the two installations. A URL that misses the target is resampled.
"""

import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from statistics import median

from benchmarks.client import OwnerClient
from benchmarks.history import History
from benchmarks.installation import Installation, start_installation
from benchmarks.reporting import compute_p95, format_ms, print_row
from benchmarks.urls import ID_PATTERN, list_urls

SMALL_RUN_COUNT, LARGE_RUN_COUNT = 10_000, 1_000_000
MAX_SECONDS, MAX_GROWTH = 0.1, 1.5
SAMPLE_COUNT, RECHECK_SAMPLE_COUNTS, WORST_URL_COUNT = 6, (40, 200), 4
MAX_RECHECK_SECONDS = 100
QUERY_STATS_SQL = """
    SELECT sum(calls)::int, sum(shared_blks_hit + shared_blks_read)::int FROM pg_stat_statements
    WHERE query NOT LIKE '%pg_stat_statements%'
"""


@dataclass
class Cost:
    queries: int
    buffers: int
    samples: list[float] = field(default_factory=list)

    @property
    def p95(self) -> float:
        return compute_p95(self.samples)


class UrlMeasurement:
    def __init__(self, url: str, clients: dict[Installation, OwnerClient]) -> None:
        self.url, self._clients = url, clients.values()
        for attempt_count in (2, 20):
            self.small, self.large = (
                self._measure_cost(*pair, attempt_count) for pair in clients.items()
            )
            if self.small.queries == self.large.queries:
                break

    @property
    def growth(self) -> float:
        return self.large.p95 / self.small.p95

    @property
    def median_growth(self) -> float:
        return median(self.large.samples) / median(self.small.samples)

    @property
    def misses_target(self) -> bool:
        return (
            self.large.p95 >= MAX_SECONDS
            or max(self.growth, self.median_growth) > MAX_GROWTH
            or self.large.queries > self.small.queries
        )

    def collect_samples(self, sample_count: int) -> None:
        targets = list(zip(self._clients, (self.small, self.large), strict=True))
        while len(self.large.samples) < sample_count:
            targets.reverse()
            for client, cost in targets:
                start_time = time.monotonic()
                client.get(self.url)
                cost.samples.append(time.monotonic() - start_time)

    def _measure_cost(self, corral: Installation, client: OwnerClient, attempt_count: int) -> Cost:
        """Return the minimum cost of `attempt_count` requests, to exclude heartbeat queries."""

        def count_queries() -> tuple[int, int]:
            corral.execute_sql("SELECT pg_stat_statements_reset()")
            client.get(self.url)
            [[queries, buffers]] = corral.execute_sql(QUERY_STATS_SQL)
            return queries or 0, buffers or 0

        return Cost(*min(count_queries() for _ in range(attempt_count)))


def measure_urls(urls: list[str], clients: dict[Installation, OwnerClient]) -> list[UrlMeasurement]:
    measurements = []
    for url in urls:
        measurements.append(measurement := UrlMeasurement(url, clients))
        measurement.collect_samples(SAMPLE_COUNT)
    deadline = time.monotonic() + MAX_RECHECK_SECONDS
    for sample_count in RECHECK_SAMPLE_COUNTS:
        for measurement in sorted(measurements, key=lambda item: item.median_growth, reverse=True):
            if measurement.misses_target and time.monotonic() < deadline:
                measurement.collect_samples(sample_count)
    return measurements


def report_worst_urls(measurements: list[UrlMeasurement]) -> None:
    """Resample the worst of `measurements` by each metric to reduce noise, and print them."""
    sort_keys: list[Callable[[UrlMeasurement], float]] = [
        lambda item: item.large.p95,
        lambda item: item.median_growth,
        lambda item: item.large.buffers - item.small.buffers,
    ]
    worst = [
        item
        for key in sort_keys
        for item in sorted(measurements, key=key, reverse=True)[:WORST_URL_COUNT]
    ]
    for measurement in worst:
        measurement.collect_samples(RECHECK_SAMPLE_COUNTS[0])
    missed = [item for item in measurements if item.misses_target]
    print_row(
        "URL",
        "p95, small",
        "p95, large",
        "Growth",
        "Median growth",
        "Queries",
        "Buffers",
        "Samples",
    )
    for item in dict.fromkeys([*missed, *worst]):
        print_row(
            ID_PATTERN.sub("…", item.url) + " (misses)" * item.misses_target,
            *(format_ms(item.small.p95), format_ms(item.large.p95)),
            *(f"{item.growth:.2f}x", f"{item.median_growth:.2f}x"),
            f"{item.small.queries}, {item.large.queries}",
            f"{item.small.buffers:,}, {item.large.buffers:,}",
            str(len(item.large.samples)),
        )
    print(f"{len(missed)} of {len(measurements)} URLs miss the target.")
    median_growth = median(item.median_growth for item in measurements)
    print(f"The median URL grows {median_growth:.2f}x.")


def main() -> None:
    run_count = int(sys.argv[1]) if sys.argv[1:] else LARGE_RUN_COUNT
    with start_installation(CORRAL_POOL_SIZE=0) as small:
        small.execute_sql("CREATE EXTENSION pg_stat_statements")
        small.execute_sql("ALTER SYSTEM SET shared_preload_libraries = pg_stat_statements")
        history = History(small, SMALL_RUN_COUNT)
        with (
            small.start_clone() as large,
            small.freeze_process("beat"),
            large.freeze_process("beat"),
        ):
            history.extend_runs(large, run_count)
            clients = {corral: OwnerClient(corral) for corral in (small, large)}
            print(f"A small history has {SMALL_RUN_COUNT:,} runs, and a large one {run_count:,}.")
            report_worst_urls(measure_urls(list_urls(clients[small], history), clients))


if __name__ == "__main__":
    main()

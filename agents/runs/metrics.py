"""Redis counters of finished runs. They may be lost, since Prometheus tolerates counter resets."""

from bisect import bisect_left
from collections import defaultdict
from typing import cast

from agents.models import Run
from agents.runs.wakeups import send_after_commit
from common.redis import build_redis_key, get_redis

BUCKET_BOUNDS = (0.05, 0.25, 1, 5, 30, 120, 600, 3600, float("inf"))
"""The upper bounds of the histogram buckets, in seconds."""


def record_run_metrics(run: Run) -> None:
    increments: dict[str, float] = {f"ended:{run.status}:{run.fault}": 1}
    # A requeued run has `due_at` later than `started_at`, so its queue time is omitted.
    durations = {"awake": run.active_duration}
    if run.started_at and run.started_at >= run.due_at:
        # More workers would not shorten the time before admission, so it is excluded.
        durations["queued"] = run.started_at - max(run.due_at, run.admitted_at or run.due_at)
    for name, duration in durations.items():
        increments[f"{name}:{bisect_left(BUCKET_BOUNDS, duration.total_seconds())}"] = 1
        increments[f"{name}:sum"] = duration.total_seconds()

    def increment_counters() -> None:
        with get_redis().pipeline() as pipe:
            for name, amount in increments.items():
                pipe.hincrbyfloat(build_redis_key("tallies"), name, amount)
            pipe.execute()

    send_after_commit(increment_counters)


def read_run_metrics() -> dict[str, float]:
    counters = cast(dict[str, str], get_redis().hgetall(build_redis_key("tallies")))
    return defaultdict(float, {name: float(amount) for name, amount in counters.items()})

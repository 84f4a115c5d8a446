"""An organization's two Redis semaphores: concurrent runs, and runs in the last hour.

Postgres is the source of truth. A marker key that contains the Redis `run_id` indicates that the
sorted sets are complete. Without it they are rebuilt before any run is admitted. Only the holder of
the admission lock acquires, so the capacity that it reads cannot decrease.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from math import inf
from pathlib import Path
from typing import cast
from uuid import UUID

from django.db import connection, transaction
from django.db.models import QuerySet
from django.utils import timezone

from agents import queries
from agents.models import Run
from billing.models import Plan
from common.db.statements import execute_statement
from common.redis import build_redis_key, get_redis, probe_redis

READ_SCRIPT = Path(__file__).with_suffix(".lua").read_text()
RATE_LIMIT_WINDOW = timedelta(hours=1)
GRANTED_SCORE, DELAYED_SCORE = 0, inf
"""A delayed run's entry is not a permit. It lets a repair detect that the run was rolled back."""


@dataclass(frozen=True)
class Capacity:
    """The unused part of a plan's limits, which is negative after a limit is lowered."""

    permits: int
    hourly_runs: int
    hourly_retry_after: int


def build_permit_id(run_id: UUID, wait_count: int) -> str:
    """Return a permit id that includes `wait_count`, so a late release cannot free a newer one."""
    return f"{run_id}:{wait_count}"


def release_permit(organization_id: UUID, permit_id: str) -> None:
    get_redis().zrem(build_redis_key("slots", organization_id), permit_id)


def read_capacity(organization_id: UUID, plan: Plan) -> Capacity | None:
    """Return the organization's capacity, or None if the sorted sets must be rebuilt."""
    script = get_redis().register_script(READ_SCRIPT)
    if (counts := script(_build_keys(organization_id), [plan.max_runs_per_hour])) is None:
        return None
    permit_count, hourly_count, retry_after = counts
    return Capacity(
        plan.max_concurrent_runs - permit_count, plan.max_runs_per_hour - hourly_count, retry_after
    )


def list_permit_holders(organization_id: UUID) -> QuerySet[Run]:
    return Run.with_replays.filter(organization=organization_id, has_permit=True)


def list_hourly_runs(organization_id: UUID) -> QuerySet[Run]:
    """Return the runs that count toward the organization's hourly limit."""
    return Run.with_replays.filter(
        organization=organization_id, admitted_at__gt=timezone.now() - RATE_LIMIT_WINDOW
    )


def repair_semaphores() -> None:
    """Remove the inconsistencies caused by a crash between a Redis write and a commit."""
    for organization_id in cast(set[str], get_redis().smembers(build_redis_key("active"))):
        with lock_semaphores(UUID(organization_id)) as semaphores:
            semaphores.repair_sets()


@contextmanager
def lock_semaphores(organization_id: UUID) -> Iterator[Semaphores]:
    """Open a transaction that holds the organization's admission lock."""
    if not connection.in_atomic_block:
        probe_redis()
    with transaction.atomic():
        yield Semaphores(organization_id)


class Semaphores:
    """An organization's semaphores.

    The constructor takes the admission lock for the transaction.
    """

    def __init__(self, organization_id: UUID) -> None:
        execute_statement(queries.LOCK_ADMISSION, key=organization_id.int >> 65)
        self.organization_id = organization_id
        self._redis = get_redis()
        self._marker_key, self._permits_key, self._hourly_key = _build_keys(organization_id)

    def read_capacity(self, plan: Plan) -> Capacity:
        while (capacity := read_capacity(self.organization_id, plan)) is None:
            self._rebuild_sets()
        return capacity

    def acquire(self, admitted_runs: Sequence[Run], resumed_runs: Sequence[Run] = ()) -> None:
        """Record the permits of all runs, and count `admitted_runs` toward the hourly limit.

        The caller has checked the capacity, and saves the runs before it reads or repairs again.
        """
        permits = {
            build_permit_id(run.id, run.wait_count): (
                GRANTED_SCORE if run.has_permit else DELAYED_SCORE
            )
            for run in (*admitted_runs, *resumed_runs)
        }
        if not permits:
            return
        with self._redis.pipeline() as pipe:
            pipe.zadd(self._permits_key, permits)
            pipe.sadd(build_redis_key("active"), str(self.organization_id))
            if admitted_runs:
                redis_time = self._read_redis_time()
                pipe.zadd(self._hourly_key, {str(run.id): redis_time for run in admitted_runs})
                pipe.expire(self._hourly_key, RATE_LIMIT_WINDOW)
            pipe.execute()

    def repair_sets(self) -> bool:
        """Make the sorted sets match Postgres. Return True if they differed."""
        permit_ids = self._load_permit_ids()
        scores = dict(
            cast(
                list[tuple[str, float]],
                self._redis.zrange(self._permits_key, 0, -1, withscores=True),
            )
        )
        missing_ids = [id for id in permit_ids if scores.get(id) != GRANTED_SCORE]
        if missing_ids:
            self._rebuild_sets()
        elif extra_ids := scores.keys() - permit_ids:
            self._remove_permits(extra_ids)
        if not permit_ids:
            self._redis.srem(build_redis_key("active"), str(self.organization_id))
        return bool(missing_ids) or scores.keys() != permit_ids

    def _remove_permits(self, permit_ids: set[str]) -> None:
        """Remove `permit_ids`, and the hourly entries of runs whose admission was rolled back."""
        run_ids = {permit_id.partition(":")[0] for permit_id in permit_ids}
        admitted_runs = Run.with_replays.filter(id__in=run_ids).exclude(admitted_at=None)
        if rolled_back_ids := run_ids - set(map(str, admitted_runs.values_list("id", flat=True))):
            self._redis.zrem(self._hourly_key, *rolled_back_ids)
        self._redis.zrem(self._permits_key, *permit_ids)

    def _rebuild_sets(self) -> None:
        redis_run_id = self._redis.info("server")["run_id"]
        skew = self._read_redis_time() - timezone.now().timestamp()
        permits = dict.fromkeys(self._load_permit_ids(), GRANTED_SCORE)
        admission_times = list_hourly_runs(self.organization_id).values_list("id", "admitted_at")
        hourly_runs = {str(id): time.timestamp() + skew for id, time in admission_times if time}
        with self._redis.pipeline() as pipe:
            pipe.delete(self._permits_key, self._hourly_key)
            if permits:
                pipe.zadd(self._permits_key, permits)
                pipe.sadd(build_redis_key("active"), str(self.organization_id))
            if hourly_runs:
                pipe.zadd(self._hourly_key, hourly_runs)
                pipe.expire(self._hourly_key, RATE_LIMIT_WINDOW)
            pipe.set(self._marker_key, redis_run_id)
            pipe.execute()

    def _load_permit_ids(self) -> set[str]:
        holders = list_permit_holders(self.organization_id).values_list("id", "wait_count")
        return {build_permit_id(*holder) for holder in holders}

    def _read_redis_time(self) -> float:
        seconds, microseconds = self._redis.time()
        return seconds + microseconds / 1e6


def _build_keys(organization_id: UUID) -> list[str]:
    """Return the Redis keys of the marker, the permits and the hourly runs."""
    return [build_redis_key(name, organization_id) for name in ("whole", "slots", "hour")]

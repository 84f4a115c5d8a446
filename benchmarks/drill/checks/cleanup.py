"""Checks for leaked resources and ledger consistency after every run has finished."""

import signal
from collections import Counter
from collections.abc import Callable, Iterator

from django.conf import settings

from agents.models import Attempt, Process, Run
from benchmarks.drill.checks.evidence import DrillRecords
from benchmarks.drill.cluster import POOL_SIZE
from benchmarks.drill.launcher import Command
from billing.models import TokenReservation
from common.redis import build_redis_key, get_redis
from corral.stack.process import wait_until
from sandbox import Engine

CLEANUP_TIMEOUT_SECONDS = 60


def check_permits_and_reservations(records: DrillRecords) -> Iterator[str]:
    """Check that no concurrency permit, token reservation or open attempt remains."""

    def list_leaks() -> Iterator[str]:
        for organization_id, tenant in records.tenants.items():
            for permit in get_redis().zrange(build_redis_key("slots", organization_id), 0, -1):
                yield f"{tenant.name} still has the permit {permit} in Redis."
        for run in Run.with_replays.filter(has_permit=True):
            yield f"Run {run.id} still has its concurrency permit."
        for attempt in Attempt.objects.filter(ended_at=None):
            yield f"Run {attempt.run_id} still has an open attempt."

    yield from _wait_for_cleanup(list_leaks)
    finished_run_ids = [run.id for run in records.runs if not run.is_nonterminal]
    yield from (
        f"A token reservation leaked: {reservation}."
        for reservation in TokenReservation.objects.filter(run_id__in=finished_run_ids)
    )


def check_containers(records: DrillRecords) -> Iterator[str]:
    """Check that only warm pool containers remain, and none after the workers stop."""
    engine, workers = Engine(settings.INSTALLATION), records.cluster.workers
    processes = Process.objects.filter(pid__in=[worker.process.pid for worker in workers])
    pools = {str(process.id): POOL_SIZE for process in processes}

    def list_leaks() -> Iterator[str]:
        owned = Counter(container.owner for container in engine.list_containers())
        for owner, count in (owned - Counter(pools)).items():
            yield f"Worker {owner} leaked {count} containers."

    yield from _wait_for_cleanup(list_leaks)
    for worker in workers:
        worker.send_signal(signal.SIGTERM)
    yield from (f"{worker.name} did not stop cleanly." for worker in workers if worker.wait() != 0)
    pools.clear()
    yield from _wait_for_cleanup(list_leaks)


def check_ledger_and_audit_trail(records: DrillRecords) -> Iterator[str]:
    """Check that `corral reconcile` and `corral verify_audit` succeed."""
    for name in ("reconcile", "verify_audit"):
        command = Command(records.cluster.directory / f"{name}.log", name)
        command.start()
        if command.wait() != 0:
            yield from command.log.read_text().splitlines() or [f"{name} failed."]


def _wait_for_cleanup(list_leaks: Callable[[], Iterator[str]]) -> Iterator[str]:
    """Wait up to `CLEANUP_TIMEOUT_SECONDS` for `list_leaks` to be empty, and return its result."""
    wait_until(lambda: not any(list_leaks()), CLEANUP_TIMEOUT_SECONDS)
    return list_leaks()

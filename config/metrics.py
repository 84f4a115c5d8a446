"""The Prometheus /metrics endpoint. Metrics are installation-wide and contain no identifiers."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import datetime
from itertools import accumulate
from typing import Any

from django.conf import settings
from django.contrib.auth.decorators import login_not_required
from django.db.models import Count, F, Min, QuerySet, Sum
from django.http import HttpRequest, HttpResponse
from django.utils import timezone
from django.utils.crypto import constant_time_compare
from django.views.decorators.http import require_safe
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)
from prometheus_client.utils import floatToGoString
from redis import RedisError

from accounts.access import STAFF_SCOPE
from accounts.actions.tokens import authenticate_token
from accounts.models import Permission
from agents.models import Consumer, Fault, Run, Schedule, Status, Wait, WaitKind
from agents.models.runs import NONTERMINAL_STATUSES
from agents.runs.metrics import BUCKET_BOUNDS, read_run_metrics
from agents.runs.presence import count_healthy_processes, list_live_processes
from agents.runs.transitions import ALLOWED_TRANSITIONS
from billing.models import MonthlyTotal, TokenReservation
from billing.totals import TOTAL_AGGREGATES
from notifications.models import Delivery

PREFIX = "corral_"
TERMINAL_STATE_LABELS = [
    *(
        (status, "")
        for status in sorted(
            ALLOWED_TRANSITIONS[Status.RUNNING] - {*NONTERMINAL_STATUSES, Status.FAILED}
        )
    ),
    *((Status.FAILED, fault) for fault in Fault.values),
]


@login_not_required
@require_safe
def show_metrics(request: HttpRequest) -> HttpResponse:
    if not _is_authorized(request):
        problem = "Send CORRAL_METRICS_TOKEN, or a staff token, as a bearer token.\n"
        return HttpResponse(problem, "text/plain", 401, headers={"WWW-Authenticate": "Bearer"})
    return HttpResponse(generate_latest(InstallationCollector()), CONTENT_TYPE_PLAIN_0_0_4)


def _is_authorized(request: HttpRequest) -> bool:
    secret = request.headers.get("Authorization", "").partition(" ")[2].strip()
    if not secret:
        return request.user.is_staff
    if constant_time_compare(secret, settings.METRICS_TOKEN):
        return True
    caller = authenticate_token(secret)
    if caller is None or caller.token is None or not caller.user.is_staff:
        return False
    return STAFF_SCOPE in caller.token.scopes or all(map(caller.has_scope, Permission))


class InstallationCollector:
    """Collects the same values in every web process. Query cost does not grow with history."""

    def collect(self) -> Iterator[Metric]:
        yield from _collect_workload_metrics()
        yield from _collect_backlog_metrics()
        yield from _collect_usage_metrics()
        with suppress(RedisError):
            yield from _collect_finished_run_metrics(read_run_metrics())


def _collect_workload_metrics() -> Iterator[Metric]:
    counts_by_status: dict[str, int] = dict.fromkeys(NONTERMINAL_STATUSES, 0)
    counts_by_wait_kind = dict.fromkeys(WaitKind.values, 0)
    for status, waiting_for, count in (
        Run.with_replays.filter(status__in=NONTERMINAL_STATUSES)
        .values_list("status", "waiting_for")
        .annotate(Count("status"))
    ):
        counts_by_status[status] += count
        if waiting_for:
            counts_by_wait_kind[waiting_for] += count
    yield _build_labeled_gauge("runs", "Unfinished runs", "status", counts_by_status)
    yield _build_labeled_gauge("waiting_runs", "Waiting runs", "waiting_for", counts_by_wait_kind)
    yield _build_labeled_gauge("processes", "Healthy processes", "kind", count_healthy_processes())
    threads = list_live_processes().aggregate(
        working=Sum("busy_thread_count", default=0),
        free=Sum(F("thread_count") - F("busy_thread_count"), default=0),
    )
    yield _build_labeled_gauge("worker_threads", "Threads of run workers", "state", threads)
    yield _build_gauge("model_calls", "Model calls in flight", TokenReservation.objects.count())


def _collect_backlog_metrics() -> Iterator[Metric]:
    queued = Run.with_replays.filter(has_permit=True).exclude(status=Status.RUNNING)
    delays = {
        "runs": _measure_delay(queued, "due_at"),
        "schedules": _measure_delay(Schedule.objects.all(), "next_fire_time"),
        "timers": _measure_delay(Wait.objects.filter(resolved_at=None), "wake_at"),
        "notifications": _measure_delay(Delivery.objects.exclude(due_at=None), "due_at"),
    }
    yield _build_labeled_gauge("overdue_seconds", "Age of the oldest due item", "work", delays)
    lag = Consumer.objects.aggregate(all=Sum(F("project__stream__head") - F("cursor"), default=0))
    yield _build_gauge("undecided_events", "Unprocessed events", lag["all"])


def _collect_usage_metrics() -> Iterator[Metric]:
    for name, amount in MonthlyTotal.objects.aggregate(**TOTAL_AGGREGATES).items():
        yield CounterMetricFamily(PREFIX + name, f"All {name.replace('_', ' ')} charged", amount)


def _collect_finished_run_metrics(counters: Mapping[str, float]) -> Iterator[Metric]:
    ended = CounterMetricFamily(f"{PREFIX}runs_ended", "Ended runs", labels=["status", "fault"])
    for status, fault in TERMINAL_STATE_LABELS:
        ended.add_metric([status, fault], counters[f"ended:{status}:{fault}"])
    yield ended
    for name, description in {
        "queued": "Time from due to started",
        "awake": "Time in a sandbox",
    }.items():
        counts = accumulate(counters[f"{name}:{index}"] for index in range(len(BUCKET_BOUNDS)))
        buckets = list(zip(map(floatToGoString, BUCKET_BOUNDS), counts, strict=True))
        yield HistogramMetricFamily(
            f"{PREFIX}run_{name}_seconds", description, buckets, counters[f"{name}:sum"]
        )


def _measure_delay(rows: QuerySet[Any], field: str) -> float:
    oldest: datetime | None = rows.aggregate(oldest=Min(field))["oldest"]
    return max((timezone.now() - oldest).total_seconds(), 0) if oldest else 0


def _build_gauge(name: str, description: str, value: float) -> Metric:
    return GaugeMetricFamily(PREFIX + name, description, value)


def _build_labeled_gauge(
    name: str, description: str, label: str, values: Mapping[Any, float]
) -> Metric:
    gauge = GaugeMetricFamily(PREFIX + name, description, labels=[label])
    for key, value in values.items():
        gauge.add_metric([key], value)
    return gauge

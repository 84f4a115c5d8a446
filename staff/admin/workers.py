"""Admins for worker and scheduler processes, and for periodic tasks."""

from typing import Any

from django.contrib import admin
from django.db.models import Count, Exists, Min, OuterRef, Q, QuerySet
from django.http import HttpRequest
from django.utils import timezone

from agents.models import Process, ProcessKind, Run, Status
from agents.runs.presence import count_healthy_processes, list_live_processes
from common.web.formatting import format_duration
from staff.admin.base import StaffAdmin


class ProcessAdmin(StaffAdmin):
    list_display = (
        "kind",
        "host",
        "pid",
        "display_state",
        "display_thread_usage",
        "last_heartbeat_at",
        "created_at",
    )
    list_filter = ["kind"]
    search_fields = ["host"]
    fields = ["id", *list_display]
    readonly_fields = ["display_state", "display_thread_usage"]

    def get_queryset(self, request: HttpRequest) -> QuerySet[Process]:
        return Process.objects.annotate(
            is_alive=Exists(list_live_processes().filter(id=OuterRef("id")))
        )

    @property
    def introduction(self) -> str:  # type: ignore[override]
        now = timezone.now()
        due = Q(status=Status.QUEUED, due_at__lte=now)
        runs = Run.with_replays.filter(has_permit=True).aggregate(
            running=Count("id", filter=Q(status=Status.RUNNING)),
            due=Count("id", filter=due),
            since=Min("due_at", filter=due),
        )
        sentences = [f"{runs['running']:,} running and {runs['due']:,} queued."]
        if runs["since"]:
            sentences.append(f"The oldest has been due for {format_duration(now - runs['since'])}.")
        sentences += [
            f"No {ProcessKind(kind).label.lower()} is healthy."
            for kind, count in count_healthy_processes().items()
            if not count
        ]
        return " ".join(sentences)

    @admin.display(description="State")
    def display_state(self, process: Any) -> str:
        return (process.last_error or "Healthy") if process.is_alive else "No heartbeat"

    @admin.display(description="Threads in use")
    def display_thread_usage(self, process: Process) -> str | None:
        return (
            f"{process.busy_thread_count} of {process.thread_count}"
            if process.thread_count
            else None
        )


class PeriodicTaskAdmin(StaffAdmin):
    list_display = ("name", "interval", "enabled", "last_run_at", "total_run_count")
    list_select_related = ["interval", "crontab"]
    search_fields = ["name"]
    ordering = ["name"]
    fields = [*list_display, "crontab"]
    introduction = (
        "Corral's internal periodic tasks. The scheduler saves these values every few minutes. "
        "Agent schedules are listed under Schedules."
    )

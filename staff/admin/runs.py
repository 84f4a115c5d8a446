"""Admins for runs and decisions. Agent inputs and outputs are never displayed."""

from typing import Any

from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpRequest

from accounts.models import Organization, Project
from agents.models import Agent, Decision, Run, Status, WaitKind
from agents.models.runs import LARGE_RUN_FIELDS
from agents.runs.finalization import cancel_run
from agents.runs.open_waits import list_open_waits
from common.web.formatting import format_credits
from staff.admin.base import ID_HELP, StaffAdmin, build_member_links, format_lines
from staff.admin.changelists import EqualityFilter
from staff.admin.operations import Operation, OptionalReasonForm


class StatusFilter(EqualityFilter):
    title, parameter_name = "status", "status__exact"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, Any]]:
        return Status.choices


class RunAdmin(StaffAdmin):
    list_display = (
        "created_at",
        "status",
        "waiting_for",
        "agent",
        "organization",
        "cause",
        "trigger",
        "tokens",
        "display_credits",
    )
    list_select_related = ["agent", "organization"]
    list_filter = [StatusFilter, "created_at"]
    search_help_text = ID_HELP.format("a run, an agent, a project or an organization")
    scopes = {"organization": Organization, "project": Project, "agent": Agent}
    fieldsets = [
        (
            None,
            {
                "fields": [
                    "id",
                    "organization",
                    "project",
                    "agent",
                    "version",
                    "model",
                    "trigger",
                    "parent",
                ]
            },
        ),
        (
            "Status",
            {
                "fields": [
                    "status",
                    "cause",
                    "fault",
                    "display_reason",
                    "display_waits",
                    "display_attempts",
                ]
            },
        ),
        ("Timing", {"fields": ["created_at", "started_at", "finished_at", "deadline"]}),
        (
            "Usage",
            {
                "fields": [
                    "tokens",
                    "tool_calls",
                    "iterations",
                    "active_duration",
                    "display_credits",
                ]
            },
        ),
    ]
    readonly_fields = ["display_reason", "display_waits", "display_attempts", "display_credits"]
    operations = [
        Operation(
            "Cancel run",
            cancel_run,
            "No further steps start. Completed steps are not undone, and their usage is billed.",
            OptionalReasonForm,
            lambda run: run.is_nonterminal,
        )
    ]

    def get_queryset(self, request: HttpRequest) -> QuerySet[Run]:
        return Run.with_replays.defer(*LARGE_RUN_FIELDS)

    @admin.display(description="Reason")
    def display_reason(self, run: Run) -> str:
        """Return `run.reason`, unless it could quote an agent's exception, data or prompt."""
        if run.status == Status.FAILED and run.cause != "crashes":
            return "The failure reason is visible only to project members."
        if run.waiting_for == WaitKind.EVENT:
            return "Waiting for an event. Its type and subject are visible only to project members."
        return run.reason

    @admin.display(description="Open waits")
    def display_waits(self, run: Run) -> str:
        """List each wait without its description, which can contain the agent's data."""
        return format_lines(
            f"Call {wait.call_path}: {wait.kind}"
            + (f", until {wait.until:%Y-%m-%d %H:%M:%S} UTC" if wait.until else "")
            for wait in list_open_waits(run)
        )

    @admin.display(description="Attempts")
    def display_attempts(self, run: Run) -> str:
        return format_lines(
            f"{attempt.number}. {attempt.get_outcome_display() or 'Running'} "
            f"(worker {attempt.worker_id})"
            for attempt in run.attempts.defer("activities")
        )

    @admin.display(description="Credits")
    def display_credits(self, run: Run) -> str:
        return format_credits(run.credits)

    def list_links(self, request: HttpRequest, row: Any) -> list[tuple[str, str]]:
        member_links = build_member_links(request, row.project, "run", row.journal_id)
        return member_links + super().list_links(request, row)


class DecisionAdmin(StaffAdmin):
    list_display = ("created_at", "agent", "project", "trigger", "outcome", "cause")
    list_select_related = ["agent", "project"]
    search_help_text = ID_HELP.format("a decision, a run, an agent or a project")
    scopes = {"project": Project, "agent": Agent, "run": Run}
    fields = ["id", *list_display, "fire_time", "depth", "run"]
    introduction = "The outcome of each trigger that an agent received."

    def get_queryset(self, request: HttpRequest) -> QuerySet[Decision]:
        return Decision.objects.defer("input")

"""Admins for agents and triggers. Prompts, code and event filters are never displayed."""

from functools import partial
from typing import Any

from django.contrib import admin
from django.http import HttpRequest

from accounts.models import Organization, Project
from agents.definitions.agents import set_agent_enabled
from agents.models import Agent
from staff.admin.base import StaffAdmin, build_member_links
from staff.admin.kill_switches import SET_KILL_SWITCH, format_kill_switches
from staff.admin.operations import Operation


class AgentAdmin(StaffAdmin):
    list_display = (
        "name",
        "project",
        "display_organization",
        "enabled",
        "archived_at",
        "created_at",
    )
    list_select_related = ["project__organization"]
    list_filter = ["enabled"]
    search_fields = ["name", "project__name", "project__organization__name"]
    scopes = {"project__organization": Organization, "project": Project}
    fields = [
        "id",
        *list_display,
        "created_by",
        "version",
        "display_platform_tools",
        "display_queueing",
        "display_kill_switches",
    ]
    readonly_fields = [
        "display_organization",
        "display_platform_tools",
        "display_queueing",
        "display_kill_switches",
    ]
    operations = [
        SET_KILL_SWITCH,
        Operation(
            "Disable",
            partial(set_agent_enabled, enabled=False),
            "The agent stops being triggered. Active runs continue. Editors can enable it again.",
            is_applicable=lambda agent: agent.enabled,
        ),
    ]

    @admin.display(description="Organization")
    def display_organization(self, agent: Agent) -> Organization:
        return agent.project.organization

    @admin.display(description="Platform tools")
    def display_platform_tools(self, agent: Agent) -> str:
        return ", ".join(f"{name} ({gate})" for name, gate in agent.version.tools.items()) or "None"

    @admin.display(description="Queueing")
    def display_queueing(self, agent: Agent) -> str:
        version = agent.version
        return (
            f"Concurrent runs: {version.max_concurrent_runs or 'no limit'}. "
            f"Per subject: {version.max_concurrent_runs_per_subject or 'no limit'}. "
            f"Overflow: {version.overflow}."
        )

    @admin.display(description="Kill switches")
    def display_kill_switches(self, agent: Agent) -> str:
        return format_kill_switches(agent.kill_switches.all())

    def list_links(self, request: HttpRequest, row: Any) -> list[tuple[str, str]]:
        return build_member_links(request, row.project, "agent", row.id) + super().list_links(
            request, row
        )


class ScheduleAdmin(StaffAdmin):
    list_display = (
        "agent",
        "organization",
        "cron_expression",
        "timezone",
        "next_fire_time",
        "last_fire_time",
        "missed_count",
    )
    list_select_related = ["agent", "organization"]
    search_fields = ["agent__name", "organization__name"]
    scopes = {"organization": Organization, "agent": Agent}
    fields = [*list_display, "last_missed_fire_time"]
    introduction = "Agent schedules. Editors set them on each agent's form."

    def get_queryset(self, request: HttpRequest) -> Any:
        return super().get_queryset(request).exclude(cron_expression="")


class SubscriptionAdmin(StaffAdmin):
    list_display = ("agent", "project", "cursor", "lag", "cursor_updated_at")
    list_select_related = ["agent", "project__stream"]
    search_fields = ["agent__name", "project__name"]
    scopes = {"project": Project, "agent": Agent}
    fields = [*list_display, "stream"]
    readonly_fields = ["lag", "stream"]
    introduction = (
        "Each agent's position in its event stream. If the lag grows, check the control worker."
    )

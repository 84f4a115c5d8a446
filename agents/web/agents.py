"""Agent list, detail and action views."""

from typing import Any
from uuid import UUID

from django import forms
from django.contrib import messages
from django.contrib.postgres.expressions import ArraySubquery
from django.db.models import Subquery
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.views.decorators.http import require_POST, require_safe

from accounts.access import filter_projects, get_permissions, list_project_ids
from accounts.models import Permission, Project
from accounts.web.callers import get_caller, require_project_ids
from agents.definitions.agents import archive_agent, restore_agent, set_agent_enabled
from agents.models import Agent, AgentVersion, Decision, Outcome, Run, TriggerKind
from agents.models.agents import get_strictest_gate
from agents.runs.admission import submit_job
from agents.runs.policy import RunPolicy
from agents.tools.registry import get_minimum_gates, get_tools
from agents.web.agent_form import CONCURRENCY_FIELDS, LIMIT_LABELS, PROGRAM_FIELDS
from agents.web.feeds import (
    FeedFilter,
    is_model_missing,
)
from agents.web.loading import load_agent
from common.db.index_prefixes import filter_by_outer_parent
from common.errors import ConflictError
from common.web.error_handling import capture_form_errors, redirect_back
from common.web.formatting import format_duration, format_json
from common.web.forms import FilterForm, JSONField, get_post_data
from common.web.idempotency import run_once
from common.web.paging import paginate

VERSIONS_PER_PAGE = 10
RECENT_RUN_COUNT = 12
SETTING_LABELS = LIMIT_LABELS | {"timezone": "Time zone"}


class AgentFilter(FilterForm):
    name = forms.CharField(max_length=200, widget=forms.SearchInput)
    project = forms.ModelChoiceField(Project.objects.none(), empty_label="Any")
    show = forms.ChoiceField(choices=[("", "Active"), ("archived", "Archived")])

    def __init__(self, request: HttpRequest) -> None:
        super().__init__(request)
        projects = filter_projects(get_caller(request), Permission.AGENT_READ).order_by("name")
        self.fields["project"].queryset = projects  # type: ignore[attr-defined]


class RunInputForm(forms.Form):
    input = JSONField(required=False, help_text="Any JSON value. Available as run.input.")


def build_agent_context(request: HttpRequest, agent: Agent) -> dict[str, Any]:
    """Return the template context for agents/agent_base.html."""
    permissions = get_permissions(get_caller(request), agent.project)
    return {
        "agent": agent,
        "can_write": Permission.AGENT_WRITE in permissions,
        "block_reason": RunPolicy(agent.project.organization_id).get_admission_block_reason(
            agent.id
        ),
        "is_model_missing": bool(agent.version.prompt) and is_model_missing(),
    }


def redirect_to_fired_run(decision: Decision) -> HttpResponse:
    """Redirect to the run of `decision`, or raise `ConflictError` if it was suppressed."""
    if decision.outcome == Outcome.SUPPRESSED:
        raise ConflictError(f"The run was not started. {decision.reason}")
    return redirect("run", decision.run_id)


@require_safe
def list_agents(request: HttpRequest) -> HttpResponse:
    caller, form = get_caller(request), AgentFilter(request)
    filters = form.active_filters
    latest_runs = filter_by_outer_parent(Run.objects.all(), "agent_id", "-created_at")
    agents = Agent.objects.filter(
        project__in=require_project_ids(caller),
        archived_at__isnull="show" not in filters,
        name__icontains=filters.get("name", ""),
    )
    if "project" in filters:
        agents = agents.filter(project=filters["project"])
    annotated_agents = (
        agents.select_related("project", "version", "schedule")
        .defer("version__prompt", "version__code")
        .annotate(
            statuses=ArraySubquery(latest_runs.values("status")[:RECENT_RUN_COUNT]),
            last_run_at=Subquery(latest_runs.values("created_at")[:1]),
        )
    )
    context = {
        "form": form,
        "page": paginate(request, annotated_agents, "name"),
        "writable_project_ids": list_project_ids(caller, Permission.AGENT_WRITE),
        "is_model_missing": is_model_missing(),
    }
    return render(request, "agents/agents.html", context)


@require_safe
def show_agent(request: HttpRequest, id: UUID) -> HttpResponse:
    agent, form = load_agent(request, id, Permission.AGENT_READ), FeedFilter(request)
    context = build_agent_context(request, agent)
    context |= {
        "form": form,
        "page": form.get_page(request, {"project": [agent.project_id], "agent": [agent.id]}),
        "writable_project_ids": [agent.project_id] if context["can_write"] else [],
    }
    return render(request, "agents/agent.html", context)


@require_safe
def show_definition(request: HttpRequest, id: UUID) -> HttpResponse:
    agent = load_agent(request, id, Permission.AGENT_READ)
    minimum_gates, tools = get_minimum_gates(agent.project_id), get_tools(agent.project_id)
    context = {
        "settings": _format_settings(agent.version),
        "tool_gates": [
            (name, tools.get(name), get_strictest_gate(gate, minimum_gates.get(name, gate)))
            for name, gate in sorted(agent.version.tools.items())
        ],
    }
    return render(request, "agents/definition.html", build_agent_context(request, agent) | context)


@require_safe
def list_versions(request: HttpRequest, id: UUID) -> HttpResponse:
    agent = load_agent(request, id, Permission.AGENT_READ)
    versions = agent.versions.select_related("model", "sandbox_profile")
    page = paginate(request, versions, "-number", size=VERSIONS_PER_PAGE)
    previous_versions = versions.filter(number__in=[version.number - 1 for version in page.rows])
    versions_by_number = {version.number: version for version in previous_versions}
    edits = [_compare_versions(versions_by_number.get(new.number - 1), new) for new in page.rows]
    context = build_agent_context(request, agent) | {"page": page, "edits": edits}
    return render(request, "agents/versions.html", context)


def start_manual_run(request: HttpRequest, id: UUID) -> HttpResponse:
    agent = load_agent(request, id, Permission.AGENT_WRITE)
    form = RunInputForm(
        get_post_data(request), initial={"input": _get_initial_input(request, agent)}
    )
    if form.is_valid():
        with capture_form_errors(form):
            input, actor = form.cleaned_data["input"], get_caller(request).actor
            decision = run_once(
                request, submit_job, agent, input, kind=TriggerKind.MANUAL, actor=actor
            )
            return redirect_to_fired_run(decision)
    return render(
        request, "agents/run_now.html", build_agent_context(request, agent) | {"form": form}
    )


@require_POST
def toggle_agent_view(request: HttpRequest, id: UUID, enabled: bool) -> HttpResponse:
    agent = load_agent(request, id, Permission.AGENT_WRITE)
    set_agent_enabled(agent, enabled, actor=get_caller(request).actor)
    return redirect_back(request, "/agents/")


@require_POST
def archive_agent_view(request: HttpRequest, id: UUID) -> HttpResponse:
    archive_agent(load_agent(request, id, Permission.AGENT_WRITE), actor=get_caller(request).actor)
    return redirect("agent", id)


@require_POST
def restore_agent_view(request: HttpRequest, id: UUID) -> HttpResponse:
    restore_agent(load_agent(request, id, Permission.AGENT_WRITE), actor=get_caller(request).actor)
    messages.success(request, "Agent restored. It remains disabled until you enable it.")
    return redirect("agent", id)


def _get_initial_input(request: HttpRequest, agent: Agent) -> str:
    """Return the JSON input of the run in the `like` query parameter, or an empty string."""
    run_id = forms.UUIDField(required=False).clean(request.GET.get("like"))
    input = agent.runs.filter(id=run_id).values_list("input", flat=True).first() if run_id else None
    return "" if input is None else format_json(input)


def _compare_versions(old: AgentVersion | None, new: AgentVersion) -> dict[str, Any]:
    after = _format_settings(new)
    before = _format_settings(old) if old else after
    return {
        "version": new,
        "old_program": old.prompt + old.code if old else "",
        "new_program": new.prompt + new.code,
        "changes": [
            (name, before[name], value) for name, value in after.items() if value != before[name]
        ],
    }


def _format_settings(version: AgentVersion) -> dict[str, str]:
    return {
        SETTING_LABELS.get(name, name.replace("_", " ").capitalize()): _format_setting(name, value)
        for name, value in version.definition.items()
        if name not in PROGRAM_FIELDS
    }


def _format_setting(name: str, value: Any) -> str:
    match value:
        case None if name in CONCURRENCY_FIELDS:
            return "No limit"
        case None:
            return "Default"
        case int() if name.endswith("_seconds"):
            return format_duration(value, units=4) if value else "None"
        case int():
            return f"{value:,}"
        case dict() if name == "tools":
            value = ", ".join(f"{tool} ({gate})" for tool, gate in sorted(value.items()))
        case dict():
            value = format_json(value) if value else ""
        case list():
            value = ", ".join(map(str, value))
    return str(value) or "None"

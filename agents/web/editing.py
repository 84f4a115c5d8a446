"""Views that create and edit agents and set a project's minimum gates."""

from uuid import UUID

from django import forms
from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.utils import timezone
from django.views.decorators.http import require_POST

from accounts.access import filter_projects, get_permissions, require_permission
from accounts.models import Permission
from accounts.web.callers import get_caller, load_project, require_project_ids
from agents.definitions.agents import approve_host, create_agent, edit_agent, set_minimum_gate
from agents.definitions.examples import load_examples
from agents.models import AgentVersion, Gate
from agents.tools.registry import get_minimum_gates, get_tools
from agents.web.agent_form import GATE_CHOICES, AgentForm, EditAgentForm
from agents.web.feeds import is_model_missing
from agents.web.loading import load_agent
from common.web.error_handling import capture_form_errors, redirect_back
from common.web.forms import get_post_data
from common.web.idempotency import run_once


def choose_project(request: HttpRequest) -> HttpResponse:
    caller = get_caller(request)
    require_project_ids(caller)
    projects = filter_projects(caller, Permission.AGENT_WRITE).select_related("organization")
    projects = projects.order_by("name")
    if len(projects) == 1:
        return redirect("agent_create", projects[0].id)
    return render(request, "agents/choose_project.html", {"projects": projects})


def create_agent_view(request: HttpRequest, id: UUID) -> HttpResponse:
    caller, project = get_caller(request), load_project(request, id, Permission.AGENT_WRITE)
    examples = load_examples()
    example = examples.get(request.GET.get("template", ""))
    defaults = {"timezone": timezone.get_current_timezone_name()}
    initial_version = AgentVersion(**example.definition if example else defaults)
    form = AgentForm(get_post_data(request), project, initial_version)
    if form.is_valid():
        with capture_form_errors(form):
            agent = run_once(
                request,
                create_agent,
                project,
                form.definition,
                creator=caller.user,
                actor=caller.actor,
            )
            return redirect("agent", agent.id)
    context = {
        "form": form,
        "project": project,
        "is_model_missing": is_model_missing(),
        "examples": examples.values(),
        "selected_example": example,
    }
    return render(request, "agents/agent_form.html", context)


def edit_agent_view(request: HttpRequest, id: UUID) -> HttpResponse:
    agent = load_agent(request, id, Permission.AGENT_WRITE)
    latest = agent.version
    form = EditAgentForm(get_post_data(request), agent.project, latest)
    base_version = request.POST.get("version", str(latest.number))
    if base_version != str(latest.number) and (form.is_valid() or form.conflicting_fields):
        base_version = str(latest.number)
        form.add_error(
            None,
            f"{latest.author} saved version {latest.number} while you were editing. "
            "The fields that you did not edit now show that version. Review them, and save again.",
        )
    if form.is_valid():
        with capture_form_errors(form):
            actor = get_caller(request).actor
            saved_version = edit_agent(
                agent, form.definition, base_version=latest.number, actor=actor
            ).version
            message = (
                "No changes to save."
                if saved_version == latest
                else f"Saved as version {saved_version.number}."
            )
            messages.success(request, message)
            return redirect("agent", id)
    context = {
        "form": form,
        "agent": agent,
        "base_version": base_version,
        "is_model_missing": is_model_missing(),
    }
    return render(request, "agents/agent_form.html", context)


@require_POST
def approve_agent_host(request: HttpRequest, id: UUID) -> HttpResponse:
    agent, host = (
        load_agent(request, id, Permission.ATTENTION_APPROVE),
        request.POST.get("host", ""),
    )
    approve_host(agent, host, actor=get_caller(request).actor)
    messages.success(request, f"{agent.name} can now use the secrets bound to {host}.")
    return redirect_back(request, f"/agents/{id}/")


def edit_gates(request: HttpRequest, id: UUID) -> HttpResponse:
    caller, project = get_caller(request), load_project(request, id, Permission.AGENT_READ)
    if request.method == "POST":
        require_permission(caller, Permission.ATTENTION_APPROVE, project)
    permissions, tools = get_permissions(caller, project), get_tools(id)
    gates = get_minimum_gates(id)
    form = forms.Form(get_post_data(request), initial=gates)
    for name, tool in tools.items():
        form.fields[name] = forms.ChoiceField(
            choices=[(Gate.ALLOW, "No minimum"), *GATE_CHOICES[1:]],
            initial=Gate.ALLOW,
            # Without this, saving a stale page would lower a gate that was raised after the page
            # loaded.
            show_hidden_initial=True,
            required=False,
            help_text=tool.summary,
            disabled=Permission.ATTENTION_APPROVE not in permissions,
        )
    if form.is_valid():
        for name in form.changed_data:
            if (gate := form.cleaned_data[name]) and gate != gates.get(name, Gate.ALLOW):
                set_minimum_gate(project, name, gate, actor=caller.actor)
        messages.success(request, "Gates saved. They apply to active runs from their next step.")
        return redirect("project_gates", id)
    context = {"project": project, "permissions": permissions, "form": form}
    return render(request, "agents/gates.html", context)

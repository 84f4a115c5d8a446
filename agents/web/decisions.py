"""Views that list decisions, diagnose an agent and retry a skipped run's triggers."""

from typing import Any
from uuid import UUID

from django import forms
from django.contrib import messages
from django.db.models import OuterRef, Subquery
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_POST, require_safe

from accounts.access import require_permission
from accounts.models import Permission
from accounts.web.callers import get_caller, require_project_ids
from agents.models import Decision, Outcome, Run
from agents.triggers.diagnosis import diagnose_agent
from agents.triggers.skips import list_retryable_triggers, retry_skipped_triggers
from agents.web.agents import build_agent_context
from agents.web.loading import load_agent, load_run
from common.db.index_prefixes import FieldValues
from common.web.forms import FilterForm, prepend_any_choice
from common.web.paging import paginate
from content.models import Event


class DecisionFilter(FilterForm):
    outcome = forms.ChoiceField(choices=prepend_any_choice(Outcome.choices))
    subject = forms.CharField(max_length=200)


@require_safe
def list_decisions(request: HttpRequest) -> HttpResponse:
    scope_filters = {"project": require_project_ids(get_caller(request))}
    return render(request, "agents/decisions.html", _build_list_context(request, scope_filters))


@require_safe
def list_agent_decisions(request: HttpRequest, id: UUID) -> HttpResponse:
    agent = load_agent(request, id, Permission.AGENT_READ)
    scope_filters = {"project": [agent.project_id], "agent": [agent.id]}
    context = build_agent_context(request, agent) | _build_list_context(request, scope_filters)
    return render(request, "agents/agent_decisions.html", context)


@require_safe
def show_decision(request: HttpRequest, id: UUID) -> HttpResponse:
    decisions = Decision.objects.select_related("project__organization", "agent")
    decision = get_object_or_404(decisions, id=id)
    require_permission(get_caller(request), Permission.AGENT_READ, decision.project)
    context: dict[str, Any] = {
        "decision": decision,
        "retry": decision.retries.defer("input").first(),
    }
    context["has_event"] = decision.event_id and Event.objects.filter(id=decision.event_id).exists()
    return render(request, "agents/decision.html", context)


@require_safe
def show_diagnosis(request: HttpRequest, id: UUID) -> HttpResponse:
    agent = load_agent(request, id, Permission.AGENT_READ)
    context = build_agent_context(request, agent) | {"findings": diagnose_agent(agent)}
    return render(request, "agents/diagnosis.html", context)


@require_POST
def retry_triggers_view(request: HttpRequest, id: UUID) -> HttpResponse:
    run = load_run(request, id, Permission.AGENT_WRITE)
    retried_count = len(retry_skipped_triggers(run, actor=get_caller(request).actor))
    message = f"Triggers retried: {retried_count:,}."
    if remaining_count := list_retryable_triggers(run).count():
        message += f" Remaining: {remaining_count:,}. Retry when usage is below the limit."
    messages.success(request, message)
    return redirect("run", id)


def build_skipped_triggers_context(request: HttpRequest, run: Run) -> dict[str, Any]:
    """Return the template context for agents/skipped_triggers.html."""
    retry_run = Subquery(Decision.objects.filter(retry_of=OuterRef("id")).values("run"))
    decisions = Decision.objects.defer("input").annotate(retry_run_id=retry_run)
    return {
        "skipped_triggers": paginate(request, decisions, "created_at", filters={"run": [run.id]}),
        "has_retryable_triggers": list_retryable_triggers(run).exists(),
    }


def _build_list_context(request: HttpRequest, scope_filters: FieldValues) -> dict[str, Any]:
    form = DecisionFilter(request)
    filters = {name: [value] for name, value in form.active_filters.items()} | {**scope_filters}
    decisions = Decision.objects.select_related("agent").defer("input")
    return {"form": form, "page": paginate(request, decisions, filters=filters)}

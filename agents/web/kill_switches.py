"""Views that list, set and lift kill switches."""

from collections.abc import Iterable
from uuid import UUID

from django import forms
from django.contrib import messages
from django.db.models import Q
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_http_methods, require_POST, require_safe

from accounts.access import (
    Caller,
    filter_organizations,
    get_permissions_in_any_scope,
    list_project_ids,
)
from accounts.models import Organization, Permission
from accounts.web.callers import get_caller, load_organization
from agents.controls.kill_switch_access import list_visible_switches, require_switch_permission
from agents.controls.kill_switches import MAX_REASON_LENGTH, clear_kill_switch, set_kill_switch
from agents.models import Agent, KillSwitch
from agents.web.agents import build_agent_context
from agents.web.loading import load_agent
from common.web.error_handling import redirect_back
from common.web.forms import get_post_data
from common.web.paging import paginate


class KillSwitchForm(forms.Form):
    reason = forms.CharField(
        max_length=MAX_REASON_LENGTH, help_text="Shown on each halted run and in the audit trail."
    )


@require_safe
def list_kill_switches(request: HttpRequest) -> HttpResponse:
    caller = get_caller(request)
    if Permission.AGENT_READ not in get_permissions_in_any_scope(caller):
        raise Http404
    page = paginate(request, list_visible_switches(caller))
    own_switches = KillSwitch.objects.filter(agent=None, by_staff=False).exclude(organization=None)
    stopped_organization_ids = own_switches.values("organization")
    writable_organizations = filter_organizations(caller, Permission.AGENT_WRITE)
    context = {
        "page": page,
        "switches": _annotate_can_lift(caller, page.rows),
        "organizations": writable_organizations.exclude(id__in=stopped_organization_ids).order_by(
            "name"
        ),
    }
    return render(request, "agents/kill_switches.html", context)


@require_http_methods(["GET", "HEAD", "POST"])
def set_organization_kill_switch(request: HttpRequest, id: UUID) -> HttpResponse:
    organization = load_organization(request, id, Permission.AGENT_WRITE)
    form = KillSwitchForm(get_post_data(request))
    if form.is_valid():
        _set_switch(request, organization, form)
        return redirect("kill_switches")
    context = {"organization": organization, "form": form}
    return render(request, "agents/kill_switch_organization.html", context)


@require_http_methods(["GET", "HEAD", "POST"])
def set_agent_kill_switch(request: HttpRequest, id: UUID) -> HttpResponse:
    caller, form = get_caller(request), KillSwitchForm(get_post_data(request))
    permission = Permission.AGENT_WRITE if form.is_bound else Permission.AGENT_READ
    agent = load_agent(request, id, permission)
    if form.is_valid():
        _set_switch(request, agent, form)
        return redirect("agent_kill_switch", id)
    applicable_switches = list_visible_switches(caller).filter(
        Q(organization=None) | Q(organization=agent.project.organization_id),
        Q(agent=None) | Q(agent=agent),
    )
    context = build_agent_context(request, agent) | {
        "form": form,
        "switches": _annotate_can_lift(caller, applicable_switches),
        "is_set": any(switch.agent_id and not switch.by_staff for switch in applicable_switches),
    }
    return render(request, "agents/kill_switch_agent.html", context)


@require_POST
def lift_kill_switch_view(request: HttpRequest, id: UUID) -> HttpResponse:
    caller = get_caller(request)
    switch = get_object_or_404(list_visible_switches(caller), id=id)
    require_switch_permission(caller, switch.target)
    reason = request.POST.get("reason", "")[:MAX_REASON_LENGTH]
    clear_kill_switch(switch, reason=reason, actor=caller.actor)
    messages.success(request, f"{switch} was lifted. Halted runs do not resume automatically.")
    return redirect_back(request, "/kill-switches/")


def _set_switch(request: HttpRequest, target: Agent | Organization, form: KillSwitchForm) -> None:
    set_kill_switch(target, actor=get_caller(request).actor, **form.cleaned_data)
    messages.success(request, f"Kill switch set for {target}. Its active runs were halted.")


def _annotate_can_lift(
    caller: Caller, switches: Iterable[KillSwitch]
) -> list[tuple[KillSwitch, bool]]:
    scope_ids = {
        *list_project_ids(caller, Permission.AGENT_WRITE),
        *filter_organizations(caller, Permission.AGENT_WRITE).values_list("id", flat=True),
    }
    return [
        (
            switch,
            not switch.by_staff
            and (switch.agent.project_id if switch.agent else switch.organization_id) in scope_ids,
        )
        for switch in switches
    ]

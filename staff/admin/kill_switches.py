from typing import Any

from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.utils.html import format_html

from accounts.models import Organization
from agents.controls.kill_switches import clear_kill_switch, set_kill_switch
from agents.models import KillSwitch
from common.web.forms import get_post_data
from staff.admin.base import StaffAdmin, build_url, format_lines
from staff.admin.operations import (
    Operation,
    OptionalReasonForm,
    ReasonForm,
    get_actor,
    render_confirmation,
)

SET_KILL_SWITCH = Operation(
    "Set the kill switch",
    set_kill_switch,
    "All active and waiting runs halt. No runs start until staff lift the kill switch.",
    ReasonForm,
)


def format_kill_switches(switches: QuerySet[KillSwitch]) -> str:
    return format_lines(
        format_html(
            'On, set by {}: {} <a href="{}">Lift it</a>',
            switch.set_by,
            switch.reason,
            build_url(KillSwitch, "lift", id=switch.id),
        )
        for switch in switches
    )


class KillSwitchAdmin(StaffAdmin):
    list_display = (
        "display_scope",
        "organization",
        "agent",
        "reason",
        "set_by",
        "by_staff",
        "created_at",
    )
    list_select_related = ["organization", "agent"]
    search_fields = ["organization__name", "agent__name"]
    scopes = {"organization": Organization}
    fields = list_display
    readonly_fields = ["display_scope"]
    introduction = (
        "A switch added here stops all runs. For a narrower scope, open an organization or agent."
    )
    can_add = True
    operations = [
        Operation(
            "Lift",
            clear_kill_switch,
            "Runs can start again. Halted runs are not resumed.",
            OptionalReasonForm,
        )
    ]

    @admin.display(description="Scope")
    def display_scope(self, switch: KillSwitch) -> str:
        return switch.scope.capitalize()

    def add_view(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        form = ReasonForm(get_post_data(request))
        if not form.is_valid():
            effect = f"This applies to all organizations. {SET_KILL_SWITCH.effect}"
            return render_confirmation(request, KillSwitch, "Stop all runs", effect, form)
        set_kill_switch(None, actor=get_actor(request), **form.cleaned_data)
        return redirect(build_url(KillSwitch))

"""Admins for plans and sandbox profiles."""

from typing import Any

from django import forms
from django.db import models
from django.http import HttpRequest

from agents.models import SandboxProfile
from billing.models import Plan
from billing.models.plans import RUN_CEILINGS
from billing.plans import delete_plan, save_plan
from staff.actions.profiles import save_profile
from staff.admin.base import StaffAdmin
from staff.admin.operations import Operation, get_actor


class PlanAdmin(StaffAdmin):
    list_display = [
        "name",
        "monthly_price",
        "included_tokens",
        "overage_rate",
        "max_concurrent_runs",
    ]
    search_fields = ["name"]
    ordering = ["name"]
    introduction = "Changes apply immediately to every organization on the plan."
    fieldsets = [
        (None, {"fields": ["name", "monthly_price", "allowed_models"]}),
        ("Tokens", {"fields": ["included_tokens", "overage_rate", "max_overage_tokens"]}),
        ("Sandbox time", {"fields": ["sandbox_hour_price", "max_sandbox_hours"]}),
        ("Runs", {"fields": ["max_concurrent_runs", "max_runs_per_hour", *RUN_CEILINGS]}),
    ]
    formfield_overrides = {models.ManyToManyField: {"widget": forms.CheckboxSelectMultiple}}
    can_add = can_change = True
    operations = [
        Operation(
            "Delete",
            delete_plan,
            "Only an unused plan can be deleted. Invoices keep its prices.",
            is_applicable=lambda plan: not plan.accounts.exists(),
        )
    ]

    def save_row(self, request: HttpRequest, obj: Plan, form: Any, change: bool) -> None:
        save_plan(obj, allowed_models=form.cleaned_data["allowed_models"], actor=get_actor(request))


class SandboxProfileAdmin(StaffAdmin):
    list_display = ["name", "image", "memory_mb", "cpus", "hour_rate", "offered"]
    search_fields = ["name"]
    ordering = ["name"]
    introduction = "Sandbox configurations that agents can use. To retire one, uncheck “Offered”."
    fields = [
        "name",
        "description",
        "image",
        "memory_mb",
        "cpus",
        "disk_mb",
        "processes",
        "hour_rate",
        "offered",
    ]
    can_add = can_change = True

    def save_row(self, request: HttpRequest, obj: SandboxProfile, form: Any, change: bool) -> None:
        save_profile(obj, actor=get_actor(request))

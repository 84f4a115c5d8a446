"""Run list views: the home page and the list of all runs."""

from datetime import datetime, time, timedelta
from typing import Any
from uuid import UUID

from django import forms
from django.db.models import QuerySet, Sum
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.utils import timezone
from django.views.decorators.http import require_safe

from accounts.access import Caller, filter_organizations, list_project_ids
from accounts.models import Permission
from accounts.web.callers import get_caller, require_project_ids
from agents.models import Agent, Run, Status, TriggerKind
from agents.models.runs import ACTIVE_STATUSES, LARGE_RUN_FIELDS, NONTERMINAL_STATUSES
from agents.runs.interrupt_queries import (
    INTERRUPT_PAYLOAD_FIELDS,
    count_answerable_interrupts,
    list_answerable_interrupts,
)
from billing.charges import get_month_start, truncate_to_month
from billing.models import LanguageModel, MonthlyTotal, UsageRecord
from common.db.index_prefixes import FieldValues, intersect_filters, select_top_rows
from common.web.forms import FilterForm, prepend_any_choice
from common.web.paging import Page, paginate

PERIOD_HOURS = {"hour": 1, "day": 24, "week": 7 * 24, "month": 30 * 24}
TRIGGER_CHOICES = [choice for choice in TriggerKind.choices if choice[0] != TriggerKind.REPLAY]
TERMINAL_STATUSES = [status for status in Status if status not in NONTERMINAL_STATUSES]
MAX_AGENT_CHOICES = 500
HOME_ROW_COUNT = 6
MAX_RUN_COUNT = 500
ACTIVE_STATUS_FILTER = "going"
"""The `status` query value that selects `ACTIVE_STATUSES`. Bookmarked URLs contain it."""


class FeedFilter(FilterForm):
    status = forms.ChoiceField(
        choices=prepend_any_choice([(ACTIVE_STATUS_FILTER, "Running or queued"), *Status.choices])
    )
    trigger = forms.ChoiceField(choices=prepend_any_choice(TRIGGER_CHOICES))
    subject = forms.CharField(max_length=200)
    period = forms.ChoiceField(
        label="Time", choices=prepend_any_choice([(name, f"Past {name}") for name in PERIOD_HOURS])
    )
    until = forms.DateField(label="On or before", widget=forms.DateInput({"type": "date"}))

    def get_page(self, request: HttpRequest, scope_filters: FieldValues) -> Page[Run]:
        runs, values = _list_feed_runs(), self.active_filters
        if period := values.pop("period", None):
            runs = runs.filter(created_at__gte=_get_period_start(period))
        if until := values.pop("until", None):
            runs = runs.filter(
                created_at__lte=timezone.make_aware(datetime.combine(until, time.max))
            )
        filters = {name: [value] for name, value in values.items()}
        if values.get("status") == "going":
            filters["status"] = list(ACTIVE_STATUSES)
        return paginate(request, runs, filters=intersect_filters(scope_filters, filters))


class RunFilter(FeedFilter):
    agent = forms.UUIDField(widget=forms.Select)
    parent = forms.UUIDField(label="Parent run")
    field_order = ["agent"]

    def __init__(self, request: HttpRequest, project_ids: list[UUID]) -> None:
        super().__init__(request)
        if "parent" not in request.GET:  # Only the run tree links to this filter.
            del self.fields["parent"]
        agents = Agent.objects.filter(project__in=project_ids).values_list("id", "name")
        listed_agents = agents.order_by("name")[:MAX_AGENT_CHOICES]
        selected_agents = (
            agents.filter(id=self.active_filters["agent"]) if "agent" in self.active_filters else []
        )
        self.fields["agent"].widget.choices = prepend_any_choice(
            dict([*listed_agents, *selected_agents]).items()
        )


def _list_feed_runs() -> QuerySet[Run]:
    return Run.objects.select_related("agent").defer(*LARGE_RUN_FIELDS)


def is_model_missing() -> bool:
    return not LanguageModel.objects.exists()


@require_safe
def list_runs(request: HttpRequest) -> HttpResponse:
    caller = get_caller(request)
    project_ids = require_project_ids(caller)
    form = RunFilter(request, project_ids)
    context = {
        "form": form,
        "page": form.get_page(request, {"project": project_ids}),
        "writable_project_ids": list_project_ids(caller, Permission.AGENT_WRITE),
    }
    return render(request, "agents/runs.html", context)


@require_safe
def show_home(request: HttpRequest) -> HttpResponse:
    caller = get_caller(request)
    project_ids = list_project_ids(caller, Permission.AGENT_READ)
    if not project_ids:
        return render(request, "agents/home_without_agents.html")
    runs, scope_filters = _list_feed_runs(), {"project": project_ids}
    active_filters: FieldValues = {**scope_filters, "status": ACTIVE_STATUSES}
    waiting_filters: FieldValues = {**scope_filters, "status": [Status.WAITING]}
    finished_filters: FieldValues = {**scope_filters, "status": TERMINAL_STATUSES}
    failed_filters: FieldValues = {**scope_filters, "status": [Status.FAILED]}
    past_day_runs = runs.filter(created_at__gte=_get_period_start("day"))
    interrupts = list_answerable_interrupts(caller).select_related("run__agent")
    interrupts = interrupts.defer(
        *INTERRUPT_PAYLOAD_FIELDS, *(f"run__{name}" for name in LARGE_RUN_FIELDS)
    )
    agents = Agent.objects.filter(project__in=project_ids, archived_at=None)
    context = {
        "interrupts": interrupts.order_by("deadline")[:HOME_ROW_COUNT],
        "interrupt_count": count_answerable_interrupts(caller),
        "active_status_filter": ACTIVE_STATUS_FILTER,
        "active_runs": _select_newest_runs(runs, active_filters),
        "active_count": _count_runs(runs, active_filters),
        "waiting_runs": _select_newest_runs(runs, waiting_filters),
        "waiting_count": _count_runs(runs, waiting_filters),
        "failed_runs": _select_newest_runs(past_day_runs, failed_filters),
        "failed_count": _count_runs(past_day_runs, failed_filters),
        "max_run_count": MAX_RUN_COUNT,
        "recent_runs": _select_newest_runs(runs, finished_filters),
        "first_agent": agents.order_by("created_at").first(),
        "writable_project_ids": list_project_ids(caller, Permission.AGENT_WRITE),
        "is_model_missing": is_model_missing(),
        "spend": _sum_spending(caller, project_ids),
    }
    return render(request, "agents/home.html", context)


def _select_newest_runs(runs: QuerySet[Run], filters: FieldValues) -> QuerySet[Run]:
    return select_top_rows(runs, "-created_at", HOME_ROW_COUNT, filters)


def _count_runs(runs: QuerySet[Run], filters: FieldValues) -> int:
    return select_top_rows(runs, "-created_at", MAX_RUN_COUNT, filters).count()


def _sum_spending(caller: Caller, project_ids: list[UUID]) -> dict[str, Any]:
    """Return this month's credits: organization totals for an owner, else `caller`'s usage."""
    month, total = truncate_to_month(timezone.now()), Sum("credits", default=0)
    if owned_organizations := list(filter_organizations(caller, Permission.BILLING_MANAGE)):
        totals = MonthlyTotal.objects.filter(organization__in=owned_organizations, month=month)
        return {"is_organization_total": True, **totals.aggregate(credits=total)}
    usage_records = UsageRecord.objects.filter(
        attributed_to=caller.user, project__in=project_ids, created_at__gte=get_month_start(month)
    )
    return usage_records.aggregate(credits=total)


def _get_period_start(period: str) -> datetime:
    return timezone.now() - timedelta(hours=PERIOD_HOURS[period])

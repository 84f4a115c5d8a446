"""Attention views: open and closed interrupts, and responses to them."""

from collections import defaultdict
from functools import partial
from typing import Any
from uuid import UUID

from django.contrib import messages
from django.core.exceptions import PermissionDenied, ValidationError
from django.db.models import QuerySet
from django.http import Http404, HttpRequest, HttpResponse, QueryDict
from django.shortcuts import get_object_or_404, redirect, render
from django.template.defaultfilters import pluralize
from django.urls import reverse
from django.views.decorators.http import require_POST, require_safe

from accounts.access import get_permissions, require_permission
from accounts.models import Permission
from accounts.web.callers import get_caller, require_project_ids
from agents.models import Interrupt, Run
from agents.models.interrupts import OPEN_INTERRUPT_STATES
from agents.models.runs import LARGE_RUN_FIELDS
from agents.runs.interrupt_queries import (
    INTERRUPT_PAYLOAD_FIELDS,
    LARGE_INTERRUPT_FIELDS,
    list_answerable_interrupts,
    list_open_interrupts,
)
from agents.tools.approvals import MAX_BULK_RESPONSES
from agents.tools.lookups import parse_id
from agents.web.response_form import ResponseForm
from common.text import truncate_text
from common.web.error_handling import redirect_back
from common.web.paging import paginate

CARDS_PER_PAGE, CARDS_PER_RUN = 25, 3
APPROVED_BY_RESPONSE = {"approve": True, "reject": False}


@require_safe
def list_own_interrupts(request: HttpRequest) -> HttpResponse:
    caller = get_caller(request)
    require_project_ids(caller)
    interrupts = _select_related_runs(list_answerable_interrupts(caller))
    if run_id := _parse_run_id(request):
        interrupts = interrupts.filter(run=run_id)
    page = paginate(
        request, interrupts, "deadline", size=CARDS_PER_PAGE, large_fields=LARGE_INTERRUPT_FIELDS
    )
    return _render_cards(request, [ResponseForm(interrupt) for interrupt in page.rows], page=page)


@require_safe
def list_other_interrupts(request: HttpRequest) -> HttpResponse:
    caller = get_caller(request)
    interrupts = list_open_interrupts().filter(project__in=require_project_ids(caller))
    other_interrupts = interrupts.exclude(id__in=list_answerable_interrupts(caller))
    page = paginate(
        request, _select_related_runs(other_interrupts).defer(*INTERRUPT_PAYLOAD_FIELDS), "deadline"
    )
    return render(request, "agents/attention_list.html", {"page": page})


@require_safe
def list_closed_interrupts(request: HttpRequest) -> HttpResponse:
    filters = {"project": require_project_ids(get_caller(request))}
    closed_interrupts = _select_related_runs(
        Interrupt.objects.exclude(state__in=OPEN_INTERRUPT_STATES)
    ).defer(*INTERRUPT_PAYLOAD_FIELDS)
    page = paginate(request, closed_interrupts, filters=filters)
    return render(request, "agents/attention_list.html", {"page": page})


@require_safe
def show_interrupt(request: HttpRequest, id: UUID) -> HttpResponse:
    return _render_interrupt(request, ResponseForm(_load_interrupt(request, id)))


@require_POST
def answer_interrupt_view(request: HttpRequest, id: UUID) -> HttpResponse:
    form = ResponseForm(_load_answerable_interrupt(request, id), request.POST)
    approved = _parse_answer(request)
    if not form.submit_response(approved=approved, actor=get_caller(request).actor):
        return _render_interrupt(request, form)
    approval_message = "Edited and approved." if form.interrupt.is_edited else "Approved."
    messages.success(request, approval_message if approved else "Rejected. The run will resume.")
    return _redirect_to_origin(request, reverse("interrupt", args=[id]))


@require_POST
def answer_selected_interrupts(request: HttpRequest) -> HttpResponse:
    """Answer each selected interrupt independently. Show again the forms whose input is unsent."""
    require_project_ids(get_caller(request))
    approved, data_by_id = _parse_answer(request), _split_form_data(request.POST)
    selected_ids = dict.fromkeys(_parse_id(text) for text in request.POST.getlist("interrupts"))
    if len(selected_ids | data_by_id) > MAX_BULK_RESPONSES:
        raise ValidationError(f"Select at most {MAX_BULK_RESPONSES} requests.")
    answered_count, unsent_forms = 0, []
    for id in selected_ids | data_by_id:
        data = data_by_id.get(id, QueryDict())
        if id not in selected_ids and "note" not in data:
            continue  # The user neither selected nor edited it.
        try:
            form = ResponseForm(_load_answerable_interrupt(request, id), data)
        except (Http404, PermissionDenied) as error:
            reason = str(error) if isinstance(error, PermissionDenied) else "It does not exist."
            messages.error(request, f"Request {id} was not answered. {reason}")
            continue
        actor = get_caller(request).actor
        if id in selected_ids and form.submit_response(approved=approved, actor=actor):
            answered_count += 1
        else:
            unsent_forms.append(form)
    if not selected_ids:
        messages.error(request, "Select at least one request.")
    elif answered_count:
        verb = "Approved" if approved else "Rejected"
        messages.success(request, f"{verb} {answered_count} request{pluralize(answered_count)}.")
    if unsent_forms:
        messages.warning(request, "The requests below were not answered. Your input is kept.")
        return _render_cards(request, unsent_forms)
    return redirect(reverse("attention", query=request.GET))


def build_open_requests_context(run: Run) -> dict[str, Any]:
    """Return the run page's context with the oldest open interrupts of `run`, and their count."""
    if not run.is_nonterminal:
        return {}
    interrupts = run.interrupts.filter(state__in=OPEN_INTERRUPT_STATES).order_by("created_at")
    return {
        "open_request_count": interrupts.count(),
        "response_forms": [ResponseForm(interrupt) for interrupt in interrupts[:CARDS_PER_RUN]],
    }


def _render_cards(request: HttpRequest, forms: list[ResponseForm], **context: Any) -> HttpResponse:
    context |= {"forms": forms, "is_selectable": len(forms) > 1, "run_id": _parse_run_id(request)}
    return render(request, "agents/attention.html", context)


def _render_interrupt(request: HttpRequest, form: ResponseForm) -> HttpResponse:
    permissions = get_permissions(get_caller(request), form.interrupt.project)
    context = {"interrupt": form.interrupt, "form": form, "permissions": permissions}
    return render(request, "agents/interrupt.html", context)


def _redirect_to_origin(request: HttpRequest, fallback: str) -> HttpResponse:
    """Redirect to the previous page, unless that was the response to a POST, which had errors."""
    is_after_error = "/answer/" in request.headers.get("Referer", "")
    return redirect("attention") if is_after_error else redirect_back(request, fallback)


def _parse_answer(request: HttpRequest) -> bool:
    approved = APPROVED_BY_RESPONSE.get(request.POST.get("answer", ""))
    if approved is None:
        raise ValidationError({"answer": "Choose Approve or Reject."})
    return approved


def _parse_run_id(request: HttpRequest) -> UUID | None:
    return _parse_id(request.GET["run"]) if request.GET.get("run") else None


def _parse_id(text: str) -> UUID:
    if not (id := parse_id(text)):
        raise ValidationError(f"{truncate_text(text, 40)!r} is not an ID.")
    return id


def _split_form_data(data: QueryDict) -> dict[UUID, QueryDict]:
    """Return each card's data from the bulk form, in which a name has the form `ID:NAME`."""
    data_by_id: dict[UUID, QueryDict] = defaultdict(partial(QueryDict, mutable=True))
    for key, values in data.lists():
        if ":" in key:
            id, name = key.split(":", 1)
            data_by_id[_parse_id(id)].setlist(name, values)
    return dict(data_by_id)


def _load_answerable_interrupt(request: HttpRequest, id: UUID) -> Interrupt:
    interrupt = _load_interrupt(request, id)
    require_permission(get_caller(request), interrupt.permission, interrupt.project)
    return interrupt


def _load_interrupt(request: HttpRequest, id: UUID) -> Interrupt:
    interrupt = get_object_or_404(_select_related_runs(Interrupt.objects.all()), id=id)
    require_permission(get_caller(request), Permission.AGENT_READ, interrupt.project)
    return interrupt


def _select_related_runs(interrupts: QuerySet[Interrupt]) -> QuerySet[Interrupt]:
    return interrupts.select_related("run__agent", "project__organization").defer(
        *(f"run__{name}" for name in LARGE_RUN_FIELDS)
    )

"""Views that list, show and delete an agent's state entries."""

import json
from uuid import UUID

from django import forms
from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.template.defaultfilters import pluralize
from django.urls import reverse
from django.views.decorators.http import require_POST, require_safe

from accounts.models import Permission
from accounts.web.callers import get_caller
from agents.models.state import MAX_STATE_BYTES, MAX_STATE_KEY_LENGTH, MAX_STATE_KEYS
from agents.runs.state import clear_state, clear_state_key, filter_state_entries, get_state_totals
from agents.web.agents import build_agent_context
from agents.web.loading import load_agent
from common.web.forms import FilterForm
from common.web.idempotency import run_once
from common.web.paging import paginate

PREVIEW_LENGTH = 120


class StateFilter(FilterForm):
    key_prefix = forms.CharField(
        max_length=MAX_STATE_KEY_LENGTH, strip=False, widget=forms.SearchInput
    )


@require_safe
def list_state_entries(request: HttpRequest, id: UUID) -> HttpResponse:
    agent, form = load_agent(request, id, Permission.AGENT_WRITE), StateFilter(request)
    entries = filter_state_entries(agent.id, form.active_filters.get("key_prefix", ""))
    page = paginate(request, entries, "key", large_fields=["value"])
    context = {
        "form": form,
        "page": page,
        "previews": [(entry, _format_preview(entry.value)) for entry in page.rows],
        "totals": get_state_totals(agent.id),
        "max_keys": MAX_STATE_KEYS,
        "max_bytes": MAX_STATE_BYTES,
    }
    return render(request, "agents/state.html", build_agent_context(request, agent) | context)


@require_safe
def show_state_entry(request: HttpRequest, id: UUID, entry_id: UUID) -> HttpResponse:
    agent = load_agent(request, id, Permission.AGENT_WRITE)
    context = {"entry": get_object_or_404(agent.state_entries, id=entry_id)}
    return render(request, "agents/state_entry.html", build_agent_context(request, agent) | context)


@require_POST
def delete_state_entry_view(request: HttpRequest, id: UUID, entry_id: UUID) -> HttpResponse:
    """Delete the entry if it still exists, and redirect to the list with the same query."""
    agent = load_agent(request, id, Permission.AGENT_WRITE)
    if key := agent.state_entries.filter(id=entry_id).values_list("key", flat=True).first():
        clear_state_key(agent, key, actor=get_caller(request).actor)
    messages.success(request, "Deleted the key.")
    return redirect(reverse("agent_state", args=[id], query=request.GET))


@require_POST
def clear_state_view(request: HttpRequest, id: UUID) -> HttpResponse:
    agent = load_agent(request, id, Permission.AGENT_WRITE)
    deleted_count = run_once(request, clear_state, agent, actor=get_caller(request).actor)
    messages.success(request, f"Deleted {deleted_count:,} key{pluralize(deleted_count)}.")
    return redirect("agent_state", id)


def _format_preview(value: object) -> str:
    text = json.dumps(value, ensure_ascii=False)
    return text if len(text) <= PREVIEW_LENGTH else f"{text[:PREVIEW_LENGTH]}…"

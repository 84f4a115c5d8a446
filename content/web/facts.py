"""Views that list, set and delete facts."""

from uuid import UUID

from django import forms
from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.views.decorators.http import require_POST

from accounts.models import Permission
from accounts.web.callers import get_caller, load_project
from common.web.error_handling import capture_form_errors
from common.web.form_state import EditFormMixin
from common.web.formatting import format_json
from common.web.forms import JSONField
from common.web.idempotency import run_once
from common.web.paging import paginate
from content.actions.facts import delete_fact, set_fact
from content.models import Fact
from content.web.projects import ProjectFilterForm, ProjectForm, load_object


class FactForm(ProjectForm):
    key = forms.CharField(max_length=200, help_text="An existing fact with this key is replaced.")
    value = JSONField(help_text='Any JSON: 12, "text in quotes", true or {"tea": 3}.')


class EditFactForm(EditFormMixin, FactForm):
    pass


def list_facts(request: HttpRequest, id: UUID | None = None) -> HttpResponse:
    """List facts and handle the fact form. If `id` is given, the form edits that fact."""
    form = EditFactForm(request, **_get_initial_values(request, id)) if id else FactForm(request)
    if form.is_valid():
        data = form.cleaned_data
        project = load_project(request, data["project"], Permission.CONTENT_WRITE)
        with capture_form_errors(form):
            if not isinstance(form, EditFactForm) or form.changed_values:
                actor = get_caller(request).actor
                run_once(request, set_fact, project, data["key"], data["value"], actor=actor)
            messages.success(request, f"Saved {data['key']}.")
            return redirect("facts" if id else request.get_full_path())
    filters = ProjectFilterForm(request)
    page = paginate(
        request,
        Fact.objects.select_related("project"),
        "key",
        filters=filters.get_project_filters(),
    )
    return render(request, "content/facts.html", {"form": form, "filters": filters, "page": page})


@require_POST
def delete_fact_view(request: HttpRequest, id: UUID) -> HttpResponse:
    fact = load_object(request, Fact.objects.all(), id, Permission.CONTENT_WRITE)
    delete_fact(fact, actor=get_caller(request).actor)
    messages.success(request, f"Deleted {fact.key}.")
    return redirect("facts")


def _get_initial_values(request: HttpRequest, id: UUID) -> dict[str, object]:
    fact = load_object(request, Fact.objects.all(), id, Permission.CONTENT_WRITE)
    return {"project": fact.project_id, "key": fact.key, "value": format_json(fact.value)}

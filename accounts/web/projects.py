from uuid import UUID

from django import forms
from django.core.exceptions import PermissionDenied
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render

from accounts.access import filter_organizations, filter_projects
from accounts.actions.members import list_assignable_users
from accounts.actions.projects import create_project
from accounts.models import Permission
from accounts.web.callers import get_caller, load_project
from accounts.web.members import NameForm, build_members_context
from common.web.error_handling import capture_form_errors
from common.web.forms import get_post_data
from common.web.idempotency import run_once
from common.web.paging import paginate


def list_projects(request: HttpRequest) -> HttpResponse:
    caller = get_caller(request)
    page = paginate(request, filter_projects(caller).select_related("organization"), "name")
    owned_ids = set(
        filter_organizations(caller, Permission.PEOPLE_MANAGE).values_list("id", flat=True)
    )
    roles = dict(caller.user.project_roles.values_list("project", "role"))
    rows = [
        (project, "owner" if project.organization_id in owned_ids else roles.get(project.id))
        for project in page.rows
    ]
    return render(
        request,
        "accounts/projects.html",
        {"page": page, "rows": rows, "can_create": bool(owned_ids)},
    )


def add_project(request: HttpRequest) -> HttpResponse:
    caller = get_caller(request)
    owned_organizations = filter_organizations(caller, Permission.PEOPLE_MANAGE).order_by("name")
    if not owned_organizations:
        raise PermissionDenied("Only organization owners can create projects.")
    form = NameForm(get_post_data(request))
    form.fields["organization"] = forms.ModelChoiceField(
        owned_organizations, empty_label=None, help_text="The project's runs are billed to it."
    )
    if form.is_valid():
        with capture_form_errors(form):
            project = run_once(request, create_project, **form.cleaned_data, actor=caller.actor)
            return redirect("project", project.id)
    return render(request, "accounts/project_form.html", {"form": form})


def show_project(request: HttpRequest, id: UUID) -> HttpResponse:
    project = load_project(request, id, Permission.CONTENT_READ)
    context = build_members_context(request, project)
    candidates = list_assignable_users(project).exclude(id__in=project.members.values("user"))
    context["candidates"] = candidates.exclude(id__in=context["owners"]).order_by("email")
    return render(request, "accounts/project.html", context)

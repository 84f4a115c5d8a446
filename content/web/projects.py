"""Project selection for the content pages, which span all of a user's projects."""

from typing import Any
from uuid import UUID

from django import forms
from django.db.models import QuerySet
from django.http import HttpRequest
from django.shortcuts import get_object_or_404

from accounts.access import filter_projects, require_permission
from accounts.models import Permission, Project
from accounts.web.callers import get_caller
from common.db.index_prefixes import FieldValues
from common.web.forms import FilterForm, get_post_data, prepend_any_choice
from content.models import Document, Fact, MediaFile


def load_object[Row: (Document, Fact, MediaFile)](
    request: HttpRequest, queryset: QuerySet[Row], id: UUID, permission: Permission
) -> Row:
    row = get_object_or_404(queryset.select_related("project__organization"), id=id)
    require_permission(get_caller(request), permission, row.project)
    return row


def list_projects(request: HttpRequest, permission: Permission) -> list[Project]:
    projects = filter_projects(get_caller(request), permission)
    return list(projects.select_related("organization").order_by("name"))


def build_project_choices(projects: list[Project]) -> list[tuple[UUID, str]]:
    if len({project.organization_id for project in projects}) == 1:
        return [(project.id, project.name) for project in projects]
    return [(project.id, f"{project.name} ({project.organization})") for project in projects]


class ProjectFilterForm(FilterForm):
    project = forms.UUIDField(widget=forms.Select)

    def __init__(self, request: HttpRequest) -> None:
        super().__init__(request)
        self._projects = list_projects(request, Permission.CONTENT_READ)
        self.fields["project"].widget.choices = prepend_any_choice(
            build_project_choices(self._projects)
        )

    def get_project_filters(self) -> FieldValues:
        """Return the filter for the selected project, or for all that the user can read."""
        selected_id = self.active_filters.get("project")
        ids = [project.id for project in self._projects if selected_id in (None, project.id)]
        return {"project": ids}


class ProjectForm(forms.Form):
    """Base form for creating an object in a project where the user has `CONTENT_WRITE`."""

    project = forms.UUIDField(widget=forms.Select)

    def __init__(self, request: HttpRequest, **initial: Any) -> None:
        initial.setdefault("project", request.GET.get("project"))
        super().__init__(get_post_data(request), request.FILES or None, initial=initial)
        projects = list_projects(request, Permission.CONTENT_WRITE)
        self.writable_project_ids = {project.id for project in projects}
        self.fields["project"].widget.choices = build_project_choices(projects)
        self.order_fields(["project"])

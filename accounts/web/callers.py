"""Resolve a request's caller, and load the project or organization that it may access."""

from uuid import UUID

from django.http import Http404, HttpRequest
from django.shortcuts import get_object_or_404

from accounts.access import Caller, filter_organizations, list_project_ids, require_permission
from accounts.models import Organization, Permission, Project, User


def get_caller(request: HttpRequest) -> Caller:
    assert isinstance(request.user, User), "request.user must be authenticated."
    return Caller(request.user)


def load_project(request: HttpRequest, id: UUID, permission: Permission) -> Project:
    project = get_object_or_404(Project.objects.select_related("organization"), id=id)
    require_permission(get_caller(request), permission, project)
    return project


def load_organization(request: HttpRequest, id: UUID, permission: Permission) -> Organization:
    organization = get_object_or_404(Organization, id=id)
    require_permission(get_caller(request), permission, organization)
    return organization


def require_project_ids(caller: Caller) -> list[UUID]:
    """Return the IDs of the projects whose agents `caller` can read.

    Raise `Http404` if `caller` has `AGENT_READ` in no project or organization.
    """
    ids = list_project_ids(caller, Permission.AGENT_READ)
    if not ids and not filter_organizations(caller, Permission.AGENT_READ).exists():
        raise Http404
    return ids

from uuid import UUID

from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render

from accounts.models import Organization, ProjectMember
from accounts.web.callers import get_caller
from accounts.web.members import build_members_context, load_scope


def list_organizations(request: HttpRequest) -> HttpResponse:
    roles = get_caller(request).user.organization_roles.select_related("organization")
    roles = roles.order_by("organization__name")
    if len(roles) == 1:
        return redirect("organization", roles[0].organization_id)
    return render(request, "accounts/organizations.html", {"roles": roles})


def show_organization(request: HttpRequest, id: UUID) -> HttpResponse:
    organization = load_scope(request, Organization, id, manage=False)
    guests = ProjectMember.objects.filter(project__organization=organization)
    guests = guests.exclude(user__in=organization.members.values("user"))
    context = build_members_context(request, organization)
    context["guests"] = guests.select_related("user", "project").order_by("user__email")
    return render(request, "accounts/organization.html", context)

"""Organization selection for the billing pages."""

from typing import Any
from uuid import UUID

from django.db.models import QuerySet
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.views.decorators.http import require_safe

from accounts.access import filter_organizations
from accounts.models import Organization, Permission
from accounts.web.callers import get_caller, load_organization


@require_safe
def redirect_to_first_organization(request: HttpRequest, view: str) -> HttpResponse:
    """Redirect to `view` for the oldest organization whose billing the user manages.

    Sidebar URLs have no organization ID. The target page links to the other organizations.
    """
    if organization := _list_billing_organizations(request).first():
        return redirect(view, organization.id)
    raise Http404


def load_billing_organization(request: HttpRequest, id: UUID) -> Organization:
    return load_organization(request, id, Permission.BILLING_MANAGE)


def render_billing_page(
    request: HttpRequest, organization: Organization, view: str, context: dict[str, Any]
) -> HttpResponse:
    base_context = {
        "organization": organization,
        "organizations": _list_billing_organizations(request),
        "view": view,
    }
    return render(request, f"billing/{view}.html", base_context | context)


def _list_billing_organizations(request: HttpRequest) -> QuerySet[Organization]:
    organizations = filter_organizations(get_caller(request), Permission.BILLING_MANAGE)
    return organizations.order_by("created_at")

"""Views that pause and resume an organization's spend."""

from uuid import UUID

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.views.decorators.http import require_POST

from accounts.models import Permission
from accounts.web.callers import get_caller, load_organization
from agents.controls.pauses import pause_spend, resume_spend


@require_POST
def pause_spend_view(request: HttpRequest, id: UUID) -> HttpResponse:
    organization = load_organization(request, id, Permission.BILLING_MANAGE)
    reason = request.POST.get("reason", "")
    pause_spend(organization, reason=reason, actor=get_caller(request).actor)
    return redirect("spend", id)


@require_POST
def resume_spend_view(request: HttpRequest, id: UUID) -> HttpResponse:
    organization = load_organization(request, id, Permission.BILLING_MANAGE)
    if resume_spend(organization, actor=get_caller(request).actor).is_paused:
        messages.warning(request, "Your pause was removed. Spend is still paused by staff.")
    else:
        messages.success(request, "Spend resumed.")
    return redirect("spend", id)

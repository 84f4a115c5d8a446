from datetime import timedelta
from uuid import UUID

from django import forms
from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.utils import timezone
from django.utils.html import format_html
from django.views.decorators.http import require_POST

from accounts.actions.tokens import create_own_token, revoke_token
from accounts.models import Permission
from accounts.web.callers import get_caller
from common.web.error_handling import capture_form_errors
from common.web.forms import get_post_data
from common.web.idempotency import run_once
from common.web.paging import paginate

SCOPE_LABEL_HTML = '<span><code>{}</code> <span class="help">{}</span></span>'


class TokenForm(forms.Form):
    name = forms.CharField(max_length=200, help_text="Identifies the token in the audit trail.")
    scopes = forms.MultipleChoiceField(
        choices=[
            (scope, format_html(SCOPE_LABEL_HTML, scope, text))
            for scope, text in Permission.choices
        ],
        initial=[Permission.AGENT_READ, Permission.CONTENT_READ],
        widget=forms.CheckboxSelectMultiple,
        help_text="A token is also limited by your current roles.",
        error_messages={"required": "Choose at least one."},
    )
    days = forms.TypedChoiceField(
        label="Expires",
        choices=[*((days, f"In {days} days") for days in (7, 30, 90, 365)), (0, "Never")],
        coerce=int,
        initial=90,
    )


def list_tokens(request: HttpRequest) -> HttpResponse:
    page = paginate(request, get_caller(request).user.tokens.all())
    return render(request, "accounts/tokens.html", {"page": page, "scope_count": len(Permission)})


def add_token(request: HttpRequest) -> HttpResponse:
    form = TokenForm(get_post_data(request))
    if form.is_valid():
        name, scopes, days = (form.cleaned_data[field] for field in ("name", "scopes", "days"))
        expires_at = timezone.now() + timedelta(days=days) if days else None
        with capture_form_errors(form):
            token, secret = run_once(
                request, create_own_token, get_caller(request), name, scopes, expires_at
            )
            return render(request, "accounts/token.html", {"token": token, "secret": secret})
    return render(request, "accounts/token.html", {"form": form})


@require_POST
def revoke_own_token(request: HttpRequest, id: UUID) -> HttpResponse:
    caller = get_caller(request)
    token = get_object_or_404(caller.user.tokens, id=id)
    revoke_token(token, actor=caller.actor)
    messages.success(request, f"Revoked the token {token.name}.")
    return redirect("tokens")

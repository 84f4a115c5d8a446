"""Views for a project's incoming webhooks."""

from typing import Any
from uuid import UUID

from django import forms
from django.contrib import messages
from django.forms.models import model_to_dict
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_POST, require_safe

from accounts.access import get_permissions, require_permission
from accounts.models import Permission
from accounts.web.callers import get_caller, load_project
from agents.models import Webhook, WebhookScheme
from agents.triggers.webhooks import (
    EDITABLE_FIELDS,
    create_webhook,
    delete_webhook,
    edit_webhook,
    replace_secret,
)
from common.web.error_handling import capture_form_errors
from common.web.form_state import EditFormMixin, WriteOnlyFormMixin
from common.web.forms import get_post_data
from common.web.idempotency import run_once
from common.web.paging import paginate


class SecretForm(forms.Form):
    secret = forms.CharField(
        required=False,
        widget=forms.PasswordInput({"autocomplete": "new-password"}),
        help_text="Paste the signing secret if the sender issues it, as Stripe, Slack and Svix do. "
        "Leave empty to generate one.",
    )


class WebhookForm(WriteOnlyFormMixin, forms.Form):
    def __init__(self, request: HttpRequest, webhook: Webhook) -> None:
        super().__init__(get_post_data(request), initial=model_to_dict(webhook, EDITABLE_FIELDS))
        self.fields |= forms.fields_for_model(Webhook, EDITABLE_FIELDS)

    @property
    def settings(self) -> dict[str, Any]:
        return {name: self.cleaned_data[name] for name in EDITABLE_FIELDS}


class EditWebhookForm(EditFormMixin, WebhookForm):
    pass


@require_safe
def list_webhooks(request: HttpRequest, id: UUID) -> HttpResponse:
    project = load_project(request, id, Permission.AGENT_READ)
    context = {
        "project": project,
        "permissions": get_permissions(get_caller(request), project),
        "page": paginate(request, project.webhooks.all(), "name"),
    }
    return render(request, "agents/webhooks.html", context)


def create_webhook_view(request: HttpRequest, id: UUID) -> HttpResponse:
    project = load_project(request, id, Permission.ATTENTION_APPROVE)
    form = WebhookForm(request, Webhook())
    form.fields |= SecretForm().fields
    if form.is_valid():
        with capture_form_errors(form):
            submitted_secret, actor = form.cleaned_data["secret"], get_caller(request).actor
            webhook, secret = run_once(
                request, create_webhook, project, form.settings, submitted_secret, actor=actor
            )
            return _render_secret(request, webhook, secret, is_generated=not submitted_secret)
    return render(request, "agents/webhook_form.html", {"project": project, "form": form})


def edit_webhook_view(request: HttpRequest, id: UUID) -> HttpResponse:
    webhook = _load_webhook(request, id)
    form = EditWebhookForm(request, webhook)
    if form.is_valid():
        with capture_form_errors(form):
            edit_webhook(webhook, form.changed_values, actor=get_caller(request).actor)
            messages.success(request, "Webhook saved.")
            return redirect("project_webhooks", webhook.project_id)
    context = {"project": webhook.project, "webhook": webhook, "form": form}
    return render(request, "agents/webhook_form.html", context | {"secret_form": SecretForm()})


@require_POST
def replace_webhook_secret(request: HttpRequest, id: UUID) -> HttpResponse:
    webhook, submitted_secret = _load_webhook(request, id), request.POST.get("secret", "")
    secret = run_once(
        request, replace_secret, webhook, submitted_secret, actor=get_caller(request).actor
    )
    return _render_secret(request, webhook, secret, is_generated=not submitted_secret.strip())


@require_POST
def delete_webhook_view(request: HttpRequest, id: UUID) -> HttpResponse:
    webhook = _load_webhook(request, id)
    delete_webhook(webhook, actor=get_caller(request).actor)
    messages.success(request, "Webhook deleted. Its events were kept.")
    return redirect("project_webhooks", webhook.project_id)


def _load_webhook(request: HttpRequest, id: UUID) -> Webhook:
    webhook = get_object_or_404(Webhook.objects.select_related("project__organization"), id=id)
    require_permission(get_caller(request), Permission.ATTENTION_APPROVE, webhook.project)
    return webhook


def _render_secret(
    request: HttpRequest, webhook: Webhook, secret: str, *, is_generated: bool
) -> HttpResponse:
    context = {"project": webhook.project, "webhook": webhook, "secret": secret}
    if webhook.scheme in (WebhookScheme.STRIPE, WebhookScheme.SLACK):
        context |= {"secret_issuer": webhook.scheme.title(), "needs_secret": is_generated}
    return render(request, "agents/webhook_secret.html", context)

"""Views for notification endpoints and their delivery logs."""

from typing import Any
from uuid import UUID

from django import forms
from django.contrib import messages
from django.core.exceptions import PermissionDenied
from django.db.models import OuterRef, QuerySet, Subquery
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_POST

from accounts.access import Caller, filter_organizations, filter_projects, get_permissions
from accounts.actions.members import Scope
from accounts.models import Permission
from accounts.web.callers import get_caller, load_project, require_project_ids
from common.web.error_handling import capture_form_errors
from common.web.form_state import EditFormMixin
from common.web.forms import get_post_data
from common.web.idempotency import run_once
from common.web.paging import paginate
from notifications.actions import endpoints
from notifications.models import Delivery, NotificationEndpoint, NotificationFormat, Topic


class NotificationEndpointForm(forms.Form):
    name = forms.CharField(max_length=200)
    url = forms.CharField(
        label="URL",
        widget=forms.URLInput({"autocomplete": "off"}),
        help_text="Stored encrypted. Only the host is shown after you save.",
    )
    topics = forms.MultipleChoiceField(
        label="Events",
        choices=Topic.choices,
        initial=[Topic.RUN_FAILED, Topic.RUN_TIMED_OUT, Topic.INTERRUPT_ASKED],
        widget=forms.CheckboxSelectMultiple,
        error_messages={"required": "Choose at least one."},
    )


class NewNotificationEndpointForm(NotificationEndpointForm):
    format = forms.ChoiceField(choices=NotificationFormat.choices)
    scope = forms.ChoiceField()
    field_order = ["name", "scope", "format"]


class EditNotificationEndpointForm(EditFormMixin, NotificationEndpointForm):
    url = forms.CharField(
        label="New URL",
        required=False,
        widget=forms.URLInput({"autocomplete": "off"}),
        help_text="Leave empty to keep the current URL.",
    )
    enabled = forms.BooleanField(label="Enabled", required=False)


def list_endpoints(request: HttpRequest) -> HttpResponse:
    caller = get_caller(request)
    _get_scope_choices(caller)
    page = paginate(request, _annotate_last_state(endpoints.list_endpoints(caller)))
    return render(request, "notifications/endpoints.html", {"page": page})


def list_project_endpoints(request: HttpRequest, id: UUID) -> HttpResponse:
    project = load_project(request, id, Permission.ATTENTION_APPROVE)
    context = {
        "project": project,
        "permissions": get_permissions(get_caller(request), project),
        "page": paginate(
            request, _annotate_last_state(NotificationEndpoint.objects.filter(project=project))
        ),
    }
    return render(request, "notifications/project.html", context)


def create_endpoint(request: HttpRequest) -> HttpResponse:
    caller = get_caller(request)
    scopes = _get_scope_choices(caller)
    form: Any = NewNotificationEndpointForm(
        get_post_data(request), initial={"scope": request.GET.get("scope")}
    )
    form.fields["scope"].choices = [(id, label) for id, (_, label) in scopes.items()]
    if form.is_valid():
        scope, _ = scopes[form.cleaned_data.pop("scope")]
        with capture_form_errors(form):
            endpoint, secret = run_once(
                request, endpoints.create_endpoint, scope, **form.cleaned_data, actor=caller.actor
            )
            return _show_secret(request, endpoint, secret)
    return render(request, "notifications/form.html", {"form": form})


def show_endpoint(request: HttpRequest, id: UUID) -> HttpResponse:
    endpoint = _load_endpoint(request, id)
    context = {
        "endpoint": endpoint,
        "page": paginate(request, Delivery.objects.all(), filters={"endpoint": [endpoint.id]}),
    }
    return render(request, "notifications/endpoint.html", context)


def edit_endpoint(request: HttpRequest, id: UUID) -> HttpResponse:
    endpoint = _load_endpoint(request, id)
    initial = {"name": endpoint.name, "topics": endpoint.topics, "enabled": endpoint.enabled}
    form = EditNotificationEndpointForm(get_post_data(request), initial=initial)
    if form.is_valid():
        changes = {name: value for name, value in form.changed_values.items() if value != ""}
        with capture_form_errors(form):
            endpoints.edit_endpoint(endpoint, **changes, actor=get_caller(request).actor)
            return redirect("notification_endpoint", id)
    return render(request, "notifications/form.html", {"form": form, "endpoint": endpoint})


@require_POST
def replace_secret(request: HttpRequest, id: UUID) -> HttpResponse:
    endpoint = _load_endpoint(request, id)
    secret = run_once(request, endpoints.replace_secret, endpoint, actor=get_caller(request).actor)
    return _show_secret(request, endpoint, secret)


@require_POST
def delete_endpoint(request: HttpRequest, id: UUID) -> HttpResponse:
    endpoint = _load_endpoint(request, id)
    endpoints.delete_endpoint(endpoint, actor=get_caller(request).actor)
    messages.success(request, f"Deleted {endpoint}.")
    return redirect("notification_endpoints")


@require_POST
def send_test_notification(request: HttpRequest, id: UUID) -> HttpResponse:
    run_once(request, endpoints.enqueue_test_delivery, _load_endpoint(request, id))
    return redirect("notification_endpoint", id)


@require_POST
def retry_delivery(request: HttpRequest, id: UUID, delivery_id: UUID) -> HttpResponse:
    deliveries = _load_endpoint(request, id).deliveries
    endpoints.retry_delivery(get_object_or_404(deliveries, id=delivery_id))
    return redirect("notification_endpoint", id)


def _load_endpoint(request: HttpRequest, id: UUID) -> NotificationEndpoint:
    queryset = NotificationEndpoint.objects.select_related("organization", "project__organization")
    endpoint = get_object_or_404(queryset, id=id)
    endpoints.require_manager(get_caller(request), endpoint.scope)
    return endpoint


def _get_scope_choices(caller: Caller) -> dict[str, tuple[Scope, str]]:
    """Return `{id: (scope, label)}` for the scopes in which `caller` can add an endpoint."""
    require_project_ids(caller)
    projects = filter_projects(caller, Permission.ATTENTION_APPROVE).select_related("organization")
    organizations = filter_organizations(caller, Permission.ATTENTION_APPROVE)
    scopes: list[tuple[Scope, str]] = [
        *(
            (organization, f"{organization} (all projects)")
            for organization in organizations.order_by("name")
        ),
        *(
            (project, f"{project} ({project.organization})")
            for project in projects.order_by("name")
        ),
    ]
    if not scopes:
        raise PermissionDenied("Only approvers and owners can manage notifications.")
    return {str(scope.id): (scope, label) for scope, label in scopes}


def _annotate_last_state(
    queryset: QuerySet[NotificationEndpoint],
) -> QuerySet[NotificationEndpoint]:
    latest_deliveries = Delivery.objects.filter(endpoint=OuterRef("id")).order_by("-created_at")
    queryset = queryset.select_related("organization", "project")
    return queryset.annotate(last_state=Subquery(latest_deliveries.values("state")[:1]))


def _show_secret(request: HttpRequest, endpoint: NotificationEndpoint, secret: str) -> HttpResponse:
    if endpoint.format == NotificationFormat.SLACK:
        return redirect("notification_endpoint", endpoint.id)
    return render(request, "notifications/secret.html", {"endpoint": endpoint, "secret": secret})

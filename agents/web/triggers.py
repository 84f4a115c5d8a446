"""Views for schedules, subscriptions and a project's events."""

from uuid import UUID

from django.core.exceptions import ValidationError
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, render
from django.views.decorators.http import require_safe

from accounts.access import get_permissions
from accounts.models import Permission
from accounts.web.callers import get_caller, load_project, require_project_ids
from agents.cron import validate_cron
from agents.models import Decision, EventDelivery, Schedule, Subscription
from agents.models.runs import LARGE_RUN_FIELDS
from common.web.paging import paginate

MAX_CRON_EXPRESSION_LENGTH = 200


@require_safe
def preview_schedule(request: HttpRequest) -> HttpResponse:
    """Render the agent form's preview of the `schedule` and `timezone` query parameters."""
    require_project_ids(get_caller(request))
    cron_expression, timezone_name = (
        request.GET.get("schedule", ""),
        request.GET.get("timezone", "UTC"),
    )
    try:
        context = {
            "cron": validate_cron(cron_expression[:MAX_CRON_EXPRESSION_LENGTH], timezone_name)
        }
    except ValidationError as error:
        return render(request, "agents/schedule_preview.html", {"error": error.messages[0]})
    return render(request, "agents/schedule_preview.html", context)


@require_safe
def list_schedules(request: HttpRequest) -> HttpResponse:
    schedules = Schedule.objects.exclude(cron_expression="").filter(
        agent__project__in=require_project_ids(get_caller(request)), agent__archived_at=None
    )
    page = paginate(request, schedules.select_related("agent__project"))
    return render(request, "agents/schedules.html", {"page": page})


@require_safe
def list_subscriptions(request: HttpRequest) -> HttpResponse:
    subscriptions = (
        Subscription.objects.filter(project__in=require_project_ids(get_caller(request)))
        .select_related("project__stream", "agent__version")
        .defer("agent__version__prompt", "agent__version__code")
    )
    return render(request, "agents/subscriptions.html", {"page": paginate(request, subscriptions)})


@require_safe
def list_events(request: HttpRequest, id: UUID) -> HttpResponse:
    project = load_project(request, id, Permission.AGENT_READ)
    context = {
        "project": project,
        "permissions": get_permissions(get_caller(request), project),
        "page": paginate(request, project.events.defer("data"), "-number"),
    }
    return render(request, "agents/events.html", context)


@require_safe
def show_event(request: HttpRequest, project_id: UUID, id: UUID) -> HttpResponse:
    project = load_project(request, project_id, Permission.AGENT_READ)
    event = get_object_or_404(project.events, id=id)
    decisions = Decision.objects.filter(agent__project=project, event_id=id)
    deliveries = EventDelivery.objects.filter(event_id=id).select_related("run__agent")
    deliveries = deliveries.defer(*(f"run__{name}" for name in LARGE_RUN_FIELDS))
    context = {
        "project": project,
        "event": event,
        "page": paginate(request, decisions.select_related("agent").defer("input")),
        "delivery_page": paginate(request, deliveries, parameter="delivery_cursor"),
    }
    return render(request, "agents/event.html", context)

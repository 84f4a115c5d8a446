"""The audit trail page and its exports."""

from datetime import date, datetime, time
from uuid import UUID

from django import forms
from django.core.exceptions import ValidationError
from django.db.models import QuerySet
from django.http import Http404, HttpRequest, HttpResponse, StreamingHttpResponse
from django.shortcuts import redirect, render
from django.utils import timezone
from django.views.decorators.http import require_safe

from accounts.access import filter_organizations
from accounts.models import Organization, Permission
from accounts.web.callers import get_caller, load_organization
from audit.export import export_trail
from audit.models import Entry
from audit.queries import get_head, list_actions, list_actors
from common.db.index_prefixes import FieldValues, apply_filters
from common.web.forms import FilterForm, prepend_any_choice
from common.web.paging import paginate

EQUALITY_FIELDS = {"action": "action", "actor": "actor_id", "run": "run_id"}
RANGE_LOOKUPS = {"since": "created_at__gte", "until": "created_at__lte"}


class DateBoundaryField(forms.DateField):
    """A date field that cleans to `time_of_day` on that date, in the current time zone."""

    widget = forms.DateInput({"type": "date"})

    def __init__(self, label: str, time_of_day: time) -> None:
        super().__init__(label=label)
        self.time_of_day = time_of_day

    def clean(self, value: object) -> datetime | None:
        day: date | None = super().clean(value)
        return (
            datetime.combine(day, self.time_of_day, timezone.get_current_timezone())
            if day
            else None
        )


class EntryFilterForm(FilterForm):
    action = forms.ChoiceField()
    actor = forms.ChoiceField(label="User or agent")
    run = forms.UUIDField(label="Run ID")
    since = DateBoundaryField("From", time.min)
    until = DateBoundaryField("To", time.max)

    def __init__(self, request: HttpRequest, organization_id: UUID) -> None:
        super().__init__(request)
        self.organization_id = organization_id
        actions = [(action, action) for action in list_actions(organization_id)]
        self.fields["action"].choices = prepend_any_choice(actions)  # type: ignore[attr-defined]
        self.fields["actor"].choices = prepend_any_choice(list_actors(organization_id))  # type: ignore[attr-defined]

    def split_filters(self) -> tuple[QuerySet[Entry], FieldValues]:
        """Return the entries in the date range, and the equality filters still to apply."""
        values = self.active_filters
        lookups = {lookup: values[name] for name, lookup in RANGE_LOOKUPS.items() if name in values}
        filters = {
            field: [values[name]] for name, field in EQUALITY_FIELDS.items() if name in values
        }
        return Entry.objects.filter(**lookups), {
            "organization_id": [self.organization_id],
            **filters,
        }


@require_safe
def redirect_to_trail(request: HttpRequest) -> HttpResponse:
    if organization := _list_readable_organizations(request).first():
        return redirect("audit_trail", organization.id)
    raise Http404


@require_safe
def show_trail(request: HttpRequest, id: UUID) -> HttpResponse:
    organization = load_organization(request, id, Permission.AUDIT_READ)
    form = EntryFilterForm(request, id)
    entries, filters = form.split_filters()
    context = {
        "organization": organization,
        "organizations": _list_readable_organizations(request),
        "form": form,
        "page": paginate(request, entries, filters=filters),
        "head": get_head(id),
    }
    return render(request, "accounts/audit_trail.html", context)


@require_safe
def download_trail(request: HttpRequest, id: UUID, kind: str) -> StreamingHttpResponse:
    load_organization(request, id, Permission.AUDIT_READ)
    form = EntryFilterForm(request, id)
    if not form.is_valid():
        raise ValidationError(form.errors.as_data())
    return export_trail(id, apply_filters(*form.split_filters()), kind)


def _list_readable_organizations(request: HttpRequest) -> QuerySet[Organization]:
    return filter_organizations(get_caller(request), Permission.AUDIT_READ).order_by("created_at")

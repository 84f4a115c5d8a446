"""The "Usage history" page and its CSV export."""

from datetime import UTC, datetime, time
from typing import Any
from uuid import UUID

from django import forms
from django.conf import settings
from django.core.exceptions import ValidationError
from django.db.models import Max, QuerySet
from django.http import HttpRequest, HttpResponse, StreamingHttpResponse
from django.views.decorators.http import require_safe

from billing.exports import export_usage
from billing.models import AgentMonthlyTotal, UsageRecord
from billing.spend import DIMENSIONS
from billing.web.organizations import load_billing_organization, render_billing_page
from common.db.index_prefixes import FieldValues, apply_filters
from common.web.downloads import stream_download
from common.web.forms import FilterForm, prepend_any_choice
from common.web.paging import paginate

MAX_CHOICES = 500


class UsageFilterForm(FilterForm):
    agent = forms.UUIDField(widget=forms.Select)
    project = forms.UUIDField(widget=forms.Select)
    model = forms.CharField(widget=forms.Select, max_length=220)
    person = forms.UUIDField(label="User", widget=forms.Select)
    since = forms.DateField(label="From (UTC)", widget=forms.DateInput({"type": "date"}))
    until = forms.DateField(label="To (UTC)", widget=forms.DateInput({"type": "date"}))
    estimated = forms.ChoiceField(
        label="Token counts", choices=prepend_any_choice([("true", "Estimated")])
    )

    def populate_choices(self, organization_id: UUID) -> None:
        agent_totals = AgentMonthlyTotal.objects.filter(organization=organization_id)
        for name, (key, label) in DIMENSIONS.items():
            labeled_choices: Any = (
                agent_totals.values_list(key).annotate(name=Max(label)).exclude(name="")
            )
            visible_choices = labeled_choices.order_by("name")[:MAX_CHOICES]
            selected_choices = (
                labeled_choices.filter(**{key: self.active_filters[name]})
                if name in self.active_filters
                else []
            )
            self.fields[name].widget.choices = prepend_any_choice(
                dict([*visible_choices, *selected_choices]).items()
            )

    def split_filters(self, organization_id: UUID) -> tuple[QuerySet[UsageRecord], FieldValues]:
        """Return the records in the date range, and the equality filters still to apply."""
        records, values = UsageRecord.objects.all(), self.active_filters
        if "since" in values:
            records = records.filter(
                created_at__gte=datetime.combine(values["since"], time.min, UTC)
            )
        if "until" in values:
            records = records.filter(
                created_at__lte=datetime.combine(values["until"], time.max, UTC)
            )
        filters: dict[str, list[Any]] = {
            UsageRecord._meta.get_field(key).name: [values[name]]
            for name, (key, _) in DIMENSIONS.items()
            if name in values
        }
        if "estimated" in values:
            filters["estimated"] = [True]
        return records, {"organization": [organization_id], **filters}


@require_safe
def list_usage(request: HttpRequest, id: UUID) -> HttpResponse:
    organization = load_billing_organization(request, id)
    form = UsageFilterForm(request)
    form.populate_choices(id)
    records, filters = form.split_filters(id)
    page = paginate(request, records.select_related("project", "attributed_to"), filters=filters)
    context = {"form": form, "page": page, "currency": settings.CURRENCY}
    return render_billing_page(request, organization, "usage", context)


@require_safe
def download_usage(request: HttpRequest, id: UUID) -> StreamingHttpResponse:
    load_billing_organization(request, id)
    form = UsageFilterForm(request)
    if not form.is_valid():
        raise ValidationError(form.errors.as_data())
    return stream_download("usage.csv", export_usage(apply_filters(*form.split_filters(id))))

"""The "Spend & limits" page."""

import re
from datetime import date, timedelta
from typing import Any
from uuid import UUID

from django import forms
from django.conf import settings
from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.views.decorators.http import require_http_methods

from accounts.web.callers import get_caller
from billing.accounts import get_account, get_exhausted_limit, set_ceilings
from billing.charges import get_next_month, truncate_to_month
from billing.models import Account
from billing.models.plans import CEILINGS
from billing.notices import build_notices
from billing.spend import (
    Breakdown,
    UsageGroup,
    build_month_breakdown,
    get_spend_summary,
    parse_month,
)
from billing.totals import ZERO_USAGE
from billing.web.chart import build_chart
from billing.web.organizations import load_billing_organization, render_billing_page
from common.web.error_handling import capture_form_errors
from common.web.form_state import EditFormMixin
from common.web.forms import get_post_data

MAX_BREAKDOWN_ROWS = 8


class CountField(forms.IntegerField):
    """An integer field that accepts and displays thousands separators, such as 2,000,000."""

    widget = forms.TextInput({"inputmode": "numeric", "autocomplete": "off"})
    default_error_messages = {"invalid": "Enter a whole number, such as 50000 or 50,000."}

    def prepare_value(self, value: Any) -> Any:
        return f"{value:,}" if isinstance(value, int) else value

    def to_python(self, value: Any) -> int | None:
        text = (value or "").strip()
        if re.fullmatch(r"\d{1,3}([,\s]\d{3})+", text):
            text = re.sub(r"\D", "", text)
        # In some locales "50.000" means 50000, but Django would parse it as 50.
        if "." in text:
            raise forms.ValidationError(self.error_messages["invalid"])
        return super().to_python(text)


class CeilingsForm(EditFormMixin, forms.Form):
    monthly_token_quota = CountField(label="Monthly token quota", required=False)
    max_tokens = CountField(label="Tokens per run", required=False)
    max_tool_calls = CountField(label="Tool calls per run", required=False)
    max_iterations = CountField(label="Iterations per run", required=False)

    def __init__(self, request: HttpRequest, account: Account) -> None:
        initial = {name: getattr(account, name) for name in CEILINGS}
        super().__init__(get_post_data(request), initial=initial)
        for name, field in self.fields.items():
            plan_limit = getattr(account.plan, name)
            field.widget.attrs["placeholder"] = (
                "No quota" if plan_limit is None else f"{plan_limit:,}"
            )
            if plan_limit is not None:
                field.help_text = f"The plan allows {plan_limit:,}."
                if (initial[name] or 0) > plan_limit:
                    field.help_text += " The lower of the two applies."


@require_http_methods(["GET", "HEAD", "POST"])
def show_spend(request: HttpRequest, id: UUID) -> HttpResponse:
    organization = load_billing_organization(request, id)
    account = get_account(id)
    if account is None:
        return render_billing_page(request, organization, "spend", {})
    form = CeilingsForm(request, account)
    if form.is_valid():
        with capture_form_errors(form):
            set_ceilings(organization, form.changed_values, actor=get_caller(request).actor)
            messages.success(request, "Ceilings saved. They apply from the next step of each run.")
            return redirect("spend", id)

    spend = get_spend_summary(account)
    breakdown = build_month_breakdown(id, parse_month(request.GET.get("month", "")))
    metric = "credits" if request.GET.get("measure") == "credits" else "tokens"
    context = {
        "account": account,
        "plan": account.plan,
        "models": account.plan.allowed_models.all(),
        "spend": spend,
        "exhausted_limit": get_exhausted_limit(account),
        "notices": build_notices(account, spend.total),
        "reset_date": get_next_month(spend.total.month),
        "form": form,
        "breakdown": breakdown,
        "metric": metric,
        "chart": build_chart(breakdown.days, metric),
        "tables": {name: _collapse_small_groups(rows) for name, rows in breakdown.groups.items()},
        "currency": settings.CURRENCY,
        "credit_value": settings.CREDIT_VALUE,
        **_get_adjacent_months(
            breakdown, truncate_to_month(organization.created_at), spend.total.month
        ),
    }
    return render_billing_page(request, organization, "spend", context)


def _collapse_small_groups(groups: list[UsageGroup]) -> list[UsageGroup]:
    remaining_groups = groups[MAX_BREAKDOWN_ROWS:]
    if len(remaining_groups) < 2:
        return groups
    others = UsageGroup(
        "",
        f"{len(remaining_groups):,} others",
        sum((group.usage for group in remaining_groups), ZERO_USAGE),
    )
    return [*groups[:MAX_BREAKDOWN_ROWS], others]


def _get_adjacent_months(
    breakdown: Breakdown, first_month: date, last_month: date
) -> dict[str, date | None]:
    month = breakdown.month
    return {
        "previous_month": (month - timedelta(days=1)).replace(day=1)
        if month > first_month
        else None,
        "next_month": get_next_month(month) if month < last_month else None,
    }

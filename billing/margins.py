"""Monthly cost, revenue and margin per organization."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from decimal import Decimal

from django.conf import settings
from django.db.models import Sum

from accounts.models import Organization
from billing.charges import get_month_start, get_next_month
from billing.models import Invoice, LostCall, MonthlyTotal, PlanPriceSnapshot
from billing.money import round_money
from billing.price_snapshots import split_month_into_periods
from billing.pricing import TAX, build_period_items, sum_item_amounts


@dataclass(frozen=True)
class Margin:
    organization: Organization
    month: date
    currency: str
    tokens: int
    sandbox_seconds: Decimal
    credits: Decimal
    cost: Decimal
    """The total cost, including `lost_call_cost`."""
    lost_call_cost: Decimal
    revenue: Decimal
    """The pre-tax total of the month's invoice, or of its preview if none is issued."""
    invoiced: bool

    @property
    def margin(self) -> Decimal:
        return self.revenue - self.cost


def compute_margins(organizations: Sequence[Organization], month: date) -> list[Margin]:
    filters = {"organization__in": organizations, "month": month}
    totals = {total.organization_id: total for total in MonthlyTotal.objects.filter(**filters)}
    invoices = {invoice.organization_id: invoice for invoice in Invoice.objects.filter(**filters)}
    lost_calls = LostCall.objects.filter(
        organization__in=organizations,
        created_at__gte=get_month_start(month),
        created_at__lt=get_month_start(get_next_month(month)),
    )
    lost_costs = dict(lost_calls.values_list("organization").annotate(Sum("cost")))
    histories = defaultdict(list)
    for snapshot in PlanPriceSnapshot.objects.filter(organization__in=organizations).order_by(
        "starts_at", "id"
    ):
        histories[snapshot.organization_id].append(snapshot)

    def compute_margin(organization: Organization) -> Margin:
        total = totals.get(organization.id) or MonthlyTotal(organization=organization, month=month)
        if invoice := invoices.get(organization.id):
            currency = invoice.currency
            items = [item for item in invoice.line_items if item["kind"] != TAX]
        else:
            currency = settings.CURRENCY
            items = build_period_items(
                total, split_month_into_periods(histories[organization.id], month), currency
            )
        lost_cost = lost_costs.get(organization.id, Decimal(0))
        return Margin(
            organization,
            month,
            currency,
            total.tokens,
            total.sandbox_seconds,
            total.credits,
            cost=round_money(total.cost + lost_cost, currency),
            lost_call_cost=round_money(lost_cost, currency),
            revenue=round_money(sum_item_amounts(items), currency),
            invoiced=invoice is not None,
        )

    return [compute_margin(organization) for organization in organizations]

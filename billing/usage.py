"""Creation of a run's usage record (`UsageRecord`)."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import date
from decimal import Decimal
from typing import Any
from uuid import UUID

from billing import queries
from billing.charges import truncate_to_month
from billing.models import Charge, UsageRecord
from billing.models.ledger import AMOUNT_NAMES
from billing.money import ChargeComponent, itemize_charge
from billing.totals import ZERO_USAGE, UsageAmounts
from common.db.statements import execute_statement


def create_usage_record(
    *,
    organization_id: UUID,
    project_id: UUID,
    run_id: UUID,
    agent_id: UUID,
    agent_name: str,
    attributed_to_id: UUID,
) -> UsageRecord:
    """Insert the sum of the charges of `run_id`. Call in the transaction that finalizes the run."""
    charges = list(Charge.objects.filter(run_id=run_id).order_by("id"))
    record = UsageRecord(
        organization_id=organization_id,
        project_id=project_id,
        run_id=run_id,
        agent_id=agent_id,
        agent_name=agent_name,
        attributed_to_id=attributed_to_id,
        model=next((charge.model for charge in charges if charge.model), ""),
        estimated=any(charge.estimated for charge in charges),
        parts=_sum_components(charges),
        **{name: sum(getattr(charge, name) for charge in charges) for name in AMOUNT_NAMES},
    )
    record.save(force_insert=True)
    _increment_agent_totals(record, charges)
    return record


def _increment_agent_totals(record: UsageRecord, charges: Sequence[Charge]) -> None:
    usage_by_month: dict[date, UsageAmounts] = defaultdict(lambda: ZERO_USAGE)
    for charge in charges:
        usage_by_month[truncate_to_month(charge.spent_at)] += UsageAmounts.from_row(charge)
    for month, amounts in sorted(usage_by_month.items()):
        parameters = vars(record) | vars(amounts)
        execute_statement(queries.INCREMENT_AGENT_TOTAL, month=month, **parameters)


def _sum_components(charges: Sequence[Charge]) -> list[dict[str, Any]]:
    groups: dict[tuple[str, Decimal, int, Decimal], list[ChargeComponent]] = defaultdict(list)
    for charge in charges:
        for component in itemize_charge(charge):
            groups[component.item, component.rate, component.per, component.credit_value].append(
                component
            )
    return [
        {
            "item": item,
            "quantity": str(sum(component.quantity for component in components)),
            "rate": str(rate),
            "per": per,
            "credit_value": str(credit_value),
            "credits": str(sum(component.credits for component in components)),
        }
        for (item, rate, per, credit_value), components in groups.items()
    ]

"""Invoices against an oracle that prices one call at a time, in exact fractions."""

from collections import Counter
from datetime import datetime, timedelta
from decimal import Decimal
from fractions import Fraction
from math import floor

import pytest
from django.db import transaction
from hypothesis import HealthCheck, given
from hypothesis import settings as hypothesis_settings
from hypothesis import strategies as st

from audit.actors import SYSTEM
from billing.accounts import change_plan
from billing.invoices import close_invoices
from billing.models import LanguageModel, Plan
from billing.reconciliation import check_ledger
from billing.reservations import TokenLimitExceededError
from tests.support.billing import (
    freeze_time,
    make_subscribed_project,
    record_run_usage,
    update_plan,
)

START = datetime.fromisoformat("2026-04-01")


def build_amount_strategy(maximum, places=6):
    return st.decimals(0, maximum, places=places)


PLANS = st.fixed_dictionaries(
    {
        "monthly_price": build_amount_strategy(10_000, 2),
        "included_tokens": st.sampled_from([None, 0, 1000, 54_321, 2_000_000]),
        "overage_rate": st.one_of(build_amount_strategy(1), build_amount_strategy(500), st.none()),
        "max_overage_tokens": st.sampled_from([None, None, 3_000_000]),
        "sandbox_hour_price": st.one_of(build_amount_strategy(20), st.none()),
    }
)
RUNS = st.tuples(st.integers(1, 2_000_000), st.integers(0, 64_000), st.integers(0, 9_000))
EVENTS = st.lists(
    st.tuples(st.integers(1, 6000), st.one_of(RUNS, RUNS, PLANS), st.booleans()),
    min_size=3,
    max_size=7,
)


def round_to_cents(amount):
    return Fraction(floor(amount * 100 + Fraction(1, 2)), 100)


def simulate_events(plan_fields, events, model):
    """Apply `events`, and return the total tokens and the overage tokens by overage rate."""
    plan = Plan.objects.create(name="First", **plan_fields)
    project = make_subscribed_project(str(START), plan)
    timestamp, used_tokens, overage = START, 0, Counter()
    for minutes, event, in_place in events:
        timestamp += timedelta(minutes=minutes)
        with freeze_time(str(timestamp)):
            if isinstance(event, dict) and in_place:
                update_plan(plan, **event)
            elif isinstance(event, dict):
                plan = Plan.objects.create(name=str(timestamp), **event)
                change_plan(project.organization, plan, actor=SYSTEM)
            else:
                try:
                    tokens = record_run_usage(
                        project, *event[:2], seconds=event[2], model=model
                    ).tokens
                except TokenLimitExceededError:
                    continue
                used_tokens += tokens
                if plan.included_tokens is not None and used_tokens > plan.included_tokens:
                    overage[plan.overage_rate] += min(tokens, used_tokens - plan.included_tokens)
    return used_tokens, overage


@pytest.mark.django_db
@hypothesis_settings(
    max_examples=40,
    deadline=None,
    derandomize=True,
    database=None,
    suppress_health_check=list(HealthCheck),
)
@given(
    PLANS,
    EVENTS,
    build_amount_strategy(100),
    build_amount_strategy(500),
    build_amount_strategy(30, 2),
)
def test_invoice_total_equals_item_sum_and_overage_matches_oracle(
    settings, plan_fields, events, input_rate, output_rate, tax
):
    settings.TAX_PERCENT = tax
    model = LanguageModel(name="any", input_rate=input_rate, output_rate=output_rate)
    with transaction.atomic():
        used_tokens, overage = simulate_events(plan_fields, events, model)
        with freeze_time("2026-05-01"):
            (invoice,) = close_invoices()
        invoice.refresh_from_db()
        assert list(check_ledger()) == []
        transaction.set_rollback(True)

    assert invoice.tokens == used_tokens
    assert invoice.total == sum(Decimal(item["amount"]) for item in invoice.line_items)
    billed, days = Counter(), 0
    for item in invoice.line_items:
        exact = Fraction(item["quantity"]) * Fraction(item["unit_price"]) / item["per"]
        assert Fraction(item["amount"]) == round_to_cents(exact)
        if item["kind"] == "overage":
            assert item["per"] == 1000
            billed[Decimal(item["unit_price"])] += int(item["quantity"])
        days += int(item["quantity"]) if item["kind"] == "subscription" else 0
    assert (billed, days) == (overage, 30)

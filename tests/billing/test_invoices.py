import io
from datetime import date
from decimal import Decimal

import pytest
from celery import current_app
from django.conf import settings
from django.core.management import call_command
from django.db import IntegrityError, connection, transaction

from accounts.actions.organizations import rename_organization
from audit.actors import SYSTEM
from audit.models import Entry
from billing import tasks
from billing.accounts import change_plan
from billing.invoices import close_invoices, get_invoice_or_preview
from billing.models import Invoice, MonthlyTotal, PlanPriceSnapshot, UsageRecord
from billing.reconciliation import check_ledger
from billing.signals import invoice_issued
from tests.support.billing import (
    finalize_usage,
    freeze_time,
    make_plan,
    make_reservation,
    make_subscribed_project,
    record_run_usage,
    settle_call,
    update_plan,
)
from tests.support.concurrency import run_concurrently
from tests.support.domain import update_fields

APRIL = date(2026, 4, 1)


@pytest.fixture
def plan(db):
    return make_plan(monthly_price="30", included_tokens=1000, overage_rate="2")


@pytest.fixture
def project(plan):
    return make_subscribed_project("2026-04-01", plan)


def close_and_check_ledger(timestamp="2026-05-01"):
    with freeze_time(timestamp):
        issued = close_invoices()
    assert list(check_ledger()) == []
    return issued


def list_items(invoice):
    return [(item["kind"], item["quantity"], item["amount"]) for item in invoice.line_items]


def test_usage_within_allowance_bills_only_subscription(project):
    with freeze_time("2026-04-10"):
        assert record_run_usage(project, 600, 400, seconds=7200).credits > 20

    (invoice,) = close_and_check_ledger()

    assert list_items(invoice) == [("subscription", "30", "30.00")]
    assert (invoice.total, invoice.tokens) == (30, 1000)


def test_overage_and_sandbox_time_are_separate_invoice_items(db):
    plan = make_plan(included_tokens=1000, overage_rate="2", sandbox_hour_price="0.5")
    project = make_subscribed_project("2026-04-01", plan)
    with freeze_time("2026-04-10"):
        record_run_usage(project, 1000, 253, seconds=5400)

    (invoice,) = close_and_check_ledger()

    assert list_items(invoice)[1:] == [("overage", "253", "0.51"), ("sandbox", "5400.000", "0.75")]
    assert invoice.total == Decimal("1.26")


@pytest.mark.parametrize(("currency", "total"), [("JPY", "31"), ("KWD", "30.506")])
def test_amounts_are_rounded_to_currency_minor_unit(currency, total, project, settings):
    settings.CURRENCY = currency
    with freeze_time("2026-04-10"):
        record_run_usage(project, 1253)

    assert str(close_and_check_ledger()[0].total) == total


def test_plan_change_prorates_by_day_without_repricing_earlier_tokens(project):
    large = make_plan("Large", monthly_price="90", included_tokens=5000, overage_rate="1")
    with freeze_time("2026-04-11 09:00"):
        record_run_usage(project, 1500)
    with freeze_time("2026-04-11 12:00"):
        change_plan(project.organization, large, actor=SYSTEM)
    with freeze_time("2026-04-11 15:00"):
        record_run_usage(project, 4500)

    assert list_items(close_and_check_ledger()[0]) == [
        ("subscription", "10", "10.00"),
        ("subscription", "20", "60.00"),
        ("overage", "500", "1.00"),
        ("overage", "1000", "1.00"),
    ]


def test_plan_downgrade_bills_only_later_tokens_as_overage(plan):
    project = make_subscribed_project("2026-04-01", make_plan("Unlimited"))
    with freeze_time("2026-04-02"):
        record_run_usage(project, 50_000)
    with freeze_time("2026-04-16"):
        change_plan(project.organization, plan, actor=SYSTEM)
        record_run_usage(project, 500)

    assert list_items(close_and_check_ledger()[0])[1:] == [
        ("subscription", "15", "15.00"),
        ("overage", "500", "1.00"),
    ]


def test_plan_price_edit_applies_only_to_later_usage(plan, project):
    with freeze_time("2026-04-05"):
        record_run_usage(project, 2000)
    with freeze_time("2026-04-20"):
        update_plan(plan, overage_rate=Decimal(5))
        record_run_usage(project, 1000)
    with freeze_time("2026-05-03"):
        update_plan(plan, monthly_price=Decimal(999))

    assert list_items(close_and_check_ledger("2026-05-04")[0]) == [
        ("subscription", "30", "30.00"),
        ("overage", "1000", "2.00"),
        ("overage", "1000", "5.00"),
    ]


def test_direct_database_price_change_is_recorded_by_next_close(plan, project):
    update_fields(plan, monthly_price=Decimal(60))
    close_and_check_ledger("2026-04-16")

    assert close_and_check_ledger()[0].total == 15 + 30


def test_usage_above_plan_limit_is_not_billed(db):
    capped = make_plan(
        included_tokens=0,
        overage_rate="1",
        max_overage_tokens=5000,
        sandbox_hour_price="1",
        max_sandbox_hours=1,
    )
    project = make_subscribed_project("2026-04-01", capped)
    with freeze_time("2026-04-02"):
        in_flight = make_reservation(project, 4000)
        record_run_usage(project, 1000, seconds=3700)
        update_plan(capped, max_overage_tokens=2000)
        settle_call(in_flight)

    assert list_items(close_and_check_ledger()[0])[1:] == [
        ("overage", "2000", "2.00"),
        ("sandbox", "3600", "1.00"),
    ]


def test_run_spanning_month_boundary_bills_each_token_once(project):
    with freeze_time("2026-04-30 23:58"):
        first = make_reservation(project, 1100)
        settle_call(first)
    with freeze_time("2026-04-30 23:59:59"):
        in_flight = make_reservation(project, 400, run_id=first.run_id)
    assert close_and_check_ledger("2026-05-01 00:00:01") == [], "An open reservation defers April."

    with freeze_time("2026-05-01 00:00:30"):
        settle_call(in_flight)
    (april,) = close_and_check_ledger("2026-05-01 00:10")
    with freeze_time("2026-05-02"):
        settle_call(make_reservation(project, 3000, run_id=first.run_id))
        record = finalize_usage(project, first.run_id)
    (may,) = close_and_check_ledger("2026-06-01")

    assert (april.tokens, may.tokens, record.tokens) == (1500, 3000, 4500)
    assert (april.line_items[1]["quantity"], may.line_items[1]["quantity"]) == ("500", "2000")


def test_clock_skew_cannot_add_charges_to_invoiced_month(project):
    (april,) = close_and_check_ledger()
    with freeze_time("2026-04-30 23:59"):
        record_run_usage(project, 2000, seconds=5)
    (may,) = close_and_check_ledger("2026-06-01")

    assert (april.tokens, may.tokens) == (0, 2000)


def test_close_invoices_issues_oldest_first_and_is_idempotent(plan, project):
    make_subscribed_project("2026-05-17", plan)
    assert close_and_check_ledger("2026-04-30 23:59:59") == []

    issued = close_and_check_ledger("2026-07-09")

    assert [(invoice.number, invoice.month.month) for invoice in issued] == list(
        enumerate([4, 5, 5, 6, 6], 1)
    )
    assert sorted(invoice.total for invoice in issued) == [Decimal("14.52"), 30, 30, 30, 30]
    assert close_and_check_ledger("2026-07-09") == []
    assert Entry.objects.filter(action="invoice.issued").count() == 5


def test_open_reservation_does_not_block_other_organizations_invoices(plan, project):
    other = make_subscribed_project("2026-04-01", plan).organization
    with freeze_time("2026-04-30"):
        make_reservation(project, 5)

    assert [invoice.organization for invoice in close_and_check_ledger("2026-06-01")] == [
        other,
        other,
    ]


def test_concurrent_close_issues_each_invoice_once_without_number_gaps(transactional_db, plan):
    for _ in range(4):
        make_subscribed_project("2026-01-01", plan)

    with freeze_time("2026-07-01"):
        results = run_concurrently(*[close_invoices] * 5)

    assert sorted(invoice.number for issued in results for invoice in issued) == list(range(1, 25))
    assert Invoice.objects.count() == MonthlyTotal.objects.filter(closed=True).count() == 24


def test_failed_close_rolls_back_invoice_and_number(project):
    def raise_connection_error(invoice, **_):
        assert Invoice.objects.get() == invoice
        raise ConnectionError

    invoice_issued.connect(raise_connection_error)
    with pytest.raises(ConnectionError):
        close_and_check_ledger()
    invoice_issued.disconnect(raise_connection_error)

    assert [str(invoice) for invoice in close_and_check_ledger()] == ["INV-000001"]


def test_preview_matches_issued_invoice(project):
    with freeze_time("2026-04-10"):
        record_run_usage(project, 7777)
        preview = get_invoice_or_preview(project.organization, APRIL)

    (invoice,) = close_and_check_ledger()

    assert (preview.number, preview.line_items, preview.total) == (
        None,
        invoice.line_items,
        invoice.total,
    )


def test_issued_invoice_is_unaffected_by_plan_organization_and_settings_changes(
    plan, project, settings
):
    close_and_check_ledger()
    before = Invoice.objects.values().get()

    settings.CURRENCY, settings.SELLER, settings.TAX_PERCENT = "EUR", "Another", Decimal(5)
    rename_organization(project.organization, "Renamed", actor=SYSTEM)
    with freeze_time("2026-05-02"):
        update_plan(plan, name="Renamed", monthly_price=Decimal(1))
    close_and_check_ledger("2026-05-03")

    invoice = get_invoice_or_preview(project.organization, APRIL)
    assert {name: getattr(invoice, name) for name in before} == before


@pytest.mark.parametrize("model", [Invoice, UsageRecord, PlanPriceSnapshot])
@pytest.mark.parametrize(
    "statement", ["UPDATE {} SET id = id", "DELETE FROM {}", "TRUNCATE {} CASCADE"]
)
def test_database_rejects_changes_to_append_only_billing_tables(statement, model, project):
    record_run_usage(project, 5)
    close_and_check_ledger()

    with connection.cursor() as cursor:
        cursor.execute("SET CONSTRAINTS ALL IMMEDIATE")
        with pytest.raises(IntegrityError, match="never changed"), transaction.atomic():
            cursor.execute(statement.format(model._meta.db_table))
    assert model.objects.count() == 1


def test_beat_task_and_management_command_close_months(project):
    assert tasks.close_ended_months.name in settings.CELERY_BEAT_SCHEDULE
    with freeze_time("2026-05-01"):
        current_app.tasks[tasks.close_ended_months.name]()
    output = io.StringIO()
    with freeze_time("2026-06-01"):
        call_command("close_invoices", stdout=output)
        call_command("close_invoices", stdout=output)

    assert output.getvalue().splitlines() == [
        f"INV-000002: {project.organization}, May 2026, 30.00 USD",
        "All completed months are already invoiced.",
    ]

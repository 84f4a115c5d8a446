"""Billing migrations preserve the semantics of rows stored under the initial schema."""

from django.core.management import call_command
from django.db import connection

from accounts.access import build_staff_actor
from agents.controls.pauses import pause_spend, resume_spend
from billing.models import Account, LanguageModel
from tests.support.domain import make_project


def test_pauses_and_cache_rates_are_migrated(transactional_db, actor, staff, connect_model):
    staff_member = build_staff_actor(staff)
    unpaused, by_owner, by_staff, by_both = (make_project().organization for _ in range(4))
    for organization in (by_owner, by_staff, by_both):
        pause_spend(organization, reason="Budget", actor=actor)
    resume_spend(by_staff, actor=actor)
    for organization in (by_staff, by_both):
        pause_spend(organization, reason="Unpaid", actor=staff_member)
    connect_model(input_rate=3, cached_rate=0, cache_write_rate=3)

    connection.close()
    try:
        call_command("migrate", "billing", "0001", verbosity=0, skip_checks=True)
    finally:
        call_command("migrate", verbosity=0, skip_checks=True)
        connection.close()

    assert {
        account.organization: [(pause.by_staff, pause.reason) for pause in account.pauses]
        for account in Account.objects.all()
    } == {
        unpaused: [],
        by_owner: [(False, "Budget")],
        by_staff: [(True, "Unpaid")],
        by_both: [(True, "Unpaid"), (False, "Budget")],
    }
    assert LanguageModel.objects.values_list("cached_rate", "cache_write_rate").get() == (0, None)

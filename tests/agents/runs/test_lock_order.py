"""Tests of lock ordering.

Foreign keys are checked at commit, so their locks are acquired after the lock on the audit log's
head row.
"""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
from django.db import connection, transaction

from accounts.actions.staff import change_email
from agents.controls.kill_switches import set_kill_switch
from agents.definitions.agents import edit_agent, set_agent_enabled
from agents.models import Run, Status
from agents.runs.finalization import TerminalState, cancel_run, finalize_run
from agents.runs.transitions import lock_run
from agents.triggers.subscriptions import consume_events
from billing.accounts import change_plan, set_billing_details, set_ceilings
from billing.models import Plan, PlanPriceSnapshot
from billing.plans import save_plan
from tests.support.concurrency import is_blocking_another_session, run_concurrently
from tests.support.domain import update_fields
from tests.support.triggers import send_test_events
from tests.support.waiting import wait_for


def set_agent_kill_switch(run, actor):
    set_kill_switch(run.agent, reason="Looping", actor=actor)


def halt_run_after_step(run, actor):
    update_fields(run, iterations=1)
    finalize_run(lock_run(run.id), TerminalState(Status.HALTED, "max_tokens"))


@pytest.mark.parametrize("halt_run", [set_agent_kill_switch, halt_run_after_step])
def test_agent_edit_does_not_deadlock_with_halting_its_run(
    halt_run, transactional_db, agent, submit_job, actor
):
    run = submit_job(agent)
    edit = partial(edit_agent, agent, {"name": "Edited"}, actor=actor)

    with ThreadPoolExecutor(1) as executor, transaction.atomic():
        halt_run(run, actor)
        edit_future = executor.submit(run_concurrently, edit)
        wait_for(is_blocking_another_session)

    assert edit_future.result() == [agent]
    assert Run.objects.get().status == Status.HALTED


def test_email_change_does_not_deadlock_with_canceling_users_run(
    transactional_db, agent, submit_job, owner, actor
):
    run = submit_job(agent)
    update_email = partial(change_email, owner, email="moved@example.com", actor=actor)

    with ThreadPoolExecutor(1) as executor, transaction.atomic():
        cancel_run(run, actor=actor)
        email_future = executor.submit(run_concurrently, update_email)
        wait_for(is_blocking_another_session)

    assert email_future.result() == [None]
    assert Run.objects.get().agent.created_by.email == "moved@example.com"


def test_plan_rename_does_not_deadlock_with_two_account_updates(
    transactional_db, organization, plan, actor
):
    """Postgres rechecks a row's foreign keys when one transaction updates the row twice."""
    plan.name = "Renamed"
    rename = partial(save_plan, plan, allowed_models=[], actor=actor)

    with ThreadPoolExecutor(1) as executor, transaction.atomic():
        set_ceilings(organization, {"max_tokens": 5}, actor=actor)
        set_billing_details(organization, "1 Main Street", actor=actor)
        rename_future = executor.submit(run_concurrently, rename)
        wait_for(is_blocking_another_session)

    assert rename_future.result() == [None]
    assert Plan.objects.get(accounts__max_tokens=5).name == "Renamed"


def test_plan_change_concurrent_with_price_edit_uses_new_price(
    transactional_db, organization, actor
):
    plan = Plan.objects.create(name="Larger")
    plan.monthly_price = 30
    edit = partial(save_plan, plan, allowed_models=[], actor=actor)

    with ThreadPoolExecutor(1) as executor, transaction.atomic():
        change_plan(organization, plan, actor=actor)
        edit_future = executor.submit(run_concurrently, edit)
        wait_for(lambda: edit_future.done() or is_blocking_another_session())

    assert edit_future.result() == [None]
    assert PlanPriceSnapshot.objects.latest("starts_at").monthly_price == 30


def test_agent_enabled_mid_batch_ignores_events_from_while_disabled(
    transactional_db, project, make_agent, actor
):
    agent = make_agent(events=["ticket.created"], enabled=False)
    send_test_events(project)
    enable_futures = []

    def enable_agent_before_agent_query(execute, sql, *arguments):
        if 'FROM "agents_agent" ' in sql and not enable_futures:
            enable_futures.append(
                executor.submit(
                    run_concurrently, partial(set_agent_enabled, agent, True, actor=actor)
                )
            )
            wait_for(lambda: enable_futures[0].done() or is_blocking_another_session())
        return execute(sql, *arguments)

    with (
        ThreadPoolExecutor(1) as executor,
        connection.execute_wrapper(enable_agent_before_agent_query),
    ):
        consume_events()

    assert enable_futures[0].result() == [agent]
    assert [decision.cause for decision in agent.decisions.all()] == ["agent_off"]

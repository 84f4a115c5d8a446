"""An attempt caches its account and must detect each change before its next step."""

from types import SimpleNamespace
from uuid import uuid4

import pytest
from django.db import connection
from django.utils import timezone

from agents.runs.attempts import claim_run
from agents.runs.permits import grant_all_permits
from agents.runtime.commits import Committer
from agents.runtime.fence import Fence
from billing.models import Charge, MonthlyTotal, SpendNotice
from tests.support.billing import record_run_usage
from tests.support.domain import update_fields
from tests.support.model_server import build_text_turn

THREE_MODEL_CALLS_PROGRAM = "def main(run):\n    for _ in range(3): run.model('Go on.')"


@pytest.fixture
def register_call_hook(connect_model, model_server):
    """Return a function that registers `callback` to run during model call `call_number`."""
    connect_model()

    def register_call_hook(call_number, callback):
        def handle_request(_):
            if len(model_server.requests) == call_number:
                callback()
                connection.close()
            return build_text_turn("Yes.")

        model_server.respond = handle_request

    return register_call_hook


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"monthly_token_quota": 100}, "monthly_token_quota"),
        ({"max_tokens": 100}, "max_tokens"),
        ({"max_iterations": 2}, "max_iterations"),
    ],
)
def test_ceiling_set_during_model_call_blocks_next_call(
    register_call_hook, account, run_agent, changes, cause
):
    register_call_hook(2, lambda: update_fields(account, **changes))

    run = run_agent(THREE_MODEL_CALLS_PROGRAM)

    assert (run.status, run.cause, run.iterations) == ("halted", cause, 2)


def test_ceiling_raised_during_last_allowed_call_permits_next_call(
    register_call_hook, account, run_agent
):
    update_fields(account, max_iterations=2)
    register_call_hook(2, lambda: update_fields(account, max_iterations=3))

    assert run_agent(THREE_MODEL_CALLS_PROGRAM).status == "succeeded"


def test_pause_prevents_recording_step_whose_result_was_already_returned(
    register_call_hook, account, run_agent
):
    register_call_hook(
        1, lambda: update_fields(account, paused_at=timezone.now(), pause_reason="Audit")
    )

    run = run_agent("def main(run):\n    run.model('Go on.')\n    return run.random()")

    assert (run.status, run.cause, run.result) == ("halted", "paused", None)
    assert [step.kind for step in run.steps.all()] == ["model"]


def test_charge_is_not_dated_in_closed_month(register_call_hook, run_agent):
    register_call_hook(2, lambda: MonthlyTotal.objects.update(closed=True))

    run_agent(THREE_MODEL_CALLS_PROGRAM)

    first, second, third = Charge.objects.exclude(model="").order_by("position")
    assert first.spent_at.month == second.spent_at.month != third.spent_at.month


def test_spend_notice_is_created_while_run_is_active(register_call_hook, plan, run_agent):
    update_fields(plan, included_tokens=1, overage_rate=1)
    notified_percents = []
    register_call_hook(
        2, lambda: notified_percents.extend(SpendNotice.objects.values_list("percent", flat=True))
    )

    assert (run_agent(THREE_MODEL_CALLS_PROGRAM).status, notified_percents) == ("succeeded", [100])


def test_lower_spend_notice_is_suppressed_without_repeated_queries(
    plan, project, make_agent, submit_job, django_assert_num_queries
):
    update_fields(plan, included_tokens=1000, overage_rate=1)
    submit_job(make_agent())
    grant_all_permits()
    claim = claim_run(uuid4(), "")
    fence = Fence(claim.run, claim.fencing_token)
    fence.check_policy()
    committer = Committer(SimpleNamespace(fence=fence, journal=None), is_idle=None)
    record_run_usage(project, 1000)
    stale_total = MonthlyTotal.objects.get()
    stale_total.tokens = 850

    committer._record_spend_notices(stale_total)
    with django_assert_num_queries(0):
        committer._record_spend_notices(stale_total)

    assert [notice.percent for notice in SpendNotice.objects.all()] == [100]

from decimal import Decimal

import pytest
from django.core.exceptions import ValidationError

from audit.models import Entry
from billing.accounts import change_plan, get_account, set_ceilings
from billing.models.plans import CEILINGS
from billing.spend import get_spend_summary
from tests.support.billing import freeze_time, make_plan, record_run_usage
from tests.support.domain import update_fields

SMALL_PLAN_LIMITS = {
    "included_tokens": 100,
    "max_tokens": 100,
    "max_tool_calls": 100,
    "max_iterations": 100,
}


@pytest.mark.parametrize("name", CEILINGS)
def test_ceiling_cannot_exceed_plan_limit(name, plan, organization, actor):
    update_fields(plan, **SMALL_PLAN_LIMITS)

    with pytest.raises(ValidationError, match=f"{name}.*at most 100"):
        set_ceilings(organization, {name: 101}, actor=actor)
    assert (
        get_spend_summary(set_ceilings(organization, {name: 99}, actor=actor)).ceilings[name] == 99
    )


def test_effective_ceilings_follow_plan_downgrade_and_upgrade(plan, organization, actor):
    set_ceilings(organization, dict.fromkeys(CEILINGS, 200), actor=actor)

    for new_plan, expected_limit in ((make_plan(**SMALL_PLAN_LIMITS), 100), (plan, 200)):
        account = change_plan(organization, new_plan, actor=actor)
        assert get_spend_summary(account).ceilings == dict.fromkeys(CEILINGS, expected_limit)


def test_ceiling_change_is_audited_with_old_and_new_values(organization, actor):
    for _ in range(2):
        set_ceilings(organization, {"max_tokens": 5, "max_iterations": None}, actor=actor)

    assert Entry.objects.get(action="ceilings.changed", actor_id=actor.id).data == {
        "before": {"max_tokens": None},
        "after": {"max_tokens": 5},
    }


@pytest.mark.parametrize(
    ("overage_rate", "overage_cap", "quota"),
    [(None, None, 1000), (None, 500, 1000), (Decimal(0), None, None), (Decimal(2), 500, 1500)],
)
def test_default_quota_is_allowance_plus_permitted_overage(
    overage_rate, overage_cap, quota, plan, project, agent, submit_job
):
    update_fields(
        plan, included_tokens=1000, overage_rate=overage_rate, max_overage_tokens=overage_cap
    )
    record_run_usage(project, quota or 1_000_000)

    assert get_account(project.organization_id).quota == quota
    assert submit_job(agent).status == ("skipped" if quota else "queued")


def test_exhausted_quota_skips_triggers_without_charge_until_next_month(
    account, project, agent, api, submit_job
):
    update_fields(account, monthly_token_quota=100)
    with freeze_time("2099-01-31 23:00"):
        record_run_usage(project, 100)
        response = api.post(f"agents/{agent.id}/runs/")
    with freeze_time("2099-02-01"):
        assert submit_job(agent).status == "queued"

    assert (response.status_code, response.headers["Retry-After"]) == (429, "3600")
    skipped = agent.runs.get(status="skipped")
    assert (skipped.cause, skipped.credits) == ("monthly_token_quota", 0)
    assert api.list(f"usage/?run={skipped.id}") == []

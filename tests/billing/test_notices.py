from decimal import Decimal
from functools import partial

import pytest
from django.conf import settings

from agents import tasks
from billing.accounts import set_ceilings
from billing.signals import threshold_reached
from tests.support.billing import freeze_time, record_run_usage
from tests.support.concurrency import run_concurrently
from tests.support.domain import make_user, update_fields


@pytest.fixture
def received_notices():
    notices = []

    def record_notice(notice, **_):
        notices.append((notice.limit, notice.percent))

    threshold_reached.connect(record_notice)
    yield notices
    threshold_reached.disconnect(record_notice)


def test_owners_are_notified_once_at_80_and_once_at_100_percent(
    account, organization, project, owner, received_notices, mailoutbox
):
    second_owner = organization.members.create(user=make_user(), role="owner").user
    organization.members.create(user=make_user(), role="member")
    update_fields(account, monthly_token_quota=1000)

    email_counts = []
    for tokens in (799, 1, 100, 99, 1):
        record_run_usage(project, tokens)
        tasks.deliver_spend_notices()
        email_counts.append(len(mailoutbox))

    assert email_counts == [0, 2, 2, 2, 4]
    assert received_notices == [("monthly_token_quota", 80), ("monthly_token_quota", 100)]
    assert {message.to[0] for message in mailoutbox} == {owner.email, second_owner.email}
    assert "100% of the monthly quota of 1,000 tokens" in mailoutbox[-1].subject
    assert f"/spend/{organization.id}/" in mailoutbox[-1].body
    assert tasks.deliver_spend_notices.name in settings.CELERY_BEAT_SCHEDULE


def test_allowance_and_sandbox_hours_have_separate_notices(plan, project, received_notices):
    update_fields(plan, included_tokens=1000, overage_rate=Decimal(1), max_sandbox_hours=1)

    record_run_usage(project, 5000, seconds=2880)

    assert received_notices == [("included_tokens", 100), ("max_sandbox_hours", 80)]


def test_allowance_equal_to_quota_creates_one_notice(plan, project, received_notices):
    update_fields(plan, included_tokens=1000)

    record_run_usage(project, 900)

    assert received_notices == [("monthly_token_quota", 80)]


def test_thresholds_reset_for_new_quota_and_new_month(
    organization, project, actor, received_notices
):
    record_run_usage(project, 900)
    for quota in (1000, 5000, 1000, 900):
        set_ceilings(organization, {"monthly_token_quota": quota}, actor=actor)
    with freeze_time("2099-01-01"):
        record_run_usage(project, 800)

    assert [percent for _, percent in received_notices] == [80, 100, 80]


def test_concurrent_runs_crossing_threshold_create_one_notice(
    transactional_db, account, project, received_notices
):
    update_fields(account, monthly_token_quota=1000)
    record_run_usage(project, 790)

    records = run_concurrently(*[partial(record_run_usage, project, 20)] * 8)

    assert [record.tokens for record in records] == [20] * 8
    assert received_notices == [("monthly_token_quota", 80)]

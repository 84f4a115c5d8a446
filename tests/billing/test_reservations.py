import random
from decimal import Decimal
from functools import partial

import pytest
from django.db import transaction

from billing.interrupted_calls import settle_stopped_call
from billing.models import Charge, MonthlyTotal, TokenReservation
from billing.reconciliation import check_ledger
from billing.reservations import (
    TokenLimitExceededError,
    TokensReservedError,
    release_reservation,
    update_streamed_tokens,
)
from common.errors import ConflictError
from tests.support.billing import freeze_time, make_reservation, record_run_usage, settle_call
from tests.support.concurrency import run_concurrently
from tests.support.domain import update_fields


@pytest.fixture(autouse=True)
def _set_quota(account):
    update_fields(account, monthly_token_quota=1000)


def test_output_cap_is_lowered_to_remaining_quota(project):
    record_run_usage(project, 500)

    assert make_reservation(project, 100, 8000).output_tokens == 400


def test_reservation_error_reports_lower_ceiling(project):
    for remaining_run_tokens, ceiling in ((999, "max_tokens"), (1001, "monthly_token_quota")):
        with pytest.raises(TokenLimitExceededError) as exc_info:
            make_reservation(project, 990, 100, remaining_run_tokens=remaining_run_tokens)
        assert exc_info.value.ceiling == ceiling


def test_blocked_reservation_gets_full_output_cap_after_others_settle(project):
    first = make_reservation(project, 100, 500)
    with pytest.raises(TokensReservedError):
        make_reservation(project, 100, 500)

    settle_call(first, 20, 5)
    release_reservation(make_reservation(project, 100, 500))

    assert make_reservation(project, 100, 500).output_tokens == 500


def test_reservation_cannot_be_settled_twice(project):
    reservation = make_reservation(project, 100, 200)
    settle_call(reservation, 100, 50)

    with pytest.raises(ConflictError, match="already been charged"):
        settle_call(reservation, 100, 50)

    assert (Charge.objects.count(), MonthlyTotal.objects.get().tokens) == (1, 150)


def test_output_above_cap_is_recorded_but_not_billed(project):
    charge = settle_call(make_reservation(project, 100, 200), 100, 5000)

    assert (charge.tokens, charge.excess_tokens, charge.credits) == (300, 4800, Decimal("0.33"))


def test_excess_input_is_billed_only_within_ceilings_and_other_reservations(project):
    other, reservation = make_reservation(project, 400), make_reservation(project, 100, 50)

    charge = settle_call(reservation, 900, 50)
    settle_call(other)

    assert (charge.input_tokens, charge.excess_tokens) == (550, 350)
    assert MonthlyTotal.objects.get().tokens == 1000


def test_stopped_call_is_charged_estimated_usage(project):
    reservation = update_fields(make_reservation(project, 100, 500), streamed_tokens=40)

    charge = settle_stopped_call(reservation)

    assert (charge.tokens, charge.estimated, TokenReservation.objects.count()) == (140, True, 0)


def test_previous_month_reservations_do_not_reduce_quota(project):
    with freeze_time("2099-01-31 23:59:59"):
        make_reservation(project, 1000)
    with freeze_time("2099-02-01"):
        assert record_run_usage(project, 1000).tokens == 1000


def test_concurrent_calls_never_exceed_quota(transactional_db, account, project):
    def call_until_quota_exceeded(rng):
        served_tokens = 0
        while True:
            try:
                reservation = make_reservation(project, rng.randint(1, 80), rng.randint(16, 200))
            except TokensReservedError:
                continue
            except TokenLimitExceededError:
                return served_tokens
            output_tokens = rng.randint(0, reservation.output_tokens)
            served_tokens += reservation.input_tokens + output_tokens
            settle_call(reservation, output_tokens=output_tokens)

    update_fields(account, monthly_token_quota=20_000)

    served_tokens = sum(
        run_concurrently(
            *(partial(call_until_quota_exceeded, random.Random(seed)) for seed in range(8))
        )
    )

    assert 19_900 < served_tokens == MonthlyTotal.objects.get().tokens <= 20_000
    assert list(check_ledger()) == []


def test_update_streamed_tokens_skips_locked_reservation(transactional_db, project):
    settling, streaming = make_reservation(project, 100, 100), make_reservation(project, 100, 100)

    @transaction.atomic
    def update_with_lock_timeout():
        transaction.get_connection().cursor().execute("SET LOCAL lock_timeout = '1s'")
        update_streamed_tokens({settling.id: 5, streaming.id: 7})

    with transaction.atomic():
        settle_call(settling)
        assert run_concurrently(update_with_lock_timeout) == [None]

    assert TokenReservation.objects.get().streamed_tokens == 7

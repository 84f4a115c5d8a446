"""Token reservations: a model call reserves its maximum usage before it is sent.

The caller must hold the run's row lock for every write.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, datetime
from enum import StrEnum
from typing import Protocol
from uuid import UUID

from django.utils import timezone

from billing import queries
from billing.charges import (
    PendingCharge,
    build_pending_charge,
    get_month_start,
    get_next_month,
    lock_monthly_total,
    lock_open_month,
    truncate_to_month,
)
from billing.models import Account, Charge, LanguageModel, TokenReservation
from billing.models.plans import get_lowest_limit
from common.db.statements import Write, build_insert, execute_statement, execute_writes

MIN_OUTPUT_TOKENS = 16
"""The lowest output cap that every provider accepts."""


class TokenCeiling(StrEnum):
    RUN = "max_tokens"
    MONTH = "monthly_token_quota"


class TokenLimitExceededError(Exception):
    """The tokens remaining under `ceiling` after settled usage are insufficient for the call."""

    def __init__(self, ceiling: TokenCeiling) -> None:
        self.ceiling = ceiling


class TokensReservedError(Exception):
    """Other calls have reserved the required tokens. A retry may succeed once they settle."""


class Usage(Protocol):
    @property
    def input_tokens(self) -> int: ...
    @property
    def cached_tokens(self) -> int: ...
    @property
    def cache_write_tokens(self) -> int: ...
    @property
    def output_tokens(self) -> int: ...
    @property
    def estimated(self) -> bool: ...


@dataclass(frozen=True)
class CallSize:
    max_input_tokens: int
    estimated_input_tokens: int
    max_output_tokens: int


@dataclass(frozen=True)
class ReservationRequest:
    """A pending model call, and the tokens remaining under each `max_tokens` that applies."""

    run_id: UUID
    model: LanguageModel
    size: CallSize
    remaining_run_tokens: int
    call_path: str = ""
    ancestor_ids: Sequence[UUID] = ()


def lock_run_tree(root_id: UUID) -> None:
    """Exclude the tree's other reservations and its descendants' charges until the commit."""
    execute_writes(_build_descendant_increment(root_id, 0))


def acquire_reservation(
    account: Account, request: ReservationRequest
) -> tuple[TokenReservation, TokenCeiling | None]:
    """Reserve tokens for `request`, in the caller's transaction.

    Return the reservation, and the ceiling that lowered its output cap or None.
    """
    # Lock even without a quota, so that a concurrent quota change or month close sees this
    # reservation.
    total, now = lock_open_month(account.pk, timezone.now())
    remaining_quota = None if account.quota is None else account.quota - total.tokens
    reservation, ceiling = _build_reservation(account, request, now, remaining_quota)
    if remaining_quota is not None and reservation.tokens > remaining_quota - sum_reserved_tokens(
        account.pk, total.month
    ):
        raise TokensReservedError
    execute_writes(build_insert(queries.INSERT_RESERVATION, reservation))
    return reservation, ceiling


def build_quotaless_reservation(
    account: Account, request: ReservationRequest
) -> tuple[TokenReservation, TokenCeiling | None, list[Write]]:
    """Build a reservation and its writes for an `account` that has no quota.

    No prior read is required, so the writes can run as one statement. They have no effect if the
    monthly total is missing or closed.
    """
    reservation, ceiling = _build_reservation(account, request, timezone.now(), None)
    month = truncate_to_month(reservation.created_at)
    lock = Write(queries.LOCK_OPEN_MONTH, {"organization_id": account.pk, "month": month})
    return reservation, ceiling, [lock, build_insert(queries.INSERT_RESERVATION, reservation)]


def release_reservation(reservation: TokenReservation) -> None:
    execute_writes(Write(queries.DELETE_RESERVATION, {"id": reservation.id}))


def settle_reservation(
    reservation: TokenReservation, usage: Usage, *, interrupted: bool = False
) -> Charge:
    return build_settlement(reservation, usage, interrupted=interrupted).save()


def is_within_reservation(reservation: TokenReservation, usage: Usage) -> bool:
    """Return whether `usage` fits `reservation`, which allows settlement without a prior lock."""
    return (
        usage.input_tokens <= reservation.input_tokens
        and usage.output_tokens <= reservation.output_tokens
    )


def build_settlement(
    reservation: TokenReservation,
    usage: Usage,
    *,
    position: int | None = None,
    interrupted: bool = False,
) -> PendingCharge:
    """Build the charge that replaces `reservation`.

    Output above the reserved cap, and input above the billable limit, become unbilled
    `excess_tokens`.
    """
    output_tokens = min(usage.output_tokens, reservation.output_tokens)
    billed_input = usage.input_tokens
    if billed_input > reservation.input_tokens:
        billed_input = min(
            billed_input,
            max(reservation.input_tokens, _get_billable_token_limit(reservation) - output_tokens),
        )
    cached_tokens = min(usage.cached_tokens, billed_input)
    charge = Charge(
        organization_id=reservation.organization_id,
        run_id=reservation.run_id,
        call_path=reservation.call_path,
        position=position,
        spent_at=reservation.created_at,
        model=reservation.model,
        input_tokens=billed_input,
        cached_tokens=cached_tokens,
        cache_write_tokens=min(usage.cache_write_tokens, billed_input - cached_tokens),
        output_tokens=output_tokens,
        excess_tokens=usage.input_tokens + usage.output_tokens - billed_input - output_tokens,
        estimated=usage.estimated,
        interrupted=interrupted,
        **reservation.rates,
    )
    return build_pending_charge(
        charge,
        Write(queries.DELETE_RESERVATION, {"id": reservation.id}),
        *(_build_descendant_increment(id, charge.tokens) for id in reservation.ancestor_ids),
    )


def list_open_reservations(run_id: UUID) -> list[TokenReservation]:
    return list(TokenReservation.objects.filter(run_id=run_id).order_by("id"))


def update_streamed_tokens(token_counts: dict[int, int]) -> None:
    """Save `token_counts`, which maps reservation IDs to streamed tokens. Needs no run lock.

    Skip a row locked for settlement: waiting for it while holding other row locks could deadlock.
    """
    execute_statement(
        queries.UPDATE_STREAMED_TOKENS,
        ids=list(token_counts),
        token_counts=list(token_counts.values()),
    )


def sum_reserved_tokens(organization_id: UUID, month: date) -> int:
    [[reserved_tokens]] = execute_statement(
        queries.SUM_RESERVED_TOKENS,
        organization_id=organization_id,
        start=get_month_start(month),
        end=get_month_start(get_next_month(month)),
    )
    return int(reserved_tokens)


def _build_reservation(
    account: Account, request: ReservationRequest, now: datetime, remaining_quota: int | None
) -> tuple[TokenReservation, TokenCeiling | None]:
    size, remaining_tokens, ceiling = request.size, request.remaining_run_tokens, TokenCeiling.RUN
    if remaining_quota is not None and remaining_quota < remaining_tokens:
        remaining_tokens, ceiling = remaining_quota, TokenCeiling.MONTH
    output_tokens = min(size.max_output_tokens, remaining_tokens - size.max_input_tokens)
    if output_tokens < min(MIN_OUTPUT_TOKENS, size.max_output_tokens):
        raise TokenLimitExceededError(ceiling)
    reservation = TokenReservation(
        organization_id=account.pk,
        run_id=request.run_id,
        call_path=request.call_path,
        ancestor_ids=list(request.ancestor_ids),
        created_at=now,
        model=str(request.model),
        input_tokens=size.max_input_tokens,
        output_tokens=output_tokens,
        remaining_run_tokens=request.remaining_run_tokens,
        estimated_input_tokens=min(size.estimated_input_tokens, size.max_input_tokens),
        **request.model.rates,
    )
    return reservation, ceiling if output_tokens < size.max_output_tokens else None


def _build_descendant_increment(run_id: UUID, tokens: int) -> Write:
    return Write(queries.INCREMENT_DESCENDANT_TOTAL, {"run_id": run_id, "tokens": tokens})


def _get_billable_token_limit(reservation: TokenReservation) -> int:
    """Return the maximum billable tokens, given the ceilings and all other reservations."""
    month = truncate_to_month(reservation.created_at)
    spent_tokens = lock_monthly_total(reservation.organization_id, month).tokens
    quota = Account.objects.get(pk=reservation.organization_id).quota
    other_reserved_tokens = (
        sum_reserved_tokens(reservation.organization_id, month) - reservation.tokens
    )
    return (
        get_lowest_limit(
            reservation.remaining_run_tokens,
            None if quota is None else quota - spent_tokens - other_reserved_tokens,
        )
        or 0
    )

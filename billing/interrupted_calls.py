"""Settlement of model calls that returned no response. Callers must hold the run's row lock."""

from dataclasses import dataclass
from decimal import Decimal
from uuid import UUID

from django.db.models import QuerySet

from billing.models import Charge, LostCall, TokenReservation
from billing.money import MILLION
from billing.reservations import Usage, release_reservation, settle_reservation


@dataclass(frozen=True)
class UsageEstimate:
    input_tokens: int
    output_tokens: int
    cached_tokens: int = 0
    cache_write_tokens: int = 0
    estimated: bool = True


def record_partial_usage(reservation: TokenReservation, usage: Usage) -> None:
    """Update the settlement estimate of `reservation` from the partial `usage`."""
    TokenReservation.objects.filter(id=reservation.id).update(
        estimated_input_tokens=min(usage.input_tokens, reservation.input_tokens),
        streamed_tokens=usage.output_tokens,
    )


def settle_stopped_call(reservation: TokenReservation) -> Charge:
    """Charge estimated usage for a call interrupted by a cancellation, a halt or a run limit."""
    return settle_reservation(reservation, _estimate_usage(reservation), interrupted=True)


def write_off_call(reservation: TokenReservation, cause: LostCall.Cause) -> None:
    """Release `reservation` and record an unbilled `LostCall` with `cause`."""
    usage = _estimate_usage(reservation)
    release_reservation(reservation)
    _record_lost_call(reservation, cause, usage.input_tokens, usage.output_tokens)


def settle_failed_stream(
    reservation: TokenReservation, estimate: Usage, confirmed: Usage | None
) -> Charge | None:
    """Charge the `confirmed` usage of a failed stream, and write off the rest of `estimate`."""
    input_tokens, output_tokens = estimate.input_tokens, estimate.output_tokens
    charge = None
    if confirmed and confirmed.input_tokens + confirmed.output_tokens:
        charge = settle_reservation(reservation, confirmed)
        input_tokens = max(input_tokens - charge.input_tokens, 0)
        output_tokens = max(output_tokens - charge.output_tokens, 0)
    else:
        release_reservation(reservation)
    if input_tokens or output_tokens:
        _record_lost_call(reservation, LostCall.Cause.BROKEN_STREAM, input_tokens, output_tokens)
    return charge


def filter_unjournaled_charges(run_id: UUID) -> QuerySet[Charge]:
    """Return the charges for failed or stopped requests whose step has no position yet."""
    return Charge.objects.filter(run_id=run_id, position=None).exclude(call_path="")


def _estimate_usage(reservation: TokenReservation) -> UsageEstimate:
    return UsageEstimate(
        reservation.estimated_input_tokens,
        min(reservation.streamed_tokens, reservation.output_tokens),
    )


def _record_lost_call(
    reservation: TokenReservation, cause: LostCall.Cause, input_tokens: int, output_tokens: int
) -> None:
    cost: Decimal = input_tokens * reservation.input_rate + output_tokens * reservation.output_rate
    LostCall.objects.create(
        organization_id=reservation.organization_id,
        run_id=reservation.run_id,
        call_path=reservation.call_path,
        model=reservation.model,
        cause=cause,
        input_tokens=input_tokens,
        output_tokens=output_tokens,
        cost=cost / MILLION,
    )

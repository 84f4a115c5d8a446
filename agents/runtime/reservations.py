"""Reserves tokens for a model call, waiting while other reservations use the remaining tokens."""

import threading
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from agents.models import Fault
from agents.runtime.budgets import (
    TokenBudget,
    build_own_budget,
    get_tightest_budget,
    lock_tree_budgets,
)
from agents.runtime.context import Context
from agents.runtime.exceptions import RunTerminatedError, build_failure_error, build_halt_error
from agents.runtime.handlers import Operation
from billing.models import Account, LanguageModel, TokenReservation
from billing.reservations import (
    CallSize,
    ReservationRequest,
    TokenCeiling,
    TokenLimitExceededError,
    TokensReservedError,
    Usage,
    acquire_reservation,
    build_quotaless_reservation,
    is_within_reservation,
)
from inference import Aborted

POLL_RANGE_SECONDS = (0.02, 0.5)


@dataclass(frozen=True)
class TokenLimit:
    ceiling: TokenCeiling
    description: str


type Reservation = tuple[TokenReservation, TokenLimit | None]
"""A token reservation, and the limit that lowered its output cap, if any."""


class TokenReserver:
    """Keeps an attempt's open reservations within the ceilings of its run and its ancestors.

    A call that waits for another run's reservation polls, as that run may be on another worker.
    """

    def __init__(self, context: Context, model: LanguageModel) -> None:
        self._context, self._fence, self._model = context, context.fence, model
        self._validated_account: Account | None = None
        self._reserved_tokens: dict[str, int] = {}
        self._tokens_released = threading.Condition()

    async def reserve_tokens(self, size: CallSize, call_path: str) -> Reservation:
        delay, max_delay = POLL_RANGE_SECONDS
        while True:
            try:
                reservation = self._create_reservation(size, call_path)
            except TokensReservedError:
                await Operation(partial(self._wait_for_release, delay))
                delay = min(delay * 2, max_delay)
            else:
                self._reserved_tokens[call_path] = reservation[0].tokens
                self._wake_one_waiter()  # The released tokens may suffice for another call.
                return reservation

    def release_tokens(self, reservation: TokenReservation) -> None:
        """Stop counting `reservation`. It must be settled before another step continues."""
        del self._reserved_tokens[reservation.call_path]
        self._wake_one_waiter()

    def update_billable_limit(self, reservation: TokenReservation, usage: Usage | None) -> None:
        """If `usage` exceeds the released `reservation`, recompute the tokens available to it.

        Call this in the transaction that settles `reservation`.
        """
        if usage and not is_within_reservation(reservation, usage):
            budget = get_tightest_budget(self._lock_budgets(reservation.id))
            reservation.remaining_run_tokens = budget.unreserved_tokens

    def _create_reservation(self, size: CallSize, call_path: str) -> Reservation:
        context, fence = self._context, self._fence
        # The account snapshot may be stale, so only the transaction below may reject the call.
        with suppress(RunTerminatedError, TokenLimitExceededError):
            budgets = [self._build_own_budget()]
            request = self._build_request(size, call_path, budgets)
            if fence.account.quota is None and not context.run.is_in_tree:
                reservation, ceiling, writes = build_quotaless_reservation(fence.account, request)
                if fence.write_if_unchanged(*writes):
                    return reservation, self._build_limit(ceiling, budgets) if ceiling else None
        try:
            with fence.begin_work():
                budgets = self._lock_budgets()
                request = self._build_request(size, call_path, budgets)
                reservation, ceiling = acquire_reservation(fence.account, request)
        except TokenLimitExceededError as error:
            reason = (
                f"The next model call could take {size.max_input_tokens:,} input tokens, which "
                f"leaves too few under {self._build_limit(error.ceiling, budgets).description}."
            )
            raise build_halt_error(error.ceiling, reason) from None
        return reservation, self._build_limit(ceiling, budgets) if ceiling else None

    def _build_own_budget(self) -> TokenBudget:
        return build_own_budget(self._context, sum(self._reserved_tokens.values()))

    def _lock_budgets(self, excluded_reservation_id: int = 0) -> list[TokenBudget]:
        if self._context.run.is_in_tree:
            return lock_tree_budgets(self._context, excluded_reservation_id)
        return [self._build_own_budget()]

    def _build_request(
        self, size: CallSize, call_path: str, budgets: list[TokenBudget]
    ) -> ReservationRequest:
        run, account = self._context.run, self._fence.account
        self._context.enforce_ceiling("max_iterations", run.iterations + len(self._reserved_tokens))
        if account is not self._validated_account:
            if not account.plan.is_model_allowed(self._model):
                reason = f"The plan does not include {self._model}. Choose another model."
                raise build_failure_error(Fault.AGENT, "model_not_in_plan", reason)
            self._validated_account = account
        available_tokens = get_tightest_budget(budgets).unreserved_tokens
        # Most of a reservation is usually released, so wait for that before lowering the cap.
        if available_tokens < min(
            size.max_input_tokens + size.max_output_tokens,
            *(budget.remaining_tokens for budget in budgets),
        ):
            raise TokensReservedError
        return ReservationRequest(
            run.id, self._model, size, available_tokens, call_path, run.ancestor_ids
        )

    def _build_limit(self, ceiling: TokenCeiling, budgets: list[TokenBudget]) -> TokenLimit:
        if ceiling == TokenCeiling.RUN:
            return TokenLimit(ceiling, get_tightest_budget(budgets).description)
        return TokenLimit(ceiling, self._context.describe_ceiling(ceiling))

    def _wait_for_release(self, timeout: float) -> None:
        with self._tokens_released:
            self._tokens_released.wait(timeout)
        if self._context.abort.is_set():
            raise Aborted

    def _wake_one_waiter(self) -> None:
        with self._tokens_released:
            self._tokens_released.notify()

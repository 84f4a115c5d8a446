"""Commits the outcome of each step."""

from collections.abc import Callable
from functools import partial

from agents.models import Step
from agents.runs.finalization import finalize_run
from agents.runs.waits import suspend_run
from agents.runtime.context import Context
from agents.runtime.exceptions import AttemptClosedError
from agents.runtime.handlers import Completed, Outcome, Suspended, Terminated, Transaction
from billing.charges import PendingCharge, lock_monthly_total
from billing.models import MonthlyTotal
from billing.notices import build_notices, create_threshold_notices
from common.db.statements import Write

WAIT_STARTED_RESULT = {"waiting": True}


class Committer:
    """`is_idle` returns whether the driver has no other step in progress or ready to start."""

    def __init__(self, context: Context, is_idle: Callable[[], bool]) -> None:
        self._context, self._journal = context, context.journal
        self._is_idle = is_idle
        self._has_closed_attempt = False
        self._recorded_thresholds: list[object] = []

    def commit_step(self, step: Step, outcome: Outcome | Transaction) -> Outcome:
        """Commit `outcome` with the preceding file changes, and send a result to the program.

        Raise AttemptClosedError if the commit suspended or finalized the run.
        """
        context = self._context
        step.position = self._journal.length
        step.checkpoint = step.checkpoint or context.save_files()
        if isinstance(outcome, Completed) and outcome.is_instant:
            # The program can have no durable effect before its next turn, which is read later.
            context.send_result(step, outcome.result)
            self._journal.append_if_allowed(step)
        elif isinstance(outcome, Completed):
            self._journal.commit_result(step, partial(self._write_outcome, step, outcome))
        else:
            outcome = self._commit_in_transaction(step, outcome)
        context.unsaved_checkpoint = None
        if self._has_closed_attempt:
            raise AttemptClosedError
        if isinstance(outcome, Completed) and not outcome.is_instant:
            if outcome.settlement:
                context.conversations.record_turn(step)
                self._record_spend_notices(outcome.settlement.total)
            context.send_result(step, outcome.result)
        return outcome

    def suspend_attempt(self) -> None:
        """Suspend the run and raise AttemptClosedError, unless a wait has just been resolved."""
        with self._context.fence.begin_work():
            self._suspend_unless_resolved()
        if self._has_closed_attempt:
            raise AttemptClosedError

    def _commit_in_transaction(
        self, step: Step, pending: Suspended | Terminated | Transaction
    ) -> Outcome:
        fence, outcomes = self._context.fence, []
        has_finished_work = isinstance(pending, Terminated) or (
            isinstance(pending, Transaction) and pending.has_finished_work
        )

        open_transaction = fence.commit_work if has_finished_work else fence.begin_work
        if isinstance(pending, Transaction) and pending.needs_admission_lock:
            open_transaction = fence.begin_admission

        def decide_and_write() -> None:
            with open_transaction():
                outcomes.append(pending.decide() if isinstance(pending, Transaction) else pending)
                self._write_outcome(step, outcomes[-1])

        if has_finished_work:
            self._journal.commit_result(step, decide_and_write)
        else:
            decide_and_write()
        return outcomes[-1]

    def _write_outcome(self, step: Step, outcome: Outcome) -> None:
        context = self._context
        match outcome:
            case Completed():
                step.result = outcome.result
                context.run.tool_calls += outcome.tool_calls
                self._append_step(step, outcome.settlement, *outcome.writes)
            case Suspended():
                self._start_wait(step, outcome)
            case Terminated():
                step.call, step.result = None, outcome.result
                self._append_step(step, outcome.settlement)
                if self._is_idle():
                    finalize_run(context.lock_run_for_closing(), outcome.terminal_state)
                    self._has_closed_attempt = True

    def _append_step(self, step: Step, settlement: PendingCharge | None, *writes: Write) -> None:
        if settlement:
            self._journal.add_charge(step, settlement.charge)
            self._context.run.iterations += 1
            writes = (*settlement.writes, *writes)
        self._journal.append(step, *writes)

    def _start_wait(self, step: Step, outcome: Suspended) -> None:
        if entry := outcome.entry:
            entry.position, entry.checkpoint = step.position, step.checkpoint
            self._journal.append(entry)
        elif step.checkpoint:
            # A wait is journaled when it ends, but each checkpoint depends on the previous one.
            step.call, step.result = None, WAIT_STARTED_RESULT
            self._journal.append(step)
        self._context.waits.add_call(step.call_path, outcome.create_wait())
        if self._is_idle() and not self._context.should_keep_container():
            self._suspend_unless_resolved()

    def _suspend_unless_resolved(self) -> None:
        """The run's lock excludes whatever resolves a wait, so no wake-up can be lost."""
        blocked_calls = self._context.waits
        if not blocked_calls.list_resolved_ids():
            suspend_run(self._context.lock_run_for_closing(), blocked_calls.waits)
            self._has_closed_attempt = True

    def _record_spend_notices(self, total: MonthlyTotal) -> None:
        """Create the spend notices that `total` triggers, unless this attempt already created them.

        If this write is lost, or the account has changed, the attempt's final charge creates them.
        """
        fence = self._context.fence
        thresholds: list[object] = [
            (notice.month, notice.limit, notice.limit_value, notice.percent)
            for notice in build_notices(fence.account, total)
        ]
        if thresholds != self._recorded_thresholds:
            with fence.commit_work():
                # Reload the total, or an 80% notice could follow another run's 100% notice.
                create_threshold_notices(lock_monthly_total(total.organization_id, total.month))
            self._recorded_thresholds = thresholds

"""Executes one attempt, from claim to close."""

import logging
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from django.db import Error as DatabaseError
from django.db import transaction

from agents.models import AttemptOutcome, Decision, Fault, Outcome, Run, Status
from agents.runs.attempts import Claim, recover_run, requeue_run
from agents.runs.finalization import TerminalState, finalize_run
from agents.runs.heartbeats import record_sandbox_start
from agents.runs.interrupted_steps import complete_interrupted_step
from agents.runs.transitions import lock_run, read_input
from agents.runtime.activity import Activity
from agents.runtime.blocked_calls import BlockedCalls
from agents.runtime.context import Context
from agents.runtime.driver import Driver
from agents.runtime.exceptions import (
    AttemptClosedError,
    AttemptStoppedError,
    DivergenceError,
    RunTerminatedError,
    WorkerShutdownError,
)
from agents.runtime.fence import Fence
from agents.runtime.journal import Journal
from agents.runtime.playback import replay_recorded_steps
from agents.runtime.profiles import build_profile
from agents.runtime.replay import PROGRAM_ERROR, verify_replay
from agents.runtime.run_log import RunLog
from common.db.pooling import release_connection
from common.secrets import DecryptionError
from common.storage.blobs import BlobStore
from common.text import make_printable
from inference import Abort, Aborted
from sandbox import (
    Crashed,
    EngineError,
    Finished,
    Pool,
    ProgramExitedError,
    Sandbox,
    SandboxLostError,
    SandboxViolationError,
    Workspace,
)

log = logging.getLogger(__name__)


class Execution:
    """`execute_attempt` runs in the attempt's thread. Any thread may call `stop`."""

    def __init__(self, claim: Claim, pool: Pool, draining: threading.Event) -> None:
        self.attempt = claim.attempt
        self.deadline: float | None = None
        self.engine_failed = False
        self.run_log: RunLog | None = None
        self._run = claim.run
        self._pool = pool
        self._draining = draining
        self._fence = Fence(claim.run, claim.fencing_token)
        self._abort = Abort()
        self._sandbox: Sandbox | None = None
        self._driver: Driver | None = None
        self._stop_reason: AttemptStoppedError | None = None
        self._context: Context | None = None

    @property
    def activities(self) -> list[Activity]:
        return self._driver.activities if self._driver else []

    def stop(self, reason: AttemptStoppedError) -> None:
        """Abort the network calls and destroy the sandbox. Only the first `reason` is kept."""
        self._stop_reason = self._stop_reason or reason
        self._abort.set()
        if isinstance(reason, AttemptClosedError | WorkerShutdownError):
            self._fence.stop_retries()
        if self._sandbox:
            self._sandbox.destroy()

    def stop_on_timeout(self) -> None:
        seconds = self._run.version.time_limit_seconds
        reason = f"The run exceeded its execution timeout of {seconds:,} s."
        self.stop(RunTerminatedError(TerminalState(Status.TIMED_OUT, "time_limit", reason)))

    def execute_attempt(self) -> None:
        try:
            self._run_and_close()
        except DatabaseError as error:
            error_type = type(error).__name__
            log.warning(
                "Run %s is left for the sweep: Postgres failed (%s).", self._run.id, error_type
            )
        finally:
            self.stop(AttemptClosedError())
            release_connection()

    def _run_and_close(self) -> None:
        try:
            try:
                self._run_program()
            except Exception as error:
                was_interrupted = isinstance(error, Aborted | SandboxLostError)
                self._close_on_error(
                    self._stop_reason if was_interrupted and self._stop_reason else error
                )
        except AttemptClosedError:
            self._save_late_output()

    def _run_program(self) -> None:
        run = self._run
        profile = build_profile(run)
        source, program_context, original_run = self._load_program()
        release_connection()
        self._sandbox = self._pool.acquire(profile)
        if self._stop_reason:
            raise self._stop_reason
        self.run_log = RunLog(run, self._sandbox)
        record_sandbox_start(self.attempt, profile.image)
        release_connection()
        remaining_seconds = run.version.time_limit_seconds - run.active_duration.total_seconds()
        self.deadline = time.monotonic() + remaining_seconds

        workspace = Workspace(BlobStore(run.organization_id, run.id))
        journal = Journal(run, self._fence)
        context = self._context = Context(
            run,
            self._fence,
            journal,
            self.run_log,
            self._sandbox,
            workspace,
            self._abort,
            self.deadline,
            BlockedCalls(run),
        )
        self._sandbox.start(source, program_context, workspace, self.run_log.append)
        self._fence.check_policy()
        replay_recorded_steps(context)
        if original_run:
            self._finalize_run(verify_replay(context, original_run))
        else:
            self._driver = Driver(context, self._draining)
            self._finalize_with_outcome(self._driver.execute_new_steps())

    def _load_program(self) -> tuple[str, dict[str, Any], Run | None]:
        run = self._run
        decisions = Decision.objects.filter(run=run.origin_id or run.id).order_by(
            "created_at", "id"
        )
        triggers = [
            decision.describe_trigger()
            for decision in decisions.exclude(outcome=Outcome.SUPPRESSED)
        ]
        program_context = {
            "input": read_input(run),
            "triggers": triggers,
            "prompt": run.version.prompt,
        }
        source = run.program.source if run.program else run.version.code
        original_run = run.replay_of
        return source, program_context, original_run

    def _finalize_with_outcome(self, outcome: Finished | Crashed) -> None:
        assert self._sandbox
        checkpoint = self._sandbox.save_files()
        if isinstance(outcome, Finished):
            self._finalize_run(
                TerminalState(Status.SUCCEEDED), result=outcome.result, checkpoint=checkpoint
            )
        else:
            terminal_state = TerminalState.from_failure(Fault.AGENT, PROGRAM_ERROR, outcome.error)
            self._finalize_run(
                terminal_state, traceback=make_printable(outcome.traceback), checkpoint=checkpoint
            )

    def _close_on_error(self, error: Exception) -> None:
        match error:
            case AttemptClosedError():
                raise error
            case WorkerShutdownError():
                self._close_attempt(requeue_run)
            case DivergenceError():
                assert self.run_log
                self.run_log.keep_diverged_output()
                self._finalize_run(error.terminal_state, diverged_at=error.position)
            case RunTerminatedError():
                self._finalize_run(error.terminal_state, checkpoint=self._save_final_checkpoint())
            case SandboxViolationError():
                terminal_state = TerminalState.from_failure(
                    Fault.AGENT, "sandbox_limit", str(error)
                )
                can_save = isinstance(error, ProgramExitedError) and self._driver
                self._finalize_run(
                    terminal_state, checkpoint=self._save_final_checkpoint() if can_save else None
                )
            case DecryptionError():
                terminal_state = TerminalState.from_failure(
                    Fault.PLATFORM, "encryption_key", str(error)
                )
                self._finalize_run(terminal_state, checkpoint=self._save_final_checkpoint())
            case SandboxLostError():
                self._recover_run("The container exited unexpectedly.")
            case EngineError():
                self.engine_failed = True
                log.warning("Run %s got no sandbox: %s", self._run.id, error)
                profile = self._run.version.sandbox_profile
                remedy = f"check the profile {profile}" if profile else "run `corral doctor`"
                image = build_profile(self._run).image
                self._recover_run(f"No sandbox could be started from {image}. Staff can {remedy}.")
            case _:
                log.error("Run %s raised an unexpected error.", self._run.id, exc_info=error)
                self._recover_run(f"The worker logged an unexpected {type(error).__name__}.")

    def _save_final_checkpoint(self) -> bytes | None:
        """Return a checkpoint of the writes since the last step, if the guest can still send it."""
        with suppress(SandboxLostError, SandboxViolationError):
            return self._context.save_files() if self._context else None
        return None

    def _finalize_run(self, terminal_state: TerminalState, **output: Any) -> None:
        self._close_attempt(partial(finalize_run, terminal_state=terminal_state, **output))
        log.info("Run %s ended as %s.", self._run.id, terminal_state.status)

    def _recover_run(self, error_message: str) -> None:
        self._close_attempt(
            partial(recover_run, outcome=AttemptOutcome.CRASHED, error_message=error_message)
        )

    def _close_attempt(self, transition: Callable[[Run], None]) -> None:
        def commit_transition() -> None:
            with self._fence.close_attempt() as run:
                transition(run)
                self._save_output(run)

        self._fence.retry_operation(commit_transition)

    def _save_late_output(self) -> None:
        """Save unpublished output after an external cancel or halt has closed the attempt."""
        has_unsaved_log = self.run_log and self.run_log.get_unsaved_snapshot()
        if has_unsaved_log or any(activity.has_started for activity in self.activities):
            with transaction.atomic():
                run = lock_run(self._run.id)
                is_last_attempt = run.attempt_count == self.attempt.number
                if is_last_attempt and run.finished_at and not run.journal_removed_at:
                    self._save_output(run)

    def _save_output(self, run: Run) -> None:
        if self.run_log:
            self.run_log.save_output()
        for activity in self.activities:
            # A step can start while a cancel is committing. It has no effect, and is omitted.
            is_late = run.finished_at and activity.step.started_at > run.finished_at
            if activity.has_started and not is_late:
                complete_interrupted_step(activity.step, activity.output.render())

"""Executes a program's new steps. Only their network operations overlap.

The driver's thread is the only writer of the journal, the counters and the checkpoints.
"""

import threading
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from dataclasses import dataclass
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any

from agents.models import Step
from agents.runtime.activity import Activity
from agents.runtime.commits import Committer
from agents.runtime.context import Context
from agents.runtime.dispatch import Dispatcher
from agents.runtime.exceptions import PolicyBlockedError, RunTerminatedError, WorkerShutdownError
from agents.runtime.handlers import (
    Completed,
    HandlerCoroutine,
    Operation,
    Outcome,
    Terminated,
    Transaction,
)
from agents.runtime.playback import receive_first_new_turn
from common.db.pooling import release_connection
from inference import Aborted
from sandbox import SANDBOX_TOOLS, Crashed, Finished, SandboxViolationError, Turn
from sandbox.pending_calls import MAX_PENDING_CALLS


@dataclass(frozen=True)
class Task:
    """A step in progress."""

    step: Step
    activity: Activity
    coroutine: HandlerCoroutine


class Driver:
    def __init__(self, context: Context, draining: threading.Event) -> None:
        self._context, self._draining = context, draining
        self._dispatcher = Dispatcher(context)
        self._committer = Committer(context, self._is_idle)
        self._executor = ThreadPoolExecutor(MAX_PENDING_CALLS, "step")
        self._tasks: dict[str, Task] = {}
        self._interrupted_tasks: list[Task] = []
        self._ready_jobs: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self._workspace_paths: deque[str] = deque()
        """Calls of sandbox tools. They block this thread, so they start when nothing else can."""
        self._stop_error: Exception | None = None
        """Once set, no step starts. It is raised when the steps in progress have committed."""
        self._program_outcome: Finished | Crashed | None = None

    @property
    def activities(self) -> list[Activity]:
        """The progress of the unfinished steps. Any thread may read this."""
        return [task.activity for task in (*self._interrupted_tasks, *self._tasks.copy().values())]

    def execute_new_steps(self) -> Finished | Crashed:
        """Execute the steps after the end of the journal, and return the program's outcome."""
        context = self._context
        if not isinstance(turn := receive_first_new_turn(context), list):
            return turn
        self._accept_turn(list(context.calls.values()))
        try:
            while not self._program_outcome:
                self._run_next_job()
        finally:
            self._executor.shutdown(wait=False)
        return self._program_outcome

    def _run_next_job(self) -> None:
        context = self._context
        if context.waits.seconds_until_poll == 0:
            context.fence.retry_operation(lambda: self._enqueue_calls(context.waits.poll_waits()))
        release_connection()
        if not self._ready_jobs.empty():
            self._ready_jobs.get()()
        elif self._workspace_paths:
            self._start_step(self._workspace_paths.popleft())
        elif self._tasks:
            self._wait_for_job()()
        elif self._stop_error:
            raise self._stop_error
        elif not context.waits:
            raise SandboxViolationError("The program is blocked, but has made no call.")
        else:
            if not context.should_keep_container():
                self._committer.suspend_attempt()
            context.sleep(context.waits.seconds_until_poll or 0)

    def _wait_for_job(self) -> Callable[[], None]:
        """Return the next job, or one that does nothing if the waits must be polled first."""
        try:
            return self._ready_jobs.get(timeout=self._context.waits.seconds_until_poll)
        except Empty:
            return lambda: None

    def _is_idle(self) -> bool:
        """Return True if the step that is committing is the only one that could make progress."""
        return len(self._tasks) <= 1 and self._ready_jobs.empty() and not self._workspace_paths

    def _enqueue_calls(self, paths: Iterable[str]) -> None:
        for path in paths:
            if self._context.calls[path].name in SANDBOX_TOOLS:
                self._workspace_paths.append(path)
            else:
                self._ready_jobs.put(partial(self._start_step, path))

    def _start_step(self, path: str) -> None:
        context = self._context
        if self._draining.is_set():
            self._stop_error = self._stop_error or WorkerShutdownError()
        if not self._stop_error:
            self._stop_error = context.journal.check_capacity()
        if self._stop_error:
            return
        step = context.journal.build_step(context.calls[path])
        activity = Activity(step)
        coroutine = self._dispatcher.get_handler(step)(context, step, activity)
        task = self._tasks[path] = Task(step, activity, coroutine)
        self._resume_task(task, partial(coroutine.send, None))

    def _resume_task(self, task: Task, resume: Callable[[], Operation[Any]]) -> None:
        """Run the handler of `task` until it finishes or awaits an operation that can overlap."""
        try:
            try:
                while (operation := resume()).uses_sandbox or self._context.is_serial:
                    release_connection()
                    resume = _perform_operation(task, operation)
            except StopIteration as stop:
                self._finish_task(task, stop.value)
            else:
                self._executor.submit(copy_context().run, self._run_in_background, task, operation)
        except PolicyBlockedError:
            raise
        except (RunTerminatedError, Aborted) as error:
            # An abort overrides a pending halt, since its cause decides who pays for the call.
            self._record_stop(error)
            self._interrupted_tasks.append(self._tasks.pop(task.step.call_path))

    def _run_in_background(self, task: Task, operation: Operation[Any]) -> None:
        self._ready_jobs.put(partial(self._resume_task, task, _perform_operation(task, operation)))

    def _finish_task(self, task: Task, pending_outcome: Outcome | Transaction) -> None:
        outcome = self._committer.commit_step(task.step, pending_outcome)
        del self._tasks[task.step.call_path]
        if isinstance(outcome, Completed):
            release_connection()
            self._accept_turn(self._context.receive_turn())
        elif isinstance(outcome, Terminated):
            self._record_stop(RunTerminatedError(outcome.terminal_state))

    def _record_stop(self, error: Exception) -> None:
        """Keep the first error, unless it is a worker shutdown or `error` is an abort."""
        is_requeuing = isinstance(self._stop_error, WorkerShutdownError)
        if not self._stop_error or is_requeuing or isinstance(error, Aborted):
            self._stop_error = error

    def _accept_turn(self, turn: Turn) -> None:
        if isinstance(turn, list):
            blocked_paths = self._context.waits.restore_waits(turn, self._context.journal.length)
            self._enqueue_calls(call.path for call in turn if call.path not in blocked_paths)
        else:
            self._program_outcome = turn


def _perform_operation(task: Task, operation: Operation[Any]) -> Callable[[], Operation[Any]]:
    """Call the function of `operation`. Return a callable that resumes `task` with its outcome."""
    try:
        return partial(task.coroutine.send, operation.function())
    except Exception as error:
        return partial(task.coroutine.throw, error)
    finally:
        release_connection()

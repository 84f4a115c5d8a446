"""Schedules the branches of `run.map`, so that a program's behavior depends only on its journal.

Each branch is a thread. The program exchanges messages with the worker in turns: once every branch
is blocked, it sends its new calls and receives the result of one pending call. Delivering results
in their recorded order therefore reproduces the program's state and its file writes.
"""

import sys
import threading
import time
import traceback
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from . import wire
from .supervisor_client import SupervisorClient, encode_call

HEAD_START_SECONDS = 0.01
"""The time that a new branch runs before the next one starts, so that they start in item order."""
LOCK_CHECK_SECONDS = 0.05
MAX_IDLE_CPU_SECONDS = 0.002
POOL_MODULES = ("concurrent.futures", "multiprocessing.pool")
INTERRUPTED_MESSAGE = (
    "A signal handler interrupted an earlier step, so no more steps can be taken. "
    "To limit a command's time, pass timeout_seconds."
)


class Branch:
    """A sequence of calls: either `main`, or one item of a map."""

    def __init__(self, path: wire.CallPath) -> None:
        self.path = path
        self.call_count = 0

    @property
    def next_path(self) -> wire.CallPath:
        return (*self.path, self.call_count)


class Waiter:
    """Blocks the thread that created it until the scheduler supplies a value."""

    def __init__(self) -> None:
        self.thread = threading.current_thread()
        self.value: Any = None
        self.is_ready = threading.Event()


class Map:
    def __init__(
        self, path: wire.CallPath, function: Callable[[Any], Any], items: list[Any], limit: int
    ) -> None:
        self.path, self.function, self.limit = path, function, limit
        self.unstarted_items = deque(enumerate(items))
        self.active_count = 0
        self.results: list[Any] = [None] * len(items)
        self.errors: dict[int, BaseException] = {}
        self.waiter = Waiter()

    @property
    def startable_count(self) -> int:
        return 0 if self.errors else min(len(self.unstarted_items), self.limit - self.active_count)


class Scheduler:
    """Routes the calls of all threads. The caller of the outermost map runs the scheduling loop."""

    def __init__(self, client: SupervisorClient) -> None:
        self._client = client
        # Reentrant, so that a signal handler cannot deadlock.
        self._condition = threading.Condition(threading.RLock())
        self._main_branch = Branch(())
        self._branches: dict[threading.Thread, Branch] = {}
        self._running_threads: set[threading.Thread] = set()
        self._maps: dict[wire.CallPath, Map] = {}
        self._unsent_calls: dict[wire.CallPath, bytes] = {}
        self._pending_calls: dict[str, Waiter] = {}
        self._channel_owner: threading.Thread | None = None
        self._refusal = ""

    def get_next_path(self) -> wire.CallPath:
        return self._get_branch().next_path

    def make_call(self, kind: str, name: str, request: wire.Message) -> wire.Message:
        with self._lock_for_call():
            branch = self._get_branch()
            path = branch.next_path
            payload = encode_call(path, kind, name, request, is_last=not self._channel_owner)
            branch.call_count += 1
            if not self._channel_owner:
                with self._own_channel():
                    return self._client.exchange_turn([payload])[1]
            self._unsent_calls[path] = payload
            waiter = self._pending_calls[wire.format_path(path)] = Waiter()
            self._mark_blocked()
        waiter.is_ready.wait()
        result: wire.Message = waiter.value
        return result

    def map(self, function: Callable[[Any], Any], items: list[Any], concurrency: int) -> list[Any]:
        with self._lock_for_call():
            branch = self._get_branch()
            if len(branch.path) >= 2 * wire.MAX_MAP_DEPTH:
                raise ValueError(f"run.map cannot be nested more than {wire.MAX_MAP_DEPTH} deep.")
            limit = min(concurrency, wire.MAX_ACTIVE_BRANCHES)
            new_map = Map(branch.next_path, function, items, limit)
            self._maps[new_map.path] = new_map
            branch.call_count += 1
            if self._channel_owner:
                self._mark_blocked()
            else:
                with self._own_channel():
                    self._run_until_maps_finish()
        new_map.waiter.is_ready.wait()
        if new_map.errors:
            raise new_map.errors[min(new_map.errors)]
        return new_map.results

    def close(self) -> None:
        """Wait for the call that another thread is making, and refuse later calls."""
        with self._condition:
            self._condition.wait_for(lambda: not self._channel_owner)
            self._refusal = "A thread cannot take steps after main has returned."

    def _get_branch(self) -> Branch:
        """Return the current thread's branch. The program's own threads share that of `main`."""
        return self._branches.get(threading.current_thread(), self._main_branch)

    @contextmanager
    def _lock_for_call(self) -> Iterator[None]:
        if not self._client.is_own_process:
            raise RuntimeError("A child process cannot take steps. Use run.map instead.")
        with self._condition:
            if self._channel_owner is threading.current_thread():
                raise RuntimeError(INTERRUPTED_MESSAGE)
            if self._refusal:
                raise RuntimeError(self._refusal)
            yield

    @contextmanager
    def _own_channel(self) -> Iterator[None]:
        self._channel_owner = threading.current_thread()
        try:
            yield
        except BaseException:
            # Otherwise the next call would receive the result of the interrupted call.
            self._refusal = INTERRUPTED_MESSAGE
            raise
        finally:
            self._channel_owner = None
            self._condition.notify_all()

    def _run_until_maps_finish(self) -> None:
        while self._maps or self._pending_calls:
            self._wait_until_idle()
            if not self._advance_maps() and self._pending_calls:
                payloads = [self._unsent_calls.pop(path) for path in sorted(self._unsent_calls)]
                path, result = self._client.exchange_turn([*payloads, wire.END_OF_TURN])
                self._wake_waiter(self._pending_calls.pop(path), result)

    def _wait_until_idle(self) -> None:
        """Wait until each branch is blocked in a step, in a map or on a lock.

        The lock's holder may be a branch that needs the result of a step before it can release it.
        """
        while self._running_threads:
            cpu_time = time.process_time()
            if self._condition.wait_for(lambda: not self._running_threads, LOCK_CHECK_SECONDS):
                return
            is_cpu_idle = time.process_time() - cpu_time < MAX_IDLE_CPU_SECONDS
            if (
                is_cpu_idle
                and not self._has_delegated_work()
                and all(map(_is_waiting_for_lock, self._running_threads))
            ):
                return

    def _has_delegated_work(self) -> bool:
        """Return True if a branch awaits a thread or pool that can progress without a result.

        Such a branch waits for a lock too, but timing would decide the turn of its next call.
        """
        if any(waiter.thread not in self._branches for waiter in self._pending_calls.values()):
            return False
        other_threads = {*threading.enumerate()} - {*self._branches, threading.current_thread()}
        has_active_thread = not all(map(_is_waiting_for_lock, other_threads))
        return has_active_thread and any(map(_is_awaiting_task, self._running_threads))

    def _advance_maps(self) -> bool:
        """Finish one map, or start branches of one. Return False if neither is possible."""
        nested_count = sum(each.waiter.thread in self._branches for each in self._maps.values())
        capacity = wire.MAX_ACTIVE_BRANCHES - (len(self._branches) - nested_count)
        for path in sorted(self._maps):
            current_map = self._maps[path]
            if not current_map.active_count and not current_map.startable_count:
                self._wake_waiter(self._maps.pop(path).waiter)
                return True
            if (start_count := min(current_map.startable_count, capacity)) > 0:
                for _ in range(start_count):
                    self._start_branch(current_map, *current_map.unstarted_items.popleft())
                return True
        return False

    def _start_branch(self, parent: Map, index: int, item: Any) -> None:
        thread = threading.Thread(target=self._run_branch, args=(parent, index, item), daemon=True)
        self._branches[thread] = Branch((*parent.path, index))
        self._running_threads.add(thread)
        parent.active_count += 1
        try:
            thread.start()
        except RuntimeError:
            message = "The sandbox's process limit leaves no thread for another branch of run.map."
            parent.errors[index] = RuntimeError(f"{message} Pass a lower concurrency.")
            self._end_branch(parent, thread)
        self._condition.wait_for(lambda: thread not in self._running_threads, HEAD_START_SECONDS)

    def _run_branch(self, parent: Map, index: int, item: Any) -> None:
        try:
            parent.results[index] = parent.function(item)
        except BaseException as error:
            parent.errors[index] = error
        with self._condition:
            self._end_branch(parent, threading.current_thread())

    def _end_branch(self, parent: Map, thread: threading.Thread) -> None:
        parent.active_count -= 1
        del self._branches[thread]
        self._running_threads.discard(thread)
        self._condition.notify_all()

    def _mark_blocked(self) -> None:
        self._running_threads.discard(threading.current_thread())
        self._condition.notify_all()

    def _wake_waiter(self, waiter: Waiter, value: Any = None) -> None:
        if waiter.thread in self._branches:
            self._running_threads.add(waiter.thread)
        waiter.value = value
        waiter.is_ready.set()


def _is_awaiting_task(thread: threading.Thread) -> bool:
    """Return True if `thread` is in `Thread.join`, or in a method of a future or a pool."""
    top_frame = sys._current_frames().get(thread.ident or 0)  # noqa: SLF001
    return top_frame is not None and any(
        frame.f_code is threading.Thread.join.__code__
        or frame.f_globals.get("__name__", "").startswith(POOL_MODULES)
        for frame, _ in traceback.walk_stack(top_frame)
    )


def _is_waiting_for_lock(thread: threading.Thread) -> bool:
    try:
        with open(f"/proc/self/task/{thread.native_id}/wchan") as file:
            return "futex" in file.read()
    except OSError:  # gVisor has no such file, so an idle CPU must suffice.
        return True

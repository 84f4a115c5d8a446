"""Runs bursty jobs on one thread, so the control worker's other threads stay free for ticks."""

import threading
from collections.abc import Callable


class Backlog:
    """Repeats `job` while it returns True, in at most one thread per process."""

    def __init__(self, job: Callable[[], bool | None]) -> None:
        self._job = job
        self._lock = threading.Lock()
        self._is_pending = self._is_closed = False

    def drain_jobs(self) -> None:
        """Run the job until no work remains. If another thread is running it, request a rerun."""
        self._is_pending = True
        while self._is_pending and not self._is_closed and self._lock.acquire(blocking=False):
            try:
                self._is_pending = False
                if self._job():
                    self._is_pending = True
            finally:
                self._lock.release()

    def close(self) -> None:
        self._is_closed = True

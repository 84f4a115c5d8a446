"""A pool of warm sandboxes, so that a run does not wait for a container to start."""

import logging
import threading
import time
from collections import deque
from functools import partial

from sandbox.engine import Engine, generate_container_id
from sandbox.errors import EngineError
from sandbox.image import ensure_image, is_built_in_image
from sandbox.profile import Profile
from sandbox.sandbox import Sandbox

logger = logging.getLogger(__name__)

REFILL_THREAD_COUNT = 2
REFILL_DELAY_SECONDS = 0.4
"""Applies while the pool is at least half full: a refill competes for CPU with the new run."""
HEALTH_CHECK_INTERVAL_SECONDS = 5
MAX_RETRY_SECONDS = 5
CLOSE_TIMEOUT_SECONDS = 10


class Pool:
    """A thread-safe pool. It starts filling immediately, and retries while the engine is down."""

    def __init__(self, engine: Engine, owner: str, profile: Profile, size: int) -> None:
        self._engine = engine
        self._owner = owner
        self._profile = profile
        self._size = size
        self._warm: deque[Sandbox] = deque()
        self._sandboxes: dict[str, Sandbox | None] = {}  # None while starting.
        self._starting_count = 0
        self._refill_at = 0.0
        self._closed = threading.Event()
        self._condition = threading.Condition()
        self._refill_threads = [
            threading.Thread(target=self._run_refill_loop, name="sandbox-pool", daemon=True)
            for _ in range(min(size, REFILL_THREAD_COUNT))
        ]
        for thread in self._refill_threads:
            thread.start()

    @property
    def warm_count(self) -> int:
        return len(self._warm)

    def acquire(self, profile: Profile | None = None) -> Sandbox:
        """Return a sandbox, which the caller must destroy. A cold start may raise EngineError."""
        profile = profile or self._profile
        if profile == self._profile:
            while sandbox := self._pop_warm():
                if sandbox.is_responsive():
                    return sandbox
                sandbox.destroy()
        elif profile.image != self._profile.image and is_built_in_image(profile.image):
            # A worker prepares only its default image, and a run may have begun on another.
            ensure_image(profile.image, partial(logger.info, "%s"))
        return self._start_sandbox(profile)

    def list_container_ids(self) -> set[str]:
        """Return the ids of the containers that are starting, warm or in use.

        A sweep must list the engine's containers first, and call this afterward.
        """
        with self._condition:
            self._prune_destroyed()
            return set(self._sandboxes)

    def close(self) -> None:
        """Stop refilling and remove the warm sandboxes. Acquired sandboxes are not affected."""
        with self._condition:
            self._closed.set()
            self._condition.notify_all()
        for thread in self._refill_threads:
            thread.join(CLOSE_TIMEOUT_SECONDS)
        warm_sandboxes = list(iter(self._pop_warm, None))
        for sandbox in warm_sandboxes:
            sandbox.destroy()
        for sandbox in warm_sandboxes:
            sandbox.wait_removed(CLOSE_TIMEOUT_SECONDS)

    def _pop_warm(self) -> Sandbox | None:
        with self._condition:
            self._refill_at = time.monotonic() + REFILL_DELAY_SECONDS
            self._condition.notify()
            return self._warm.popleft() if self._warm else None

    def _prune_destroyed(self) -> None:
        self._sandboxes = {
            name: sandbox
            for name, sandbox in self._sandboxes.items()
            if not (sandbox and sandbox.destroyed)
        }

    def _start_sandbox(self, profile: Profile) -> Sandbox:
        name = generate_container_id()
        with self._condition:
            self._prune_destroyed()
            self._sandboxes[name] = None
        try:
            sandbox = self._engine.start_sandbox(profile, self._owner, name)
        except BaseException:
            with self._condition:
                del self._sandboxes[name]
            raise
        with self._condition:
            self._sandboxes[name] = sandbox
        return sandbox

    def _run_refill_loop(self) -> None:
        delay = 0.0
        while self._reserve_refill():
            sandbox = None
            try:
                sandbox = self._start_sandbox(self._profile)
                delay = 0
            except Exception as error:
                if not delay:
                    is_unexpected = not isinstance(error, EngineError)
                    logger.warning(
                        "The warm pool could not be refilled: %s", error, exc_info=is_unexpected
                    )
                delay = min(2 * delay + 0.25, MAX_RETRY_SECONDS)
            with self._condition:
                self._starting_count -= 1
                if sandbox:
                    self._warm.append(sandbox)
            self._closed.wait(delay)

    def _reserve_refill(self) -> bool:
        """Block until a refill is needed, and count it as starting.

        Return False if the pool closes.
        """
        with self._condition:
            while not self._closed.is_set():
                available_count, delay = (
                    len(self._warm) + self._starting_count,
                    self._refill_at - time.monotonic(),
                )
                if available_count < (self._size if delay <= 0 else self._size / 2):
                    self._starting_count += 1
                    return True
                if not self._condition.wait(delay if delay > 0 else HEALTH_CHECK_INTERVAL_SECONDS):
                    for sandbox in [
                        candidate for candidate in self._warm if candidate.is_disconnected
                    ]:
                        self._warm.remove(sandbox)
                        sandbox.destroy()
            return False

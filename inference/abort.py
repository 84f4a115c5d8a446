"""The signal that ends a model call from another thread."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager


class Abort:
    """Like `threading.Event`, but setting it also closes the calls that were given it."""

    def __init__(self) -> None:
        self._event = threading.Event()
        self._lock = threading.RLock()
        self._callbacks: list[Callable[[], None]] = []

    def set(self) -> None:
        with self._lock:
            self._event.set()
            for callback in self._callbacks:
                callback()

    def is_set(self) -> bool:
        return self._event.is_set()

    def wait(self, seconds: float | None = None) -> bool:
        """Sleep until set or until the time is up, and say whether it is set."""
        return self._event.wait(seconds)

    @contextmanager
    def calling(self, callback: Callable[[], None]) -> Iterator[None]:
        """Run `callback` if this is set during the block, and never after it."""
        with self._lock:
            self._callbacks.append(callback)
        try:
            yield
        finally:
            with self._lock:
                self._callbacks.remove(callback)

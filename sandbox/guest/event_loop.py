"""The supervisor's only thread: an epoll loop that runs whenever the supervisor waits."""

import select
import time
from collections.abc import Callable

Callback = Callable[[], None]


class EventLoop:
    """Callbacks must not block, and must not call `run_until`."""

    def __init__(self) -> None:
        self._poller = select.epoll()
        self._watchers: dict[int, Callback] = {}
        self._timers: dict[Callback, float] = {}
        self._deferred: dict[Callback, None] = {}

    def watch_descriptor(
        self, descriptor: int, callback: Callback, events: int = select.EPOLLIN
    ) -> None:
        """Call `callback` whenever `descriptor` is ready for `events`, replacing any other."""
        if descriptor in self._watchers:
            self._poller.modify(descriptor, events)
        else:
            self._poller.register(descriptor, events)
        self._watchers[descriptor] = callback

    def unwatch_descriptor(self, descriptor: int) -> None:
        if self._watchers.pop(descriptor, None):
            self._poller.unregister(descriptor)

    def call_later(self, seconds: float, callback: Callback) -> None:
        """Schedule `callback`, unless it is already scheduled."""
        self._timers.setdefault(callback, time.monotonic() + seconds)

    def cancel_timer(self, callback: Callback) -> None:
        self._timers.pop(callback, None)

    def defer_callback(self, callback: Callback) -> None:
        """Call `callback` once, just before the loop next polls."""
        self._deferred[callback] = None

    def run_until(self, condition: Callable[[], object]) -> None:
        while not condition():
            if self._deferred:
                deferred, self._deferred = self._deferred, {}
                for callback in deferred:
                    callback()
            else:
                self._poll_events()

    def _poll_events(self) -> None:
        # Only timers that were due before the poll fire. If the process was paused, the input
        # that arrived meanwhile is therefore read before any timeout.
        now = time.monotonic()
        timeout = max(min(self._timers.values()) - now, 0) if self._timers else None
        for descriptor, _ in self._poller.poll(timeout):
            if callback := self._watchers.get(descriptor):
                callback()
        for callback in [callback for callback, due in self._timers.items() if due <= now]:
            self.cancel_timer(callback)
            callback()

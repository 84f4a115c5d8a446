"""Reaps every process in the container, as PID 1 must."""

import os
import signal
from collections.abc import Callable
from contextlib import suppress

from .capture import read_pipe
from .event_loop import EventLoop


class ChildReaper:
    def __init__(self, loop: EventLoop) -> None:
        self._callbacks: dict[int, Callable[[int], None]] = {}
        self._signal_pipe, write_end = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(write_end, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        # Process 1 receives only the signals that it handles, and Python handles SIGINT.
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        loop.watch_descriptor(self._signal_pipe, self._reap_children)
        loop.defer_callback(self._reap_children)

    def watch_child(self, pid: int, on_exit: Callable[[int], None]) -> None:
        """Call `on_exit` with the exit code of `pid`, or the negated signal that killed it."""
        self._callbacks[pid] = on_exit

    def _reap_children(self) -> None:
        read_pipe(self._signal_pipe, 4096)
        with suppress(ChildProcessError):
            while (child := os.waitpid(-1, os.WNOHANG))[0]:
                if on_exit := self._callbacks.pop(child[0], None):
                    on_exit(os.waitstatus_to_exitcode(child[1]))

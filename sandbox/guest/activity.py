"""Detects, in the program's process, whether the program may have written a file.

That lets most steps skip the workspace scan. It is only an optimization: the supervisor always
scans after each tool, before each interrupt and at the end. inotify is unsuitable, since the kernel
limits it per user, across all containers.
"""

import os
import sys
import threading
from typing import Any

# The program wrote nothing; may have written; or may also have files open and keep writing.
CLEAN, DIRTY, HAS_WRITERS = range(3)

# Standard modules that can write files without raising an audit event.
UNAUDITED_MODULES = ("_dbm", "_gdbm", "_sqlite3", "_tkinter", "mmap", "multiprocessing", "readline")


class WriteMonitor:
    def __init__(self) -> None:
        self._is_dirty = False
        self._has_native_code = False
        self._initial_descriptor_count = _count_descriptors()
        sys.addaudithook(self._record_event)

    def report_writes(self) -> int:
        """Return CLEAN, DIRTY or HAS_WRITERS for the time since the last report."""
        if not self._is_dirty:
            return CLEAN
        self._is_dirty = self.has_writers()
        return HAS_WRITERS if self._is_dirty else DIRTY

    def has_writers(self) -> bool:
        """Return True if the process could write from now on without an audit event."""
        return (
            self._has_native_code
            or any(name in sys.modules for name in UNAUDITED_MODULES)
            or threading.active_count() > 1
            or _count_descriptors() != self._initial_descriptor_count
        )

    def _record_event(self, event: str, arguments: tuple[Any, ...]) -> None:
        # Python raises an event before it opens or changes a file, or starts a process.
        self._is_dirty = True
        if event == "import":
            library = arguments[1]
            self._has_native_code |= library is not None and "/lib-dynload/" not in library
        elif event.startswith("ctypes."):
            self._has_native_code = True


def _count_descriptors() -> int:
    return len(os.listdir("/proc/self/fd"))

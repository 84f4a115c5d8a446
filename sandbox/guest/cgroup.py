"""Reads the container's cgroup counters, under cgroups 2 or 1."""

import os
from contextlib import suppress

ROOT = "/sys/fs/cgroup/"
# For each limit, the violation counter's key and the candidate files that contain it.
COUNTERS = {
    "memory": (b"oom_kill", ("memory.events", "memory/memory.oom_control")),
    "processes": (b"max", ("pids.events", "pids/pids.events")),
}
PEAK_MEMORY_FILES = ("memory.peak", "memory/memory.max_usage_in_bytes")
NEAR_LIMIT_RATIO = 0.9


class LimitCounters:
    def __init__(self) -> None:
        self._files = {}
        for limit, (key, names) in COUNTERS.items():
            for name in names:
                with suppress(OSError):
                    self._files[limit] = key, os.open(ROOT + name, os.O_RDONLY)

    def read_violations(self) -> dict[str, int]:
        """Return how often each limit has been exceeded since the container started."""
        counts = {}
        for limit, (key, descriptor) in self._files.items():
            fields = os.pread(descriptor, 4096, 0).split()
            counts[limit] = int(fields[fields.index(key) + 1]) if key in fields else 0
        return counts


def has_reached_memory_limit(limit_bytes: int) -> bool:
    """Return False if peak usage is well below `limit_bytes`, which indicates a host OOM kill."""
    for name in PEAK_MEMORY_FILES:
        with suppress(OSError), open(ROOT + name, "rb") as file:
            return int(file.read()) >= limit_bytes * NEAR_LIMIT_RATIO
    return True

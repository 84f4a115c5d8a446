"""Whether the worker's host has enough free memory to start another run."""

from pathlib import Path

MEMINFO_PATH = Path("/proc/meminfo")
MIN_AVAILABLE_RATIO = 0.1


def describe_memory_shortage() -> str:
    """Return why no run should start, or an empty string if there is enough memory."""
    fields = MEMINFO_PATH.read_text().split()
    total_kb, available_kb = (
        int(fields[fields.index(name) + 1]) for name in ("MemTotal:", "MemAvailable:")
    )
    if available_kb >= total_kb * MIN_AVAILABLE_RATIO:
        return ""
    return (
        f"Its host is short of memory: less than {MIN_AVAILABLE_RATIO:.0%} of "
        f"{total_kb >> 10:,} MB is available. It takes runs again when memory is freed."
    )

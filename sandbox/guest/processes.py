"""Lists the container's processes, and the workspace files that they have open."""

import os
import signal
import stat
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from . import disk

PROCESS_ERRORS = (FileNotFoundError, ProcessLookupError, PermissionError)


class OpenFile(NamedTuple):
    inode: int
    is_stateful: bool
    """True if a process maps it or writes at an offset, and so may depend on its exact bytes."""


def list_pids() -> list[int]:
    """Return the PID of every process except the supervisor."""
    return [int(name) for name in os.listdir("/proc") if name.isdigit() and name != "1"]


def has_other_session(pids: list[int], session_id: int) -> bool:
    for pid in pids:
        with suppress(ProcessLookupError):
            if os.getsid(pid) != session_id:
                return True
    return False


def send_signal(pid: int, signal_number: int) -> None:
    with suppress(ProcessLookupError):
        os.kill(pid, signal_number)


def kill_all_except(excluded_pid: int) -> None:
    send_signal(-1, signal.SIGSTOP)  # Otherwise a fork bomb forks faster than the loop kills.
    for pid in list_pids():
        send_signal(pid, signal.SIGCONT if pid == excluded_pid else signal.SIGKILL)


def list_mapped_inodes(pids: list[int]) -> set[int] | None:
    """Return the workspace inodes with a shared mapping, or None if any maps are unreadable."""
    inodes: set[int] = set()
    for pid in pids:
        try:
            inodes.update(inode for _, inode in _read_shared_mappings(pid))
        except PermissionError:
            return None
        except PROCESS_ERRORS:
            continue
    return inodes


def list_open_files(pids: list[int]) -> dict[str, OpenFile]:
    """Return the regular files that `pids` have open or mapped, by workspace path."""
    candidates: list[tuple[str, OpenFile]] = []
    for pid in pids:
        with suppress(*PROCESS_ERRORS):
            candidates += _read_descriptors(pid)
            candidates += [(path, OpenFile(ino, True)) for path, ino in _read_shared_mappings(pid)]
    files = {}
    for path, file in sorted(candidates):  # For one path, the stateful entry sorts last.
        with suppress(OSError):
            status = os.lstat(disk.ROOT + path)
            if stat.S_ISREG(status.st_mode) and status.st_ino == file.inode:
                files[path] = file
    return files


def list_locked_paths(pid: int) -> list[str]:
    """Return the files in which `pid` has write-locked a byte range, as a transaction does."""
    with suppress(*PROCESS_ERRORS):
        return [
            path
            for path, _, lines in _read_descriptor_info(pid)
            for line in lines
            if line[0] == b"lock:" and b"WRITE" in line and line[-1] != b"EOF"
        ]
    return []


def _read_descriptors(pid: int) -> Iterator[tuple[str, OpenFile]]:
    for path, inode, lines in _read_descriptor_info(pid):
        flags = next(int(line[1], 8) for line in lines if line[0] == b"flags:")
        is_stateful = flags & os.O_ACCMODE != os.O_RDONLY and not flags & os.O_APPEND
        yield path, OpenFile(inode, is_stateful)


def _read_descriptor_info(pid: int) -> Iterator[tuple[str, int, list[list[bytes]]]]:
    """Yield each workspace descriptor's path, its inode, and the fields of its fdinfo lines."""
    for descriptor in os.listdir(f"/proc/{pid}/fd"):
        link = f"/proc/{pid}/fd/{descriptor}"
        with suppress(OSError):
            if (target := os.readlink(link)).startswith(disk.ROOT):
                with open(f"/proc/{pid}/fdinfo/{descriptor}", "rb") as file:
                    lines = [line.split() for line in file]
                yield target.removeprefix(disk.ROOT), os.stat(link).st_ino, lines


def _read_shared_mappings(pid: int) -> Iterator[tuple[str, int]]:
    """Yield the path and inode of each shared workspace mapping of `pid`.

    Read-only mappings are included, since `mprotect` can make them temporarily writable.
    """
    with open(f"/proc/{pid}/maps", "rb") as file:
        lines = os.fsdecode(file.read()).split("\n")
    for line in lines:
        if disk.ROOT in line:
            _, permissions, _, _, inode, path = line.split(maxsplit=5)
            if permissions.endswith("s") and path.startswith(disk.ROOT):
                yield path.removeprefix(disk.ROOT).replace("\\012", "\n"), int(inode)

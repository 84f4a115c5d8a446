"""Reads and deletes workspace entries, regardless of their permissions or depth."""

import hashlib
import os
import stat
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress

from . import wire

ROOT = wire.WORKSPACE + "/"
FILE_CLOCK = 5  # CLOCK_REALTIME_COARSE, the source of file timestamps.
MAX_TICK_NS = 10**9
ZEROS = bytes(wire.CHUNK_BYTES)
READ_FLAGS = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOATIME
SAVED_TYPES = (stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK)

Signature = tuple[int, ...]


class LimitExceededError(Exception):
    """A workspace limit was exceeded. The argument is "size", "entries" or "path"."""


def scan_workspace() -> dict[str, os.stat_result]:
    """Return the status of every file, directory and symlink, by relative path."""
    statuses = {}
    if os.stat(ROOT).st_mode & stat.S_IRWXU != stat.S_IRWXU:
        os.chmod(ROOT, 0o755)
    with ExitStack() as mode_restorer:
        prefixes = [""]
        while prefixes:
            prefix = prefixes.pop()
            for name, status in _list_directory(ROOT + prefix):
                path = prefix + name
                if len(path) > wire.MAX_PATH_BYTES // 4:
                    _check_path_length(path)
                kind = stat.S_IFMT(status.st_mode)
                if kind in SAVED_TYPES:
                    statuses[path] = status
                if kind == stat.S_IFDIR:
                    grant_permissions(path, status, 0o500, mode_restorer)
                    prefixes.append(path + "/")
    return statuses


def get_signature(status: os.stat_result) -> Signature:
    """Return the fields of `status` that change whenever the entry is modified."""
    if stat.S_ISDIR(status.st_mode):
        return status.st_mode, status.st_mtime_ns
    # A write through a memory map may leave the other times unchanged, but `mmap` itself updates
    # the access time, since the workspace is mounted with `strictatime`.
    atime = status.st_atime_ns if stat.S_ISREG(status.st_mode) else 0
    times = status.st_mtime_ns, status.st_ctime_ns, atime
    return status.st_mode, status.st_size, status.st_ino, *times


def read_file_clock() -> int:
    return time.clock_gettime_ns(FILE_CLOCK)


def has_stable_signature(status: os.stat_result, now_ns: int) -> bool:
    """Return False if an access at `now_ns` could leave the entry's signature unchanged."""
    # An access time in the future was set with `utime`, so the next access changes it.
    was_just_read = 0 <= status.st_atime_ns - now_ns < MAX_TICK_NS
    return stat.S_ISDIR(status.st_mode) or (status.st_ctime_ns < now_ns and not was_just_read)


def get_status(path: str) -> os.stat_result | None:
    try:
        return os.lstat(ROOT + path)
    except (FileNotFoundError, NotADirectoryError):
        return None


def add_parents(paths: Iterable[str]) -> list[str]:
    """Return the paths and all their parents, each parent before its children."""
    all_paths = set()
    for path in paths:
        while path and path not in all_paths:
            all_paths.add(path)
            path = wire.get_parent(path)
    return sorted(all_paths)


def grant_permissions(
    path: str, status: os.stat_result, permissions: int, mode_restorer: ExitStack | None = None
) -> None:
    """Add `permissions` to the mode of `path`. If given, `mode_restorer` reverts that on exit."""
    if status.st_mode & permissions != permissions:
        _set_mode(path, status.st_mode | permissions)
        if mode_restorer:
            mode_restorer.callback(_set_mode, path, status.st_mode)


@contextmanager
def open_for_reading(path: str, status: os.stat_result) -> Iterator[int]:
    """Yield a descriptor for a regular file of any mode, leaving its access time unchanged."""
    with ExitStack() as cleanup:
        grant_permissions(path, status, stat.S_IRUSR, cleanup)
        descriptor = os.open(ROOT + path, READ_FLAGS)
        cleanup.callback(os.close, descriptor)
        yield descriptor


def hash_file(path: str, status: os.stat_result) -> tuple[str, ...]:
    with open_for_reading(path, status) as descriptor:
        return tuple(digest for digest, _ in read_chunks(descriptor, status.st_size))


def read_chunks(descriptor: int, size: int) -> Iterator[tuple[str, bytes]]:
    """Yield each chunk's digest and content, stopping early if the file has shrunk."""
    for offset in range(0, size, wire.CHUNK_BYTES):
        data = os.pread(descriptor, min(wire.CHUNK_BYTES, size - offset), offset)
        if data:
            yield wire.HOLE if ZEROS.startswith(data) else hashlib.sha256(data).hexdigest(), data
        if len(data) < wire.CHUNK_BYTES:
            return


def remove_tree(root_path: str) -> None:
    pending, directories = [root_path], []
    while pending:
        path = pending.pop()
        status = get_status(path)
        if status and stat.S_ISDIR(status.st_mode):
            grant_permissions(path, status, stat.S_IRWXU)
            directories.append(path)
            pending += [f"{path}/{name}" for name in os.listdir(ROOT + path)]
        elif status:
            os.unlink(ROOT + path)
    for path in reversed(directories):
        os.rmdir(ROOT + path)


def _list_directory(directory: str) -> list[tuple[str, os.stat_result]]:
    """Return the names and statuses in `directory`, tolerating concurrent modification."""
    try:
        descriptor = os.open(directory, os.O_RDONLY | os.O_DIRECTORY)
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return []
    listing = []
    try:
        for name in os.listdir(descriptor):
            try:
                listing.append((name, os.lstat(name, dir_fd=descriptor)))
            except (FileNotFoundError, PermissionError):
                continue
    finally:
        os.close(descriptor)
    return listing


def _check_path_length(path: str) -> None:
    if len(os.fsencode(path)) > wire.MAX_PATH_BYTES:
        raise LimitExceededError("path")


def _set_mode(path: str, mode: int) -> None:
    with suppress(FileNotFoundError, NotADirectoryError):
        os.chmod(ROOT + path, stat.S_IMODE(mode))

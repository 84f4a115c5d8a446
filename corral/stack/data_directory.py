"""Data directory locking, and path shortening for Unix sockets."""

import fcntl
import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from corral.stack.errors import StackError

# A Unix socket path is limited to 107 bytes, and these paths appear unquoted in URLs.
SOCKET_DIRECTORY_PATTERN = re.compile(r"[A-Za-z0-9_./-]{1,80}")


def try_lock(descriptor: int) -> bool:
    """Try to lock `descriptor` exclusively without blocking, and return whether it succeeded.

    The lock is released when every duplicate of `descriptor` is closed.
    """
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


@contextmanager
def open_directory(directory: Path) -> Iterator[int]:
    descriptor = os.open(directory, os.O_RDONLY | os.O_DIRECTORY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


@contextmanager
def lock_data_directory(directory: Path) -> Iterator[None]:
    """Create `directory` if missing, and lock it against other `corral up` processes."""
    try:
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        lock = (directory / "up.lock").open("a+")
    except OSError as error:
        raise StackError(
            f"Cannot use {directory} as the data directory: {error.strerror}. "
            "Choose another with --data-dir."
        ) from error
    with lock:
        if not try_lock(lock.fileno()):
            lock.seek(0)
            raise StackError(
                f"Corral is already running in {directory}, as process {lock.read()}. "
                "Stop it, or choose another directory with --data-dir."
            )
        lock.truncate(0)
        lock.write(str(os.getpid()))
        lock.flush()
        yield


def is_directory_locked(directory: Path) -> bool:
    """Return whether a process has locked `directory`. A killed one leaves files but no lock."""
    try:
        with (directory / "up.lock").open() as lock:
            return not try_lock(lock.fileno())
    except FileNotFoundError:
        return False


@contextmanager
def shorten_path(directory: Path) -> Iterator[Path]:
    """Yield `directory` if it is a valid socket directory, or else a temporary symlink to it."""
    if SOCKET_DIRECTORY_PATTERN.fullmatch(str(directory)):
        yield directory
        return
    # TMPDIR may also be too long. The lock prevents cleanup by systemd-tmpfiles.
    with (
        tempfile.TemporaryDirectory(prefix="corral-", dir="/tmp") as temporary_directory,
        open_directory(Path(temporary_directory)) as descriptor,
    ):
        try_lock(descriptor)
        link = Path(temporary_directory, "data")
        link.symlink_to(directory)
        yield link

"""Handles the program's open files when a step is recorded or replayed.

A resumed program writes its files again, often with different bytes: SQLite picks a new salt for
its `-wal` and `-shm` files, for example. Restoring the recorded bytes would corrupt them. So an
open file is restored only if the step itself changed it, which its checkpoint records.
"""

import os
from contextlib import suppress

from . import disk, wire
from .processes import OpenFile


class OpenFileSnapshot:
    """The open files as they were before a step."""

    def __init__(self, files: dict[str, OpenFile], digests: dict[str, tuple[str, ...]]) -> None:
        self.paths = files.keys()
        self._files = files
        self._digests = digests

    def list_changes(
        self, statuses: dict[str, os.stat_result], nodes: dict[str, wire.Node]
    ) -> wire.OpenFileChanges:
        """Return the open files that differ in `statuses` or `nodes`.

        One with no digest counts as changed.
        """
        changes: wire.OpenFileChanges = {}
        paths_by_inode: dict[int, str] = {}
        for path, file in self._files.items():
            if path not in nodes or statuses[path].st_ino != file.inode:
                paths_by_inode = paths_by_inode or {s.st_ino: p for p, s in statuses.items()}
                changes[path] = paths_by_inode.get(file.inode)
            elif file.is_stateful and nodes[path].chunks != self._digests.get(path):
                changes[path] = path
        return changes


def move_open_files(files: dict[str, OpenFile], changes: wire.OpenFileChanges) -> None:
    """Repeat a step's renames and unlinks, so that each descriptor refers to the same file."""
    moves = {
        old_path: new_path
        for old_path, new_path in changes.items()
        if old_path != new_path and old_path in files
    }
    # Through temporary names, since one file's new path may be another's old path.
    temporary_paths = {
        old_path: f"{disk.ROOT}.moving-{files[old_path].inode}" for old_path in moves
    }
    for old_path, temporary_path in temporary_paths.items():
        with suppress(OSError):
            os.rename(disk.ROOT + old_path, temporary_path)
    for old_path, new_path in moves.items():
        # What is left at a temporary path is not in the checkpoint, so the restore removes it.
        with suppress(OSError):
            if new_path:
                os.makedirs(disk.ROOT + wire.get_parent(new_path), exist_ok=True)
                os.rename(temporary_paths[old_path], disk.ROOT + new_path)


def list_protected_paths(files: dict[str, OpenFile], changes: wire.OpenFileChanges) -> list[str]:
    """Return the open files that a restore must leave as the program wrote them.

    The open files of one directory are restored together or not at all, since a database's files
    are consistent only with each other.
    """
    stateful_paths = [path for path, file in files.items() if file.is_stateful]
    changed_directories = {wire.get_parent(path) for path in stateful_paths if path in changes}
    return [path for path in stateful_paths if wire.get_parent(path) not in changed_directories]

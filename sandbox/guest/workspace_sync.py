"""Synchronizes the workspace with the worker's saved state, in both directions."""

import errno
import os
import stat
import time
from collections.abc import Container
from contextlib import ExitStack, suppress
from typing import NamedTuple

from . import activity, disk, processes, wire
from .channel import GuestChannel
from .open_files import OpenFileSnapshot, list_protected_paths, move_open_files
from .rebuild import rebuild_paths

BATCH_ENTRIES = 100  # So that a batch of the longest paths still fits in a frame.
LARGE_FILE_BYTES = 4 * 2**20
TICK_SECONDS = 0.01
MAX_TIME_NS = 2**63 - 1
OUT_OF_RESOURCES = (errno.EMFILE, errno.ENFILE, errno.ENOMEM)


class ScanResult(NamedTuple):
    statuses: dict[str, os.stat_result]
    changed: dict[str, os.stat_result]
    """The entries that may differ from the saved state."""
    deleted: set[str]
    link_targets: dict[str, str]
    """For each path of a hard-linked file, its primary path, or "" for that path itself."""


class WorkspaceSync:
    def __init__(self, channel: GuestChannel, program_pid: int) -> None:
        self.is_dirty = False
        """False only if nothing can have written since the last save or restore."""
        self._channel = channel
        self._program_pid = program_pid
        self._program_has_writers = self._has_background_command = False
        self._nodes: dict[str, wire.Node] = {}
        self._hard_links: dict[str, str] = {}
        self._signatures: dict[str, disk.Signature | None] = {}
        self._known_chunks = {wire.HOLE}
        self._snapshot: OpenFileSnapshot | None = None

    def record_program_writes(self, report: int) -> None:
        self.is_dirty |= report != activity.CLEAN
        self._program_has_writers = report == activity.HAS_WRITERS

    def prepare_tool(self) -> None:
        """Snapshot open files before a tool runs, to distinguish its writes from the program's."""
        self.is_dirty = True
        self._snapshot = self._snapshot or self._take_snapshot()

    def save(self, max_size: int) -> None:
        """Send the new chunks, the changed entries and the changes to open files."""
        if not self.is_dirty:
            return
        snapshot, self._snapshot = self._snapshot or self._take_snapshot(only_shared=True), None
        pids = self._list_writers()
        scan = self._scan_workspace(snapshot.paths)
        _check_limits(scan, max_size)
        self._record_signatures(scan.changed)
        entries: wire.Changes = dict.fromkeys(scan.deleted)
        with ExitStack() as mode_restorer:
            for directory in disk.add_parents(map(wire.get_parent, scan.changed)):
                if (status := disk.get_status(directory)) and stat.S_ISDIR(status.st_mode):
                    disk.grant_permissions(directory, status, 0o500, mode_restorer)
            for path, status in scan.changed.items():
                entries[path] = self._read_entry(path, status, scan.link_targets.get(path, ""))
        changes = [(path, node) for path, node in entries.items() if node != self._nodes.get(path)]
        for start in range(0, len(changes), BATCH_ENTRIES):
            batch = dict(changes[start : start + BATCH_ENTRIES])
            self._channel.send({"type": "changes", "changes": batch})
            self._channel.drain()
        self._record_nodes(entries)
        if changes and (open_files := snapshot.list_changes(scan.statuses, self._nodes)):
            self._channel.send({"type": "open_files", "changes": open_files})
        self.is_dirty = bool(pids)
        self._has_background_command = processes.has_other_session(pids, self._program_pid)

    def restore(
        self,
        changes: wire.Changes,
        open_file_changes: wire.OpenFileChanges,
        inline_chunks: dict[str, bytes],
    ) -> None:
        """Make the disk equal to the saved state plus `changes`, apart from protected files."""
        pids = self._list_writers() if self.is_dirty else []
        open_files = processes.list_open_files(pids)
        move_open_files(open_files, open_file_changes)
        paths = set(changes)
        if self.is_dirty:
            scan = self._scan_workspace()
            paths.update(scan.changed, scan.deleted)
        self._record_nodes(changes)
        # A hard-linked file can be patched in place only if all of its paths are restored.
        paths.update([self._hard_links[path] for path in paths & self._hard_links.keys()])
        paths.update([path for path, target in self._hard_links.items() if target in paths])
        protected_paths = {
            path
            for path in disk.add_parents(list_protected_paths(open_files, open_file_changes))
            if path not in self._nodes or self._nodes[path].kind != "directory"
        }
        paths_to_rebuild = [path for path in disk.add_parents(paths) if path not in protected_paths]
        statuses = rebuild_paths(paths_to_rebuild, self._nodes, inline_chunks, self._channel)
        self._record_signatures(statuses)
        self._signatures.update(dict.fromkeys(protected_paths))
        self.is_dirty, self._snapshot = bool(pids), None

    def _list_writers(self) -> list[int]:
        """Return all PIDs, or none if only the program runs and all its writes are monitored.

        Call this before the scan, since a process could write and exit between the two.
        """
        pids = processes.list_pids()
        return pids if self._program_has_writers or pids != [self._program_pid] else []

    def _take_snapshot(self, *, only_shared: bool = False) -> OpenFileSnapshot:
        """Snapshot the open files. With `only_shared`, only if a background command is running.

        Such a command does not run again on resume, and its writes are indistinguishable from the
        program's. The snapshot then has no digests, so that every open file is restored.
        """
        if only_shared and not self._has_background_command:
            return OpenFileSnapshot({}, {})
        files = processes.list_open_files(self._list_writers())
        paths = [path for path, file in files.items() if file.is_stateful]
        if self._has_background_command:
            directories = set(map(wire.get_parent, processes.list_locked_paths(self._program_pid)))
            paths = [path for path in paths if wire.get_parent(path) in directories]
        digests = {}
        for path in paths:
            with suppress(OSError):
                status = os.lstat(disk.ROOT + path)
                is_saved = self._signatures.get(path) == disk.get_signature(status)
                digests[path] = (
                    self._nodes[path].chunks if is_saved else disk.hash_file(path, status)
                )
        return OpenFileSnapshot(files, digests)

    def _scan_workspace(self, open_paths: Container[str] = ()) -> ScanResult:
        statuses = disk.scan_workspace()
        get_saved_signature, get_signature = self._signatures.get, disk.get_signature
        changed = {
            path: status
            for path, status in statuses.items()
            if get_saved_signature(path) != get_signature(status)
        }
        link_targets = self._list_link_targets(statuses, open_paths)
        for path, target in link_targets.items():
            # Renaming a directory can change a link's target, yet not the link's status.
            if path in self._nodes and self._nodes[path].target != target:
                changed[path] = statuses[path]
        return ScanResult(statuses, changed, self._nodes.keys() - statuses.keys(), link_targets)

    def _list_link_targets(
        self, statuses: dict[str, os.stat_result], open_paths: Container[str]
    ) -> dict[str, str]:
        """Map each hard-linked path to its primary path, or to "" if it is the primary.

        A restore may replace any path except the primary, so a path that is in use is preferred.
        """

        def is_in_use(path: str) -> bool:
            return path in open_paths or (path in self._nodes and path not in self._hard_links)

        links = sorted(
            (not is_in_use(path), path, status.st_ino)
            for path, status in statuses.items()
            if status.st_nlink > 1 and stat.S_ISREG(status.st_mode)
        )
        primary_paths = {inode: path for _, path, inode in reversed(links)}
        return {
            path: "" if path == primary_paths[inode] else primary_paths[inode]
            for _, path, inode in links
        }

    def _record_signatures(self, statuses: dict[str, os.stat_result]) -> None:
        """Record the signatures of `statuses`. Call this before reading the entries.

        An entry with an unreliable signature is read again at the next scan.
        """
        if not statuses:
            return
        now = disk.read_file_clock()
        large_files = (status for status in statuses.values() if status.st_size > LARGE_FILE_BYTES)
        if not all(disk.has_stable_signature(status, now) for status in large_files):
            time.sleep(TICK_SECONDS)  # Cheaper than hashing the file again at the next step.
            now = disk.read_file_clock()
        # A mapping that is made after this listing changes the file's access time.
        mapped_inodes = processes.list_mapped_inodes(self._list_writers())
        for path, status in statuses.items():
            is_mapped = mapped_inodes is None or status.st_ino in mapped_inodes
            is_reliable = disk.has_stable_signature(status, now) and not is_mapped
            self._signatures[path] = disk.get_signature(status) if is_reliable else None

    def _record_nodes(self, changes: wire.Changes) -> None:
        for path, node in changes.items():
            self._hard_links.pop(path, None)
            if node and node.kind == "file" and node.target:
                self._hard_links[path] = node.target
            if node:
                self._nodes[path] = node
                self._known_chunks.update(node.chunks)
            else:
                self._nodes.pop(path, None)
                self._signatures.pop(path, None)

    def _read_entry(self, path: str, status: os.stat_result, link_target: str) -> wire.Node | None:
        """Return None if a background process has removed the entry since the scan."""
        mode = stat.S_IMODE(status.st_mode)
        mtime = max(-MAX_TIME_NS, min(status.st_mtime_ns, MAX_TIME_NS))
        if stat.S_ISDIR(status.st_mode):
            return wire.Node("directory", mode, mtime)
        try:
            if stat.S_ISLNK(status.st_mode):
                return wire.Node("symlink", mode, mtime, target=os.readlink(disk.ROOT + path))
            with disk.open_for_reading(path, status) as descriptor:
                return wire.Node(
                    "file", mode, mtime, *self._send_chunks(descriptor, status.st_size), link_target
                )
        except OSError as error:
            if error.errno in OUT_OF_RESOURCES:
                raise
            return None

    def _send_chunks(self, descriptor: int, expected_size: int) -> tuple[int, tuple[str, ...]]:
        size, digests = 0, []
        for digest, data in disk.read_chunks(descriptor, expected_size):
            if digest not in self._known_chunks:
                self._channel.send_frame(wire.CHUNK_STREAM, data)
                self._channel.drain()
                self._known_chunks.add(digest)
            size += len(data)
            digests.append(digest)
        return size, tuple(digests)


def _check_limits(scan: ScanResult, max_size: int) -> None:
    if len(scan.statuses) > wire.MAX_ENTRIES:
        raise disk.LimitExceededError("entries")
    sizes = (status.st_size for status in scan.statuses.values() if stat.S_ISREG(status.st_mode))
    if sum(sizes) > max_size:
        raise disk.LimitExceededError("size")

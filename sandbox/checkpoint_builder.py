"""Builds a checkpoint from the file changes that a guest reports, enforcing workspace limits."""

import hashlib
from dataclasses import replace
from typing import IO, Any, BinaryIO, cast

from sandbox.checkpoint import Checkpoint, encode_checkpoint, parse_changes, parse_open_files
from sandbox.errors import CheckpointError, SandboxViolationError
from sandbox.frames import ProtocolViolationError
from sandbox.guest import wire
from sandbox.profile import Profile
from sandbox.workspace import Workspace

MAX_INLINE_BYTES = 16 * 2**10
MAX_NAME_LENGTH = 16 * 2**20
STORAGE_RATIO = 8


def build_limit_error(limit: str, profile: Profile) -> SandboxViolationError:
    limits = {
        "size": f"size limit of {profile.disk_mb} MB (sparse and linked files count in full)",
        "entries": f"limit of {wire.MAX_ENTRIES:,} files and directories",
        "path": f"limit of {wire.MAX_PATH_BYTES:,} bytes for one path",
        "names": f"limit of {MAX_NAME_LENGTH >> 20} MB for all paths together",
        "stored": f"limit of {STORAGE_RATIO * profile.disk_mb} MB stored over the whole run",
    }
    if limit not in limits:
        return ProtocolViolationError("an unknown limit")
    return SandboxViolationError(
        f"The workspace exceeded its {limits[limit]}. Put temporary files in /tmp."
    )


class CheckpointBuilder:
    """Builds one checkpoint. New chunks go to the temporary file `pack`, to bound memory use."""

    def __init__(self, workspace: Workspace, profile: Profile, pack: IO[bytes]) -> None:
        self._workspace = workspace
        self._profile = profile
        self._pack = pack
        self._pack_hash = hashlib.sha256()
        self._chunks: dict[str, int] = {}
        self._changes: wire.Changes = {}
        self._open_files: wire.OpenFileChanges = {}
        self._max_size = profile.disk_mb * 2**20
        self._received_bytes = self._received_chunks = 0
        self._change_count = self._name_length = self._chunk_count = 0

    def add_chunk(self, data: bytes) -> None:
        if not data:
            raise ProtocolViolationError("an empty chunk")
        self._received_bytes += len(data)
        self._received_chunks += 1
        self._enforce_limit("size", self._received_bytes, self._max_size)
        self._enforce_limit("entries", self._received_chunks, self._max_chunks)
        digest = hashlib.sha256(data).hexdigest()
        if digest not in self._chunks and not self._workspace.has_chunk(digest):
            self._chunks[digest] = len(data)
            self._pack.write(data)
            self._pack_hash.update(data)

    def add_changes(self, raw_changes: Any) -> None:
        try:
            changes = parse_changes(raw_changes)
        except CheckpointError as error:
            raise ProtocolViolationError(str(error)) from None
        if not changes:
            raise ProtocolViolationError("an empty list of changes")
        for path, node in changes.items():
            self._change_count += 1
            self._name_length += len(path) + len(node.target if node else "")
            self._chunk_count += len(node.chunks if node else ())
            if node != self._workspace.nodes.get(path):
                self._changes[path] = node
        # In the worst case, a step deletes one full workspace and creates another.
        self._enforce_limit("entries", self._change_count, 2 * wire.MAX_ENTRIES)
        self._enforce_limit("names", self._name_length, 2 * MAX_NAME_LENGTH)
        self._enforce_limit("size", self._chunk_count, self._max_chunks)

    def set_open_files(self, raw_changes: Any) -> None:
        try:
            self._open_files = parse_open_files(raw_changes)
        except CheckpointError as error:
            raise ProtocolViolationError(str(error)) from None

    def commit_checkpoint(self) -> bytes | None:
        """Store the pack, apply the checkpoint to the workspace, and return it serialized."""
        if not self._changes and not self._chunks:
            return None
        checkpoint = Checkpoint(self._changes, self._chunks, open_files=self._open_files)
        try:
            usage = self._workspace.predict_usage(checkpoint)
        except CheckpointError as error:
            raise ProtocolViolationError(str(error)) from None
        self._enforce_limit("size", usage.size, self._max_size)
        self._enforce_limit("entries", usage.entries, wire.MAX_ENTRIES)
        self._enforce_limit("names", usage.name_length, MAX_NAME_LENGTH)
        self._enforce_limit("stored", usage.stored, STORAGE_RATIO * self._max_size)
        checkpoint = replace(checkpoint, pack=self._store_pack())
        self._workspace.apply_decoded(checkpoint)
        return encode_checkpoint(checkpoint)

    @property
    def _max_chunks(self) -> int:
        return wire.MAX_ENTRIES + self._max_size // wire.CHUNK_BYTES

    def _store_pack(self) -> bytes | str:
        size = self._pack.tell()
        self._pack.seek(0)
        if size <= MAX_INLINE_BYTES:
            return self._pack.read()
        digest = self._pack_hash.hexdigest()
        self._workspace.store.save(digest, cast(BinaryIO, self._pack))
        return digest

    def _enforce_limit(self, limit: str, amount: int, maximum: int) -> None:
        if amount > maximum:
            raise build_limit_error(limit, self._profile)

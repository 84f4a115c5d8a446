"""The serialization of one step's workspace changes. See docs/internals/storage-formats.md.

Checkpoints are retained indefinitely: a format change requires a new VERSION, and old versions must
remain readable.
"""

import json
import re
import zlib
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal

from sandbox.errors import CheckpointError
from sandbox.guest.wire import (
    CHUNK_BYTES,
    HOLE,
    MAX_PATH_BYTES,
    Changes,
    Node,
    OpenFileChanges,
    check_nesting,
)

MAGIC = b"CRL"
VERSION = 2
MAX_BODY_BYTES = 256 * 2**20
MAX_TARGET_BYTES = 4095
DIGEST_PATTERN = re.compile(r"[0-9a-f]{64}")


@dataclass(frozen=True)
class Checkpoint:
    """Workspace changes. `chunks` maps each new chunk's digest to its size, in pack order."""

    changes: Changes
    chunks: dict[str, int] = field(default_factory=dict)
    pack: bytes | str = b""  # The inline pack, or the digest of its blob.
    open_files: OpenFileChanges | None = field(default_factory=dict)
    """None in version 1, which does not record open files."""

    def list_open_file_changes(self, step_started_at: datetime | None) -> OpenFileChanges:
        """Return `open_files` or, for version 1, the paths changed since `step_started_at`."""
        if self.open_files is not None:
            return self.open_files
        start_ns = step_started_at.timestamp() * 10**9 if step_started_at else 0
        changes = self.changes.items()
        return {path: path for path, node in changes if not node or node.mtime_ns >= start_ns}


def encode_checkpoint(checkpoint: Checkpoint) -> bytes:
    pack = checkpoint.pack
    blob, inline = (pack, b"") if isinstance(pack, str) else (None, pack)
    manifest = {
        "changes": checkpoint.changes,
        "chunks": [*checkpoint.chunks.items()],
        "blob": blob,
        "open_files": checkpoint.open_files,
    }
    body = json.dumps(manifest, separators=(",", ":")).encode() + b"\n" + inline
    return MAGIC + bytes([VERSION]) + zlib.compress(body, 1)


def decode_checkpoint(data: bytes) -> Checkpoint:
    _require_valid(data[:3] == MAGIC and len(data) > 4, "it is not a checkpoint")
    _require_valid(1 <= data[3] <= VERSION, f"it has version {data[3]}, which needs a later Corral")
    try:
        decompressor = zlib.decompressobj()
        body = decompressor.decompress(data[4:], MAX_BODY_BYTES)
        text, _, inline = body.partition(b"\n")
        check_nesting(text)
        manifest = json.loads(text.decode())
        changes, chunks, blob = manifest["changes"], dict(manifest["chunks"]), manifest["blob"]
        open_files = parse_open_files(manifest["open_files"]) if data[3] > 1 else None
    except (zlib.error, ValueError, TypeError, KeyError) as error:
        raise CheckpointError("The checkpoint is invalid: its manifest is unreadable") from error
    _require_valid(decompressor.eof and not decompressor.unused_data, "it has the wrong length")
    for digest, size in chunks.items():
        _require_valid(
            _is_digest(digest) and _is_between(size, 1, CHUNK_BYTES), "a chunk is malformed"
        )
    _require_valid(blob is None or _is_digest(blob), "its blob's name is malformed")
    _require_valid(
        len(inline) == (0 if blob else sum(chunks.values())), "its pack has the wrong size"
    )
    return Checkpoint(parse_changes(changes), chunks, blob or inline, open_files)


def describe_checkpoint(checkpoint: bytes) -> list[tuple[str, Literal["changed", "deleted"]]]:
    """Return a (path, "changed" or "deleted") pair for each path in `checkpoint`, sorted."""
    changes = decode_checkpoint(checkpoint).changes
    return [(path, "changed" if changes[path] else "deleted") for path in sorted(changes)]


def parse_changes(changes: Any) -> Changes:
    """Validate and parse `changes`, which come from a guest or from storage."""
    _require_valid(isinstance(changes, dict), "its changes are malformed")
    _require_valid(all(map(_is_path, changes)), "a path is malformed")
    return {path: None if node is None else _parse_node(node) for path, node in changes.items()}


def parse_open_files(changes: Any) -> OpenFileChanges:
    _require_valid(isinstance(changes, dict), "its open files are malformed")
    paths = [*changes, *(path for path in changes.values() if path is not None)]
    _require_valid(all(map(_is_path, paths)), "a path is malformed")
    return dict(changes)


def _is_path(path: Any) -> bool:
    return _is_valid_name(path, MAX_PATH_BYTES) and {"", ".", ".."}.isdisjoint(path.split("/"))


def _parse_node(fields: Any) -> Node:
    _require_valid(isinstance(fields, list) and len(fields) == 6, "an entry is malformed")
    kind, mode, mtime_ns, size, chunks, target = fields
    _require_valid(
        kind in ("file", "directory", "symlink")
        and _is_between(mode, 0, 0o7777)
        and _is_between(mtime_ns, -(2**63), 2**63 - 1)
        and _is_between(size, 0, 2**63 - 1 if kind == "file" else 0)
        and isinstance(chunks, list)
        and len(chunks) == -(-size // CHUNK_BYTES)
        and all(digest == HOLE or _is_digest(digest) for digest in chunks)
        and _is_target(kind, target),
        "an entry is malformed",
    )
    return Node(kind, mode, mtime_ns, size, tuple(chunks), target)


def _is_target(kind: str, target: Any) -> bool:
    if kind == "symlink":
        return _is_valid_name(target, MAX_TARGET_BYTES)
    return target == "" or (kind == "file" and _is_path(target))  # A hard link.


def _is_valid_name(text: Any, max_bytes: int) -> bool:
    """Return True if `text` is the canonical decoding of a Linux path of at most `max_bytes`."""
    if not isinstance(text, str) or "\0" in text:
        return False
    try:
        raw = text.encode(errors="surrogateescape")
    except UnicodeEncodeError:
        return False
    return 0 < len(raw) <= max_bytes and raw.decode(errors="surrogateescape") == text


def _is_digest(value: Any) -> bool:
    return isinstance(value, str) and DIGEST_PATTERN.fullmatch(value) is not None


def _is_between(value: Any, minimum: int, maximum: int) -> bool:
    return type(value) is int and minimum <= value <= maximum


def _require_valid(condition: object, error_message: str) -> None:
    if not condition:
        raise CheckpointError(f"The checkpoint is invalid: {error_message}")

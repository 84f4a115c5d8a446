"""The worker's index of a run's files, built from checkpoints without a container."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from typing import BinaryIO, NamedTuple, Protocol

from sandbox.checkpoint import Checkpoint, decode_checkpoint
from sandbox.errors import CheckpointError
from sandbox.guest.wire import CHUNK_BYTES, HOLE, Changes, Node, get_parent

MIN_CHUNK_COST = 1024  # Makes the limit on stored bytes also bound the chunk index.


class BlobStore(Protocol):
    """Stores large packs, keyed by the SHA-256 digest of their content."""

    def save(self, digest: str, content: BinaryIO) -> None: ...

    def open(self, digest: str) -> BinaryIO: ...


@dataclass(frozen=True)
class Entry:
    path: str
    kind: str
    size: int
    mode: int
    mtime_ns: int
    target: str


@dataclass(frozen=True)
class Usage:
    entries: int = 0
    size: int = 0
    name_length: int = 0
    stored: int = 0


class Location(NamedTuple):
    pack: bytes | str
    offset: int
    size: int


class Workspace:
    def __init__(self, store: BlobStore) -> None:
        self.store = store
        self.usage = Usage()
        self.nodes: dict[str, Node] = {}
        self._child_counts: Counter[str] = Counter()
        self._chunks: dict[str, Location] = {}

    def apply_checkpoint(self, checkpoint: bytes) -> None:
        """Apply a serialized checkpoint.

        An invalid one raises CheckpointError and changes nothing.
        """
        self.apply_decoded(decode_checkpoint(checkpoint))

    def list_entries(self) -> list[Entry]:
        return [
            Entry(path, node.kind, node.size, node.mode, node.mtime_ns, _get_symlink_target(node))
            for path, node in sorted(self.nodes.items())
        ]

    def read(self, path: str) -> Iterator[bytes]:
        """Return an iterator over the content of `path`.

        Raise FileNotFoundError immediately unless `path` is a regular file. Symlinks are not
        followed.
        """
        node = self.nodes.get(path)
        if not node or node.kind != "file":
            raise FileNotFoundError(f"The workspace has no file {path!r}.")
        return self._read_file(node)

    def has_chunk(self, digest: str) -> bool:
        return digest in self._chunks

    def read_chunks(self, digests: Iterable[str]) -> Iterator[bytes]:
        with ExitStack() as exit_stack:
            current_pack = None
            for digest in digests:
                pack, offset, size = self._chunks[digest]
                if isinstance(pack, bytes):
                    data = pack[offset : offset + size]
                else:
                    if pack != current_pack:
                        exit_stack.close()
                        blob, current_pack = exit_stack.enter_context(self.store.open(pack)), pack
                    blob.seek(offset)
                    data = blob.read(size)
                if hashlib.sha256(data).hexdigest() != digest:
                    raise CheckpointError(f"The stored chunk {digest} is corrupt")
                yield data

    def apply_decoded(self, checkpoint: Checkpoint) -> None:
        self.usage = self.predict_usage(checkpoint)
        self._child_counts.update(self._count_new_children(checkpoint.changes))
        offset = 0
        for digest, size in checkpoint.chunks.items():
            self._chunks[digest] = Location(checkpoint.pack, offset, size)
            offset += size
        for path, node in checkpoint.changes.items():
            if node:
                self.nodes[path] = node
            else:
                self.nodes.pop(path, None)
                self._child_counts.pop(path, None)

    def predict_usage(self, checkpoint: Checkpoint) -> Usage:
        """Validate that `checkpoint` can be applied next, and return the resulting usage totals."""
        self._check_tree(checkpoint.changes)
        entries, size, name_length = self.usage.entries, self.usage.size, self.usage.name_length
        stored = self.usage.stored + sum(
            max(chunk_size, MIN_CHUNK_COST) for chunk_size in checkpoint.chunks.values()
        )
        for path, new_node in checkpoint.changes.items():
            for sign, node in ((-1, self.nodes.get(path)), (1, new_node)):
                if node:
                    entries += sign
                    size += sign * node.size
                    name_length += sign * (len(path) + len(node.target))
            stored += _estimate_manifest_bytes(path, new_node)
            if new_node:
                self._check_chunks(new_node, checkpoint.chunks)
        return Usage(entries, size, name_length, stored)

    def _read_file(self, node: Node) -> Iterator[bytes]:
        stored = self.read_chunks(digest for digest in node.chunks if digest != HOLE)
        for digest, size in _list_chunks(node):
            yield bytes(size) if digest == HOLE else next(stored)

    def _count_new_children(self, changes: Changes) -> Counter[str]:
        counts: Counter[str] = Counter()
        for path, node in changes.items():
            counts[get_parent(path)] += (node is not None) - (path in self.nodes)
        return counts

    def _check_tree(self, changes: Changes) -> None:
        def is_directory(path: str) -> bool:
            node = changes.get(path, self.nodes.get(path))
            return not path or (node is not None and node.kind == "directory")

        added = self._count_new_children(changes)
        for path in (*changes, *added):
            if self._child_counts[path] + added[path] and not is_directory(path):
                raise CheckpointError("The checkpoint leaves an entry outside any directory")

    def _check_chunks(self, node: Node, new_chunks: dict[str, int]) -> None:
        for digest, size in _list_chunks(node):
            location = self._chunks.get(digest)
            if digest != HOLE and size != new_chunks.get(digest, location and location.size):
                raise CheckpointError("The checkpoint names a chunk that this run does not have")


def _get_symlink_target(node: Node) -> str:
    return node.target if node.kind == "symlink" else ""


def _estimate_manifest_bytes(path: str, node: Node | None) -> int:
    return 64 + len(path) + (len(node.target) + 67 * len(node.chunks) if node else 0)


def _list_chunks(node: Node) -> Iterator[tuple[str, int]]:
    for index, digest in enumerate(node.chunks):
        yield digest, min(CHUNK_BYTES, node.size - index * CHUNK_BYTES)

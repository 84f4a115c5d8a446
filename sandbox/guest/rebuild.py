"""Restores paths to their saved state, fetching only the chunks that are missing on disk."""

import os
import stat
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from . import disk, wire
from .channel import GuestChannel

BATCH_CHUNKS = 64


class Patch(NamedTuple):
    path: str
    offset: int
    digest: str


def rebuild_paths(
    paths: list[str],
    nodes: dict[str, wire.Node],
    inline_chunks: dict[str, bytes],
    channel: GuestChannel,
) -> dict[str, os.stat_result]:
    """Restore each of `paths` from `nodes`, or delete it. Parents must precede their children."""
    file_paths = [path for path in paths if path in nodes and nodes[path].kind == "file"]
    for path in paths:
        if node := nodes.get(path):
            _prepare_entry(path, node)
        elif _is_in_saved_directory(path, nodes):
            disk.remove_tree(path)
    _split_outdated_hard_links(file_paths, nodes)
    patches = [patch for path in file_paths for patch in _prepare_file(path, nodes[path])]
    # Write content after all removals, so that a renamed file never needs twice its size.
    for patch, data in _fetch_chunks(patches, inline_chunks, channel):
        with open(disk.ROOT + patch.path, "r+b") as file:
            file.seek(patch.offset)
            file.write(data)
    for path in file_paths:
        if target := nodes[path].target:
            _create_hard_link(path, target)
    statuses = {}
    for path in reversed(paths):
        if node := nodes.get(path):
            if node.kind != "symlink":
                os.chmod(disk.ROOT + path, node.mode)
            os.utime(disk.ROOT + path, ns=(node.mtime_ns, node.mtime_ns), follow_symlinks=False)
            statuses[path] = os.lstat(disk.ROOT + path)
    return statuses


def _is_in_saved_directory(path: str, nodes: dict[str, wire.Node]) -> bool:
    # Otherwise the path was removed with its parent, and may now traverse a symlink.
    parent = wire.get_parent(path)
    return not parent or (parent in nodes and nodes[parent].kind == "directory")


def _split_outdated_hard_links(paths: list[str], nodes: dict[str, wire.Node]) -> None:
    """Unlink the hard-linked files whose patching would also change an unrelated path."""
    links: dict[tuple[int, int], list[str]] = {}
    for path in paths:
        status = disk.get_status(path)
        if status and status.st_nlink > 1:
            links.setdefault((status.st_ino, status.st_nlink), []).append(path)
    for (_, link_count), linked_paths in links.items():
        targets = [nodes[path].target or path for path in linked_paths]
        for path, target in zip(linked_paths, targets, strict=True):
            if len(linked_paths) < link_count or target != targets[0]:
                os.unlink(disk.ROOT + path)


def _create_hard_link(path: str, target: str) -> None:
    """Link `path` to `target`. On failure, `path` remains a separate file with the same content."""
    with suppress(OSError):
        if not os.path.samefile(disk.ROOT + path, disk.ROOT + target):
            temporary_path = f"{disk.ROOT}.linking-{os.urandom(8).hex()}"
            os.link(disk.ROOT + target, temporary_path, follow_symlinks=False)
            os.rename(temporary_path, disk.ROOT + path)


def _prepare_entry(path: str, node: wire.Node) -> None:
    status = disk.get_status(path)
    if status and _can_reuse_entry(status, node):
        disk.grant_permissions(path, status, stat.S_IRWXU)
    else:
        disk.remove_tree(path)
        if node.kind == "directory":
            os.mkdir(disk.ROOT + path)
        elif node.kind == "symlink":
            os.symlink(node.target, disk.ROOT + path)


def _can_reuse_entry(status: os.stat_result, node: wire.Node) -> bool:
    # A file is patched in place, since the program may have it open.
    if node.kind == "file":
        return stat.S_ISREG(status.st_mode)
    return node.kind == "directory" and stat.S_ISDIR(status.st_mode)


def _prepare_file(path: str, node: wire.Node) -> list[Patch]:
    descriptor = os.open(disk.ROOT + path, os.O_RDWR | os.O_CREAT, 0o600)
    try:
        size = min(os.fstat(descriptor).st_size, node.size)
        os.ftruncate(descriptor, node.size)
        current_digests = [wire.HOLE] * len(node.chunks)
        end = min(node.size, size + -size % wire.CHUNK_BYTES)
        for index, (digest, data) in enumerate(disk.read_chunks(descriptor, end)):
            current_digests[index] = digest
            if digest != node.chunks[index] == wire.HOLE:
                os.pwrite(descriptor, bytes(len(data)), index * wire.CHUNK_BYTES)
    finally:
        os.close(descriptor)
    return [
        Patch(path, index * wire.CHUNK_BYTES, digest)
        for index, digest in enumerate(node.chunks)
        if digest not in (current_digests[index], wire.HOLE)
    ]


def _fetch_chunks(
    patches: list[Patch], inline_chunks: dict[str, bytes], channel: GuestChannel
) -> Iterator[tuple[Patch, bytes]]:
    for start in range(0, len(patches), BATCH_CHUNKS):
        batch = patches[start : start + BATCH_CHUNKS]
        if missing := [patch.digest for patch in batch if patch.digest not in inline_chunks]:
            channel.send({"type": "fetch", "digests": missing})
        for patch in batch:
            yield patch, inline_chunks.get(patch.digest) or channel.receive_chunk()

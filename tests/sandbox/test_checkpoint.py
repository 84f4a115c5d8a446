import hashlib
import json
import zlib
from contextlib import suppress
from io import BytesIO

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sandbox import (
    CheckpointError,
    Entry,
    Profile,
    SandboxViolationError,
    Workspace,
    describe_checkpoint,
)
from sandbox.checkpoint import decode_checkpoint
from sandbox.checkpoint_builder import CheckpointBuilder

deterministic_settings = settings(derandomize=True, deadline=None, database=None, max_examples=200)
HELLO_DIGEST = hashlib.sha256(b"hello").hexdigest()
DIRECTORY = ["directory", 0o755, 1, 0, [], ""]
FILE = ["file", 0o644, 2, 5, [HELLO_DIGEST], ""]
LINK = ["symlink", 0o777, 3, 0, [], "/etc"]


def encode_version_1(changes, chunks=(), blob=None, inline=b""):
    """Encode the documented version 1 format, independently of the real encoder.

    Never change this.
    """
    manifest = json.dumps({"changes": changes, "chunks": chunks, "blob": blob}).encode()
    return b"CRL\x01" + zlib.compress(manifest + b"\n" + inline)


INITIAL_CHECKPOINT = encode_version_1(
    {"d": DIRECTORY, "d/f": FILE, "l": LINK}, [[HELLO_DIGEST, 5]], inline=b"hello"
)


def build_initial_workspace():
    workspace = Workspace({})
    workspace.apply_checkpoint(INITIAL_CHECKPOINT)
    return workspace


def test_version_1_checkpoint_is_readable():
    workspace = build_initial_workspace()
    second = encode_version_1(
        {"l": None, "\udcff": ["file", 0, -4, 131_077, ["", HELLO_DIGEST], ""]}
    )
    assert workspace.list_entries()[2] == Entry("l", "symlink", 0, 0o777, 3, "/etc")
    workspace.apply_checkpoint(second)
    assert workspace.list_entries() == [
        Entry("d", "directory", 0, 0o755, 1, ""),
        Entry("d/f", "file", 5, 0o644, 2, ""),
        Entry("\udcff", "file", 131_077, 0, -4, ""),
    ]
    assert b"".join(workspace.read("\udcff")) == bytes(131_072) + b"hello"
    assert describe_checkpoint(second) == [("l", "deleted"), ("\udcff", "changed")]


def test_blob_is_read_and_corruption_is_detected(store):
    workspace = Workspace(store)
    workspace.apply_checkpoint(
        encode_version_1({"f": FILE}, [[HELLO_DIGEST, 5]], blob=HELLO_DIGEST)
    )
    store[HELLO_DIGEST] = b"hello"
    assert list(workspace.read("f")) == [b"hello"]
    store[HELLO_DIGEST] = b"jello"
    with pytest.raises(CheckpointError, match="corrupt"):
        list(workspace.read("f"))


@pytest.mark.parametrize("path", ["d", "l", "l/passwd", "missing"])
def test_reading_non_file_raises_file_not_found(path):
    with pytest.raises(FileNotFoundError):
        build_initial_workspace().read(path)


def test_newer_version_raises_checkpoint_error():
    with pytest.raises(CheckpointError, match="needs a later Corral"):
        describe_checkpoint(b"CRL\x03" + INITIAL_CHECKPOINT[4:])


@pytest.mark.parametrize(
    "changes",
    [
        *({path: FILE} for path in ("", "/x", "..", "d/../x", "d//x", "x\0", "\ud800", "x" * 4001)),
        {"\udcc3\udca9": FILE},
        {"l/passwd": FILE},
        {"missing/x": FILE},
        {"d": None},
        {"d": LINK},
        {"x": ["file", 0o644, 0, 6, [HELLO_DIGEST], ""]},
        {"x": ["file", 0o644, 0, 5, ["0" * 64], ""]},
        {"x": ["file", 0o644, 0, 2**60, [], ""]},
        {"x": ["device", 0o644, 0, 0, [], ""]},
    ],
)
def test_invalid_manifest_is_rejected_atomically(changes):
    workspace = build_initial_workspace()
    with pytest.raises(CheckpointError):
        workspace.apply_checkpoint(encode_version_1({"innocent": FILE, **changes}))
    assert workspace.list_entries() == build_initial_workspace().list_entries()


def assert_applies_atomically(workspace, checkpoint):
    entries_before = workspace.list_entries()
    try:
        workspace.apply_checkpoint(checkpoint)
    except CheckpointError:
        assert workspace.list_entries() == entries_before
    entries = workspace.list_entries()
    directories = {""} | {entry.path for entry in entries if entry.kind == "directory"}
    assert all(entry.path.rpartition("/")[0] in directories for entry in entries)
    files = [entry for entry in entries if entry.kind == "file"]
    assert all(len(b"".join(workspace.read(file.path))) == file.size for file in files)
    assert workspace.usage.entries == len(entries)
    assert workspace.usage.size == sum(file.size for file in files)


arbitrary_values = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.text(max_size=3)
    | st.just(HELLO_DIGEST),
    st.lists,
    max_leaves=3,
)
paths = st.sampled_from(["d", "d/f", "d/f/g", "l", "l/x"])
nodes = st.sampled_from([None, DIRECTORY, FILE, LINK])


@deterministic_settings
@given(st.lists(st.dictionaries(paths, nodes), max_size=6))
def test_any_change_sequence_leaves_consistent_tree(change_sets):
    workspace = build_initial_workspace()
    for changes in change_sets:
        assert_applies_atomically(workspace, encode_version_1(changes))


@deterministic_settings
@given(st.sampled_from([DIRECTORY, FILE, LINK]), st.integers(0, 8), arbitrary_values)
def test_arbitrary_field_value_keeps_workspace_consistent(node, index, value):
    fields = [*node, [], None, None]
    fields[index] = value
    changes = fields[8] or {"x": fields[:6]}
    assert_applies_atomically(build_initial_workspace(), encode_version_1(changes, *fields[6:8]))


@deterministic_settings
@given(st.integers(0, len(INITIAL_CHECKPOINT)), st.integers(0, 9), st.binary(max_size=9))
def test_corrupt_bytes_keep_workspace_consistent(start, length, patch):
    corrupted = INITIAL_CHECKPOINT[:start] + patch + INITIAL_CHECKPOINT[start + length :]
    assert_applies_atomically(Workspace({}), corrupted)


@deterministic_settings
@given(st.integers(0, 400), st.integers(0, 4), st.text('[]{}",:-.0159e/df\\\n', max_size=4))
def test_corrupt_manifest_with_valid_checksum_keeps_workspace_consistent(start, length, patch):
    manifest, newline, pack = zlib.decompress(INITIAL_CHECKPOINT[4:]).partition(b"\n")
    corrupted = manifest[:start] + patch.encode() + manifest[start + length :] + newline + pack
    assert_applies_atomically(Workspace({}), INITIAL_CHECKPOINT[:4] + zlib.compress(corrupted))


@deterministic_settings
@given(
    st.lists(st.binary(max_size=2) | st.dictionaries(paths, nodes) | arbitrary_values, max_size=4)
)
def test_guest_save_is_rejected_or_round_trips(parts):
    workspace, resumed = build_initial_workspace(), build_initial_workspace()
    builder = CheckpointBuilder(workspace, Profile("image"), BytesIO())
    checkpoint = None
    with suppress(SandboxViolationError):
        for part in parts:
            (builder.add_chunk if isinstance(part, bytes) else builder.add_changes)(part)
        checkpoint = builder.commit_checkpoint()
    if checkpoint:
        resumed.apply_checkpoint(checkpoint)
    assert (resumed.list_entries(), resumed.usage) == (workspace.list_entries(), workspace.usage)


@pytest.mark.parametrize("depth", [101, 10**6])
def test_deeply_nested_manifest_is_rejected(depth):
    manifest = b'{"changes": {}, "chunks": [], "blob": null, "open_files": {}, "extra": %b}\n'
    body = manifest % (b"[" * depth + b"]" * depth)
    with pytest.raises(CheckpointError, match="unreadable"):
        decode_checkpoint(b"CRL\x02" + zlib.compress(body))

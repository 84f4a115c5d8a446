"""Tests the worker's side of an attempt against a scripted guest that sends invalid messages."""

import hashlib
import json
import socket
import threading
from contextlib import contextmanager, suppress
from io import BytesIO

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sandbox import Network, Profile, Sandbox, SandboxLostError, SandboxViolationError, Workspace
from sandbox.channel import Channel
from sandbox.checkpoint_builder import CheckpointBuilder
from sandbox.frames import ENGINE_HEADER, STDOUT, FrameParser
from sandbox.guest import wire

OLD_CONTENT, NEW_CONTENT = b"saved before", b"saved now"


def compute_digest(content):
    return hashlib.sha256(content).hexdigest()


def build_file_node(content):
    return ["file", 0o644, 0, len(content), [compute_digest(content)], ""]


def build_call(index):
    return {"type": "call", "path": str(index), "kind": "tool", "name": "shell", "request": {}}


def encode_engine_frame(data):
    return ENGINE_HEADER.pack(STDOUT, len(data)) + data


def encode_guest_frame(message):
    if isinstance(message, tuple):
        return wire.encode_frame(*message)
    if isinstance(message, bytes):
        return wire.encode_frame(wire.CHUNK_STREAM, message)
    return wire.encode_frame(wire.MESSAGE_STREAM, json.dumps(message).encode())


def save_old_file():
    builder = CheckpointBuilder(Workspace({}), Profile(), BytesIO())
    builder.add_chunk(OLD_CONTENT)
    builder.add_changes({"old": build_file_node(OLD_CONTENT)})
    return builder.commit_checkpoint()


FETCH = {"type": "fetch", "digests": [compute_digest(OLD_CONTENT)]}
VALID_MESSAGES = [
    build_call(0),
    FETCH,
    build_call(1),
    {"type": "output", "text": "working", "length": 7},
    {"type": "log", "text": "printed", "length": 7},
    {"type": "result", "result": {}},
    NEW_CONTENT,
    {"type": "changes", "changes": {"new": build_file_node(NEW_CONTENT)}},
    {"type": "open_files", "changes": {"old": "new"}},
    {"type": "saved", "dirty": False},
    {"type": "finished", "result": 1, "dirty": False},
]


class Attempt:
    """Replays one step and executes another.

    All guest messages are written to the channel first.
    """

    def __init__(self):
        self.workspace = Workspace({})
        self.checkpoints = [save_old_file()]
        self.chunks_sent = []

    def run_with_messages(self, messages):
        with self._connect(messages) as sandbox:
            sandbox.start("", {}, self.workspace, lambda _: None)
            sandbox.restore_files(self.checkpoints[0])
            sandbox.send_result("0", {})
            sandbox.receive_turn()
            sandbox.receive_turn()
            result = sandbox.run_tool("shell", {}, lambda _: None, then_save=True)
            self.checkpoints.append(sandbox.save_files())
            sandbox.send_result("1", result)
            outcome = sandbox.receive_turn()
            self.checkpoints.append(sandbox.save_files())
            return outcome

    @contextmanager
    def _connect(self, messages):
        worker_socket, guest_socket = socket.socketpair()
        with worker_socket, guest_socket, guest_socket.makefile("rb") as guest_input:
            guest_socket.sendall(encode_engine_frame(b"".join(map(encode_guest_frame, messages))))
            guest_socket.shutdown(socket.SHUT_WR)
            channel = Channel(worker_socket, lambda: None)
            try:
                yield Sandbox(
                    "", Profile(), channel, remove=lambda: None, get_exit_error=lambda: None
                )
            finally:
                channel.shutdown()
                parser = FrameParser()
                parser.feed(encode_engine_frame(guest_input.read()))
                frames = iter(parser.pop_frame, None)
                self.chunks_sent = [data for stream, data in frames if stream == wire.CHUNK_STREAM]


def test_valid_guest_fetches_and_saves_files():
    attempt = Attempt()
    assert attempt.run_with_messages(VALID_MESSAGES).result == 1
    assert attempt.chunks_sent == [OLD_CONTENT]
    assert b"".join(attempt.workspace.read("new")) == NEW_CONTENT


@pytest.mark.parametrize("index", range(2, len(VALID_MESSAGES)))
def test_guest_cannot_fetch_more_than_restored_size(index):
    with pytest.raises(SandboxViolationError, match="more than the whole workspace"):
        Attempt().run_with_messages([*VALID_MESSAGES[:index], FETCH, *VALID_MESSAGES[index:]])


@pytest.mark.parametrize(
    ("message", "expected_error"),
    [
        (b"chunk", "not requested"),
        ({"type": "saved"}, "a message other than"),
        (build_call(0), "the call 0 out of order"),
        ({"type": "log", "text": "a", "length": 2**20}, "does not match its text"),
        (
            {"type": "fetch", "digests": [compute_digest(b"foreign")]},
            "chunk that this run does not have",
        ),
    ],
)
def test_unexpected_message_raises_violation(message, expected_error):
    with pytest.raises(SandboxViolationError, match=expected_error):
        Attempt().run_with_messages([build_call(0), message])


@pytest.mark.parametrize(
    ("frames", "has_network", "expected_error"),
    [
        ([(99, b"O")], False, "outside a command that may have one"),
        ([(99 + index, b"O") for index in range(33)], True, "more than 32 at once"),
        ([(99, b"O")] + [(99, b"D" + bytes(2**16))] * 5, True, "exceeds its window"),
    ],
    ids=["unexpected", "too many", "overflow"],
)
def test_invalid_tunnel_frames_raise_violation(frames, has_network, expected_error):
    network = Network({}, lambda tunnel: tunnel.send(bytes(2**20))) if has_network else None
    guest_end, worker_end = socket.socketpair()
    with guest_end, worker_end:
        sender = threading.Thread(
            target=guest_end.sendall,
            args=[encode_engine_frame(b"".join(map(encode_guest_frame, frames)))],
        )
        sender.start()
        channel = Channel(worker_end, lambda: None)
        sandbox = Sandbox("", Profile(), channel, remove=lambda: None, get_exit_error=lambda: None)
        with pytest.raises(SandboxViolationError, match=expected_error):
            sandbox.run_tool("shell", {}, None, network)
        sender.join()


def test_guest_cannot_reference_chunk_of_another_run():
    attempt = Attempt()
    with pytest.raises(SandboxViolationError, match="chunk that this run does not have"):
        attempt.run_with_messages([message for message in VALID_MESSAGES if message != NEW_CONTENT])
    assert [entry.path for entry in attempt.workspace.list_entries()] == ["old"]


arbitrary_values = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.text(max_size=3)
    | st.sampled_from(
        [
            compute_digest(OLD_CONTENT),
            compute_digest(NEW_CONTENT),
            "fetch",
            "limit",
            "failed",
            "exited",
            "crashed",
        ]
    ),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(max_size=3), inner),
    max_leaves=3,
)


@st.composite
def draw_mutated_message(draw):
    message = draw(st.sampled_from([*VALID_MESSAGES, FETCH, {"type": "limit", "limit": "size"}]))
    if isinstance(message, bytes):
        return draw(st.binary(max_size=3))
    return message | draw(
        st.dictionaries(st.sampled_from(list(message)), arbitrary_values, max_size=1)
    )


edits = st.tuples(
    st.integers(0, len(VALID_MESSAGES)),
    st.integers(0, 1),
    st.lists(draw_mutated_message(), max_size=2),
)


@settings(derandomize=True, deadline=None, database=None, max_examples=200)
@given(st.lists(edits, min_size=1, max_size=2))
def test_mutated_messages_keep_checkpoints_consistent(edits):
    messages, attempt = list(VALID_MESSAGES), Attempt()
    for start, length, replacement in edits:
        messages[start : start + length] = replacement

    with suppress(SandboxViolationError, SandboxLostError):
        attempt.run_with_messages(messages)

    resumed = Workspace({})
    for checkpoint in filter(None, attempt.checkpoints):
        resumed.apply_checkpoint(checkpoint)
    assert resumed.list_entries() == attempt.workspace.list_entries()
    assert set(attempt.chunks_sent) <= {OLD_CONTENT, NEW_CONTENT}
    assert sum(map(len, attempt.chunks_sent)) <= len(OLD_CONTENT)

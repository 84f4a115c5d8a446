"""The worker's handle on the container that runs one attempt."""

import base64
import logging
import threading
import time
from collections.abc import Callable, Iterable
from datetime import datetime
from itertools import chain
from tempfile import SpooledTemporaryFile
from typing import Any, NoReturn

from sandbox.boot import read_module
from sandbox.channel import Channel
from sandbox.checkpoint import Checkpoint, decode_checkpoint
from sandbox.checkpoint_builder import CheckpointBuilder, build_limit_error
from sandbox.errors import EngineError, SandboxLostError, SandboxViolationError
from sandbox.frames import ProtocolViolationError, get_field, parse_message
from sandbox.guest import wire
from sandbox.guest.excerpt import Excerpt
from sandbox.guest.rebuild import BATCH_CHUNKS
from sandbox.messages import (
    Turn,
    parse_call,
    parse_excerpt,
    parse_exit,
    parse_program_outcome,
)
from sandbox.pending_calls import PendingCalls
from sandbox.profile import Profile
from sandbox.tools import SANDBOX_TOOLS
from sandbox.tunnels import Network, TunnelMultiplexer
from sandbox.workspace import Workspace

logger = logging.getLogger(__name__)

OUTCOME_MESSAGE_TYPES = ("finished", "crashed", "exited")
PROBE_TIMEOUT_SECONDS = 2
DIAGNOSIS_TIMEOUT_SECONDS = 30
MAX_SPOOL_BYTES = 2**20
UPLOAD_CHUNK_BYTES = 2**20
EXIT_GRACE_SECONDS = 0.5
"""After its program ends, a guest exits voluntarily, which is cheaper for the engine than a kill.
"""


class Sandbox:
    """A running container. One thread uses it, and any thread may call `destroy`.

    Every method that communicates with the guest may raise SandboxLostError or
    SandboxViolationError.
    """

    _workspace: Workspace

    def __init__(
        self,
        container_id: str,
        profile: Profile,
        channel: Channel,
        *,
        remove: Callable[[], None],
        get_exit_error: Callable[[], SandboxViolationError | None],
    ) -> None:
        self.id = container_id
        self.profile = profile
        self._channel = channel
        self._remove = remove
        self._get_exit_error = get_exit_error
        self.turn_count = 0
        """The number of turns received from the program, excluding its outcome."""
        self._pending_calls = PendingCalls()
        self._message_size = 0
        self._is_dirty = self._is_save_pending = self._has_program_ended = False
        self._remaining_fetch_bytes = 0
        self._on_log: Callable[[Excerpt], None] | None = None
        self._tunnels: TunnelMultiplexer | None = None
        self._destroy_lock = threading.Lock()  # Acquired once and never released.
        self._diagnosis_done = threading.Event()
        self._removed = threading.Event()

    @property
    def destroyed(self) -> bool:
        return self._destroy_lock.locked()

    @property
    def is_disconnected(self) -> bool:
        """True if the channel of an unstarted sandbox is known to be closed. Never blocks."""
        try:
            self._channel.receive(timeout=0)
        except OSError as error:
            return not isinstance(error, TimeoutError)
        return True

    def is_responsive(self) -> bool:
        """Return True if an unstarted sandbox responds within PROBE_TIMEOUT_SECONDS."""
        try:
            self._channel.send(_encode_message_frame({"type": "probe"}))
            self._channel.receive(PROBE_TIMEOUT_SECONDS)
        except OSError:
            return False
        return True

    def start(
        self,
        source: str,
        context: dict[str, Any],
        workspace: Workspace,
        on_log: Callable[[Excerpt], None] | None = None,
    ) -> None:
        """Restore the files of `workspace`, then start the `main(run)` function of `source`.

        `on_log` receives the program's output, always before the call that follows that output.
        """
        self._workspace, self._on_log = workspace, on_log
        if workspace.nodes:
            self._send_restore_command(Checkpoint(dict(workspace.nodes)), {})
        command = {"type": "start", "source": source, "context": context}
        limits = {
            "disk_bytes": self.profile.disk_mb * 2**20,
            "memory_bytes": self.profile.memory_mb * 2**20,
        }
        self._send_frame(_encode_message_frame({**command, "limits": limits}))

    def receive_turn(self) -> Turn:
        """Wait until the program is blocked or has ended. Return its new calls or its outcome."""
        calls = []
        while True:
            message = self._receive_expected_message("call", "idle", *OUTCOME_MESSAGE_TYPES)
            if message["type"] == "exited":
                raise parse_exit(message, self.profile)
            if message["type"] in OUTCOME_MESSAGE_TYPES:
                self._has_program_ended = True
                return parse_program_outcome(message)
            if message["type"] == "call":
                calls.append(parse_call(message))
                self._pending_calls.add(calls[-1], self._message_size)
            if message["type"] == "idle" or not message.get("more"):
                self.turn_count += 1
                return calls

    def send_result(self, path: str, result: dict[str, Any]) -> None:
        """Send `result` for the call at `path`, even if the program has not made that call yet."""
        self._pending_calls.remove(path)
        self._is_dirty = False  # The guest executes no commands until the end of the next turn.
        self._send_frame(_encode_message_frame({"type": "result", "path": path, "result": result}))

    def run_tool(
        self,
        name: str,
        arguments: dict[str, Any],
        on_output: Callable[[Excerpt], None] | None = None,
        network: Network | None = None,
        *,
        then_save: bool = False,
    ) -> dict[str, Any]:
        """Run the sandbox tool `name` in the guest. A tool failure returns an "error" result.

        With `then_save`, the guest also sends its file changes, and `save_files` must be the next
        call.
        """
        if name not in SANDBOX_TOOLS:
            return {"error": f"The sandbox has no tool named {name}."}
        self._is_save_pending = then_save
        if network is None:
            return self._run_guest_tool(name, arguments, on_output)
        self._tunnels = tunnels = TunnelMultiplexer(self._channel, network.serve)
        try:
            proxy = {"source": read_module("proxy"), "variables": dict(network.environment)}
            return self._run_guest_tool(name, arguments, on_output, network=proxy)
        except SandboxViolationError:
            self.destroy()  # Otherwise a tunnel could block on a guest that stopped reading.
            raise
        finally:
            self._tunnels = None
            tunnels.close()

    def put_file(self, path: str, content: Iterable[bytes]) -> str | None:
        """Write `content`, of any size, to `path` atomically. Return an error message or None."""
        chunks = (
            block[start : start + UPLOAD_CHUNK_BYTES]
            for block in content
            for start in range(0, len(block), UPLOAD_CHUNK_BYTES)
        )
        for chunk in chain(chunks, [b""]):
            arguments = {"path": path, "base64": base64.b64encode(chunk).decode()}
            if error_message := self._run_guest_tool("put_bytes", arguments).get("error"):
                return str(error_message)
        return None

    def _run_guest_tool(
        self,
        name: str,
        arguments: dict[str, Any],
        on_output: Callable[[Excerpt], None] | None = None,
        **extra_fields: Any,
    ) -> dict[str, Any]:
        command = {"type": "perform", "name": name, "arguments": arguments, **extra_fields}
        self._send_frame(_encode_message_frame({**command, "save": self._is_save_pending}))
        while (message := self._receive_expected_message("output", "result"))["type"] == "output":
            if on_output:
                on_output(parse_excerpt(message))
        result: dict[str, Any] = get_field(message, "result", dict)
        return result

    def save_files(self) -> bytes | None:
        """Return a checkpoint of the file changes, or None, and apply it to the workspace."""
        if not self._is_save_pending:
            if not self._is_dirty:
                return None
            self._send_frame(_encode_message_frame({"type": "save"}))
        self._is_save_pending = False
        with SpooledTemporaryFile(MAX_SPOOL_BYTES) as pack:
            builder = CheckpointBuilder(self._workspace, self.profile, pack)
            while True:
                stream, payload = self._receive_frame()
                if stream == wire.CHUNK_STREAM:
                    builder.add_chunk(payload)
                elif message := self._handle_message(payload, "changes", "open_files", "saved"):
                    if message["type"] == "saved":
                        return builder.commit_checkpoint()
                    if message["type"] == "open_files":
                        builder.set_open_files(message.get("changes"))
                    else:
                        builder.add_changes(message.get("changes"))

    def restore_files(
        self, checkpoint: bytes | None, step_started_at: datetime | None = None
    ) -> None:
        """Reset the guest's files to the saved state plus `checkpoint`, without waiting for it."""
        decoded = Checkpoint({}) if checkpoint is None else decode_checkpoint(checkpoint)
        self._workspace.apply_decoded(decoded)
        self._send_restore_command(decoded, decoded.list_open_file_changes(step_started_at))

    def destroy(self) -> None:
        """Shut down the channel immediately, and remove the container in a background thread."""
        if self._destroy_lock.acquire(blocking=False):
            self._channel.shutdown()
            self._diagnosis_done.set()
            threading.Thread(
                target=self._remove_container, name="sandbox-removal", daemon=True
            ).start()

    def wait_removed(self, timeout: float) -> bool:
        """After `destroy`, wait up to `timeout` seconds for the removal request to complete."""
        return self._removed.wait(timeout)

    def _remove_container(self) -> None:
        try:
            time.sleep(EXIT_GRACE_SECONDS if self._has_program_ended else 0)
            self._remove()
        except EngineError as error:
            logger.warning("Sandbox %s is left for the sweep: %s", self.id, error)
        finally:
            self._channel.close()
            self._removed.set()

    def _send_restore_command(
        self, checkpoint: Checkpoint, open_files: wire.OpenFileChanges
    ) -> None:
        inline_digests = list(checkpoint.chunks) if isinstance(checkpoint.pack, bytes) else []
        contents = (
            base64.b64encode(data).decode() for data in self._workspace.read_chunks(inline_digests)
        )
        chunks = dict(zip(inline_digests, contents, strict=True))
        command = {"type": "restore", "changes": checkpoint.changes, "chunks": chunks}
        self._send_frame(_encode_message_frame({**command, "open_files": open_files}))
        self._remaining_fetch_bytes += self._workspace.usage.size

    def _send_chunks(self, message: wire.Message) -> None:
        digests = get_field(message, "digests", list, BATCH_CHUNKS)
        if not digests or not all(self._workspace.has_chunk(str(digest)) for digest in digests):
            raise ProtocolViolationError("a request for a chunk that this run does not have")
        for data in self._workspace.read_chunks(digests):
            self._remaining_fetch_bytes -= len(data)
            if self._remaining_fetch_bytes < 0:
                raise ProtocolViolationError("requests for more than the whole workspace")
            self._send_frame(wire.encode_frame(wire.CHUNK_STREAM, data))

    def _send_frame(self, frame: bytes) -> None:
        try:
            self._channel.send(frame)
        except OSError:
            self._raise_exit_error()

    def _receive_frame(self) -> tuple[int, bytes]:
        while True:
            try:
                stream, payload = self._channel.receive()
            except OSError:
                self._raise_exit_error()
            if stream < wire.FIRST_TUNNEL_STREAM:
                return stream, payload
            if self._tunnels is None:
                raise ProtocolViolationError("a tunnel outside a command that may have one")
            self._tunnels.dispatch_frame(stream, payload)

    def _receive_expected_message(self, *expected: str) -> wire.Message:
        while True:
            stream, payload = self._receive_frame()
            if stream != wire.MESSAGE_STREAM:
                raise ProtocolViolationError("file content that was not requested")
            if message := self._handle_message(payload, *expected):
                return message

    def _handle_message(self, payload: bytes, *expected: str) -> wire.Message | None:
        """Parse `payload` and return it if its type is in `expected`.

        Handle fetch and log messages and return None.
        """
        message, self._message_size = parse_message(payload), len(payload)
        if message["type"] == "fetch":
            self._send_chunks(message)
            return None
        if message["type"] == "log":
            if self._on_log:
                self._on_log(parse_excerpt(message))
            return None
        if message["type"] == "limit":
            raise build_limit_error(get_field(message, "limit", str), self.profile)
        if message["type"] == "failed":
            cause = ascii(get_field(message, "error", str)[:500])
            raise SandboxViolationError(f"The program caused a sandbox operation to fail: {cause}")
        if message["type"] not in expected:
            raise ProtocolViolationError(f"a message other than {' or '.join(expected)}")
        self._is_dirty = bool(message.get("dirty", self._is_dirty))
        return message

    def _raise_exit_error(self) -> NoReturn:
        """Raise the error that explains why the channel closed.

        The engine query runs in another thread, so that `destroy` can interrupt the wait.
        """
        errors = []

        def diagnose_exit() -> None:
            errors.append(self._get_exit_error())
            self._diagnosis_done.set()

        if not self.destroyed:
            threading.Thread(target=diagnose_exit, name="sandbox-diagnosis", daemon=True).start()
            self._diagnosis_done.wait(DIAGNOSIS_TIMEOUT_SECONDS)
        if self.destroyed:
            raise SandboxLostError("The sandbox was destroyed.") from None
        self.destroy()
        raise next(iter(errors), None) or SandboxLostError(
            "The sandbox's container ended."
        ) from None


def _encode_message_frame(message: wire.Message) -> bytes:
    return wire.encode_frame(wire.MESSAGE_STREAM, wire.encode_message(message))
